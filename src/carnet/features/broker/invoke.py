"""`invoke`: one HTTP call, with the secret added on the way out and removed on the way back."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from carnet.domain.capability import Capability
from carnet.domain.results import Invoked
from carnet.domain.text import clip, masked, size
from carnet.errors import CarnetError, disk_errors
from carnet.features.broker.approvals import declared, find_file, is_approved
from carnet.features.broker.request import Request, build_request
from carnet.features.broker.scrub import scrub_text
from carnet.features.broker.secret_store import DEFAULT_CONNECTION, SecretStore
from carnet.features.broker.send import Response, send
from carnet.features.projects.caller import Caller
from carnet.storage.artifacts import Artifacts

INLINE_BYTES = 2600


@dataclass(frozen=True)
class Call:
    """Checked and ready. It needs no store, so other requests go on while it is under way."""

    artifacts: Artifacts
    secrets: SecretStore
    note: Callable[[str], None]
    """Puts the outcome in the audit log."""
    check_destination: Callable[[str], None]
    label: str
    capability: Capability
    request: Request
    connection: str


def invoke(
    caller: Caller,
    capability: str,
    action: str,
    params: Mapping[str, Any] | None = None,
    connection: str | None = None,
) -> Callable[[], Invoked]:
    return partial(_perform, _prepare(caller, capability, action, params or {}, connection))


def _prepare(
    caller: Caller, name: str, action: str, params: Mapping[str, Any], connection: str | None
) -> Call:
    store, actor = caller.store, caller.actor
    found = declared(store, *find_file(store, name))
    capability, custodian = found.capability, store.custodian(found.vault, "invoke")
    if action not in capability.actions:
        known = clip(", ".join(capability.actions), 600)
        said = masked(action[:500])[:64]
        raise CarnetError("not_found", f"{found.name} has no action {said!r}. It has: {known}.")
    label, audit = f"{found.name}.{action}", store.audit

    def note(outcome: str) -> None:
        audit.record(actor, "invoke", [label, outcome], found.vault)

    if not is_approved(store, found):
        note("needs_approval")
        raise CarnetError(
            "needs_approval",
            f"{found.name} is new or has changed, so nothing was sent. "
            f"Ask the user to {custodian.remedy(f'approve {found.name}')}.",
        )
    request = build_request(capability, capability.actions[action], params)
    secret = capability.auth and capability.auth.secret
    secrets = SecretStore(custodian)
    accounts = [c for name, c in secrets.places() if name == secret]
    if not connection and len(accounts) > 1 and DEFAULT_CONNECTION not in accounts:
        raise CarnetError("ambiguous", f"Name one of its connections: {', '.join(accounts)}.")
    if connection and accounts and connection.lower() not in accounts:
        raise CarnetError("not_found", f"It has no such connection. It has: {', '.join(accounts)}.")
    only = accounts[0] if len(accounts) == 1 else DEFAULT_CONNECTION
    artifacts, check = Artifacts(store.home), store.check_destination
    return Call(artifacts, secrets, note, check, label, capability, request, connection or only)


def _perform(call: Call) -> Invoked:
    auth, outcome = call.capability.auth, "failed"
    try:
        call.check_destination(call.capability.origin)
        with disk_errors():
            secret = call.secrets.get(auth.secret, call.connection) if auth else ""
        response = send(call.capability, call.request, secret)
        outcome = str(response.status)
    except CarnetError as error:
        outcome = error.code
        raise
    finally:
        call.note(outcome)

    text = _text(response, secret)
    if text is not None and size(text) + 2 * text.count("\n") <= INLINE_BYTES:
        return Invoked(status=response.status, body=text, artifact=None, headers=response.headers)
    kind = response.headers.get("content-type", "unknown type")
    data, artifact, notes = response.data if text is None else text.encode(), None, []
    try:
        artifact = call.artifacts.keep(data, kind, call.label, is_text=text is not None)
    except OSError as error:
        # The call has happened, and an error would invite the agent to repeat it.
        notes.append(f"The whole response could not be kept: {error.strerror}.")
    summary = f"{len(data):,} bytes of {kind}{_outline(text)}"
    return Invoked(
        status=response.status,
        body=summary,
        artifact=artifact,
        headers=response.headers,
        notes=notes,
    )


def _text(response: Response, secret: str) -> str | None:
    """None for what is not text."""
    charset = response.headers.get("content-type", "").lower().partition("charset=")[2]
    try:
        text = response.data.decode(charset.partition(";")[0].strip('" ') or "utf-8")
    except (UnicodeError, LookupError):
        return None
    # Decoding may have brought out a spelling that the bytes did not have.
    return (
        None if "\0" in text else scrub_text(text, secret) if charset not in ("", "utf-8") else text
    )


def _outline(text: str | None) -> str:
    if text is None:
        return "."
    shape = ""
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        if isinstance(value, list | dict):
            keys = (
                f"an object with the keys {clip(', '.join(list(value)[:30]), 300)}"
                if isinstance(value, dict)
                else ""
            )
            shape = f", {keys or f'a list of {len(value):,} items'}"
    return f"{shape}. It begins: {clip(' '.join(text[:2000].split()), 600)}"
