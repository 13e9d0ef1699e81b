"""Replies about what was brought in or taken out."""

from collections.abc import Iterable

from carnet.domain.replies.parts import (
    MOST_REMARKS,
    counted,
    lines_of,
    tail,
)
from carnet.domain.results import (
    Captured,
    Exported,
    Imported,
)
from carnet.domain.text import clip, one_line

_MOST_PROPOSALS = 10
_MOST_PROBLEMS = 3


@lines_of.register
def _(result: Imported) -> Iterable[str]:
    yield (
        f"{'Would import' if result.dry_run else 'Imported'}: {result.created:,} created, "
        f"{result.updated:,} updated, {result.duplicate:,} duplicate, "
        f"{len(result.skipped):,} skipped."
    )
    remarks = [("Warning", r) for r in result.warnings] + [("Skipped", r) for r in result.skipped]
    for label, remark in remarks[:MOST_REMARKS]:
        yield f"{label} {tail(one_line(remark.path), 70)}: {clip(remark.reason, 180)}"
    if len(remarks) > MOST_REMARKS:
        yield f"{len(remarks) - MOST_REMARKS:,} more; --json lists them all."


@lines_of.register
def _(result: Exported) -> Iterable[str]:
    yield f"Exported {counted(result.count, 'memory', 'memories')} to {result.path}"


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
