"""`tidy apply`: checking an answer, carrying out what passes, and keeping the verdicts."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from carnet.conversations.reading import source_of
from carnet.conversations.scrubbing import refuse_known_secrets
from carnet.conversations.unlearned import is_read, note_read
from carnet.curator.answer import (
    Asked,
    Correction,
    Lesson,
    NewCard,
    Part,
    Repeat,
    Retirement,
    parts_of,
)
from carnet.curator.evidence import Cited, Examiner, cards_in
from carnet.curator.queue import VERDICT, in_project, judged_marks, queue_of, undone_runs
from carnet.curator.repository_facts import RepositoryFacts
from carnet.curator.results import Curated, Refusal
from carnet.curator.runs import changes_of, open_run, project_from
from carnet.curator.steps import VERB, Plan, Planner, verdict, version_of
from carnet.errors import CarnetError
from carnet.memory.related import find_related
from carnet.model.card import timing_of
from carnet.model.layout import PERSONAL
from carnet.model.turns import texts_in
from carnet.projects.caller import Caller
from carnet.projects.switch import why_off
from carnet.store import curation
from carnet.store.changes import CURATOR
from carnet.store.curation import Run, Step, Ticket
from carnet.text.dates import format_time
from carnet.text.plain import one_line
from carnet.text.secrets import refuse_secret

# An answer that takes away more than this many notes, and half of its batch, may have been talked
# into it.
_FEW_RETIREMENTS = 5
_NOT_THE_ANSWERS_FAULT = ("storage", "busy", "git", "home_moved", "config")


def apply_answer(caller: Caller, answer: dict[str, Any]) -> Curated:
    """Check a model's answer to a batch, and carry out what passes. What fails is named."""
    store = caller.store
    with store.writing():
        run = open_run(store, caller.actor)
        known = len(run.steps)
        refused = carry_out(caller, answer, run)
        queue = queue_of(caller)
        run.is_open = bool(queue.piles)
        curation.save_run(store.home, run)
    changes = changes_of(run, set())[known:]
    left = queue.notes + queue.episodes
    return Curated(run=run.id, changes=changes, refused=refused, left=left, notes=store.notices())


def carry_out(caller: Caller, answer: dict[str, Any], run: Run) -> list[Refusal]:
    """Apply an answer as a part of a run, which is saved. Call it in `store.writing()`."""
    store = caller.store
    ticket = curation.ticket(store.home, str(answer.get("batch")))
    if not ticket or not (caller.is_human or _is_callers(caller, ticket)):
        raise CarnetError(
            "not_found",
            "The answer's `batch` is not the id of a batch that was given out here within a day, "
            "so nothing was changed. Copy it from the batch, or get a new one.",
        )
    there = in_project(caller, project_from(caller, ticket.project), ticket.root)
    if there.project and (reason := why_off(there)):
        raise CarnetError("off", reason)
    asked = list(parts_of(answer))
    # An edit by hand shows in git only once it is committed.
    store.commit()
    if ticket.episodes and not ticket.is_answered and store.archive.open():
        undone = undone_runs(store)
        ticket.episodes = [
            own for own in ticket.episodes if not is_read(store.archive, own, undone)
        ]
    ticket.is_answered = True
    store.changes.resume(run.id)
    # A run whose changes all wait can be undone too.
    store.changes.record(CURATOR, [])
    application = _Application(there, ticket, run)
    try:
        application.carry_out(asked)
        if not any(own.is_garbled for own in asked):
            application.keep_verdicts()
    finally:
        run.ended, run.refused = time.time(), run.refused + len(application.refused)
        curation.save_run(store.home, run)
        curation.save_ticket(store.home, ticket)
    return application.refused


def _is_callers(caller: Caller, ticket: Ticket) -> bool:
    return not ticket.project or bool(
        caller.project and ticket.project[0] in caller.project.folders
    )


