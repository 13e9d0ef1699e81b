"""The curator's runs as a person sees them: in `review`, in the log, and to approve or reject."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import msgspec

from carnet.curator.answer import KINDS, Lesson
from carnet.curator.queue import in_project, judged_marks
from carnet.curator.results import CuratorChange, CuratorRun, CuratorRuns, Review
from carnet.curator.steps import VERB, Planner, require_unchanged, verdict
from carnet.errors import CarnetError
from carnet.memory import decisions
from carnet.memory.review import inbox
from carnet.memory.undo import take_back
from carnet.model.layout import PERSONAL
from carnet.model.results import Changed
from carnet.projects.caller import Caller
from carnet.projects.projects import Project
from carnet.store import curation
from carnet.store.curation import Run, Step
from carnet.store.store import Store
from carnet.text.dates import format_time
from carnet.text.ids import new_id, typed_id
from carnet.text.plain import Several, digest

_PAUSE_SECONDS = 1800
# A run in which nothing waits leaves `review` by itself after this long.
_SHOWN_SECONDS = 14 * 86400


def new_run(by: str) -> Run:
    return Run(new_id()[:8], by, time.time(), time.time())


def open_run(store: Store, by: str) -> Run:
    """The run that an agent is in the middle of, or else a new one."""
    last = next((run for run in curation.runs(store.home) if run.by == by), None)
    is_recent = last and last.is_open and time.time() - last.ended < _PAUSE_SECONDS
    if last and is_recent and not last.decision and last.id not in store.changes.undone():
        return last
    return new_run(by)


def changes_of(run: Run, undone: set[str]) -> list[CuratorChange]:
    return [
        CuratorChange(
            id=f"{run.id}.{n}",
            kind=step.kind,
            status=_status(run, step, undone),
            reason=step.waits,
            project=step.project[1] if step.project else None,
            ids=step.ids,
            diff=step.diff,
        )
        for n, step in enumerate(run.steps, 1)
    ]


def _status(run: Run, step: Step, undone: set[str]) -> str:
    if step.waits and step.decision != "approved":
        return "rejected" if step.decision or run.id in undone else "waiting"
    is_taken_back = run.id in undone or step.undone_as in undone
    return "undone" if is_taken_back and set(run.left).isdisjoint(step.ids) else "applied"


def described(run: Run, undone: set[str]) -> CuratorRun:
    changes = [change for change in changes_of(run, undone) if change.diff]
    return CuratorRun(
        id=run.id,
        by=run.by,
        at=format_time(datetime.fromtimestamp(int(run.began), UTC)),
        judged_notes=run.notes,
        judged_episodes=run.episodes,
        changes=changes,
        refused=run.refused,
        input_tokens=run.input_tokens,
        output_tokens=run.output_tokens,
        dollars=run.dollars,
        stopped=run.stopped,
        is_undone=run.id in undone,
        version=digest(repr([run.id, [step.diff for step in run.steps]])),
    )


def log(caller: Caller, id: str | None = None) -> CuratorRuns:
    """The curator's runs on this machine and what they cost, or one run with its diff."""
    store = caller.store
    found = [run for run in curation.runs(store.home) if not id or run.id == typed_id(id)]
    if id and not found:
        raise CarnetError("not_found", "No run has that id. `carnet tidy log` lists them.")
    undone, consent = store.changes.undone(), curation.consent(store.home)
    return CuratorRuns(
        runs=[described(run, undone) for run in found],
        with_diffs=bool(id),
        background=consent.client if consent else None,
        notes=[] if found else ["The curator has not run on this machine yet."],
    )


def to_review(caller: Caller) -> list[CuratorRun]:
    """The runs that changed something and are new, or in which something waits."""
    store, found = caller.store, []
    runs = [run for run in curation.runs(store.home) if run.steps] if store.is_local else []
    undone = store.changes.undone() if runs else set()
    for run in (run for run in runs if run.id not in undone):
        shown = described(run, undone)
        if caller.origin.only_project:
            name = caller.require_project().name
            shown = replace(shown, changes=[own for own in shown.changes if own.project == name])
        is_new = not run.decision and time.time() - run.ended < _SHOWN_SECONDS
        if any(is_new or change.status == "waiting" for change in shown.changes):
            found.append(shown)
    return found


