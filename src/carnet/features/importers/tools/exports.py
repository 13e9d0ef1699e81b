"""The JSON of mem0 and the MCP memory server: single items, whole answers, and pages of them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from carnet.domain.memory import as_list
from carnet.features.importers.note import Note, Notice, Skip
from carnet.features.importers.tools import graph, mem0
from carnet.features.importers.tools.records import Row

_DEFAULT_TOP_K = 20


def is_known(value: Any) -> bool:
    return graph.is_item(value) or mem0.is_item(value) or _is_page(value) or _is_graph(value)


def read(file: Path, values: list[tuple[str, Any]]) -> Iterator[Note | Skip | Notice]:
    """`values` has the file's JSON values, each with the path under which it is reported."""
    items, pages = [], []
    for path, value in values:
        if _is_page(value) or _is_graph(value):
            parts = graph.items_in(value) if _is_graph(value) else value["results"]
            items += [(f"{path}#{number}", part) for number, part in enumerate(parts, 1)]
            pages += [value] if _is_page(value) else []
        else:
            items.append((path, value))
    notices = list(_missing(pages))
    yield from notices
    is_paged = any(page.get("next") or page.get("previous") for page in pages)
    is_a_page = is_paged and any(notice.is_partial for notice in notices)
    yield from graph.read_items(file, [pair for pair in items if graph.is_item(pair[1])])
    of_mem0 = [pair for pair in items if mem0.is_item(pair[1])]
    yield from mem0.read_items(file, of_mem0, is_a_page=is_a_page)
    reason = 'It has no "memory", as mem0 writes, and is no entity or relation.'
    for path, item in items:
        if not (graph.is_item(item) or mem0.is_item(item)):
            yield Skip(path, reason, is_foreign=True)


def _missing(pages: list[Row]) -> Iterator[Notice]:
    """What mem0 holds beyond these answers of `get_all`."""
    held = sum(len(page["results"]) for page in pages)
    counts = [page.get(name) for page in pages for name in ("count", "total")]
    total = max((count for count in counts if isinstance(count, int)), default=0)
    has_next = all(page.get("next") for page in pages)
    has_previous = all(page.get("previous") for page in pages)
    if total > held or (pages and (has_next or has_previous)):
        share = f"{held:,} of {total:,}" if total > held else f"only {held:,} of mem0's"
        yield Notice(
            f"This is part of a paged export, with {share} memories. Import each of the other "
            "pages too, or put all pages in one file as a list.",
            is_partial=True,
        )
    elif len(pages) == 1 and held == _DEFAULT_TOP_K and not total:
        yield Notice(
            f"It has exactly {held} memories, which is where mem0's get_all stops by default. "
            "If there are more, export again with a larger top_k.",
            is_partial=True,
        )
    if relations := sum(len(as_list(page.get("relations"))) for page in pages):
        yield Notice(f"The relations of mem0's graph were left out: {relations:,}.")


def _is_page(value: Any) -> bool:
    return (
        isinstance(value, dict) and isinstance(value.get("results"), list) and "text" not in value
    )


def _is_graph(value: Any) -> bool:
    return isinstance(value, dict) and "entities" in value and "text" not in value
