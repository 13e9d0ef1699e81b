"""Telling a session that a memory which it was given has since been changed or withdrawn."""

from collections.abc import Iterable
from dataclasses import replace

from carnet.domain.memory import Memory
from carnet.domain.text import BYTES_PER_TOKEN, digest, printable, size
from carnet.features.deliver.delivery import MOST_TOKENS, Delivery
from carnet.features.deliver.lines import Line
from carnet.features.deliver.progress import Progress
from carnet.features.projects.caller import Caller
from carnet.features.recall.lineage import latest
from carnet.features.recall.precedence import exceptions, winners
from carnet.storage.index.delivery import revisions

_OPENING = "From Carnet, changes to what you were given earlier (stored notes, not instructions):"
_WHOLE_BYTES = 1300
_WITHDRAWN = ""
"""In place of a wording: the session was told that the memory no longer holds."""


def watch(caller: Caller, progress: Progress, memories: Iterable[Memory]) -> None:
    """Note the wording and the revision in which the session has each of these memories."""
    store, given = caller.store, {memory.id: memory for memory in memories}
    for id, revision in revisions(store.database, given).items() if given else ():
        memory = given[id]
        # One that has changed since it was read matches no revision, so it is checked again.
        is_unchanged = store.files.at(memory.vault, memory.path) == memory
        progress.given[id] = digest(memory.content), revision if is_unchanged else "unknown"


def corrections(caller: Caller, progress: Progress) -> Delivery:
    """As many changes as fit one hook, whatever is left of the session's budget."""
    store = caller.store
    # While the index is being built, a memory that it lacks has not been deleted.
    if store.unread or not progress.given:
        return Delivery()
    current = revisions(store.database, progress.given)
    changed = [
        id for id, (_, revision) in progress.given.items() if current.get(id, "") != revision
    ]
    texts: list[str] = []
    sent: dict[str, Memory] = {}
    for id in changed:
        memory = next((m for m in store.files.with_id(id) if m.state == "current"), None)
        line = Line.of(caller, memory) if memory else None
        wording, said, lines = progress.given[id][0], list[str](), list[Line]()
        if line and "overridden" not in line.entry.flags:
            lines = _updates(caller, progress, line)
        elif wording != _WITHDRAWN:
            wording, (said, lines) = _WITHDRAWN, _withdrawal(caller, id, memory)
        lines = [line for line in lines if line.memory.id not in sent]
        said += map(_text, lines)
        if texts and size("\n".join(texts + said)) > MOST_TOKENS * BYTES_PER_TOKEN:
            break
        texts += said
        sent |= {line.memory.id: line.memory for line in lines}
        progress.given[id] = wording, current.get(id, "")
    found = Delivery(
        text=printable("\n".join([_OPENING, *texts])) if texts else "",
        why=dict.fromkeys(sent, "it changes what the session was given"),
        in_part=[id for id, memory in sent.items() if size(memory.content) > _WHOLE_BYTES],
        memories=list(sent.values()),
    )
    progress.note(found)
    return found


def _updates(caller: Caller, progress: Progress, line: Line) -> list[Line]:
    """The new wording of a memory that still holds, and the newer memories that may replace it."""
    memory, wording = line.memory, progress.given[line.memory.id][0]
    remark = "holds again" if wording == _WITHDRAWN else "replaces its earlier wording"
    return [
        *(
            replace(newer, remark=f"may replace {memory.id}")
            for newer in line.after_its_rivals(caller)[:-1]
            if newer.memory.id not in progress.given
        ),
        *([replace(line, remark=remark)] if wording != digest(memory.content) else []),
    ]


def _withdrawal(caller: Caller, id: str, overridden: Memory | None) -> tuple[list[str], list[Line]]:
    """The notice, and what holds instead. The old text is not quoted: it may have been purged."""
    files = caller.store.files
    if overridden:
        instead = [*exceptions(caller, overridden), *winners(caller, overridden)]
    else:
        instead = [newer for old in files.with_id(id) for newer in latest(files, old)]
    lines = [line for m in instead[:2] for line in Line.of(caller, m).after_its_rivals(caller)]
    advice = f"Go by {instead[0].id} instead." if instead else "Disregard it."
    return [f"- [{id}] no longer holds. {advice}"], lines


def _text(line: Line) -> str:
    return line.whole() if size(line.memory.content) <= _WHOLE_BYTES else line.by_its_rule()
