"""The result of `publish`."""

from collections.abc import Iterable
from typing import Literal

from carnet.model.record import record
from carnet.model.results import Result, counted

_MOST_NAMED = 5


@record
class PublishedFile:
    path: str
    """Relative to the repository's root."""
    status: Literal["created", "updated", "unchanged", "removed"]
    rules: int


@record
class Published(Result):
    files: list[PublishedFile]
    ids: list[str]
    """The rules that the files now have, including those that others published."""
    withdrawn: list[str]
    """The rules that were taken out of the files."""
    left_out: dict[str, str]
    """The memories that were chosen or published before and are not written, with the reasons."""
    clients: list[str]
    """The clients that load the files."""
    dry_run: bool

    def lines(self) -> Iterable[str]:
        for file in self.files:
            rules = f" ({counted(file.rules, 'rule')})" if file.rules else ""
            is_planned = self.dry_run and file.status != "unchanged"
            status = f"would be {file.status}" if is_planned else file.status
            yield f"{status:{16 if self.dry_run else 9}} {file.path}{rules}"
        by_reason: dict[str, list[str]] = {}
        for id, reason in self.left_out.items():
            by_reason.setdefault(reason, []).append(id)
        for reason, ids in by_reason.items():
            which = f"{len(ids):,} memories" if ids[_MOST_NAMED:] else ", ".join(ids)
            yield f"Left out, as {reason}: {which}."
        if self.withdrawn:
            label = "Would withdraw" if self.dry_run else "Withdrawn"
            yield f"{label}: {', '.join(self.withdrawn)}."
        if self.ids:
            yield f"{counted(len(self.ids), 'rule')}, for {', '.join(self.clients)}."
        if self.dry_run:
            yield "Nothing was written."
        elif any(file.status != "unchanged" for file in self.files):
            yield "Read the changes with `git status` and `git diff`, and commit them."
        else:
            yield "The files are up to date." if self.ids else "There is nothing to publish."
