"""Reading the rules that `publish` wrote. Each is one memory, however many files have it."""

from collections.abc import Iterable, Iterator

from carnet.importers.note import Note, Skip, Source
from carnet.importers.rule_files import folder_ruled_by
from carnet.model.published import PUBLISHED, read_block


def read_published(source: Source) -> Iterator[Note]:
    for rule in read_block(source.document.body)[0]:
        card = {"when": "trigger" if rule.triggers else "always", **rule.triggers}
        yield Note(
            source.path,
            f"{source.origin}#{rule.id}",
            rule.text,
            {"type": "convention", PUBLISHED: rule.id, **card},
            folder=folder_ruled_by(source.file),
            is_rule_file=True,
        )


def once_each(items: Iterable[Note | Skip]) -> Iterator[Note | Skip]:
    """Yield the items without the copies that a published rule has in other clients' files."""
    seen = set()
    for item in items:
        id = item.fields.get(PUBLISHED) if isinstance(item, Note) else None
        if not (id and str(id) in seen):
            seen.add(str(id))
            yield item
