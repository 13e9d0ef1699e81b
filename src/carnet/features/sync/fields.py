"""Three-way merging of frontmatter. It gives the same result whichever side is called ours."""

import json
from typing import Any

from carnet.domain.frontmatter import Fields
from carnet.domain.memory import as_list, as_text
from carnet.domain.policy import ACTIONS

_SETS = {
    *("supersedes", "overrides", "related", "distinct_from", "tags", "sources", "verified"),
    *("aliases", "uses", "rules", "may_replace", "may_be_replaced_by"),
}
_TABLES = {"modules", "policy"}


def merge_fields(base: Fields, ours: Fields, theirs: Fields) -> Fields:
    # Where nothing better decides, the side that was written later does.
    earlier, later = sorted(
        [ours, theirs], key=lambda side: (_at(side.get("generated")), _key(side))
    )
    merged = {
        name: _merge(name, base.get(name), earlier.get(name), later.get(name))
        for name in earlier | later
    }
    return {name: value for name, value in merged.items() if value is not None}


def _merge(name: str, base: Any, earlier: Any, later: Any) -> Any:
    if name == "forgotten":
        return max(earlier, later, key=_forget_order)
    if earlier == later or base == earlier:
        return later
    if base == later:
        return earlier
    if name in _SETS:
        one, other, before = as_list(earlier), as_list(later), as_list(base)
        kept = [v for v in one if v in other or v not in before]
        return kept + [v for v in other if v not in one and v not in before] or None
    if name in _TABLES and all(isinstance(side, dict | None) for side in (base, earlier, later)):
        return merge_fields(base or {}, earlier or {}, later or {})
    if name == "status":
        order = {"draft": 0, "deprecated": 2}
        return max(earlier, later, key=lambda status: order.get(as_text(status).lower(), 1))
    if earlier in ACTIONS and later in ACTIONS:
        return max(earlier, later, key=ACTIONS.index)
    if name in ("stale_after", "format"):
        return max(earlier, later, key=as_text)
    return earlier if later is None else later


def _forget_order(mark: object) -> tuple[int, bool, str]:
    """The higher count is the later act. At equal counts, to forget is the safer one."""
    if not isinstance(mark, dict):
        return int(bool(mark)), bool(mark), ""
    count = mark.get("count")
    return count if isinstance(count, int) else 1, not mark.get("restored"), _key(mark)


def _at(entry: object) -> str:
    return as_text(entry.get("at")) if isinstance(entry, dict) else ""


def _key(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)
