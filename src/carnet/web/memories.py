"""The pages for finding, reading and changing memories."""

from itertools import pairwise
from typing import Any

from starlette.responses import Response

from carnet.dashboard.results import Paging
from carnet.errors import CarnetError
from carnet.model.layout import TYPES
from carnet.model.memory import title_of
from carnet.model.origin import Shown
from carnet.model.results import Changed, counted
from carnet.text.plain import tokens_in
from carnet.web.pages import PageRequest, page, redirect

_PAGE = 50
_FILTERS = ("project", "vault", "state", "type", "tag", "by", "only")


@page("/new")
def new(asked: PageRequest) -> Response:
    chosen = {"project": asked.usual_project, "vault": asked["vault"]}
    return asked.show("new", types=TYPES, choices=asked.choices(), **chosen)


@page("/new", "POST")
def add(asked: PageRequest) -> Response:
    project, module = asked["new_project"].strip() or asked["project"], asked["module"].strip()
    if module and not project:
        raise CarnetError("invalid", "A module belongs to a project. Choose one.")
    saved = asked.at(project, is_typed=bool(asked["new_project"].strip())).remember(
        text=asked["text"],
        title=asked["title"],
        type=asked["type"],
        key=asked["key"],
        vault=asked["vault"],
        scope="module" if module else "project" if project else "global",
        module=module or None,
        tag=asked["tags"].split(","),
        pin=bool(asked["pin"]),
        **_card(asked),
    )
    return asked.remembered(saved)


def _card(asked: PageRequest) -> dict[str, Any]:
    lists = {"path": "paths", "contains": "contains", "error": "errors", "command": "commands"}
    card = {option: asked.lines(name) for option, name in lists.items()}
    return {**card, "description": asked["description"], "when": asked["when"]}


@page("/memory/{id}")
def show(asked: PageRequest) -> Response:
    return _show(asked)


def _show(asked: PageRequest, **more: Any) -> Response:
    shown = asked.at(asked.usual_project).memory_page(id=asked["id"])
    timeline = list(pairwise([*shown.wordings, None])) if shown.wordings[1:] else []
    own = {"entry": shown.memory, "timeline": timeline, "types": TYPES, "choices": asked.choices()}
    return asked.show("memory", **vars(shown) | own | {"tried": None} | more)


@page("/memory/{id}/edit", "POST")
def edit(asked: PageRequest) -> Response:
    edited = asked.asking.edit(
        id=asked["id"],
        text=asked["text"],
        # Left empty, the title follows the text.
        title=asked["title"].strip() or title_of(asked["text"]) or None,
        type=asked["type"] or None,
        tag=asked["tags"].split(","),
        seen=asked["seen"],
        is_same_fact=True,
    )
    return asked.changed(f"/memory/{edited.ids[0]}", edited.status, edited.ids[0])


@page("/memory/{id}/card", "POST")
def edit_card(asked: PageRequest) -> Response:
    card, old = _card(asked), asked.asking.editable(asked["id"]).memory
    # An imported description may be longer than one that can be given.
    if card["description"] == old.description:
        del card["description"]
    if "try" in asked.given:
        reach = asked.at(asked.usual_project).try_card(id=old.id, **card)
        form = {"action": asked.request.url.path, "fields": asked.typed()}
        refill = form | {"page": f"/memory/{old.id}#card"}
        return _show(asked, reach=reach, tried=True, refill=refill, version=asked["seen"])
    edited = asked.asking.edit(id=old.id, seen=asked["seen"], **card)
    return asked.changed(f"/memory/{old.id}", edited.status, old.id)


@page("/memory/{id}/correct", "POST")
def correct(asked: PageRequest) -> Response:
    old, text = asked.asking.editable(asked["id"]), asked["text"]
    if text.strip() == old.memory.text:
        raise CarnetError("invalid", "The text is the same. If it still holds, say Still true.")
    asking = asked.at(old.project or "").but(shown=Shown([old.memory.id], [asked["seen"]]))
    place: dict[str, Any] = {"scope": old.memory.scope, "module": old.memory.module}
    return asked.remembered(
        asking.remember(text, title=asked["title"], replaces=old.memory.id, **place)
    )


@page("/memory/{id}/move", "POST")
def move(asked: PageRequest) -> Response:
    id, project, module = asked["id"], asked["project"], asked["module"].strip()
    # A form that moves a memory to global scope still names its old module.
    if module and not project and module != asked.asking.editable(id).memory.module:
        raise CarnetError("invalid", "A module belongs to a project. Choose one.")
    asking = asked.at(project).but(shown=Shown([id], places=[asked["place"]]))
    moved = asking.move(
        [id],
        scope="global" if not project else "module" if module else "project",
        module=(project and module) or None,
        topic=asked.given.get("topic"),
        vault=asked["vault"].strip(),
    )
    return asked.changed(f"/memory/{moved.ids[0]}", moved.status, moved.ids[0])


