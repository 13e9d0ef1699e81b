"""The result classes of `carnet setup`, and the text that they print."""

from collections.abc import Iterable
from dataclasses import field

from carnet.model.record import record
from carnet.model.results import Check, Diagnosis, Result


@record
class FileChange:
    client: str
    action: str
    path: str
    purpose: str


@record
class SetUp(Result):
    ok: bool
    changes: list[FileChange]
    checks: list[Check]
    backups: str | None = None
    next_steps: list[str] = field(default_factory=list)

    def lines(self) -> Iterable[str]:
        yield from map(change_line, self.changes)
        if not self.changes:
            yield "No file was changed."
        if self.backups:
            yield f"The files as they were are in {self.backups}"
        yield from Diagnosis(ok=self.ok, checks=self.checks).lines()
        yield from (f"Next: {step}" for step in self.next_steps)


def change_line(change: FileChange) -> str:
    return f"{change.client:16}{change.action:8}{change.path} ({change.purpose})"
