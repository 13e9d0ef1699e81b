"""`browse` and `list`: looking through memories without a question."""

from collections import Counter
from dataclasses import replace

from carnet.conversations.reading import list_conversations, page_around
from carnet.conversations.results import conversation_line
from carnet.conversations.unlearned import unlearned
from carnet.errors import CarnetError
from carnet.memory.budget import excerpt
from carnet.memory.feedback import log_of, usage_in
from carnet.memory.filters import Filter
from carnet.memory.history import list_deleted
from carnet.memory.lineage import Wordings, history, latest
from carnet.memory.precedence import flagged, is_stale, rivals
from carnet.memory.requests import ListMemories
from carnet.memory.results import Browsed, Folder, folder_line
from carnet.model.layout import PERSONAL, relative_parts
from carnet.model.links import linked_paths
from carnet.model.memory import Memory
from carnet.model.results import (
    PAGE_BYTES,
    Artifact,
    Listed,
    entry_block,
    entry_line,
    fitting,
    read_cursor,
    render,
)
from carnet.projects.caller import WITHHELD, Caller, mention
from carnet.store.archive.reading import conversations_with_prefix
from carnet.store.artifacts import Artifacts
from carnet.text.dates import format_time
from carnet.text.plain import masked, size
from carnet.text.sections import read_passage_id

_MOST_MENTIONS = 4
_CONVERSATIONS, _LESSONS = "conversations", "lessons"


def browse(caller: Caller, id: str | None = None, cursor: str | None = None) -> Browsed:
    """Read a page of a folder, memory, conversation or artifact. With no id, list the top."""
    start, target = read_cursor(cursor), (id or "").strip()
    artifacts = Artifacts(caller.store.home)
    if artifact := artifacts.find(target):
        return _artifact(artifact, artifacts.text(artifact), start)
    page = _folder(caller, target, start)
    if page.folders or page.memories or not page.folder:
        return page
    if said := _conversations(caller, page.folder, start if cursor else None):
        return said
    try:
        return _memory(caller, caller.find(target), start)
    except CarnetError as error:
        if error.code != "not_found":
            raise
        raise CarnetError(
            "not_found",
            f"No memory or folder is called {masked(target[:500])[:80]!r}. Browse from the top.",
        ) from error


def address(vault: str, folder: str) -> str:
    """Return a folder's name in `browse`, under `@vault` unless the vault is the personal one."""
    return folder if vault == PERSONAL else f"@{vault}/{folder}".rstrip("/")


def _folder(caller: Caller, target: str, start: int) -> Browsed:
    files = caller.store.files
    here = "/".join(relative_parts(target.lstrip("/"), "folder"))
    below: Counter[str] = Counter()
    memories: list[Memory] = []
    for vault, folder, count in files.folders():
        path = address(vault, folder)
        if path == here:
            visibility = caller.visibility(all_projects=True)
            inside = files.in_folder(vault, folder)
            memories = [m for m in inside if m.state == "current" and visibility.sees(m)]
        elif not here or path.startswith(f"{here}/"):
            name = path[len(here) :].lstrip("/").partition("/")[0]
            below[f"{here}/{name}".lstrip("/")] += count
    folders = [Folder(path=path, memories=count) for path, count in sorted(below.items())]
    entries = list(map(caller.entry, memories[max(start - len(folders), 0) :][:200]))
    kept = fitting([*map(folder_line, folders[start:]), *map(entry_line, entries)])
    shown, end = folders[start : start + kept], start + kept
    project = caller.project if not here and caller.project in caller.projects.all else None
    return Browsed(
        folder=here,
        folders=shown,
        memories=entries[: kept - len(shown)],
        cursor=str(end) if end < len(folders) + len(memories) else None,
        notes=[f"This project is projects/{project.folders[0]}/"] if project else [],
    )


def _conversations(caller: Caller, target: str, start: int | None) -> Browsed | None:
    """Return a page of the conversation archive, or None if `target` names nothing in it.

    `target` is the folder `conversations` or `lessons`, or the id of a conversation or a passage.
    """
    if not (caller.store.is_local and caller.store.archive.open()):
        return None
    if target.lower() == _LESSONS:
        lessons = unlearned(caller, str(start or ""))
        return Browsed(
            folder=_LESSONS, passages=lessons.passages, cursor=lessons.cursor, notes=lessons.notes
        )
    if target.lower() == _CONVERSATIONS:
        listed = list_conversations(caller, limit=60, start=start or 0)
        kept = fitting(map(conversation_line, listed.conversations))
        is_all = kept == len(listed.conversations) + listed.omitted
        cursor = None if is_all else str((start or 0) + kept)
        return Browsed(
            folder=_CONVERSATIONS, conversations=listed.conversations[:kept], cursor=cursor
        )
    id, position = read_passage_id(target) or ("", None)
    if not (id and (position is not None or conversations_with_prefix(caller.store.archive, id))):
        return None
    page = page_around(caller, target, start)
    return Browsed(conversations=[page.conversation], passages=page.passages, cursor=page.cursor)


