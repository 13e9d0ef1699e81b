"""One memory: reading it, and changing it."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

from starlette.responses import Response

from carnet.domain.layout import kind_of, topic_of
from carnet.domain.memory import TYPES, title_of
from carnet.domain.retention import review_date
from carnet.domain.text import MAX_TEXT_BYTES, clip, digest
from carnet.doors.web.pages import PageRequest, onwards, page, status_of
from carnet.errors import CarnetError
from carnet.features.browse import linked
from carnet.features.lifecycle.edit import edit
from carnet.features.projects.caller import Caller
from carnet.features.recall.lineage import history, latest
from carnet.features.recall.precedence import flagged

_MOST_VERSIONS = 12
_MOST_LINKS = 12


@page("/memory/{id}")
def show(visit: PageRequest) -> Response:
    return visit.show(
        "memory", draft=None, **visit.run(lambda caller: _gather(caller, visit["id"]))
    )


@page("/memory/{id}/edit", "POST")
def save(visit: PageRequest) -> Response:
    def change(caller: Caller) -> str:
        memory = caller.find(visit["id"])
        if visit["seen"] != _version(caller, memory.id):
            raise CarnetError(
                "changed", "It was changed since you opened it, so your edit was not saved."
            )
        # Left empty, the title follows the text.
        title = visit["title"].strip() or title_of(visit["text"]) or None
        tags = visit["tags"].split(",")
        return edit(
            caller,
            memory.id,
            visit["text"],
            title=title,
            type=visit["type"] or None,
            tag=tags,
            seen=memory.content,
        ).status

    try:
        return onwards(f"/memory/{visit['id']}", visit.run(change))
    except CarnetError as error:
        values = visit.run(lambda caller: _gather(caller, visit["id"]))
        draft = {name: visit[name] for name in ("text", "title", "type", "tags")}
        if error.code == "secret":
            # The browser's back button has it, and no reply should.
            return visit.show("memory", 400, draft=None, error=error.message, **values)
        message = f"{error.message} Your text is kept below."
        return visit.show("memory", status_of(error), draft=draft, error=message, **values)


@page("/memory/{id}/move", "POST")
def move(visit: PageRequest) -> Response:
    project, module = visit["project"], visit["module"].strip() or None
    scope = "module" if module else "project" if project else "global"
    moved = visit.at(project).move(
        visit["id"], scope=scope, module=module, topic=visit["topic"], vault=visit["vault"]
    )
    return onwards(f"/memory/{moved.ids[0]}", moved.status)


@page("/memory/{id}/{act}", "POST")
def act(visit: PageRequest) -> Response:
    memory = visit.memory
    acts = {"confirm": memory.confirm, "forget": memory.forget, "restore": memory.restore}
    if visit["act"] not in acts:
        raise CarnetError("not_found", "There is no such action.")
    if visit["seen"] and visit["seen"] != visit.run(lambda caller: _version(caller, visit["id"])):
        raise CarnetError("changed", "It was changed since you opened it. Read it again.")
    result = acts[visit["act"]](visit["id"])
    return onwards(f"/memory/{result.ids[0]}", result.status)


def _version(caller: Caller, id: str) -> str:
    memory = caller.find(id)
    return digest(repr([memory.content, memory.title, memory.type, memory.tags, memory.state]))


def _gather(caller: Caller, id: str) -> dict[str, Any]:
    memory, files = caller.find(id), caller.store.files
    project = memory.scope.project
    caller = replace(caller, project=caller.project_of(project) if project else None)
    caller.store.audit.record(caller.actor, "browse", [memory.id])
    newest = next(iter(latest(files, memory)), memory)
    versions = list(map(caller.entry, [newest, *history(files, newest)[:_MOST_VERSIONS]]))
    links = list(map(caller.entry, linked(caller, memory)[:_MOST_LINKS]))
    others = (shown.id for shown in [*versions, *links] if shown.id != memory.id)
    caller.store.audit.mention(caller.actor, others)
    entry = flagged(caller, memory)
    text = clip(entry.text, MAX_TEXT_BYTES)
    return {
        "entry": replace(entry, text=text),
        "memory": memory,
        "own_title": "" if memory.title == title_of(memory.content) else memory.title,
        "is_whole": text == entry.text,
        "is_writable": not caller.store.config.vaults[memory.vault].read_only,
        "is_memory": kind_of(memory.path) == "memory",
        "seen": _version(caller, memory.id),
        "due": review_date(memory),
        "timeline": list(pairwise([*versions, None])) if versions[1:] else [],
        "links": links,
        "topic": topic_of(memory.path, memory.id),
        "types": TYPES,
        "projects": sorted(caller.projects.all, key=lambda project: project.name)[:500],
        "vaults": [
            name for name, vault in caller.store.config.vaults.items() if not vault.read_only
        ],
    }