@page("/memory/{id}/{act}", "POST")
def act(asked: PageRequest) -> Response:
    result = _act(asked, [asked["id"]])
    return asked.changed(f"/memory/{result.ids[0]}", _outcome(result), result.ids[0])


@page("/memories", "POST")
def act_on_many(asked: PageRequest) -> Response:
    if not (ids := asked.given.getlist("id")):
        raise CarnetError("invalid", "Tick at least one memory.")
    result = _act(asked, ids)
    return asked.changed(asked.back("/explore"), _outcome(result), *result.ids)


def _act(asked: PageRequest, ids: list[str]) -> Changed:
    """Apply the pressed button's action, such as confirm, forget or move, to these memories.

    The form says which versions the page showed, so that a memory changed since is refused.
    """
    action = asked["act"]
    places = asked.given.getlist("place") if action == "move" else []
    asking = asked.asking.but(shown=Shown(ids, asked.given.getlist("seen"), places))
    match action, asked["project"]:
        case "confirm", _:
            return asking.confirm(ids)
        case "forget", _:
            return asking.forget(ids=ids)
        case "restore", _:
            return asking.restore(ids=ids)
        case "pin" | "unpin", _:
            return asking.mark(ids, pin=action == "pin")
        case "tag", _:
            return asking.mark(ids, add_tag=asked["tag"].split(","))
        case "move", "" | "/" as project:
            return asking.move(ids, scope="global" if project else None, vault=asked["vault"])
        case "move", project:
            there = asked.at(project).but(shown=asking.origin.shown)
            return there.move(ids, scope="project", vault=asked["vault"], keep_modules=True)
    raise CarnetError("not_found", "There is no such action.")


@page("/deleted")
def deleted(asked: PageRequest) -> Response:
    every = asked.asking.list(state="deleted", all_projects=True).memories
    paging = Paging(start=asked.number("start") or 0, size=_PAGE, total=len(every))
    return asked.show("deleted", memories=every[paging.start :][:_PAGE], paging=paging)


@page("/deleted", "POST")
def restore_deleted(asked: PageRequest) -> Response:
    id = asked.asking.restore(ids=[asked["id"]]).ids[0]
    return asked.changed(f"/memory/{id}", "restored", id)


@page("/undo", "POST")
def undo(asked: PageRequest) -> Response:
    back, is_asking = asked.back("/explore"), "ask" in asked.given
    if not asked["change"]:
        raise CarnetError("not_found", "The form names no change to undo.")
    undone = asked.asking.undo(asked["change"], dry_run=is_asking)
    effects = [f"{own.effect.capitalize()}: {own.text}" for own in undone.reversals]
    effects += [f"And {counted(undone.omitted, 'other')}."] * bool(undone.omitted)
    said = "\n".join([*effects, *undone.notes]) or "It has been taken back already."
    if question := asked.question(f"Undo this {undone.action}?", said, "Undo", back):
        return question
    gone = [own.id for own in undone.reversals if own.effect == "remove"]
    if any(id in back for id in gone):
        left = [own.id for own in undone.reversals if own.id not in gone]
        back = f"/memory/{left[0]}" if left else "/explore"
    return redirect(back, "undone" if undone.reversals else "unchanged")


def _outcome(result: Changed) -> str:
    return "unwatched" if result.status == "confirmed" and result.notes else result.status


@page("/explore")
def explore(asked: PageRequest) -> Response:
    return asked.show("explore", **_found(asked, "all" if asked["tree"] else "some"))


@page("/explore/results")
def results(asked: PageRequest) -> Response:
    return asked.show("results", **_found(asked, "none"))


@page("/preview")
def preview(asked: PageRequest) -> Response:
    chosen = {"moment": asked["moment"], "client": asked["client"], "edit": asked["edit"]}
    project = asked.given.get("project", asked.usual_project)
    shown = asked.at(project).preview_page(query=asked["q"].strip(), **chosen)
    more = {"q": asked["q"], "tokens": tokens_in(shown.text), "choices": asked.choices()}
    return asked.show("preview", **more, **chosen, **vars(shown))


def _found(asked: PageRequest, branches: str) -> dict[str, Any]:
    chosen = {name: asked[name] for name in _FILTERS} | {"folder": asked["folder"].strip("/")}
    query, start = asked["q"].strip(), asked.number("start") or 0
    found = asked.asking.explore_page(query=query, start=start, branches=branches, **chosen)
    offered = {"choices": asked.choices(), "types": TYPES}
    return vars(found) | offered | {"q": query, "chosen": chosen}
