"""Reading the store of the memory tool IHMT: its records ("leaves") and its timeline of facts.

The layers of its tree above the leaves are only summaries, and are not read.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from carnet.errors import CarnetError
from carnet.importers.note import Note, Skip
from carnet.importers.sources import read_file, walk
from carnet.importers.tools.records import Row, mapping, record, rows, tags_of
from carnet.model.fields import as_text
from carnet.projects.repository import display_path
from carnet.text.plain import folded
from carnet.text.structured import load_json

_OPEN, _CLOSE = "<<<IHMT-META", "\nIHMT-META>>>"
_OWN_TAGS = ("date:", "source:", "type:", "domain:")
_TYPES = {"PROCESS": "procedure", "CODE": "fact"}


def store_in(folder: Path) -> Path | None:
    stores = (folder, folder / "ihmt_memory")
    return next((store for store in stores if (store / "ihmt.config.json").is_file()), None)


def read(folder: Path, store: Path) -> Iterator[Note | Skip]:
    leaves: dict[str, Row] = {}
    for file in walk(store / "layer_0") if (store / "layer_0").is_dir() else ():
        if isinstance(file, Skip):
            yield file
        elif isinstance(leaf := _leaf(file), Skip):
            yield leaf
        else:
            leaves[as_text(leaf.get("leaf_id")) or file.stem] = leaf
    timeline, facts = store / "state/facts.json", []
    try:
        if timeline.exists():
            facts = rows(mapping(load_json(read_file(timeline))), "facts")
    except (CarnetError, ValueError) as error:
        yield Skip(display_path(timeline), f"The timeline cannot be read: {error}")
    for fact in facts:
        if not fact.get("source_leaf_id"):
            text = "{} {}: {}".format(*map(fact.get, ("subject", "attribute", "value")))
            own = {name: fact.get(name) for name in ("timestamp", "domain", "status")}
            leaves[_holder(fact)] = own | {"content": text, "file": timeline}
    replaced: dict[str, list[str]] = defaultdict(list)
    for old, new in dict.fromkeys(_successions(leaves, facts)):
        replaced[new] += [f"ihmt:{old}"] * (old != new)
    outdated = {name for names in replaced.values() for name in names}
    for id, leaf in leaves.items():
        name, file = f"ihmt:{id}", leaf["file"]
        tags = [tag for tag in tags_of(leaf.get("tags")) if not tag.startswith(_OWN_TAGS)]
        domain = as_text(leaf.get("domain"))
        fields = {
            "type": _TYPES.get(as_text(leaf.get("data_type"))),
            "date": leaf.get("timestamp"),
            "tags": tags_of([domain] * (domain != "general"), tags),
            "status": (name in outdated or leaf.get("status") == "HISTORICAL") and "deprecated",
            "source_document": as_text(leaf.get("source")),
        }
        within = file.relative_to(folder).as_posix()
        yield record(
            within, display_path(file), name, leaf["content"], fields, replaces=replaced[id]
        )


def _leaf(file: Path) -> Row | Skip:
    try:
        header, closed, content = read_file(file).lstrip().partition(_CLOSE)
        if not (header.startswith(_OPEN) and closed):
            return Skip(display_path(file), f"It does not begin with {_OPEN}.", is_foreign=True)
        return mapping(load_json(header.removeprefix(_OPEN))) | {"content": content, "file": file}
    except CarnetError as error:
        return Skip(display_path(file), error.message, is_foreign=True)
    except ValueError as error:
        return Skip(display_path(file), f"Its header is not valid JSON: {error}.", is_foreign=True)


def _successions(leaves: dict[str, Row], facts: list[Row]) -> Iterator[tuple[str, str]]:
    """Yield (old id, new id) for each IHMT record that a newer record has replaced."""
    for id, leaf in leaves.items():
        corrections = [
            row.get("leaf_id") for row in rows(mapping(leaf.get("extra")), "superseded_by")
        ]
        for newer in filter(None, map(as_text, [leaf.get("superseded_by"), *corrections])):
            yield id, newer
    current = {_topic(fact): fact for fact in facts if fact.get("status") == "ACTIVE"}
    for fact in facts:
        newest = current.get(_topic(fact), fact)
        is_changed = folded(as_text(newest.get("value"))) != folded(as_text(fact.get("value")))
        if is_changed:
            yield _holder(fact), _holder(newest)


def _topic(fact: Row) -> str:
    return folded(as_text([fact.get("subject"), fact.get("attribute")]))


def _holder(fact: Row) -> str:
    return as_text(fact.get("source_leaf_id") or fact.get("fact_id"))
