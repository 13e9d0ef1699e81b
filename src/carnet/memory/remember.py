"""`remember`: storing a memory, and asking its author about an older one that it may correct.

A request goes one way:

1. `compose.py` checks it, and builds the new memory.
2. `related.py` finds the stored memories that are like that one.
3. `consolidate.py` plans the changes: a new file, a confirmed repeat, a correction or a draft.
4. The store saves them.
"""

import re
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from carnet.errors import CarnetError
from carnet.memory.cards import forecast, remarks_on_card
from carnet.memory.compose import Placement, compose
from carnet.memory.consolidate import Plan, consolidate_with_related, key_holders
from carnet.memory.related import find_related
from carnet.memory.requests import Remember
from carnet.memory.results import Remembered
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory
from carnet.model.results import FRAME
from carnet.projects.caller import Caller, mention
from carnet.store.index.database import DamagedIndex
from carnet.text.ids import PATTERN, is_id, typed_id
from carnet.text.plain import folded, one_line, printable
from carnet.text.sections import read_passage_id
from carnet.text.wrappers import escape_wrappers

_RELATING_SECONDS = 0.02
_SHORTEST_PREFIX = 4
# An id with a typo or two. A name such as "postgresql16" has no digit between its letters.
_NEARLY_AN_ID = re.compile(r"(?=.*\d[a-z])[0-9a-z]{10,14}")

# The start of an entry as `recall` shows it: the id in brackets, then its type and flags.
_ENTRY_HEADING = re.compile(rf"\[({PATTERN})\] (?:[^|:]{{1,30}}(?: \| .*|(?: \([a-z, -]+\))?: ))?")
_MOST_QUOTED = 100
# Shorter text can occur in a stored note and still deserve a memory of its own.
_SHORTEST_SECTION = 60


def remember(caller: Caller, request: Remember) -> Remembered:
    """Store one memory. A `key` or `replaces` makes it supersede an earlier one.

    The `text` can be the id of a stored memory, which then gains the card or the links given.
    """
    store = caller.store
    if meant := _memory_with_id(caller, request):
        caller, request = restated(caller, meant, request)
    request = _with_passage_sources(caller, request)
    new = _compose(caller, request)
    if plan := _already_stored(caller, request, new):
        return _reply(caller, plan)
    dated, deadline = bool(request.date), bool(request.stale_after)

    # Embedding and searching are slow, so they come before the lock.
    embeddings = store.embeddings_for([new])
    related = find_related(caller, new, embeddings)
    with store.saving():
        plan = consolidate_with_related(
            caller, new, related, embeddings, dated=dated, deadline=deadline
        )
        store.save(plan.changes, caller.actor, embeddings)
    with suppress(CarnetError, DamagedIndex):
        store.relate(_RELATING_SECONDS)
    return _reply(caller, plan)


def _memory_with_id(caller: Caller, request: Remember) -> Memory | None:
    """Return the stored memory whose id was given as the request's text, or None for other text.

    Raise if the text looks like a mistyped id, which would otherwise replace a real memory.
    """
    text = request.text[:40]
    id = typed_id(text)
    is_known = len(id) >= _SHORTEST_PREFIX and id.isalnum() and bool(caller.store.files.with_id(id))
    if request.replaces or request.distinct_from or request.find_by or request.description:
        is_meant = is_known or bool(_NEARLY_AN_ID.fullmatch(text.strip().strip("[]").lower()))
    else:
        is_meant = is_known and is_id(id)
    return caller.find(text) if is_meant else None


def restated(caller: Caller, memory: Memory, request: Remember) -> tuple[Caller, Remember]:
    """Rewrite a `remember` request to use a stored memory's text, scope and vault.

    Also return a caller in that memory's project.
    """
    if memory.state != "current":
        raise CarnetError("outdated", f"{memory.id} is {memory.state}, not current.")
    scope, is_local = memory.scope, bool(memory.machine)
    given = (request.scope, request.module, request.vault)
    own = (scope.kind, scope.module, memory.vault)
    if any(a and a.casefold() != str(b).casefold() for a, b in zip(given, own, strict=True)):
        raise CarnetError(
            "invalid",
            f"{memory.id} stays where it is ({memory.vault}, {scope.kind}). Leave out the scope "
            "and vault, or give its text in place of its id.",
        )
    placed = replace(request, scope=scope.kind, module=scope.module, vault=memory.vault)
    there = replace(caller, project=caller.project_of(scope.project)) if scope.project else caller
    return there, replace(placed, text=memory.body, this_machine=is_local)


def _with_passage_sources(caller: Caller, request: Remember) -> Remember:
    """Return the request with each source that is a passage id replaced by its transcript file.

    A request that has no date and replaces nothing gets the date of the latest cited passage, so
    that an old statement does not supersede a memory that was saved after it.
    """
    given = [request.source] if isinstance(request.source, str) else request.source or ()
    if not any(map(read_passage_id, given)):
        return request
    from carnet.conversations.reading import cited, source_of

    found = [cited(caller, source) for source in given]
    sources = [source_of(said) if said else own for said, own in zip(found, given, strict=True)]
    times = [min(max(said.time, 0), time.time()) for said in found if said and not request.replaces]
    said_at = datetime.fromtimestamp(max(times), UTC) if times else None
    return replace(request, source=sources, date=request.date or said_at)


