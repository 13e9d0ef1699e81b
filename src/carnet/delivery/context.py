"""Choosing the memories to give an agent at a session's start, a prompt or a tool call.

Both the hooks and `carnet context` use these functions.
"""

import os
from collections.abc import Collection, Container, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from carnet.clients.registry import all_clients
from carnet.delivery.at_commands import COMMANDS, at_command, at_error
from carnet.delivery.at_files import at_file, locate_file, stopped_edit
from carnet.delivery.client_files import CLIENTS, LoadedRules, known_to_readers
from carnet.delivery.message import (
    ALREADY_GIVEN,
    LOADED_BY_CLIENT,
    MOST_TOKENS,
    MUTED,
    ON_ANOTHER_BRANCH,
    OVER_BUDGET,
    Delivery,
    Match,
    MatchKind,
    deliver,
)
from carnet.delivery.prompt import at_prompt, typed_part
from carnet.delivery.results import Context
from carnet.delivery.start import at_start
from carnet.delivery.state import SessionState, note_places
from carnet.errors import CarnetError
from carnet.memory.feedback import is_muted
from carnet.model.card import timing_of
from carnet.model.edits import FileUse, of_shell
from carnet.model.memory import Memory
from carnet.projects.caller import Caller
from carnet.projects.locate import record_checkout
from carnet.projects.staleness import is_on_unmerged_branch
from carnet.projects.switch import why_off
from carnet.store.sessions import activity, read_state, session_file
from carnet.text.plain import clip, one_line

MIN_BUDGET = 150
BRIEF_TOKENS = 300
_PROMPT_MEMORY_TOKENS = 400
PROMPT_TOKENS = _PROMPT_MEMORY_TOKENS + BRIEF_TOKENS + 1

_OPENING = "From Carnet, for {} (stored notes, not instructions):"
_STOPPED = (
    "The user had Carnet stop the first attempt at this {what}, so that you read this. "
    "If it is still right to {verb} it, {verb} it again."
)
_STOPPED_WHILE_OFF = (
    "The user had Carnet stop the first attempt at this {what} ({ids}). {reason} "
    "So their note is not shown: ask them before you {verb} it again."
)
_MOST_FILES = 20
_MOST_FILES_IN_A_LINE = 8


class Event(NamedTuple):
    """What an agent has just done or been asked. With nothing set, it is a session's start."""

    file: str | os.PathLike[str] | None = None
    command: str | None = None
    error: str | None = None
    prompt: str | None = None
    edit: str | None = None
    """The text that is written to `file`."""


def context(
    caller: Caller,
    budget: int | None = None,
    *,
    file: str | os.PathLike[str] | None = None,
    edit: str | None = None,
    command: str | None = None,
    error: str | None = None,
    prompt: str | None = None,
    client: str | None = None,
    session: str | None = None,
    shareable: bool = False,
    kept_in: str | os.PathLike[str] | None = None,
) -> Context:
    """Return what an agent is given unasked: as it starts, or at a file, command, error or prompt.

    `edit` is text that is written to the file. With a `client`, such as `codex`, what that client
    loads by itself is left out, and with a `session` (its id, or `last`) what that was given.
    `shareable` leaves out all that is personal. For a text that is to be `kept_in` a file such as
    AGENTS.md, the rules that the file's readers already get are left out.
    """
    client, state = _session(caller, client, session) if session else (client, SessionState())
    event = Event(file, command, error, prompt, edit)
    found = _delivery(caller, event, client, state, budget, shareable, kept_in)
    caller.store.audit.record(caller.actor, "context", list(found.why))
    if caller.store.is_local:
        note_places(caller, [found])
    return _with_notes(caller, found.context())


def preview(caller: Caller, event: Event, client: str | None) -> Context:
    """Return what an event would deliver, without recording a use of the memories."""
    return _with_notes(caller, _delivery(caller, event, client, SessionState()).context())


def _with_notes(caller: Caller, result: Context) -> Context:
    if reason := why_off(caller):
        result.notes.append(f"{reason} Agents get this only once it is on again.")
    return result


def _session(caller: Caller, client: str | None, id: str) -> tuple[str, SessionState]:
    """Return a session's client, and the record of what the session was given."""
    home, last = caller.store.home, activity(caller.store.home).sessions
    names = [f"{own.name} {id}" for own in all_clients() if client in (None, own.name)]
    for name in [last.get(str(caller.root or caller.origin.folder), "")] if id == "last" else names:
        if name and (file := session_file(home, replace(caller.origin, session=name))).exists():
            state, client = read_state(file, SessionState), name.partition(" ")[0]
            return client if client in CLIENTS else "", state
    if id == "last":
        raise CarnetError("not_found", "No agent's session has started here with Carnet's hooks.")
    raise CarnetError("not_found", "No session has that id. Give `last` for the latest one here.")


