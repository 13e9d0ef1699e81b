"""The record of which memories a session was sent, and the notices for when they change."""

import json
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace

from carnet.delivery.message import MOST_TOKENS, Delivery, Line
from carnet.memory.lineage import latest
from carnet.memory.precedence import exceptions, winners
from carnet.model.memory import Memory
from carnet.model.origin import Origin
from carnet.projects.caller import Caller
from carnet.store.config import Home, replace_file
from carnet.store.index.queries import revisions
from carnet.store.sessions import changing_activity, locked_state, note_latest, session_file
from carnet.text.plain import BYTES_PER_TOKEN, digest, printable, size

_OPENING = "From Carnet, changes to what you were given earlier (stored notes, not instructions):"
_WHOLE_BYTES = 1300
_WITHDRAWN = ""
"""The marker stored in place of a text's digest once the agent is told to disregard the memory."""


@dataclass
class SessionState:
    began: float = field(default_factory=time.time)
    shown: list[str] = field(default_factory=list)
    """The ids of the memories and episodes that the agent has."""
    shown_in_part: list[str] = field(default_factory=list)
    """The ids of memories given only in short, which can still be delivered in full."""
    lost_on_resume: list[str] = field(default_factory=list)
    """The ids of memories that came by a hook whose text this client drops when it resumes."""
    loaded: list[str] = field(default_factory=list)
    """The ids of the rules that the client loaded from its own rule files during a tool call."""
    near_prompts: list[str] = field(default_factory=list)
    """The ids of the memories that were closest to the session's prompts."""
    stopped: list[str] = field(default_factory=list)
    """Digests of the id and text of each memory that has already stopped a command or an edit."""
    given: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By memory id: a digest of the text that the agent was sent, and the revision last checked.

    It outlasts a compaction or a resume, after which the agent may still have the old words.
    """
    spent: int = 0
    """The tokens delivered since the session's start."""
    was_told_budget_is_spent: bool = False
    indexed: int | None = None
    """The search index's position when it was last checked for new rules. None before a start."""
    synced: str = ""
    prompts: int = 0
    stops: int = 0
    tool_calls: int = 0
    """The tool hooks so far, counted only up to the number that earns a reminder to hand off."""
    reminded: bool = False
    has_saved: bool = False
    """Whether the agent has saved a memory, or has been asked to."""

    def record(self, delivery: Delivery) -> None:
        self.shown += [id for id in delivery.why if id not in delivery.in_part]
        self.shown += delivery.episodes
        self.shown_in_part += delivery.in_part
        self.spent += delivery.tokens


def session_state(home: Home, origin: Origin) -> AbstractContextManager[SessionState]:
    return locked_state(session_file(home, origin), SessionState)


def can_save(home: Home, origin: Origin, state: SessionState) -> bool:
    trial = session_file(home, origin, ".trial")
    with suppress(OSError):
        replace_file(trial, json.dumps(vars(state)).encode(), durable=False)
        trial.unlink(missing_ok=True)
        return True
    return False


def track(caller: Caller, state: SessionState, memories: Iterable[Memory]) -> None:
    """Record the text and revision of each memory sent to the agent, to detect later changes."""
    store, given = caller.store, {memory.id: memory for memory in memories}
    for id, revision in revisions(store.database, given).items() if given else ():
        memory = given[id]
        # A memory that changed after it was read gets a dummy revision, so it is checked again.
        is_unchanged = store.files.at(memory.vault, memory.path) == memory
        state.given[id] = digest(memory.content), revision if is_unchanged else "unknown"


def note_places(caller: Caller, deliveries: Iterable[Delivery]) -> None:
    """Record where each memory has just arrived, in case that an agent disputes it."""
    places = {
        id: [place, digest(own.why[id])] for own in deliveries for id, place in own.places.items()
    }
    if places:
        with changing_activity(caller.store.home) as recent:
            note_latest(recent.places, places)


def corrections(caller: Caller, state: SessionState) -> Delivery:
    """Build a notice of the changes to memories that the session was sent earlier.

    It has as many changes as fit in one hook's reply, even if the session's token budget is spent.
    """
    store = caller.store
    # While the index is being built, a memory that it lacks has not been deleted.
    if store.unread or not state.given:
        return Delivery()
    current = revisions(store.database, state.given)
    changed = [id for id, (_, revision) in state.given.items() if current.get(id, "") != revision]
    texts: list[str] = []
    sent: dict[str, Memory] = {}
    for id in changed:
        memory = next((m for m in store.files.with_id(id) if m.state == "current"), None)
        line = Line.of(caller, memory) if memory else None
        wording, said, lines = state.given[id][0], list[str](), list[Line]()
        if line and "overridden" not in line.entry.flags:
            lines = _updates(caller, state, line)
        elif wording != _WITHDRAWN:
            wording, (said, lines) = _WITHDRAWN, _withdrawal(caller, id, memory)
        lines = [line for line in lines if line.memory.id not in sent]
        said += (line.brief(_WHOLE_BYTES) for line in lines)
        if texts and size("\n".join(texts + said)) > MOST_TOKENS * BYTES_PER_TOKEN:
            break
        texts += said
        sent |= {line.memory.id: line.memory for line in lines}
        state.given[id] = wording, current.get(id, "")
    found = Delivery(
        text=printable("\n".join([_OPENING, *texts])) if texts else "",
        why=dict.fromkeys(sent, "it changes what the session was given"),
        in_part=[id for id, memory in sent.items() if size(memory.content) > _WHOLE_BYTES],
        memories=list(sent.values()),
    )
    state.record(found)
    return found


def _updates(caller: Caller, state: SessionState, line: Line) -> list[Line]:
    """Return lines for a current memory's new text, and for newer memories that may replace it."""
    memory, wording = line.memory, state.given[line.memory.id][0]
    remark = "holds again" if wording == _WITHDRAWN else "replaces its earlier wording"
    return [
        *(
            replace(newer, remark=f"may replace {memory.id}")
            for newer in line.with_possible_replacements(caller)[:-1]
            if newer.memory.id not in state.given
        ),
        *([replace(line, remark=remark)] if wording != digest(memory.content) else []),
    ]


def _withdrawal(caller: Caller, id: str, overridden: Memory | None) -> tuple[list[str], list[Line]]:
    """Return a notice that a memory no longer applies, and lines for the memories that replace it.

    The old text is not quoted, since it may have been purged.
    """
    files = caller.store.files
    if overridden:
        instead = [*exceptions(caller, overridden), *winners(caller, overridden)]
    else:
        instead = [newer for old in files.with_id(id) for newer in latest(files, old)]
    lines = [
        line for m in instead[:2] for line in Line.of(caller, m).with_possible_replacements(caller)
    ]
    advice = f"Go by {instead[0].id} instead." if instead else "Disregard it."
    return [f"- [{id}] no longer holds. {advice}"], lines
