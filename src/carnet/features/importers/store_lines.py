"""Storing JSON lines as `remember` would. A line's id derives from it, so it is stored once."""

import json
from dataclasses import replace
from pathlib import Path

from carnet.domain.ids import derived_id
from carnet.domain.layout import PERSONAL
from carnet.domain.memory import Memory, fingerprint
from carnet.domain.text import clip, digest
from carnet.errors import CarnetError
from carnet.features.importers.batch import Batch
from carnet.features.importers.jsonl import Line
from carnet.features.importers.vanished import Additions, reinstate, retire
from carnet.features.projects.caller import Caller
from carnet.features.projects.locate import elsewhere
from carnet.features.projects.source_names import shown, source_of
from carnet.features.remember.consolidate import consolidate
from carnet.features.remember.request import Request, compose
from carnet.storage.index.review_candidates import MAY_BE_REPLACED_BY


class LineImporter:
    def __init__(self, batch: Batch, path: Path, defaults: Request, lines: list[Line]) -> None:
        """`defaults` has the vault, scope and module of the lines that name none."""
        self._batch, self._defaults, self._lines = batch, defaults, lines
        prefix, _ = source_of(path, batch.caller.store.config.machine) if lines else ("", "")
        self._source = prefix + shown(path.name)
        self._repeated: set[str] = set()
        self._elsewhere: dict[str, Caller] = {}
        self._reached = next((line.number for line in lines[::-1] if self._is_stored(line)), 0)
        """How far an earlier import of this file got."""
        # They were located before the import had saved the project that they may name.
        self._elsewhere.clear()

    def take(self, line: Line) -> None:
        batch = self._batch
        caller, request, id = self._asked(line)
        if line.unknown:
            names = clip(str(line.unknown), 200)
            batch.warn(line.path, f"These are not options of remember, and were left out: {names}")
        if stored := batch.files.with_id(id):
            self._repeated.add(id)
            if not reinstate(batch, stored[0]):
                batch.counts["duplicate"] += 1
            return
        if request.replaces:
            batch.save()
        new = compose(caller, request, batch.placement, id)
        # Not among its sources, which are the line's own to give.
        new = replace(new, fields=new.fields | {"imported_from": self._source})
        batch.refuse_purged(new)
        if line.number < self._reached and self._was_said(caller, new, bool(request.date)):
            batch.counts["duplicate"] += 1
            batch.warn(line.path, "It repeats a replaced memory, which stays replaced.")
        elif new.key or request.replaces:
            self._correct(caller, new, line.path, dated=bool(request.date))
        else:
            batch.create(caller, new, line.path)

    def retire_reworded(self) -> None:
        """Make history of the lines that have been reworded since the file's last import."""
        batch = self._batch
        if not batch.added:
            return
        texts = {fingerprint(line.options["text"]) for line in self._lines}
        additions = Additions(batch, batch.added)
        for memory in batch.files.quoting(self._source):
            is_there = memory.id in self._repeated or fingerprint(memory.body) in texts
            is_own = memory.text("imported_from") == self._source
            if not is_own or is_there or not (newer := additions.rewording(memory)):
                continue
            if self._repeated:
                retire(batch, memory, self._source, is_withdrawn=True)
            elif memory.state == "current":
                # With no line in common it may be a new batch under an old name.
                batch.warn(
                    self._source, f"{newer.id} may replace {memory.id}. See `carnet review`."
                )
                asked = [*memory.ids(MAY_BE_REPLACED_BY), newer.id]
                batch.revise(memory, {MAY_BE_REPLACED_BY: asked}, "questioned")

    def _correct(self, caller: Caller, new: Memory, source: str, *, dated: bool) -> None:
        batch = self._batch
        if batch.bears_on(new):
            batch.save()
        plan = consolidate(caller, new, dated=dated)
        if plan.status == "duplicate" and new.key and not plan.memory.key:
            # The copy takes the key, or a later value would not replace it.
            batch.queue(plan.changes, "duplicate")
            batch.save()
        elif plan.status == "duplicate" or (plan.status == "pending" and plan.memory.id != new.id):
            batch.counts["duplicate"] += 1
        else:
            batch.queue(plan.changes, "created", new)
            batch.report_draft(source, plan.memory)
            if plan.superseded:
                batch.save()

    def _was_said(self, caller: Caller, new: Memory, dated: bool) -> bool:
        """A repeat left no file of its own, and must not revive what later lines replaced.

        A key's value with a date of its own is no such risk: the date gives it its place.
        """
        return any(
            copy.state == "outdated"
            and not (dated and new.key and copy.date != new.date)
            and new.key in (None, copy.key)
            and caller.beside(new, copy)
            for copy in self._batch.files.with_text(new.body)
        )

    def _is_stored(self, line: Line) -> bool:
        try:
            return bool(self._batch.files.with_id(self._asked(line)[2]))
        except CarnetError:
            return False

    def _asked(self, line: Line) -> tuple[Caller, Request, str]:
        """Who asks, for what, and the id that its memory is to have."""
        options = dict(line.options)
        caller = self._caller_in(options.pop("project", None))
        if options.keys() & {"scope", "module", "replaces"}:
            options = {"scope": None, "module": None} | options
        request = replace(self._defaults, **options)
        project = caller.project if request.scope != "global" else None
        place = [request.vault or PERSONAL, request.scope, request.module]
        origin = json.dumps([*place, project and project.folders[0], line.origin])
        return caller, request, derived_id(digest(origin))

    def _caller_in(self, project: str | None) -> Caller:
        here = self._batch.caller
        if project and project not in self._elsewhere:
            self._elsewhere[project] = elsewhere(here, project=project)
        return self._elsewhere[project] if project else here
