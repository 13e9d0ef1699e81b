"""Running a coding client for one answer, in an empty folder and within a deadline."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from carnet.clients.base import Json
from carnet.clients.registry import agent_variables, all_clients
from carnet.projects.switch import OFF_VARIABLE
from carnet.system.environment import variables
from carnet.system.process_groups import SupervisedProcess
from carnet.system.processes import search_path, would_be_interpreted

_MOST_OUTPUT_BYTES = 16 << 20
_POLL_SECONDS = 0.1


class OutputTooLarge(Exception):
    """A client wrote more than any answer needs, and was stopped."""


class HeadlessAnswer(NamedTuple):
    text: str = ""
    error: str = ""
    """The client's own words for why it has no answer."""
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float | None = None


class Finished(NamedTuple):
    code: int
    output: str
    errors: str

    def rows(self) -> Iterator[object]:
        """The lines of the output that are JSON, parsed."""
        # Not `splitlines`, which also splits at characters that JSON may hold unescaped.
        for line in self.output.split("\n"):
            with suppress(ValueError, RecursionError):
                yield json.loads(line)

    @property
    def complaint(self) -> str:
        """The line that best explains a run without an answer."""
        lines = self.errors.strip().splitlines()
        named = [line for line in lines if line.lower().startswith("error")]
        last = lines[-1:] if self.code else []
        return next(iter(named + last), f"it ended with code {self.code} and no answer")


@dataclass(frozen=True)
class HeadlessRun:
    """One request for `Client.answer`, and the means to run the client's program for it."""

    program: str
    model: str
    """Empty for the client's default."""
    instructions: str
    prompt: str
    """A JSON document."""
    schema: Json | None
    """A strict schema, if the client is to enforce one."""
    folder: Path
    """A temporary folder. The program runs in an empty one inside it."""
    deadline: float
    """By `time.monotonic`."""

    def file(self, name: str, text: str) -> str:
        """Write a file for the program to read, and return its path."""
        (self.folder / name).write_bytes(text.encode(errors="replace"))
        return str(self.folder / name)

    def execute(
        self, arguments: Sequence[str], given: str = "", extra: Mapping[str, str] | None = None
    ) -> Finished:
        """Run the program with `given` on its standard input, and end all that it started.

        Raises TimeoutError, `OutputTooLarge`, or OSError if the program cannot be started.
        """
        if any(would_be_interpreted(self.program, argument) for argument in arguments):
            raise OSError(0, "it is a batch file, and an argument has a character of the shell's")
        (empty := self.folder / "empty").mkdir(exist_ok=True)
        # Files and not pipes, so that no thread has to feed or drain a program that hangs.
        with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
            stdin.write(given.encode(errors="replace"))
            stdin.seek(0)
            process = SupervisedProcess(
                [self.program, *arguments],
                env={**_environment(), "PWD": str(empty), **(extra or {})},
                cwd=empty,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
            )
            try:
                code = None
                while code is None:
                    if time.monotonic() > self.deadline:
                        raise TimeoutError
                    code = process.exit_code(_POLL_SECONDS)
                    size = sum(os.fstat(file.fileno()).st_size for file in (stdout, stderr))
                    if size > _MOST_OUTPUT_BYTES:
                        raise OutputTooLarge
            finally:
                process.stop()
            stdout.seek(0)
            stderr.seek(0)
            output, errors = (file.read().decode(errors="replace") for file in (stdout, stderr))
            return Finished(code, output, errors)


def count(reported: object) -> int:
    return reported if isinstance(reported, int) else 0


def _environment() -> dict[str, str]:
    """The caller's variables, without those by which a client would join a surrounding session."""
    own = (name for c in all_clients() for name in (c.session_variable, *c.inherited_variables))
    dropped = {*agent_variables(), *own}
    kept = {name: value for name, value in variables().items() if name not in dropped}
    # An administrator's hooks run in spite of any flag, and Carnet's may be among them.
    return kept | {"PATH": search_path(kept), OFF_VARIABLE: "1", "NO_COLOR": "1"}
