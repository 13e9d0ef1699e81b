"""Parsing any client's hook input into its caller, folder and session."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from carnet.clients.base import Client
from carnet.clients.registry import client_named
from carnet.model.origin import Origin


@dataclass(frozen=True)
class HookCall:
    event: str
    client: Client
    """The client that runs the hook, which may have been registered for another."""
    registration: str
    """The registration that ran this hook. A plugin and `setup` may each have one per event."""
    given: dict[str, Any]
    origin: Origin
    pid: int | None
    """The id of the hook's process."""


def hook_call(request: Mapping[str, Any]) -> HookCall:
    data, environment = request["input"], request["environment"]
    # PowerShell may add a byte-order mark to input that has one already.
    text = data.decode(json.detect_encoding(data), "replace").lstrip("\ufeff").strip()
    given = json.loads(text or "{}")
    client = client_named(client_named(request["client"]).hook_runner(given, environment))
    registration = f"{request['client']} {environment.get('CARNET_PLUGIN', '')}"
    origin = _origin(request, client, given)
    return HookCall(request["event"], client, registration, given, origin, request.get("pid"))


def _origin(request: Mapping[str, Any], client: Client, given: dict[str, Any]) -> Origin:
    environment = request["environment"]
    folder = Path(request["folder"], client.hook_folder(given, environment) or ".").resolve()
    session = given.get("session_id") or given.get("sessionId") or given.get(client.session_key)
    # A subagent has a context of its own, under its parent's session.
    agent = client.subagent_id(given)
    if request["event"] == "subagent":
        agent = agent or "subagent"
    transcript = given.get("transcript_path") or given.get("transcriptPath")
    return Origin(
        actor=f"{client.name}/hook",
        environment=environment,
        folder=folder,
        project=environment.get("CARNET_PROJECT"),
        session=f"{client.name} {session or folder} {agent}".rstrip(),
        transcript=str(folder / transcript) if isinstance(transcript, str) and transcript else None,
    )
