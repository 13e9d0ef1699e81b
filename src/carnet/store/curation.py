"""What the curator keeps on this machine, in `state/curator/`: its runs and its open batches."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct, field

from carnet.store.config import Home, replace_file
from carnet.store.locks import Lock

T = TypeVar("T")

_KEPT_RUNS = 200
_BATCH_SECONDS = 86400


class Step(Struct):
    """One change that a model asked for, and that passed the checks."""

    kind: str
    answer: dict[str, Any]
    """The change as it is in an answer, from which it can be carried out later."""
    project: list[str]
    """As in `Ticket`."""
    versions: dict[str, str]
    """By id: the version of each memory that it rests on."""
    made: list[str]
    """The ids of the memories that it adds."""
    diff: list[str]
    waits: str = ""
    """Why a person has to agree to it, unless it was carried out at once."""
    decision: Literal["", "approved", "rejected"] = ""
    undone_as: str = ""
    """The id under which it was taken back without the rest of its run. That can be undone too."""
    conversation: int = 0
    """For a lesson: the archive's number of the conversation that it is from."""

    @property
    def ids(self) -> list[str]:
        return [*self.versions, *self.made]


class Run(Struct):
    """The batches that one model answered in a row. Its id is that of its change, for `undo`."""

    id: str
    by: str
    began: float
    ended: float
    notes: int = 0
    episodes: int = 0
    steps: list[Step] = field(default_factory=list)
    refused: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float | None = None
    stopped: str = ""
    """Why it ended before the queue was empty."""
    is_open: bool = True
    """Whether the next answer by the same agent belongs to it."""
    decision: Literal["", "approved", "rejected"] = ""
    left: list[str] = field(default_factory=list)
    """The memories that taking it back has left as they were, since they had changed again."""


class Stretch(Struct):
    """The passages of an episode that a batch shows, by their positions in a conversation."""

    id: str
    conversation: int
    first: int
    last: int


class Ticket(Struct):
    """What a batch showed, and so all that its answer may touch. It has no text."""

    id: str
    project: list[str]
    """The project's folder in a vault, its name and its aliases. Empty for global memories."""
    root: str
    """The project's checkout."""
    versions: dict[str, str] = field(default_factory=dict)
    """By id: the version of each memory that may be changed."""
    read_only: dict[str, str] = field(default_factory=dict)
    marks: dict[str, list[str]] = field(default_factory=dict)
    """By id: what a verdict on each note to be judged would cover."""
    episodes: list[Stretch] = field(default_factory=list)
    cut: list[str] = field(default_factory=list)
    """The memories of which only the start was shown."""
    as_drafts: bool = False
    is_answered: bool = False


class Verdicts(Struct):
    """What cannot be kept in a memory's file."""

    marks: dict[str, tuple[list[str], str]] = field(default_factory=dict)
    """By id: what was judged, and in which run. For shared vaults, and runs that were undone."""
    refusals: dict[str, list[str]] = field(default_factory=dict)
    """By the id of a note or an episode: why the last answer on it was refused."""


class Consent(Struct):
    """A person's leave for the daemon to curate."""

    client: str
    recipient: str
    """The words that they agreed to. If those would now be others, nothing is sent."""


def folder(home: Home) -> Path:
    return home.state / "curator"


def running(home: Home) -> Lock:
    """The lock that is held while Carnet itself asks a model."""
    return Lock(home.locks / "curator.lock")


def runs(home: Home) -> Iterator[Run]:
    """Yield the runs, the latest first."""
    for file in sorted(folder(home).glob("run-*.json"), reverse=True):
        if run := _read(file, Run):
            yield run


def save_run(home: Home, run: Run) -> None:
    _write(home, f"run-{run.began:017.6f}-{run.id}.json", run)


def ticket(home: Home, id: str) -> Ticket | None:
    is_name = id.isascii() and id.isalnum() and len(id) < 40
    return _read(folder(home) / f"batch-{id}.json", Ticket) if is_name else None


def save_ticket(home: Home, ticket: Ticket) -> None:
    _write(home, f"batch-{ticket.id}.json", ticket)


def verdicts(home: Home) -> Verdicts:
    return _read(folder(home) / "verdicts.json", Verdicts) or Verdicts()


def save_verdicts(home: Home, verdicts: Verdicts) -> None:
    _write(home, "verdicts.json", verdicts)


def consent(home: Home) -> Consent | None:
    return _read(folder(home) / "consent.json", Consent)


def save_consent(home: Home, consent: Consent | None) -> None:
    _write(home, "consent.json", consent)


def drop_old(home: Home) -> None:
    """Delete batches that nobody answered, and old runs unless something in them still waits."""
    with suppress(OSError):
        for file in folder(home).glob("batch-*.json"):
            if time.time() - file.stat().st_mtime > _BATCH_SECONDS:
                file.unlink()
        for file in sorted(folder(home).glob("run-*.json"))[:-_KEPT_RUNS]:
            run = _read(file, Run)
            if not run or run.decision or not any(s.waits and not s.decision for s in run.steps):
                file.unlink()


def erase(home: Home, is_gone: Callable[[Step], bool]) -> None:
    """Erase the steps that quote what was purged or forgotten, and the reasons for refusals."""
    for run in runs(home):
        for step in filter(is_gone, run.steps):
            # It keeps its place, since a step is known by its number.
            step.answer, step.versions, step.made, step.diff, step.waits = {}, {}, [], [], ""
            step.conversation = 0
            save_run(home, run)
    if (known := verdicts(home)).refusals:
        save_verdicts(home, Verdicts(known.marks))


def _read(file: Path, kind: type[T]) -> T | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=kind)
    return None


def _write(home: Home, name: str, value: object) -> None:
    home.create()
    folder(home).mkdir(mode=0o700, exist_ok=True)
    replace_file(folder(home) / name, msgspec.json.encode(value))
