"""`tidy --with`: asking a model batch after batch, within a deadline and a daily cap."""

import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from time import monotonic

from carnet.curator.answer import parts_of
from carnet.curator.applying import carry_out
from carnet.curator.batch import AT_WORK, batch_from
from carnet.curator.language_model import ModelFailed, Usage, consult, recipient
from carnet.curator.model_replies import NO_USAGE
from carnet.curator.queue import Queue, queue_of
from carnet.curator.results import CuratorRun, CuratorRuns, Forecast
from carnet.curator.runs import described, log, new_run
from carnet.errors import CarnetError
from carnet.projects.caller import Caller
from carnet.projects.locate import known_projects
from carnet.store import curation
from carnet.store.config import LanguageModelConfig
from carnet.store.curation import Consent, Run
from carnet.store.store import Store
from carnet.text.plain import checked_label

_DAY_SECONDS = 86400
_BATCH_SECONDS = 600
# In the background: how long after a run the next may begin, and after one that failed.
_REST_SECONDS, _AFTER_FAILURE_SECONDS = 3600, 6 * 3600
_DEADLINE = "Its {} minutes were up (curator.minutes)."
_UNFINISHED = "It is still at work, or was interrupted."
_CAP = "The cap of {:,} tokens in 24 hours is reached (curator.daily_tokens)."


def forecast(caller: Caller, client: str) -> Forecast:
    """Say what a run would send, and to whom. Nothing is sent."""
    store, queue = caller.store, queue_of(caller)
    return Forecast(
        recipient=_recipient(_model(store, client)),
        waiting_notes=queue.notes,
        waiting_episodes=queue.episodes,
        projects=[pile.caller.project.name for pile in queue.piles if pile.caller.project],
        minutes=store.config.curator.minutes,
        tokens_left=max(_tokens_left(store), 0),
    )


def curate(caller: Caller, client: str) -> CuratorRun:
    """Have `claude-code`, `codex` or `model` (the configured one) work through the queue."""
    return run_with(caller, client, queue_of)


def curate_conversations(caller: Caller, conversations: Collection[int]) -> CuratorRun:
    """Have the configured model draft the lessons of some conversations."""
    return run_with(caller, "model", partial(queue_of, conversations=conversations), as_drafts=True)


def curate_in_background(caller: Caller, client: str | None) -> CuratorRuns:
    """Let the daemon curate with this client, or with None no longer."""
    store = caller.store
    consent = Consent(client, _recipient(_model(store, client))) if client else None
    curation.save_consent(store.home, consent)
    store.on_conversations()
    return replace(log(caller), runs=[])


def is_due(store: Store) -> bool:
    """Whether a person has let the daemon curate, and it has rested since the last run."""
    if not curation.consent(store.home):
        return False
    last = next(curation.runs(store.home), None)
    has_failed = last and last.stopped and not (last.notes or last.episodes)
    rest = _AFTER_FAILURE_SECONDS if has_failed else _REST_SECONDS
    return not (last and 0 <= time.time() - last.ended < rest) and _tokens_left(store) > 0


def run_unasked(caller: Caller, is_closing: Callable[[], bool]) -> None:
    """The daemon's run. What a person has undone is not done again."""
    home = caller.store.home

    def waiting(caller: Caller) -> Queue:
        if is_closing() or not curation.consent(home):
            raise CarnetError("limit", "The daemon was stopped, or told not to curate.")
        return queue_of(caller, again=False)

    if consent := curation.consent(home):
        run_with(caller, consent.client, waiting, agreed=consent.recipient)


def run_with(
    caller: Caller,
    client: str,
    waiting: Callable[[Caller], Queue],
    *,
    as_drafts: bool = False,
    agreed: str = "",
) -> CuratorRun:
    store, lock = caller.store, curation.running(caller.store.home)
    store.home.create()
    if not lock.acquire(0):
        raise CarnetError("busy", AT_WORK)
    run = new_run(client.strip().lower())
    # Drafts are reviewed one by one.
    run.is_open, run.decision = False, "approved" if as_drafts else ""
    try:
        _work(caller, run, waiting, as_drafts, agreed)
        if run.stopped:
            _record(store, run, NO_USAGE, "")
    except CarnetError as error:
        _record(store, run, NO_USAGE, error.message)
        if not (run.notes or run.episodes or run.steps):
            raise CarnetError(error.code, f"{error.message} Nothing was changed.") from error
        return replace(described(run, set()), ok=error.code == "limit")
    finally:
        lock.release()
    return described(run, set())