def _memory(caller: Caller, memory: Memory, start: int) -> Browsed:
    files = caller.store.files
    entry = replace(flagged(caller, memory), text=memory.content[start:])
    if memory.state in ("forgotten", "draft") and not caller.is_human:
        return Browsed(memory=replace(entry, text=WITHHELD, title="", tags=[]))
    page = Browsed()
    if not start:
        past = history(files, memory)
        newer = [m for m in latest(files, memory) if m.id != memory.id]
        page = Browsed(
            usage=usage_in(log_of(caller, memory)) if caller.is_human else None,
            history=[mention(m) for m in past[:_MOST_MENTIONS]],
            earlier=[
                replace(mention(wording.memory), date=format_time(wording.until))
                for wording in Wordings(caller.store).before(memory)[:_MOST_MENTIONS]
            ],
            links=[mention(m) for m in linked(caller, memory)[: 2 * _MOST_MENTIONS]],
            replaced_by=[mention(m) for m in newer[:_MOST_MENTIONS]],
            notes=[f"Browse {past[_MOST_MENTIONS - 1].id} for older versions."]
            if len(past) > _MOST_MENTIONS
            else [],
        )
    around = size(render(replace(page, memory=entry))) - size(entry_block(entry))
    part = excerpt(entry, PAGE_BYTES - around)
    if part.text == entry.text:
        return replace(page, memory=replace(entry, partial=bool(start)))
    text = part.text.removesuffix("…")
    return replace(page, memory=replace(part, text=text), cursor=str(start + max(len(text), 1)))


def _artifact(artifact: Artifact, text: str, start: int) -> Browsed:
    room = PAGE_BYTES - 200
    part = text[start : start + room]
    while (cost := size(part) + 2 * part.count("\n")) > room:
        part = part[: len(part) * room // cost]
    end = start + len(part)
    return Browsed(artifact=artifact, text=part, cursor=str(end) if end < len(text) else None)


def linked(caller: Caller, memory: Memory) -> list[Memory]:
    """Return the memories linked to or from a memory, each in its current version."""
    files = caller.store.files
    paths = (files.at(memory.vault, path) for path in linked_paths(memory.path, memory.body)[:50])
    found = [
        *rivals(caller, memory),
        *(m for id in memory.ids("related") for m in files.with_id(id)),
        *filter(None, paths),
        *files.linking_to(memory.id, "related")[:50],
        *(m for m in files.linking_to(memory.path, "path")[:50] if m.vault == memory.vault),
    ]
    visibility = caller.visibility()
    current = {
        m.id: m
        for linked in found
        for m in latest(files, linked)
        if m.id != memory.id and (visibility.sees(m) or caller.same_location(m, memory))
    }
    return list(current.values())


def list_memories(caller: Caller, asked: ListMemories) -> Listed:
    """The memories that are visible from here, newest first. `by` is part of an author."""
    state, limit, all_projects, type = asked.state, asked.limit, asked.all_projects, asked.type
    filter = Filter.of(asked.since, asked.until, asked.tag, asked.source)
    filter = replace(filter, vault=asked.vault or None, by=asked.by or None)
    if asked.stale and state != "current":
        raise CarnetError("invalid", "Only a current memory can be stale. Leave out the state.")
    if state == "deleted":
        return list_deleted(
            caller, filter.test(caller), all_projects=all_projects, type=type, limit=limit
        )
    files, visibility = caller.store.files, caller.visibility(all_projects=all_projects, type=type)
    among = filter.numbers(caller)
    if asked.stale:
        # Staleness depends on the checkout's files, so the index cannot filter by it.
        memories = [m for m in files.seen(visibility, among=among) if is_stale(caller, m)]
        memories, omitted = memories[:limit], len(memories[limit:]) if limit else 0
    else:
        memories = files.seen(visibility, state, min(limit or -1, 2**31), among)
        omitted = files.count_seen(visibility, state, among) - len(memories) if limit else 0
    entries = [flagged(caller, memory) for memory in memories]
    return Listed(memories=entries, omitted=omitted, notes=caller.store.notices())
