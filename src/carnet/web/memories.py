"""The pages for finding, reading and changing memories, the overview and the review inbox."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

from starlette.responses import Response

from carnet.dashboard.results import Paging
from carnet.errors import CarnetError
from carnet.memory.results import REVIEW_KINDS
from carnet.model.layout import TYPES
from carnet.model.memory import title_of
from carnet.model.origin import Shown
from carnet.model.results import Changed, counted
from carnet.text.plain import BYTES_PER_TOKEN, size
from carnet.web.pages import PageRequest, page, redirect, status_of

_PAGE = 50
_LABELS = (
    "title",
    "type",
    "tags",
    "description",
    "when",
    "paths",
    "contains",
    "errors",
    "commands",
)
_NEW = ("text", *_LABELS, "project", "new_project", "module", "vault", "key", "pin")

_FILTERS = ("project", "vault", "state", "type", "tag", "by", "only")


@page("/new")
def new(asked: PageRequest) -> Response:
    return _new(asked, 200, None)


@page("/new", "POST")
def add(asked: PageRequest) -> Response:
    project, module = asked["new_project"].strip() or asked["project"], asked["module"].strip()
    try:
        if module and not project:
            raise CarnetError("invalid", "A module belongs to a project. Choose one.")
        saved = asked.at(project).remember(
            text=asked["text"],
            title=asked["title"],
            type=asked["type"],
            key=asked["key"],
            vault=asked["vault"],
            scope="module" if module else "project" if project else "global",
            module=module or None,
            tag=asked["tags"].split(","),
            description=asked["description"],
            when=asked["when"],
            path=asked.lines("paths"),
            contains=asked.lines("contains"),
            error=asked.lines("errors"),
            command=asked.lines("commands"),
            pin=bool(asked["pin"]),
        )
    except CarnetError as error:
        return _new(asked, status_of(error), f"{error.message} Your text is kept below.")
    done = "saved" if saved.status == "created" else saved.status
    return asked.changed(f"/memory/{saved.id}", done, saved.id)


@page("/memory/{id}")
def show(asked: PageRequest) -> Response:
    return asked.show("memory", draft=None, **_about(asked))


@page("/memory/{id}/edit", "POST")
def edit(asked: PageRequest) -> Response:
    def lines(name: str) -> list[str] | None:
        return asked.lines(name) if name in asked.given else None

    def save() -> tuple[str, str]:
        description = asked.given.get("description")
        # An imported description may be longer than one that can be given.
        is_kept = description == asked.asking.editable(asked["id"]).memory.description
        edited = asked.asking.edit(
            id=asked["id"],
            text=asked["text"],
            # Left empty, the title follows the text.
            title=asked["title"].strip() or title_of(asked["text"]) or None,
            type=asked["type"] or None,
            tag=asked["tags"].split(","),
            seen=asked["seen"],
            is_same_fact=True,
            description=None if is_kept else description,
            when=asked.given.get("when"),
            path=lines("paths"),
            contains=lines("contains"),
            error=lines("errors"),
            command=lines("commands"),
        )
        return edited.ids[0], edited.status

    return _keeping_the_text(asked, "edit", save)


@page("/memory/{id}/correct", "POST")
def correct(asked: PageRequest) -> Response:
    def save() -> tuple[str, str]:
        old, text = asked.asking.editable(asked["id"]), asked["text"]
        if text.strip() == old.memory.text:
            raise CarnetError("invalid", "The text is the same. If it still holds, say Still true.")
        asking = asked.at(old.project or "").but(shown=Shown([old.memory.id], [asked["seen"]]))
        saved = asking.remember(
            text, replaces=old.memory.id, scope=old.memory.scope, module=old.memory.module
        )
        return saved.id, saved.status

    return _keeping_the_text(asked, "correct", save)


@page("/memory/{id}/move", "POST")
def move(asked: PageRequest) -> Response:
    id, project, module = asked["id"], asked["project"], asked["module"].strip()
    try:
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
    except CarnetError as error:
        draft = asked.typed("vault", "project", "module", "topic") | {"form": "move"}
        about = _about(asked) | {"error": error.message}
        return asked.show("memory", status_of(error), draft=draft, **about)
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
    return asked.changed(asked.back("/explore"), _outcome(result), result.ids[0])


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
            return asking.but(project=project).move(ids, scope="project", vault=asked["vault"])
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


def _keeping_the_text(
    asked: PageRequest, form: str, save: Callable[[], tuple[str, str]]
) -> Response:
    try:
        id, status = save()
    except CarnetError as error:
        draft = asked.typed("text", *_LABELS) | {"form": form}
        kept = {"error": f"{error.message} Your text is kept below.", "unsaved": asked.unsaved()}
        return asked.show("memory", status_of(error), draft=draft, **kept, **_about(asked))
    return asked.changed(f"/memory/{id}", status, id)


def _new(asked: PageRequest, status: int, error: str | None) -> Response:
    choices = asked.asking.choices()
    return asked.show(
        "new", status, form=asked.typed(*_NEW), error=error, types=TYPES, choices=choices
    )


def _about(asked: PageRequest) -> dict[str, Any]:
    shown = asked.asking.memory_page(id=asked["id"])
    timeline = list(pairwise([*shown.wordings, None])) if shown.wordings[1:] else []
    more = {"timeline": timeline, "types": TYPES, "choices": asked.asking.choices()}
    return vars(shown) | {"entry": shown.memory} | more


@page("/explore")
def explore(asked: PageRequest) -> Response:
    return asked.show("explore", **_found(asked, "all" if asked["tree"] else "some"))


@page("/explore/results")
def results(asked: PageRequest) -> Response:
    return asked.show("results", **_found(asked, "none"))


@page("/preview")
def preview(asked: PageRequest) -> Response:
    chosen = {"moment": asked["moment"], "client": asked["client"], "edit": asked["edit"]}
    shown = asked.at(asked["project"]).preview_page(query=asked["q"].strip(), **chosen)
    tokens = math.ceil(size(shown.text) / BYTES_PER_TOKEN)
    return asked.show("preview", q=asked["q"], tokens=tokens, **chosen, **vars(shown))


def _found(asked: PageRequest, branches: str) -> dict[str, Any]:
    chosen = {name: asked[name] for name in _FILTERS} | {"folder": asked["folder"].strip("/")}
    query, start = asked["q"].strip(), asked.number("start") or 0
    found = asked.asking.explore_page(query=query, start=start, branches=branches, **chosen)
    offered = {"choices": asked.asking.choices(), "types": TYPES}
    return vars(found) | offered | {"q": query, "chosen": chosen}


@page("/")
def overview(asked: PageRequest) -> Response:
    return show_overview(asked, [])


def show_overview(asked: PageRequest, tokens: Sequence[tuple[str, str]]) -> Response:
    """Render the overview page. `tokens` has the name and last use of each machine's hub token."""
    asking = asked.asking
    vaults = [] if asked.hub_url else asking.sync_status(ask_remotes=False).vaults
    shown = asking.overview_page()
    busiest = max(1, *(sum(counts.values()) for counts in shown.days.values()))
    shown = replace(shown, machines=[*shown.machines, *tokens])
    return asked.show("overview", vaults=vaults, busiest=busiest, **vars(shown))


@page("/sync", "POST")
def sync(asked: PageRequest) -> Response:
    asked.asking.sync()
    return redirect("/", "synced")


@page("/review")
def review(asked: PageRequest) -> Response:
    kind, depth = asked["kind"], asked.number("depth") or 1
    shown = asked.asking.review_page(kind, asked.number("start") or 0, depth)
    return asked.show("review", kinds=REVIEW_KINDS, kind=kind, depth=depth, **vars(shown))


@page("/review", "POST")
def decide(asked: PageRequest) -> Response:
    """Approve or reject the review item that the button names, or else all ticked items."""
    decision = "approve" if "approve" in asked.given else "reject"
    ids = [asked[decision]] if asked[decision] else asked.given.getlist("id")
    if not ids:
        raise CarnetError("invalid", "Tick at least one.")
    settle = asked.asking.approve if decision == "approve" else asked.asking.reject
    result = settle(ids=ids, seen=asked.given.getlist("seen"))
    back, done = asked.back("/review"), "partly" if result.notes else result.status
    # A run of the curator is no memory, and the audit log has its changes.
    with suppress(CarnetError, IndexError):
        return asked.changed(back, done, result.ids[0])
    return redirect(back, done)