def review(caller: Caller, kind: str | None = None, limit: int | None = None) -> Review:
    """List what needs a person's judgement: in every project, unless a command names one."""
    return Review(**vars(inbox(caller, kind, limit)), runs=[] if kind else to_review(caller))


def approve(
    caller: Caller, ids: Sequence[str], seen: Several = None, *, dry_run: bool = False
) -> Changed:
    others = partial(decisions.approve, caller, seen=seen, dry_run=dry_run)
    return _decide(caller, ids, seen, others, is_rejection=False, dry_run=dry_run)


def reject(
    caller: Caller, ids: Sequence[str], seen: Several = None, *, dry_run: bool = False
) -> Changed:
    others = partial(decisions.reject, caller, seen=seen, dry_run=dry_run)
    return _decide(caller, ids, seen, others, is_rejection=True, dry_run=dry_run)


def _decide(
    caller: Caller,
    ids: Sequence[str],
    seen: Several,
    decide_on_memories: Callable[[Sequence[str]], Changed],
    *,
    is_rejection: bool,
    dry_run: bool,
) -> Changed:
    """Decide on the runs and their changes among `ids`, such as `4bwf4w8s.3`, and on the rest."""
    store = caller.store
    status = "planned" if dry_run else "rejected" if is_rejection else "approved"
    runs = {run.id for run in curation.runs(store.home)} if store.is_local else set()
    own = [id for id in map(_typed, ids) if id.partition(".")[0] in runs]
    if not own:
        return decide_on_memories(ids)
    with store.writing():
        chosen = _chosen(caller, own, [seen] if isinstance(seen, str) else seen or (), is_rejection)
        rest = [id for id in ids if _typed(id) not in own]
        done = decide_on_memories(rest) if rest else Changed(status=status, ids=[], paths=[])
        notes = list(done.notes)
        for run, numbers, is_whole in () if dry_run else chosen:
            decide = _reject if is_rejection else _approve
            notes += decide(caller, run, numbers, is_whole)
            run.is_open = False
            curation.save_run(store.home, run)
    return replace(done, ids=[*done.ids, *own], notes=notes)


def _typed(id: str) -> str:
    return id.strip().strip("[]").lower()


def _chosen(
    caller: Caller, ids: list[str], seen: Sequence[str], is_rejection: bool
) -> list[tuple[Run, list[int], bool]]:
    """Return each run that is named, its steps that are meant, and whether all of it is."""
    store, found = caller.store, []
    undone = store.changes.undone()
    for run in curation.runs(store.home):
        if not (named := [id for id in ids if id.partition(".")[0] == run.id]):
            continue
        if run.id in undone:
            raise CarnetError("undone", f"The run {run.id} has been undone.")
        if seen and described(run, undone).version not in seen:
            raise CarnetError("changed", f"The run {run.id} has gone on since. Review it again.")
        decidable = [
            own
            for own in changes_of(run, undone)
            if own.status == "waiting"
            or (is_rejection and own.status == "applied" and run.id not in named)
        ]
        if caller.origin.only_project:
            name = caller.require_project().name
            if run.id in named and any(step.project[1:2] != [name] for step in run.steps):
                raise CarnetError(
                    "invalid", f"The run {run.id} is not only of {name}. Leave out --project."
                )
            decidable = [own for own in decidable if own.project == name]
        if strays := set(named) - {run.id, *(own.id for own in decidable)}:
            raise CarnetError("not_found", f"{min(strays)} is no change that waits for you.")
        meant = [own.id for own in decidable if run.id in named or own.id in named]
        found.append((run, [int(id.partition(".")[2]) for id in meant], run.id in named))
    return found