@dataclass
class _Application:
    caller: Caller
    ticket: Ticket
    run: Run
    refused: list[Refusal] = field(default_factory=list)
    _reasons: dict[str, list[str]] = field(default_factory=dict)
    """By the id of a note or an episode: why changes to it were refused."""
    _leaving: dict[str, bool] = field(default_factory=dict)
    """By id: whether this answer has taken a memory out of use, or only will if a person agrees."""

    def carry_out(self, asked: list[Asked]) -> None:
        parts: list[tuple[Asked, Part]] = []
        for own in asked:
            try:
                self._screen(own)
                parts.append((own, own.read()))
            except CarnetError as error:
                self._refuse(own, error)
        cards = (card for _, part in parts for card in cards_in(part))
        facts = RepositoryFacts(self.caller, {one_line(s) for own in cards for s in own.contains})
        examiner = Examiner(self.caller, self.ticket, facts)
        leaving = sum(isinstance(part, Retirement | Repeat | Correction) for _, part in parts)
        is_sweeping = leaving > max(_FEW_RETIREMENTS, len(self.ticket.marks) / 2)
        for own, part in parts:
            if isinstance(part, NewCard) and self._leaving.get(part.id):
                continue
            try:
                cited = examiner.examine(part)
                self._require_no_clash(part, examiner.versions)
                plan, answer = self._planned(part, cited)
                if plan.retired and is_sweeping:
                    plan.waits = plan.waits or "Most notes of its batch were to go."
                if set(plan.retired) & set(self.ticket.cut):
                    plan.waits = plan.waits or "The model saw only the start of what would go."
                step = Step(
                    own.kind,
                    answer,
                    self.ticket.project,
                    examiner.versions,
                    [m.id for m in plan.made],
                    plan.diff,
                    plan.waits,
                )
                step.conversation = cited.conversation if cited else 0
                self._take(step, plan)
            except CarnetError as error:
                if error.code in _NOT_THE_ANSWERS_FAULT:
                    raise
                self._refuse(own, error)

    def _require_no_clash(self, part: Part, versions: dict[str, str]) -> None:
        if not isinstance(part, NewCard) and (gone := sorted(self._leaving.keys() & versions)):
            raise CarnetError("outdated", f"Another change replaces {gone[0]}.")
        standing_in = (step.answer.get(key) for step in self.run.steps for key in ("of", "new"))
        if isinstance(part, Retirement) and part.id in standing_in:
            raise CarnetError("invalid", f"Another memory has given way to {part.id}.")

    def _screen(self, asked: Asked) -> None:
        archive, texts = self.caller.store.archive, list(texts_in(asked.given))
        for text in texts:
            if re.search("[\0\ud800-\udfff]", text):
                raise CarnetError("invalid", "It has a character that is not text.")
            refuse_secret(text)
        try:
            if archive.open():
                refuse_known_secrets(archive, texts)
        except CarnetError as error:
            if error.code == "secret":
                raise

    def _planned(self, part: Part, cited: Cited | None) -> tuple[Plan, dict[str, Any]]:
        planner, answer = Planner(self.caller, self.run.by), msgspec.to_builtins(part)
        if not (cited and isinstance(part, Lesson)):
            planner.add(part)
            return planner.plan, answer
        # A passage's id is this machine's alone, and its words may be erased from the archive.
        said_at = datetime.fromtimestamp(min(max(cited.turn.time, 0), time.time()), UTC)
        source = source_of(cited.turn)
        planner.add_lesson(part, source, said_at, is_draft=self.ticket.as_drafts)
        plan, [new] = planner.plan, planner.plan.made
        store = self.caller.store
        related = find_related(self.caller, new, store.embeddings_for([new]))
        # In any state, so that one that was rejected or corrected does not come back.
        copies = filter(self.caller.visibility().sees, store.files.with_text(new.body))
        if any(copies) or any(relation == "same" for _, relation in related):
            return Plan(), answer
        if {memory.id for memory, _ in related} - {*self.ticket.versions, *self.ticket.read_only}:
            # It has neighbours that the model did not see, so it will be judged as a note.
            new.fields.pop(VERDICT, None)
        is_a_rule = timing_of(new) == "always" or part.type in ("preference", "convention")
        if is_a_rule and not (cited.is_users_word or self.ticket.as_drafts):
            plan.waits = plan.waits or "It would be a rule, and rests on no word of yours."
        return plan, answer | {"source": source, "quote": "", "date": format_time(said_at)}

    def _take(self, step: Step, plan: Plan) -> None:
        store, ticket = self.caller.store, self.ticket
        if not (changes := plan.changes(self.caller)):
            return
        if plan.waits:
            if any((own.kind, own.answer) == (step.kind, step.answer) for own in self.run.steps):
                return
            for change in changes:
                store.screen(change)
        else:
            store.save(changes, CURATOR)
            for memory, _ in plan.edits:
                if memory.id in ticket.versions:
                    ticket.versions[memory.id] = version_of(self.caller.find(memory.id))
        self._leaving |= dict.fromkeys(plan.retired, not plan.waits)
        self.run.steps.append(step)

    def _refuse(self, asked: Asked, error: CarnetError) -> None:
        given = set(texts_in(asked.given))
        conversations = {text.partition("#")[0] for text in given if "#" in text[:20]}
        ids = [id for id in self.ticket.marks if id in given]
        ids += [own.id for own in self.ticket.episodes if own.id.partition("#")[0] in conversations]
        self.refused.append(Refusal(change=asked.place, ids=ids, reason=error.message))
        # A lesson with no true source may be of any episode.
        for id in ids or (own.id for own in self.ticket.episodes):
            self._reasons.setdefault(id, []).append(f"{asked.kind[:20]}: {error.message}")

    def keep_verdicts(self) -> None:
        """Mark the batch's items as judged, but ask once more about those with a refused change."""
        store, ticket, run = self.caller.store, self.ticket, self.run
        local, changes = curation.verdicts(store.home), []

        def is_settled(id: str) -> bool:
            if local.refusals.pop(id, None) or id not in self._reasons:
                return True
            local.refusals[id] = self._reasons[id][:3]
            return False

        for id, marks in ticket.marks.items():
            with suppress(CarnetError):
                memory = self.caller.find(id)
                if not is_settled(id) or local.marks.get(id) == (marks, run.id):
                    continue
                local.marks[id] = marks, run.id
                run.notes += 1
                is_as_shown = version_of(memory)[:12] == ticket.versions[id][:12]
                if is_as_shown and memory.vault == PERSONAL and set(marks) - judged_marks(memory):
                    changes.append(store.revision(memory, VERB, verdict(run.by, marks)))
        read = [own for own in ticket.episodes if is_settled(own.id)]
        store.save(changes, CURATOR)
        if read and store.archive.open():
            note_read(store.archive, read, run.id)
            run.episodes += len(read)
        curation.save_verdicts(store.home, local)
