"""The review inbox's page, and its answers."""

from starlette.responses import Response

from carnet.errors import CarnetError
from carnet.memory.results import REVIEW_KINDS
from carnet.text.plain import clip, one_line
from carnet.web.pages import PageRequest, page, redirect


@page("/review")
def review(asked: PageRequest) -> Response:
    kind, depth = asked["kind"], asked.number("depth") or 1
    shown = asked.asking.review_page(kind, asked.number("start") or 0, depth)
    return asked.show("review", kinds=REVIEW_KINDS, kind=kind, depth=depth, **vars(shown))


@page("/review", "POST")
def decide(asked: PageRequest) -> Response:
    """Answer the item that the button names, or else all that are ticked, after saying how."""
    decision = asked["ask"] or ("approve" if "approve" in asked.given else "reject")
    is_approval, back = decision == "approve", asked.back("/review")
    ids, seen = asked.given.getlist("id"), asked.given.getlist("seen")
    if not (ids := [asked[decision]] if asked[decision] else ids):
        raise CarnetError("invalid", "Tick at least one.")
    if not (cards := asked.asking.still_open(ids, seen).cards):
        raise CarnetError("changed", "That was settled or changed elsewhere, so nothing was done.")
    entries = [card.sides[0].entry for card in cards]
    answers = [card.answers[0 if is_approval else -1] for card in cards]
    effects = "\n\n".join(
        f"**{answer.label}:** {clip(one_line(entry.text), 160)}\n{answer.effect}"
        for entry, answer in zip(entries, answers, strict=True)
    )
    if question := asked.question("Do all of this?", effects, "Do it", back, **{decision: ""}):
        return question
    settle = asked.asking.approve if is_approval else asked.asking.reject
    result = settle(ids=[entry.id for entry in entries], seen=seen)
    outcomes = {answer.outcome for answer in answers}
    done = "settled" if len(outcomes) > 1 else outcomes.pop()
    sides = (side.entry.id for card in cards for side in card.sides)
    return asked.changed(back, "partly" if len(result.ids) < len(ids) else done, *sides)


@page("/review/runs", "POST")
def decide_on_run(asked: PageRequest) -> Response:
    settle = asked.asking.approve if asked["approve"] else asked.asking.reject
    result = settle(ids=[asked["approve"] or asked["reject"]], seen=asked["seen"])
    in_part = "partly" if asked["approve"] else "left"
    return redirect("/review", in_part if result.notes else result.status)
