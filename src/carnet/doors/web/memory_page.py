"""One memory: reading it, and changing it."""

from itertools import pairwise
from typing import Any

from starlette.responses import Response

from carnet.domain.layout import TYPES
from carnet.domain.memory import title_of
from carnet.domain.results import (
    Changed,
)
from carnet.domain.views import (
    Editable,
    MemoryPage,
)
from carnet.doors.web.pages import PageRequest, onwards, page, status_of
from carnet.errors import CarnetError


@page("/memory/{id}")
def show(asked: PageRequest) -> Response:
    return asked.show("memory", draft=None, **_about(asked))


@page("/memory/{id}/edit", "POST")
def save(asked: PageRequest) -> Response:
    try:
        edited = asked.asking.get(
            Changed,
            "edit",
            id=asked["id"],
            text=asked["text"],
            # Left empty, the title follows the text.
            title=asked["title"].strip() or title_of(asked["text"]) or None,
            type=asked["type"] or None,
            tag=asked["tags"].split(","),
            seen=asked["seen"],
        )
    except CarnetError as error:
        if error.code == "secret":
            # The browser's back button has it, and no reply should.
            return asked.show("memory", 400, draft=None, error=error.message, **_about(asked))
        draft = {name: asked[name] for name in ("text", "title", "type", "tags")}
        message = f"{error.message} Your text is kept below."
        return asked.show("memory", status_of(error), draft=draft, error=message, **_about(asked))
    return onwards(f"/memory/{asked['id']}", edited.status)


@page("/memory/{id}/move", "POST")
def move(asked: PageRequest) -> Response:
    project, module = asked["project"], asked["module"].strip() or None
    scope = "module" if module else "project" if project else "global"
    place = {"scope": scope, "module": module, "topic": asked["topic"], "vault": asked["vault"]}
    moved = asked.at(project).get(Changed, "move", id=asked["id"], **place)
    return onwards(f"/memory/{moved.ids[0]}", moved.status)


@page("/memory/{id}/{act}", "POST")
def act(asked: PageRequest) -> Response:
    if asked["act"] not in ("confirm", "forget", "restore"):
        raise CarnetError("not_found", "There is no such action.")
    asking, id = asked.asking, asked["id"]
    if asked["seen"] and asked["seen"] != asking.get(Editable, "editable", id=id).version:
        raise CarnetError("changed", "It was changed since you opened it. Read it again.")
    result = asking.get(Changed, asked["act"], ids=[id])
    return onwards(f"/memory/{result.ids[0]}", result.status)


def _about(asked: PageRequest) -> dict[str, Any]:
    shown = asked.asking.get(MemoryPage, "memory_page", id=asked["id"])
    timeline = list(pairwise([*shown.corrections, None])) if shown.corrections[1:] else []
    return vars(shown) | {"entry": shown.memory, "timeline": timeline, "types": TYPES}
