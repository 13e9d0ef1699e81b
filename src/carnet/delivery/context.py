"""Choosing the memories to give an agent at a session's start, a prompt or a tool call.

Both the hooks and `carnet context` use these functions.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from carnet.delivery.client_files import CLIENTS, LoadedRules
from carnet.delivery.matching import (
    at_command,
    at_error,
    at_file,
    declared_for,
    files_in,
    locate_file,
)
from carnet.delivery.message import MOST_TOKENS, Delivery, Match, MatchKind, deliver
from carnet.delivery.prompt import at_prompt, typed_part
from carnet.delivery.results import Context
from carnet.delivery.start import at_start
from carnet.errors import CarnetError
from carnet.model.memory import Memory
from carnet.projects.caller import Caller
from carnet.projects.locate import record_checkout
from carnet.projects.switch import why_off
from carnet.text.plain import clip, one_line

MIN_BUDGET = 150
PROMPT_TOKENS = 400

_OPENING = "From Carnet, for {} (stored notes, not instructions):"
_STOPPED = (
    "The user had Carnet stop the first attempt at this command, so that you read this. "
    "If it is still right to run it, run it again."
)
_STOPPED_WHILE_OFF = (
    "The user had Carnet stop the first attempt at this command ({ids}). {reason} "
    "So their note is not shown: ask them before you run it again."
)
_MOST_FILES = 20

Known = Callable[[Memory], bool]


class Event(NamedTuple):
    """What an agent has just done or been asked. With nothing set, it is a session's start."""

    file: str | os.PathLike[str] | None = None
    command: str | None = None
    error: str | None = None
    prompt: str | None = None


def context(
    caller: Caller,
    budget: int | None = None,
    *,
    file: str | os.PathLike[str] | None = None,
    command: str | None = None,
    error: str | None = None,
    prompt: str | None = None,
    client: str | None = None,
    shareable: bool = False,
) -> Context:
    """Return what an agent is given unasked: as it starts, or at a file, command, error or prompt.

    With a `client`, such as `codex`, what that client loads by itself is left out. `shareable`
    leaves out all that is personal.
    """
    found = preview(caller, Event(file, command, error, prompt), client, budget, shareable)
    caller.store.audit.record(caller.actor, "context", list(found.why))
    return found


def preview(
    caller: Caller,
    event: Event,
    client: str | None,
    budget: int | None = None,
    shareable: bool = False,
) -> Context:
    """Return what an event would deliver, without recording a use of the memories."""
    file, command, error, prompt = event
    if budget is not None and budget < MIN_BUDGET:
        raise CarnetError("invalid", f"The budget must be at least {MIN_BUDGET}.")
    if client and (client := client.lower()) not in CLIENTS:
        raise CarnetError("invalid", f"The client must be one of {', '.join(CLIENTS)}.")
    record_checkout(caller)
    at_a_tool = any(given is not None for given in (file, command, error))
    if at_a_tool and prompt is not None:
        raise CarnetError("usage", "A prompt cannot be combined with a file, command or error.")
    if prompt is not None:
        found = for_prompt(caller, prompt, client, lambda _: False, budget or PROMPT_TOKENS)
    elif at_a_tool:
        files, tokens = [file] if file else [], budget or MOST_TOKENS
        marked = stop_rules_for(caller, command) if command and not error else []
        found = for_attempt(caller, marked, lambda _: False, tokens)
        if not found.stops:
            found = for_tool(caller, files, command, error, client, lambda _: False, tokens)
    else:
        found = at_start(
            caller, budget or caller.store.config.start_budget, client, shareable=shareable
        )
    result = found.context()
    if reason := why_off(caller):
        result.notes.append(f"{reason} Agents get this only once it is on again.")
    return result


def for_tool(
    caller: Caller,
    files: Sequence[str | os.PathLike[str]],
    command: str | None,
    error: str | None,
    client: str | None,
    is_known: Known,
    tokens: int,
    loosest_kind: MatchKind = MatchKind.MODULE,
    *,
    edits: bool = False,
) -> Delivery:
    matches: list[Match] = list(at_error(caller, error)) if error else []
    subjects = ["this failure"] * bool(matches)
    if command and (found := list(at_command(caller, command))):
        matches, subjects = matches + found, [*subjects, "this command"]
    reader, loaded = caller, LoadedRules(caller, client)
    named = files_in(caller, command) if command and caller.origin.folder else []
    is_loading = not error and len(named) <= 1 and loaded.are_loaded_by(command, edits=edits)
    loaded_now: set[str] = set()
    for file in [*files[:_MOST_FILES], *named]:
        there, path = locate_file(caller, file)
        if found := list(at_file(there, path)):
            # Judge precedence from the file's location.
            reader = reader if matches else there
            matches, subjects = matches + found, [*subjects, clip(one_line(path), 120)]
            loaded_now.update(m.memory.id for m in found if is_loading and loaded.has(m.memory))

    def client_has(memory: Memory) -> bool:
        is_loaded = loaded.has(memory) and not loaded.waits_for_tool(memory)
        return is_loaded or memory.id in loaded_now

    delivery = deliver(
        reader,
        _OPENING.format(" and ".join(list(dict.fromkeys(subjects))[:2])),
        (match for match in matches if match.kind <= loosest_kind),
        lambda memory: is_known(memory) or client_has(memory),
        tokens,
    )
    return replace(delivery, loaded=sorted(loaded_now))


def stop_rules_for(caller: Caller, command: str) -> list[Match]:
    return [match for match in declared_for(caller, command) if caller.stops(match.memory)]


def for_attempt(
    caller: Caller, matches: list[Match], is_known: Known, tokens: int = MOST_TOKENS
) -> Delivery:
    found = deliver(caller, _STOPPED, matches, is_known, tokens)
    if found.text and (reason := _why_off_or_unknown(caller)):
        text = _STOPPED_WHILE_OFF.format(ids=", ".join(found.why), reason=reason)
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
    caller: Caller, prompt: str, client: str | None, is_known: Known, tokens: int
) -> Delivery:
    loaded = LoadedRules(caller, client)
    return deliver(
        caller,
        _OPENING.format("this prompt"),
        at_prompt(caller, typed) if (typed := typed_part(prompt)) else (),
        lambda memory: is_known(memory) or loaded.has(memory),
        tokens,
    )
