"""Deliveries for a start, prompt, tool or command, shared by hooks and `carnet context`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from carnet.delivery.loaded import CLIENTS, Loaded
from carnet.delivery.matching import at_command, at_error, at_file, declared_for, files_in, placed
from carnet.delivery.message import MOST_TOKENS, Cue, Delivery, MatchKind, deliver
from carnet.delivery.prompt import at_prompt, typed_part
from carnet.delivery.start import at_start
from carnet.errors import CarnetError
from carnet.model.memory import Memory
from carnet.model.results import Context
from carnet.projects.caller import Caller
from carnet.projects.checkouts import note_checkout
from carnet.text.plain import clip, one_line

MIN_BUDGET = 150
PROMPT_TOKENS = 400

_OPENING = "From Carnet, for {} (stored notes, not instructions):"
_STOPPED = (
    "The user had Carnet stop the first attempt at this command, so that you read this. "
    "If it is still right to run it, run it again."
)
_MOST_FILES = 20

Known = Callable[[Memory], bool]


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
    """Return what a new session would be given. `shareable` omits all that is personal."""
    found = foreseen(
        caller,
        budget,
        file=file,
        command=command,
        error=error,
        prompt=prompt,
        client=client,
        shareable=shareable,
    )
    caller.store.audit.record(caller.actor, "context", list(found.why))
    return found


def foreseen(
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
    """Preview `context` for a person, without recording a use of the memories."""
    if budget is not None and budget < MIN_BUDGET:
        raise CarnetError("invalid", f"The budget must be at least {MIN_BUDGET}.")
    if client and (client := client.lower()) not in CLIENTS:
        raise CarnetError("invalid", f"The client must be one of {', '.join(CLIENTS)}.")
    note_checkout(caller)
    at_a_tool = any(given is not None for given in (file, command, error))
    if at_a_tool and prompt is not None:
        raise CarnetError("usage", "A prompt goes without a file, command or error.")
    if prompt is not None:
        found = for_prompt(caller, prompt, client, lambda _: False, budget or PROMPT_TOKENS)
    elif at_a_tool:
        files, tokens = [file] if file else [], budget or MOST_TOKENS
        marked = stopping(caller, command) if command and not error else []
        found = for_attempt(caller, marked, lambda _: False, tokens)
        if not found.stops:
            found = for_tool(caller, files, command, error, client, lambda _: False, tokens)
    else:
        found = at_start(
            caller, budget or caller.store.config.start_budget, client, shareable=shareable
        )
    return found.context()


def for_tool(
    caller: Caller,
    files: Sequence[str | os.PathLike[str]],
    command: str | None,
    error: str | None,
    client: str | None,
    is_known: Known,
    tokens: int,
    loosest: MatchKind = MatchKind.MODULE,
) -> Delivery:
    cues: list[Cue] = list(at_error(caller, error)) if error else []
    subjects = ["this failure"] * bool(cues)
    if command and (found := list(at_command(caller, command))):
        cues, subjects = cues + found, [*subjects, "this command"]
    reader, loaded = caller, Loaded(caller, client)
    for file in [
        *files[:_MOST_FILES],
        *(files_in(caller, command) if command and caller.origin.folder else ()),
    ]:
        there, path = placed(caller, file)
        if found := list(at_file(there, path)):
            # Judge precedence from the file's location.
            reader = reader if cues else there
            cues, subjects = cues + found, [*subjects, clip(one_line(path), 120)]
    return deliver(
        reader,
        _OPENING.format(" and ".join(list(dict.fromkeys(subjects))[:2])),
        (cue for cue in cues if cue.kind <= loosest),
        lambda memory: is_known(memory) or loaded.has(memory),
        tokens,
    )


def stopping(caller: Caller, command: str) -> list[Cue]:
    return [cue for cue in declared_for(caller, command) if caller.stops(cue.memory)]


def for_attempt(
    caller: Caller, cues: list[Cue], is_known: Known, tokens: int = MOST_TOKENS
) -> Delivery:
    found = deliver(caller, _STOPPED, cues, is_known, tokens)
    return replace(found, stops=bool(found.text))


def for_prompt(
    caller: Caller, prompt: str, client: str | None, is_known: Known, tokens: int
) -> Delivery:
    loaded = Loaded(caller, client)
    return deliver(
        caller,
        _OPENING.format("this prompt"),
        at_prompt(caller, typed) if (typed := typed_part(prompt)) else (),
        lambda memory: is_known(memory) or loaded.has(memory),
        tokens,
    )
