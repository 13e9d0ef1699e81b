"""The `invoke` operation: one call to an API, program or MCP tool, whose secret stays hidden.

The secret is added to the request and removed from the response.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from carnet.broker import process
from carnet.broker.approvals import (
    CapabilityFile,
    approval_error,
    find_capability,
    is_approved_in,
    unapproved_error,
)
from carnet.broker.http import Request, build_request, send
from carnet.broker.refusals import RetryBudget, advice_on_scopes, advice_to_wait
from carnet.broker.responses import Response, to_result
from carnet.broker.results import Invoked
from carnet.broker.secret_store import Credentials
from carnet.errors import CarnetError, disk_errors
from carnet.model.actions import Action, arguments_of
from carnet.model.capability import Capability, Upstream
from carnet.model.layout import PERSONAL
from carnet.projects.caller import Caller
from carnet.store.artifacts import Artifacts
from carnet.store.programs import Lease
from carnet.text.plain import clip, masked


def invoke(
    caller: Caller,
    capability: str,
    action: str,
    params: Mapping[str, Any] | None = None,
    connection: str | None = None,
) -> Callable[[], Invoked]:
    """Make one call to an approved capability. Its secret never reaches the caller."""
    # The call is returned as a function: it needs no store, so it blocks no other request.
    store, actor, found = caller.store, caller.actor, find_capability(caller.store, capability)
    vault = found.vault if isinstance(found, CapabilityFile) else PERSONAL
    custodian, audit, artifacts = (
        store.custodian(vault, "invoke"),
        store.audit,
        Artifacts(store.home),
    )
    refusal = approval_error(store, found, action)
    if action not in found.actions and not (refusal and isinstance(found, Upstream)):
        known, said = clip(", ".join(found.actions), 600), masked(action[:500])[:64]
        raise CarnetError("not_found", f"{found.name} has no action {said!r}. It has: {known}.")
    label = f"{found.name}.{masked(action[:500])[:128]}"

    def note(outcome: str) -> None:
        audit.record(actor, "invoke", [label, outcome], vault)

    if not refusal and isinstance(found, Upstream) and found.moved_from:
        # Imported late: the module loads every client, which is slow.
        from carnet.broker.moving import project_rule_error

        refusal = project_rule_error(found, caller.origin.folder, action)
    if refusal:
        note(refusal.code)
        raise refusal
    chosen = found.actions[action]
    values, credentials = chosen.checked(params or {}), Credentials.of(custodian, found)
    call = _prepared(
        caller, found, chosen, values, credentials, credentials.choose_connection(connection)
    )

    def perform() -> Invoked:
        outcome = "failed"
        try:
            with disk_errors():
                answer = call()
            outcome = answer.outcome
        except CarnetError as error:
            outcome = error.code
            # Make a plain `CarnetError`, with no context that may quote the secret.
            failure = CarnetError(error.code, error.message)
        else:
            return to_result(answer, label, values, actor, artifacts)
        finally:
            note(outcome)
        raise failure

    return perform


def _prepared(
    caller: Caller,
    found: CapabilityFile | Upstream,
    action: Action,
    values: dict[str, Any],
    credentials: Credentials,
    connection: str,
) -> Callable[[], Response]:
    if isinstance(found, Upstream):
        # The SDK takes a second to import.
        from carnet.broker.mcp_client import UpstreamClient

        client = UpstreamClient(found, credentials, connection, caller.store.running)
        return partial(client.call, action.name, values)
    if program := found.program:
        words, given = arguments_of(action, values), process.input_of(action, values)
        run = partial(process.run, program, words, given, caller.origin.folder)
        return partial(_run_with_lease, run, found, credentials, connection)
    request = build_request(found.capability, action, values)
    check = caller.store.check_destination
    return partial(_request, found, request, credentials, connection, check)


def _run_with_lease(
    run: Callable[[Mapping[str, str], Lease], Response],
    found: CapabilityFile,
    credentials: Credentials,
    connection: str,
) -> Response:
    lease = credentials.lease(found.key, connection)
    try:
        _check_still_approved(found, credentials)
        return run(credentials.values(connection), lease)
    finally:
        lease.release()


def _request(
    found: CapabilityFile,
    request: Request,
    credentials: Credentials,
    connection: str,
    check_destination: Callable[[str], None],
) -> Response:
    """Send an API request, retrying a GET or HEAD if the server asks for a short wait."""
    budget = RetryBudget()
    while True:
        check_destination(found.capability.origin)
        answer = _send_with_credential(found.capability, request, credentials, connection)
        if answer.missing_scopes is not None:
            advice = advice_on_scopes(credentials, connection, answer.missing_scopes)
            return replace(answer, notes=(advice,))
        if answer.wait is None:
            return answer
        if not (request.is_safe and budget.wait(answer.wait)):
            advice = advice_to_wait(found.name, answer.wait, may_have_acted=not request.is_safe)
            return replace(answer, notes=(advice,))
        _check_still_approved(found, credentials)


def _check_still_approved(found: CapabilityFile, credentials: Credentials) -> None:
    if not is_approved_in(credentials.home, found):
        raise unapproved_error(found.name, credentials.home.remedy(f"approve {found.name}"))


def _send_with_credential(
    capability: Capability, request: Request, credentials: Credentials, connection: str
) -> Response:
    if not credentials.grant:
        return send(capability, request, "".join(credentials.values(connection).values()))
    from carnet.broker.oauth import access_token

    token = access_token(credentials, connection)
    answer = send(capability, request, token)
    # A request that got a 401 was not carried out, so it is safe to retry.
    if answer.status == 401 and answer.missing_scopes is None:
        return send(capability, request, access_token(credentials, connection, refused=token))
    return answer
