"""What `capture` returns, and its text."""

from collections.abc import Iterable
from dataclasses import dataclass

from carnet.model.text import clip, one_line
from carnet.replies import counted, lines_of
from carnet.results import Remark, Result

_MOST_PROPOSALS = 10
_MOST_PROBLEMS = 3


@dataclass(frozen=True, kw_only=True)
class Proposal:
    id: str | None
    """None in a dry run."""
    text: str
    type: str
    project: str | None
    source: str
    date: str | None


@dataclass(frozen=True, kw_only=True)
class Captured(Result):
    proposals: list[Proposal]
    turns: int
    duplicate: int
    secrets: int
    refused: int
    malformed: int
    problems: list[Remark]
    """The first of what was malformed."""
    dry_run: bool


@lines_of.register
def _(result: Captured) -> Iterable[str]:
    yield (
        f"{'Would propose' if result.dry_run else 'Proposed'} "
        f"{counted(len(result.proposals), 'memory', 'memories')} from "
        f"{counted(result.turns, 'turn')}. Skipped: {result.duplicate:,} duplicate, "
        f"{result.secrets:,} secret, {result.refused:,} refused, {result.malformed:,} malformed."
    )
    for proposal in result.proposals[:_MOST_PROPOSALS]:
        place = f"project {clip(proposal.project, 30)}" if proposal.project else "global"
        id = f"[{proposal.id}] " if proposal.id else ""
        yield f"{id}{clip(proposal.type, 24)} | {place}: {clip(one_line(proposal.text), 110)}"
    if len(result.proposals) > _MOST_PROPOSALS:
        yield f"{len(result.proposals) - _MOST_PROPOSALS:,} more; --json lists them all."
    for problem in result.problems[:_MOST_PROBLEMS]:
        yield f"Skipped {one_line(problem.path)[-60:]}: {problem.reason}"
    if result.proposals and not result.dry_run:
        yield "None is recalled until you approve it. See `carnet review`."
