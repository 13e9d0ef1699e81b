"""Forgetting and restoring many memories at once."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from carnet.domain.memory import Memory, State
from carnet.domain.results import Changed
from carnet.errors import CarnetError
from carnet.features.lifecycle.forget import find_all, forget, planned, restore
from carnet.features.lifecycle.past import settle_deletions
from carnet.features.projects.caller import Caller
from carnet.features.recall.filters import Filter


@dataclass(frozen=True, kw_only=True)
class Selection:
    ids: Sequence[str] = ()
    tag: str | None = None
    source: str | os.PathLike[str] | None = None
    dry_run: bool = False
    deleted: bool = False
    """The files whose deletion is held back: all, or those with the `ids`."""
    with_forgotten: bool = False
    """For planning a purge, which has to reach what is forgotten already."""

    def __post_init__(self) -> None:
        if self.is_filter and (self.ids or self.deleted):
            raise CarnetError("invalid", "Give ids, or a tag or source, but not both.")

    @property
    def is_filter(self) -> bool:
        return self.tag is not None or self.source is not None


def forget_all(caller: Caller, which: Selection) -> Changed:
    if which.deleted:
        return settle_deletions(caller, which.ids, restore=False, dry_run=which.dry_run)
    states: tuple[State, ...] = ("current", "outdated", "draft")
    return _apply(forget, caller, which, (*states, "forgotten") if which.with_forgotten else states)


def restore_all(caller: Caller, which: Selection) -> Changed:
    if which.deleted:
        return settle_deletions(caller, which.ids, restore=True, dry_run=which.dry_run)
    return _apply(restore, caller, which, ("forgotten",))


def _apply(
    change: Callable[[Caller, Sequence[str]], Changed],
    caller: Caller,
    which: Selection,
    states: tuple[State, ...],
) -> Changed:
    if not (which.is_filter or which.dry_run):
        return change(caller, which.ids)
    found = _selected(caller, which, states) if which.is_filter else find_all(caller, which.ids)
    return (
        planned(caller, found) if which.dry_run else change(caller, [memory.id for memory in found])
    )


def _selected(caller: Caller, which: Selection, states: tuple[State, ...]) -> list[Memory]:
    """Those with both, if both are given."""
    visibility, store = caller.visibility(all_projects=True), caller.store
    found = [
        memory
        for state in states
        for memory in store.files.seen(visibility, state)
        if not store.config.vaults[memory.vault].read_only and caller.covers(memory)
    ]
    found = list(filter(Filter(tag=which.tag, source=which.source).test(caller), found))
    if not found:
        what = "forgotten memory" if states == ("forgotten",) else "memory"
        raise CarnetError("not_found", f"No {what} has that {'source' if which.source else 'tag'}.")
    return found
