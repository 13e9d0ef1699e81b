"""Putting an exported file back. What is here already is never overwritten."""

from dataclasses import replace

from carnet.domain import frontmatter
from carnet.domain.layout import kind_of
from carnet.domain.memory import Memory
from carnet.errors import CarnetError
from carnet.features.importers.batch import Batch
from carnet.features.importers.whole import Whole
from carnet.features.remember.screen import screened
from carnet.storage.saving import Change


def store_whole(batch: Batch, whole: Whole) -> None:
    memory = Memory.of_file(batch.vault, whole.target, whole.fields, whole.body)
    if kind_of(memory.path) in ("memory", "handoff") and memory.state == "current":
        memory = screened(batch.caller, memory)
    text = frontmatter.render(memory.fields, whole.body)
    change = Change(batch.vault, memory.path, text, "Import", memory.id)
    taken = batch.files.stamps(batch.vault, memory.path)
    if (kind := kind_of(memory.path)) in ("project", "capability"):
        batch.queue([] if taken else [replace(change, id=f"a {kind}")], "others")
    elif known := batch.files.with_id(memory.id):
        if known[0].body != memory.body:
            raise CarnetError("changed", f"{memory.id} is here with another text, and is kept.")
        batch.counts["duplicate"] += 1
    elif taken or batch.has_path(memory):
        raise CarnetError("exists", f"Another file is at {memory.path} already.")
    else:
        batch.refuse_purged(memory)
        batch.queue([change], "created")
        batch.report_draft(whole.path, memory)
