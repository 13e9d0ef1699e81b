"""The result types of `import` and `export`, and how they are rendered as text."""

from collections.abc import Iterable

from carnet.model.record import record
from carnet.model.results import MOST_REMARKS, Remark, Result, counted, tail
from carnet.text.plain import clip, one_line


@record
class Imported(Result):
    created: int
    updated: int
    duplicate: int
    skipped: list[Remark]
    warnings: list[Remark]
    """Files that were imported though something is wrong with them."""
    dry_run: bool

    def lines(self) -> Iterable[str]:
        yield (
            f"{'Would import' if self.dry_run else 'Imported'}: {self.created:,} created, "
            f"{self.updated:,} updated, {self.duplicate:,} duplicate, "
            f"{len(self.skipped):,} skipped."
        )
        remarks = [("Warning", r) for r in self.warnings] + [("Skipped", r) for r in self.skipped]
        for label, remark in remarks[:MOST_REMARKS]:
            yield f"{label} {tail(one_line(remark.path), 70)}: {clip(remark.reason, 180)}"
        if len(remarks) > MOST_REMARKS:
            yield f"{len(remarks) - MOST_REMARKS:,} more; --json lists them all."


@record
class Exported(Result):
    path: str
    format: str
    count: int

    def lines(self) -> Iterable[str]:
        yield f"Exported {counted(self.count, 'memory', 'memories')} to {self.path}"