def _approve(caller: Caller, run: Run, numbers: list[int], is_whole: bool) -> list[str]:
    # What is approved joins the run's change, so that one `undo` still takes all of it back.
    if numbers:
        caller.store.changes.resume(run.id)
    notes = []
    for n in numbers:
        step = run.steps[n - 1]
        try:
            _carry_out(caller, run, step)
            step.decision = "approved"
        except CarnetError as error:
            if error.code not in ("changed", "outdated", "not_found", "policy"):
                raise
            step.decision = "rejected"
            notes.append(f"{run.id}.{n} was dropped. {error.message}")
    run.decision = "approved" if is_whole else run.decision
    return notes


def _carry_out(caller: Caller, run: Run, step: Step) -> None:
    there = in_project(caller, project_from(caller, step.project))
    answer = dict(step.answer)
    date = answer.pop("date", "")
    part, planner = msgspec.convert(answer, KINDS[step.kind]), Planner(there, run.by, caller)
    for id, version in step.versions.items():
        require_unchanged(caller.find(id), version, part)
    if isinstance(part, Lesson):
        planner.add_lesson(part, part.source, date, is_draft=False)
    else:
        planner.add(part)
    caller.store.save(planner.plan.changes(there), caller.actor)
    _keep_verdicts(caller, run, step.versions)
    for shown, new in zip(step.made, planner.plan.made, strict=True):
        step.diff = [line.replace(shown, new.id) for line in step.diff]
        caller.store.admit(new)
    step.made = [new.id for new in planner.plan.made]


def project_from(caller: Caller, words: list[str]) -> Project | None:
    """Find a project by its folder, name and aliases. A vault may not have it yet."""
    if not words:
        return None
    folder, name, *aliases = words
    is_known = folder in caller.projects.folders
    return caller.project_of(folder) if is_known else Project(name, (folder,), frozenset(aliases))


def _reject(caller: Caller, run: Run, numbers: list[int], is_whole: bool) -> list[str]:
    store, notes = caller.store, list[str]()
    named, undone = [run.steps[n - 1] for n in numbers], store.changes.undone()
    applied = [step for step in run.steps if _status(run, step, undone) == "applied"]
    made = _entangled(applied, [step for step in named if step in applied])
    # Under an id of its own, so that the rest of the run does not count as undone.
    own_id = f"{run.id}.{numbers[0]}" if made else ""
    ids = {id for step in made for id in step.ids}
    if is_whole or made:
        store.commit()
        store.changes.begin()
        for change in store.changes.newest_first(run.id):
            steps = [step for step in change.steps if step.id in ids]
            part = change if is_whole else replace(change, id=own_id, steps=steps)
            done = take_back(caller, part, dry_run=False)
            notes, run.left = done.notes, done.left if is_whole else [*run.left, *done.left]
        judged = (
            own for id in curation.verdicts(store.home).marks for own in store.files.with_id(id)
        )
        _keep_verdicts(
            caller, run, [m.id for m in judged if m.vault == PERSONAL and (is_whole or m.id in ids)]
        )
    if is_whole:
        run.decision = "rejected"
    for step in named:
        if step not in made:
            step.decision = "rejected"
    for step in made:
        step.undone_as = own_id
    if others := [
        f"{run.id}.{n}" for n, own in enumerate(run.steps, 1) if own in made and n not in numbers
    ]:
        notes.append(f"Also taken back, as they changed the same memories: {', '.join(others)}.")
    return notes


def _entangled(applied: list[Step], steps: list[Step]) -> list[Step]:
    """Add the applied steps that share a file with these, since a file goes back whole."""
    ids = {id for step in steps for id in step.ids}
    found = [own for own in applied if ids.intersection(own.ids)]
    return found if len(found) == len(steps) else _entangled(applied, found)


def _keep_verdicts(caller: Caller, run: Run, ids: Iterable[str]) -> None:
    """Write a run's verdicts into files that lack them, so that no other machine asks again."""
    store, changes = caller.store, []
    local = curation.verdicts(store.home).marks
    for id in (id for id in ids if local.get(id, ([], ""))[1] == run.id):
        memory, marks = caller.find(id), local[id][0]
        if memory.state == "current" and set(marks) - judged_marks(memory):
            changes.append(store.revision(memory, VERB, verdict(run.by, marks)))
    store.save(changes, caller.actor)
