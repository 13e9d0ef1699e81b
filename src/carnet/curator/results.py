"""The results of `tidy` and `capture`, and how each is printed."""

from collections.abc import Iterable
from dataclasses import field
from typing import Literal

from carnet.model.record import record
from carnet.model.results import Mention, Remark, Result, counted
from carnet.text.plain import clip, one_line

_MOST_PROPOSALS = 10
_MOST_PROBLEMS = 3


@record
class TidyStep:
    action: Literal["merge", "retire", "propose"]
    id: str
    text: str
    into: str | None
    reason: str
    replaces: list[Mention] = field(default_factory=list)
    """The memories that a proposed `text` would supersede, once it is approved."""


@record
class Tidied(Result):
    steps: list[TidyStep]
    applied: bool

    def lines(self) -> Iterable[str]:
        for step in self.steps:
            if step.replaces:
                ids = " and ".join(f"[{source.id}]" for source in step.replaces)
                yield f"Propose for review, in place of {ids} ({step.reason})"
                yield f"  {clip(one_line(step.text), 200)}"
                continue
            action = f"Merge into [{step.into}]" if step.into else "Retire"
            yield f"{action}: [{step.id}] {clip(step.text, 80)} ({step.reason})"
        if not self.steps:
            yield "Nothing to tidy."
        else:
            yield (
                "Done." if self.applied else "This is the plan. `carnet tidy --yes` carries it out."
            )


@record
class Proposal:
    id: str | None
    """The proposed memory's id, or None in a dry run."""
    text: str
    type: str
    project: str | None
    source: str
    date: str | None


@record
class Captured(Result):
    proposals: list[Proposal]
    turns: int
    duplicate: int
    secrets: int
    refused: int
    malformed: int
    problems: list[Remark]
    """The first few files and lines that were skipped as malformed."""
    dry_run: bool

    def lines(self) -> Iterable[str]:
        yield (
            f"{'Would propose' if self.dry_run else 'Proposed'} "
            f"{counted(len(self.proposals), 'memory', 'memories')} from "
            f"{counted(self.turns, 'turn')}. Skipped: {self.duplicate:,} duplicate, "
            f"{self.secrets:,} secret, {self.refused:,} refused, {self.malformed:,} malformed."
        )
        for proposal in self.proposals[:_MOST_PROPOSALS]:
            place = f"project {clip(proposal.project, 30)}" if proposal.project else "global"
            id = f"[{proposal.id}] " if proposal.id else ""
            yield f"{id}{clip(proposal.type, 24)} | {place}: {clip(one_line(proposal.text), 110)}"
        if len(self.proposals) > _MOST_PROPOSALS:
            yield f"{len(self.proposals) - _MOST_PROPOSALS:,} more; --json lists them all."
        for problem in self.problems[:_MOST_PROBLEMS]:
            yield f"Skipped {one_line(problem.path)[-60:]}: {problem.reason}"
        if self.proposals and not self.dry_run:
            yield "None is recalled until you approve it. See `carnet review`."