def _work(
    caller: Caller, run: Run, waiting: Callable[[Caller], Queue], as_drafts: bool, agreed: str
) -> None:
    store, settings = caller.store, caller.store.config.curator
    deadline, total = monotonic() + 60 * settings.minutes, 0
    while (queue := waiting(caller := up_to_date(caller))).piles:
        model = _model(store, run.by)
        if agreed and (now := _recipient(model)) != agreed:
            raise CarnetError("config", f"It would go to {now}, which you have not agreed to.")
        if _tokens_left(store) <= 0:
            raise CarnetError("limit", _CAP.format(settings.daily_tokens))
        if (seconds := deadline - monotonic()) <= 0:
            raise CarnetError("limit", _DEADLINE.format(settings.minutes))
        total = max(total, queue.notes + queue.episodes)
        caller.report("Curating", total - queue.notes - queue.episodes, total)
        batch = batch_from(caller, queue, as_drafts=as_drafts)
        _record(store, run, NO_USAGE)
        try:
            seconds = round(min(seconds + 1, max(_BATCH_SECONDS, model.timeout)))
            answer, usage = consult(model, batch.instructions, batch.work, batch.schema, seconds)
        except ModelFailed as error:
            _record(store, run, error.usage)
            if monotonic() >= deadline:
                raise CarnetError("limit", _DEADLINE.format(settings.minutes)) from error
            raise CarnetError("model", f"The model {error}.") from error
        _record(store, run, usage)
        if answer.get("batch") != batch.batch or any(own.is_garbled for own in parts_of(answer)):
            raise CarnetError("model", "The model gave a reply that is no answer to its batch.")
        with store.writing():
            _go_on_from_disk(store, run)
            carry_out(caller, answer, run)
        store.commit()


def up_to_date(caller: Caller) -> Caller:
    """Take in what has changed while the model was at work. A lesson may have added a project."""
    caller.store.refresh()
    return replace(caller, projects=known_projects(caller.store))


def _go_on_from_disk(store: Store, run: Run) -> None:
    """Take over what a person has decided while the model was at work, and what a purge erased."""
    saved = next((own for own in curation.runs(store.home) if own.id == run.id), run)
    run.steps = saved.steps
    if run.id in store.changes.undone():
        raise CarnetError("undone", "It was undone while it ran.")


def _record(store: Store, run: Run, usage: Usage, stopped: str = _UNFINISHED) -> None:
    """Save a run with a cost, so that this counts against the cap whatever happens next."""
    with store.writing():
        saved = next((own for own in curation.runs(store.home) if own.id == run.id), run)
        run.steps, run.decision = saved.steps, saved.decision
        run.ended, run.stopped = time.time(), stopped
        run.input_tokens += usage.input_tokens
        run.output_tokens += usage.output_tokens
        if usage.dollars is not None:
            run.dollars = (run.dollars or 0) + usage.dollars
        curation.save_run(store.home, run)


def _tokens_left(store: Store) -> int:
    recent = (run for run in curation.runs(store.home) if time.time() - run.ended < _DAY_SECONDS)
    spent = sum(run.input_tokens + run.output_tokens for run in recent)
    return store.config.curator.daily_tokens - spent


def _model(store: Store, client: str) -> LanguageModelConfig:
    if (name := checked_label(client, "client").lower()) != "model":
        return LanguageModelConfig(client=name, name=store.config.curator.model)
    if not store.config.language_model:
        raise CarnetError(
            "config", f"No model is configured under [model] in {store.home.config_file}."
        )
    return store.config.language_model


def _recipient(model: LanguageModelConfig) -> str:
    try:
        return recipient(model)
    except ModelFailed as error:
        raise CarnetError("model", f"The model {error}.") from error