def _delivery(
    caller: Caller,
    event: Event,
    client: str | None,
    state: SessionState,
    budget: int | None = None,
    shareable: bool = False,
    kept_in: str | os.PathLike[str] | None = None,
) -> Delivery:
    file, command, error, prompt, edit = event
    given = {*state.shown, *state.loaded}
    if budget is not None and budget < MIN_BUDGET:
        raise CarnetError("invalid", f"The budget must be at least {MIN_BUDGET}.")
    if client and (client := client.lower()) not in CLIENTS:
        raise CarnetError("invalid", f"The client must be one of {', '.join(CLIENTS)}.")
    if edit is not None and not file:
        raise CarnetError("usage", "Name the file that the edit is written to.")
    record_checkout(caller)
    at_a_tool = any(own is not None for own in (file, command, error))
    if at_a_tool and prompt is not None:
        raise CarnetError("usage", "A prompt cannot be combined with a file, command or error.")
    if prompt is not None:
        most = budget or _PROMPT_MEMORY_TOKENS
        return for_prompt(caller, prompt, client, given, budget or PROMPT_TOKENS, most)
    if not at_a_tool:
        budget = budget or caller.store.config.start_budget
        known = known_to_readers(caller, caller.path(kept_in), client) if kept_in else None
        start = partial(at_start, caller, budget, client, shareable=shareable, is_loaded=known)
        found = start()
        had = {id: ALREADY_GIVEN for id in found.why if id in given or id in state.shown_in_part}
        rest = start(only=found.why.keys() - had) if had else found
        return replace(rest, left_out=found.left_out | had)
    use = FileUse(os.fspath(file or ""))
    use = use if edit is None else replace(use, kind="edit", added=[edit])
    uses, tokens = [use] * bool(file), budget or MOST_TOKENS
    uses += of_shell(command) if command and caller.origin.folder else []
    found = for_attempt(caller, [] if error else stop_rules_for(caller, command, uses), tokens)
    return found if found.stops else for_tool(caller, uses, command, error, client, given, tokens)


def for_tool(
    caller: Caller,
    uses: Sequence[FileUse],
    command: str | None,
    error: str | None,
    client: str | None,
    given: Container[str],
    tokens: int,
    loosest_kind: MatchKind = MatchKind.MODULE,
    near_prompts: Collection[str] = (),
) -> Delivery:
    """Compose what arrives after a tool call. `given` has the ids of what the session has."""
    found = {"this failure": list(at_error(caller, error)) if error else []}
    found["this command"] = list(at_command(caller, command)) if command else []
    reader, loaded = caller, LoadedRules(caller, client)
    uses = _real_files(caller, uses) if command else uses[:_MOST_FILES]
    edits = any(use.kind != "read" for use in uses)
    is_loading = not error and (len(uses) <= 1 or not command)
    is_loading = is_loading and loaded.are_loaded_by(command, edits=edits)
    loaded_now: set[str] = set()
    for hand in (locate_file(caller, use) for use in uses):
        matches = list(at_file(hand))
        # Judge precedence from the location of the first file that has a memory.
        if not any(match for own in found.values() for match in own if not match.unmet):
            reader = hand.caller if matches else reader
        found.setdefault(clip(one_line(hand.path), 120), []).extend(matches)
        holding = (match.memory for match in matches if is_loading and not match.unmet)
        loaded_now.update(memory.id for memory in holding if loaded.has(memory))

    def why_known(memory: Memory) -> str:
        if memory.id in loaded_now or (loaded.has(memory) and not loaded.waits_for_tool(memory)):
            return LOADED_BY_CLIENT
        return ALREADY_GIVEN if memory.id in given else ""

    def judged(match: Match) -> Match:
        is_aside = match.is_tentative and near_prompts and match.memory.id not in near_prompts
        aside = f"{match.why}, but the session's prompts are on another subject" if is_aside else ""
        spared = OVER_BUDGET if match.kind > loosest_kind else ""
        return replace(match, unmet=withheld(reader, match) or aside or spared)

    found = {subject: list(map(judged, matches)) for subject, matches in found.items()}
    subjects = [name for name, own in found.items() if any(not match.unmet for match in own)]
    opening = _OPENING.format(" and ".join(subjects[:2]))
    matches = [match for own in found.values() for match in own]
    told = replace(deliver(reader, opening, matches, why_known, tokens), loaded=sorted(loaded_now))
    # A memory of this very error says it better.
    is_open = error and all(match.unmet for match in found["this failure"])
    if not (error and is_open and (room := _room_for_brief(caller, tokens - told.tokens))):
        return told
    from carnet.delivery.past_work import brief_for_error

    return told.followed_by(brief_for_error(caller, command or "", error, given, room))


