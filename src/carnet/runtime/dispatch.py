"""Running an operation, with the steps that all share: permission, argument checks and auditing."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

from carnet.errors import CarnetError
from carnet.handoff.results import HandoffInfo
from carnet.memory.results import Reversal
from carnet.model.origin import Origin
from carnet.model.results import Entry, Mention, Result, render
from carnet.model.turns import texts_in
from carnet.projects.caller import Caller
from carnet.projects.locate import locate, record_checkout
from carnet.projects.settings import project_warnings
from carnet.projects.switch import why_off
from carnet.runtime.operation import AnyOperation
from carnet.store.audit import Cost
from carnet.store.store import Store
from carnet.system.environment import using
from carnet.text.ids import is_id
from carnet.text.plain import tokens_in
from carnet.text.private import LEFT_OUT, has_private, without_private

Work = Callable[[Store], object]


def perform(
    operation: AnyOperation,
    given: Mapping[str, Any],
    origin: Origin,
    with_store: Callable[[Work], object],
) -> object:
    """Check and run an operation. `with_store` runs work on a store with an up-to-date index."""
    rules, arguments = operation.rules, _checked(operation, given, origin)

    def work(store: Store) -> object:
        caller = locate(store, origin, dry_run=bool(arguments.get("dry_run")))
        if not (origin.is_human or rules.runs_when_off) and (reason := why_off(caller)):
            raise CarnetError("off", f"{reason} The user chose that, so go on without it.")
        if rules.stores_text:
            _refuse_known_secrets(store, arguments)
        result = _run(operation, caller, arguments)
        if callable(result) and _is_metered(caller, operation):
            return lambda: _record_shown(caller, operation, result())
        _record_shown(caller, operation, result)
        if rules.stores_text and has_private(list(arguments.values())):
            result.notes.extend({LEFT_OUT} - set(result.notes))
        if rules.warns_of_project:
            record_checkout(caller)
        is_placed = str(arguments.get("scope")).lower() != "global" and rules.warns_of_project
        if is_placed and not (arguments.get("all_projects") or arguments.get("id")):
            # A correction goes where the memory that it replaces was.
            went_global = rules.writes and getattr(result, "scope", "global") == "global"
            result.notes.extend(project_warnings(caller, writes=went_global))
        return result

    with using(origin.environment):
        result = with_store(work)
        return result() if callable(result) else result


def _run(operation: AnyOperation, caller: Caller, arguments: Mapping[str, Any]) -> Any:
    if not caller.origin.shown:
        return operation.run(caller, arguments)
    from carnet.memory.forget import require_as_shown

    with caller.store.writing():
        require_as_shown(caller, caller.origin.shown)
        return operation.run(caller, arguments)


def _checked(operation: AnyOperation, given: Mapping[str, Any], origin: Origin) -> dict[str, Any]:
    """Return the arguments, if they are valid and this origin may call the operation."""
    rules = operation.rules
    if rules.only_a_person_can:
        origin.require_person(rules.only_a_person_can)
    arguments = operation.checked(given)
    if origin.first_sent and not (rules.repeatable or arguments.get("dry_run")):
        raise CarnetError(
            "interrupted",
            f"Carnet's daemon stopped during this {operation.name}, which may have been carried "
            "out. Check that (`carnet audit`) before you try again.",
        )
    if (limit := arguments.get("limit")) is not None and limit < rules.least_limit:
        raise CarnetError("invalid", f"The limit must be at least {rules.least_limit}.")
    return arguments


def _refuse_known_secrets(store: Store, arguments: Mapping[str, Any]) -> None:
    if store.is_local and store.archive.path.exists():
        from carnet.conversations.scrubbing import refuse_known_secrets

        texts = map(without_private, texts_in(dict(arguments)))
        try:
            if store.archive.open():
                refuse_known_secrets(store.archive, texts)
        except CarnetError as error:
            # A damaged archive must not keep anything from being remembered.
            if error.code == "secret":
                raise


def _is_metered(caller: Caller, operation: AnyOperation) -> bool:
    """Whether a reply's tokens are counted. A hub has no sessions to count them for."""
    return operation.rules.is_metered and caller.store.is_local and not caller.is_human


def _record_shown(caller: Caller, operation: AnyOperation, result: object) -> object:
    """Write to the audit log the id of every memory that a result shows, and return the result.

    An operation that returns plain text must log its memories itself.
    """
    log, opened, cost = caller.store.audit, getattr(result, "memory", None), None
    audit = operation.rules.audit
    if _is_metered(caller, operation) and isinstance(result, Result):
        project = caller.project.folders[0] if caller.project else ""
        cost = Cost(tokens=tokens_in(render(result)), project=project, event=operation.name)
    ids: dict[str, dict[str, None]] = {"browse": {}, audit: {}, "mention": {}}
    for id, part in _shown(result):
        action = audit if isinstance(part, Entry) else "mention"
        if not any(id in known for known in ids.values()):
            ids["browse" if part is opened else action][id] = None
    for action, own in ids.items():
        if action == "glance":
            log.glance(caller.actor, own)
        elif own or (action == audit != "mention" and not opened):
            log.record(caller.actor, action, list(own), cost=cost)
            cost = None
    if cost:
        log.record(caller.actor, "mention", [], cost=cost)
    return result


def _shown(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, list | tuple):
        for part in (part for part in value if not isinstance(part, str)):
            yield from _shown(part)
    elif isinstance(value, Entry):
        yield value.id, value
        yield from _shown([value.replaced, *value.questioned_by])
    elif is_dataclass(value):
        if isinstance(value, HandoffInfo):
            yield value.file_id, value
        elif isinstance(value, Mention | Reversal) and is_id(value.id):
            yield value.id, value
        yield from _shown(list(vars(value).values()))
