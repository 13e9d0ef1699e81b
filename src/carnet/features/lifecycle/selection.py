"""Forgetting and restoring many memories at once, in every project."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from carnet.domain.memory import Memory, State, as_text
from carnet.domain.results import Changed
from carnet.domain.text import checked_label, folded
from carnet.errors import CarnetError
from carnet.features.lifecycle.forget import find_all, forget, planned, restore
from carnet.features.lifecycle.past import settle_deletions
from carnet.features.projects.caller import Caller
from carnet.features.projects.source_names import origin_of, shown, source_of


@dataclass(frozen=True, kw_only=True)
class Selection:
    ids: Sequence[str] = ()
    tag: str | None = None
    source: str | os.PathLike[str] | None = None
    dry_run: bool = False
    deleted: bool = False
    """The files whose deletion is held back: all, or those with the `ids`."""

    def __post_init__(self) -> None:
        if self.is_filter and (self.ids or self.deleted):
            raise CarnetError("invalid", "Give ids, or a tag or source, but not both.")

    @property
    def is_filter(self) -> bool:
        return self.tag is not None or self.source is not None


def forget_all(caller: Caller, which: Selection) -> Changed:
    if which.deleted:
        return settle_deletions(caller, which.ids, restore=False, dry_run=which.dry_run)
    return _apply(forget, caller, which, ("current", "outdated", "draft"))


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
    """Those with both, if both are given. A folder stands for all that is below it."""
    tag, source = which.tag, which.source
    visibility, store = caller.visibility(all_projects=True), caller.store
    found = [
        memory
        for state in states
        for memory in store.files.seen(visibility, state)
        if not store.config.vaults[memory.vault].read_only
    ]
    if tag is not None:
        wanted = folded(checked_label(tag, "tag")).lstrip("#")
        found = [m for m in found if wanted in (folded(own).lstrip("#") for own in m.tags)]
    if source is not None:
        found = list(filter(_is_from(caller, checked_label(os.fspath(source), "source")), found))
    if not found:
        what = "forgotten memory" if states == ("forgotten",) else "memory"
        raise CarnetError("not_found", f"No {what} has that {'source' if source else 'tag'}.")
    return found


def _is_from(caller: Caller, given: str) -> Callable[[Memory], bool]:
    path = caller.path(given).resolve()
    # The source may be gone by now, and its name is still worked out from what is left around it.
    folder = next(place for place in [path, *path.parents] if place.is_dir())
    prefix, owner = source_of(folder, caller.store.config.machine)
    name = prefix + shown(path.relative_to(folder).as_posix()) if folder != path else prefix

    def is_from(memory: Memory) -> bool:
        sources = [*memory.sources, memory.text("imported_from")]
        if any(_is_within(source, given) or _is_within(source, str(path)) for source in sources):
            return True
        own = next((source for source in sources if _is_within(source, name)), None)
        if not (own and name.startswith("repo:")):
            return bool(own)
        # Every repository has its CLAUDE.md.
        origin = next((as_text(entry.get("origin")) for entry in memory.entries("imported")), "")
        here = caller.project and memory.scope.project in caller.project.folders
        is_exact = origin.startswith(origin_of(memory.vault, memory.scope, owner, own))
        return is_exact or bool(here and caller.root and folder.is_relative_to(caller.root))

    return is_from


def _is_within(source: str, place: str) -> bool:
    below = place if place.endswith(("/", "repo:")) else f"{place}/"
    return bool(source) and (source == place or source.startswith((below, f"{place}#")))