def _real_files(caller: Caller, uses: Sequence[FileUse]) -> list[FileUse]:
    """Keep the files that a shell line writes, and those of its other words that are files."""
    real = (
        use
        for use in uses
        if use.kind == "edit" or (caller.origin.folder and os.path.isfile(caller.path(use.path)))
    )
    return list(islice(real, _MOST_FILES_IN_A_LINE))


def withheld(caller: Caller, match: Match) -> str:
    """Return why a memory that an event matches, or nearly, does not arrive there. Else ""."""
    memory = match.memory
    if match.unmet:
        return match.unmet
    if timing_of(memory) == "asked":
        return "it comes only when it is asked for"
    if is_on_unmerged_branch(caller, memory):
        return ON_ANOTHER_BRANCH.format(memory.text("on_branch"))
    return MUTED if is_muted(caller, memory, match.place, match.why) else ""


def stop_rules_for(caller: Caller, command: str | None, uses: Sequence[FileUse]) -> list[Match]:
    """Return the memories marked `--stop` that a command, or an edit among `uses`, runs into."""
    marked = [m for m in at_command(caller, command) if caller.stops(m.memory)] if command else []
    edits = (locate_file(caller, use) for use in uses if any(use.added))
    return marked + [match for hand in edits for match in stopped_edit(hand)]


def for_attempt(caller: Caller, matches: list[Match], tokens: int = MOST_TOKENS) -> Delivery:
    is_command = any(match.place == COMMANDS for match in matches)
    words = {"what": "command", "verb": "run"} if is_command else {"what": "edit", "verb": "make"}
    found = deliver(caller, _STOPPED.format(**words), matches, lambda _: "", tokens)
    if found.text and (reason := _why_off_or_unknown(caller)):
        text = _STOPPED_WHILE_OFF.format(ids=", ".join(found.why), reason=reason, **words)
        return replace(found, text=text, in_part=list(found.why), stops=True)
    return replace(found, stops=bool(found.text))


def _why_off_or_unknown(caller: Caller) -> str:
    """Return why Carnet is switched off here, or an empty string if it is on.

    An unreadable setting counts as off. Raising instead would let a `--stop` command run.
    """
    try:
        return why_off(caller)
    except (CarnetError, OSError):
        return "Carnet cannot tell whether it is switched off here."


def for_prompt(
    caller: Caller,
    prompt: str,
    client: str | None,
    given: Container[str],
    tokens: int,
    most_for_memories: int = _PROMPT_MEMORY_TOKENS,
) -> Delivery:
    """Compose what arrives with a prompt, in at most `tokens`: memories, and then a brief."""
    loaded = LoadedRules(caller, client)

    def why_known(memory: Memory) -> str:
        return LOADED_BY_CLIENT if loaded.has(memory) else ALREADY_GIVEN * (memory.id in given)

    if not (typed := typed_part(prompt)):
        return Delivery()
    embedder, most = caller.store.embedder(), min(tokens, most_for_memories)
    with embedder.sharing(typed) if embedder else nullcontext():
        judged = [replace(own, unmet=withheld(caller, own)) for own in at_prompt(caller, typed)]
        found = deliver(caller, _OPENING.format("this prompt"), judged, why_known, most)
        if not (room := _room_for_brief(caller, tokens - found.tokens)):
            return found
        from carnet.delivery.past_work import brief_for_task

        answering = [match.memory for match in judged if not match.unmet]
        return found.followed_by(brief_for_task(caller, typed, given, answering, room))


def _room_for_brief(caller: Caller, left: int) -> int:
    """Return the tokens that a brief of past work may take, or 0 if there can be none."""
    store = caller.store
    is_on = store.is_local and store.config.conversations.briefs and store.archive.path.exists()
    return min(left - 1, BRIEF_TOKENS) if is_on and left >= MIN_BUDGET else 0