def _compose(caller: Caller, request: Remember) -> Memory:
    files = caller.store.files
    new = compose(caller, request, Placement(files))
    # A memory inherits from the current one with its key, which can be found only once the new
    # memory's scope is known. So compose it twice.
    if not request.replaces and (holders := key_holders(caller, new)):
        return compose(caller, request, Placement(files), holder=holders[0])
    return new


def _already_stored(caller: Caller, request: Remember, new: Memory) -> Plan | None:
    """Return a plan with no changes if the request is a retry, or only quotes stored memories."""
    if caller.origin.first_sent:
        for stored in filter(caller.saved_by_earlier_try, caller.store.files.with_text(new.body)):
            if stored.state == "draft":
                return Plan("pending", stored)
            losers = [caller.find(id) for id in stored.ids("supersedes")]
            return Plan("superseded" if losers else "created", stored, superseded=losers)
    is_plain = not (request.key or request.replaces or request.distinct_from)
    if is_plain and (quoted := _quoted_memory(caller, new.body)):
        note = f"That memory is {quoted.state}, and stays so."
        return Plan("duplicate", quoted, notes=[] if quoted.state == "current" else [note])
    return None


def _quoted_memory(caller: Caller, text: str) -> Memory | None:
    """Return the first stored memory that the text quotes, if the text has nothing but quotes."""
    ids = list(dict.fromkeys(re.findall(rf"\[({PATTERN})\] ", text)))[:_MOST_QUOTED]
    quoted = [memory for id in ids for memory in caller.store.files.with_id(id)]
    if not quoted:
        return _note_with_section(caller, text)
    texts = [printable(f"{m.title}\n{m.content}\n{one_line(m.content)}") for m in quoted]
    texts += map(escape_wrappers, list(texts))
    lines = {folded(line).strip("# ") for text in texts for line in text.split("\n")} | {""}
    whole = folded(" ".join(texts))

    def is_known(part: str) -> bool:
        # A few words taken out of a line can say the opposite of the line.
        is_excerpt = part.endswith("…") or len(part) >= _SHORTEST_SECTION
        return part.strip("# ") in lines or (is_excerpt and part.rstrip("…") in whole)

    for line in map(str.strip, text.split("\n")):
        if FRAME.match(line):
            continue
        heading = _ENTRY_HEADING.match(line)
        said = line[heading.end() :] if heading else line
        parts = said.removeprefix("# ").split(" > ") if said.startswith("# ") else [said]
        if not all(is_known(folded(part)) for part in parts):
            return None
    return quoted[0]


def _note_with_section(caller: Caller, text: str) -> Memory | None:
    """Return the stored note that has the text as one section, as `recall` shows of long notes."""
    if len(text) < _SHORTEST_SECTION:
        return None
    notes = caller.store.files.with_section(text.removesuffix("…"), caller.visibility())
    return next((note for note in notes if note.content != text), None)


def _reply(caller: Caller, plan: Plan) -> Remembered:
    memory, is_stored = plan.memory, plan.status != "pending"
    entry, notes = caller.entry(memory), list(plan.notes)
    if plan.may_replace and memory.state == "current":
        notes.append(_question_about(caller, plan.may_replace, memory))
    return Remembered(
        status=plan.status,
        id=entry.id,
        path=entry.path,
        superseded=[old.id for old in plan.superseded],
        related=[mention(other) for other in plan.related],
        type=entry.type,
        scope=entry.scope,
        project=entry.project,
        module=entry.module,
        vault=entry.vault,
        overrides=memory.ids("overrides") if is_stored else [],
        description=entry.description,
        when=entry.when,
        paths=entry.paths,
        contains=entry.contains,
        errors=entry.errors,
        commands=entry.commands,
        delivery=forecast(caller, memory) if is_stored else "",
        wrote=bool(plan.changes),
        notes=[*notes, *remarks_on_card(caller, memory), *caller.store.notices()],
    )


def _question_about(caller: Caller, old: Memory, new: Memory) -> str:
    """Return the note that asks whether `old` is still true, with the calls that answer it."""
    if caller.is_human or caller.origin.is_command:
        call, either, other = f"`carnet remember {new.id}`", "--replaces ", "--distinct-from "
    else:
        call, either, other = f"remember, text={new.id}", "replaces=", "distinct_from="
    is_exception = new.vault == PERSONAL and not caller.same_scope(old.scope, new.scope)
    if old.vault == new.vault or is_exception:
        return (
            f"Does {old.id} still hold? Settle it with {call} and {either}{old.id} if it does "
            f"not, or {other}{old.id} if both are true."
        )
    remedy = f"give the whole text with {either}{old.id}, which stores it there"
    return (
        f"Does {old.id}, in the vault {old.vault}, still hold? If both are true, say so with "
        f"{call} and {other}{old.id}. If not, {'forget it' if old.vault == PERSONAL else remedy}."
    )
