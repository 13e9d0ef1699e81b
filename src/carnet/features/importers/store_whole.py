"""Putting an exported file back. What is here already is never overwritten."""

from dataclasses import replace
from functools import partial

from carnet.domain import frontmatter
from carnet.domain.layout import kind_of
from carnet.domain.memory import Memory, as_list, as_text
from carnet.domain.private import LEFT_OUT, without_private
from carnet.errors import CarnetError
from carnet.features.importers.authority import (
    as_proposal_if_overruling,
    protection_from_files,
    without_authority,
)
from carnet.features.importers.batch import Batch
from carnet.features.importers.note import public
from carnet.features.importers.whole import Whole
from carnet.features.projects.projects import REMOTE
from carnet.features.remember.screen import screened
from carnet.storage.saving import Change


def store_whole(batch: Batch, whole: Whole) -> None:
    fields, body = public(whole.fields), without_private(whole.body).strip()
    if (fields, body) != (whole.fields, whole.body):
        batch.warn(whole.path, LEFT_OUT)
    memory = Memory.of_file(batch.vault, whole.target, fields, body)
    kind, taken = kind_of(memory.path), batch.files.stamps(batch.vault, memory.path)
    if not (batch.is_trusted or taken):
        memory = _as_an_agent_may(batch, memory)
    elif kind in ("memory", "handoff") and memory.state == "current":
        memory = screened(batch.caller, memory)
    text = frontmatter.render(memory.fields, body)
    change = Change(batch.vault, memory.path, text, "Import", memory.id)
    if kind in ("project", "capability"):
        batch.queue([] if taken else [replace(change, id=f"a {kind}")], "others")
    elif known := batch.files.with_id(memory.id):
        if without_private(known[0].body).strip() != body:
            raise CarnetError("changed", f"{memory.id} is here with another text, and is kept.")
        batch.counts["duplicate"] += 1
    elif taken or batch.has_path(memory):
        raise CarnetError("exists", f"Another file is at {memory.path} already.")
    else:
        batch.refuse_purged(memory)
        batch.queue([change], "created")
        batch.report_draft(whole.path, memory)


def _as_an_agent_may(batch: Batch, file: Memory) -> Memory:
    """An exported file, less all that an agent could not have stored through `remember`."""
    caller, kind = batch.caller, kind_of(file.path)
    if kind == "capability":
        raise CarnetError("policy", "Only a person can add a capability.")
    if kind == "project":
        if file.scope.project in caller.projects.folders:
            raise CarnetError("policy", "Only a person can change a project that is known here.")
        # One alias finds the repository. Two could join two projects, as `uses` would.
        aliases = map(as_text, as_list(file.fields.get("aliases")))
        first = sorted(aliases, key=lambda alias: not alias.startswith(REMOTE))[:1]
        fields = {"type": "project", "title": file.text("title"), "aliases": first}
        return replace(file, fields=fields, body="")
    protected = partial(protection_from_files, caller)
    memory = as_proposal_if_overruling(caller, without_authority(file), protected)
    # Whatever its state, since history can be recalled and a forgotten memory restored.
    return screened(caller, memory)
