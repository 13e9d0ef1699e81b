"""Handoffs, capabilities with their secrets and artifacts, the audit log, and the settings."""

import json
from typing import Any

from starlette.responses import Response

from carnet.domain.layout import PERSONAL
from carnet.doors.web.pages import PageRequest, onwards, page
from carnet.errors import CarnetError
from carnet.features.broker import approvals, catalog
from carnet.features.handoff.resume import chain, list_handoffs
from carnet.features.review.records import audit_log, describe_policy
from carnet.storage.artifacts import Artifacts

_PAGE = 50
_ARTIFACT_CHARS = 50_000


@page("/handoffs")
def handoffs(visit: PageRequest) -> Response:
    listed = visit.run(lambda caller: list_handoffs(caller, all_projects=True, limit=_PAGE))
    return visit.show("handoffs", listed=listed)


@page("/handoffs/{id}")
def handoff(visit: PageRequest) -> Response:
    links = visit.run(lambda caller: chain(caller, visit["id"])).handoffs
    briefing = visit.memory.resume(visit["id"], budget=10_000).briefing
    return visit.show("handoff", handoff=links[0], earlier=links[1:_PAGE], briefing=briefing)


@page("/handoffs/{id}/close", "POST")
def close(visit: PageRequest) -> Response:
    return onwards("/handoffs", visit.memory.close_handoff(visit["id"]).status)


@page("/capabilities")
def capabilities(visit: PageRequest) -> Response:
    listed = visit.memory.capabilities().capabilities
    values = visit.run(
        lambda caller: {
            "secrets": {
                vault: catalog.list_secrets(caller.store, vault).secrets
                for vault in (caller.store.vaults if visit.hub_url else [PERSONAL])
            },
            "artifacts": Artifacts(caller.store.home).all()[:_PAGE],
        }
    )
    return visit.show("capabilities", capabilities=listed[: _PAGE * 2], **values)


@page("/capabilities", "POST")
def decide(visit: PageRequest) -> Response:
    if visit["digest"]:
        visit.run(lambda caller: approvals.approve(caller, visit["name"], visit["digest"]))
    else:
        visit.run(lambda caller: approvals.revoke(caller, visit["name"]))
    return onwards("/capabilities", "approved" if visit["digest"] else "revoked")


@page("/secrets", "POST")
def secret(visit: PageRequest) -> Response:
    value = None if "remove" in visit.given else visit["value"].strip()
    connection = visit["connection"].strip()
    name, vault = visit["name"].strip(), visit["vault"] or PERSONAL
    visit.run(lambda caller: catalog.change_secret(caller, name, connection, value, vault))
    return onwards("/capabilities", "removed" if value is None else "saved")


@page("/artifacts/{id}")
def artifact(visit: PageRequest) -> Response:
    artifacts = visit.run(lambda caller: Artifacts(caller.store.home))
    if not (found := artifacts.find(visit["id"])):
        raise CarnetError("not_found", "There is no such artifact. It may have expired.")
    text = artifacts.text(found) if found.is_text else ""
    return visit.show(
        "artifact", artifact=found, text=text[:_ARTIFACT_CHARS], cut=len(text) > _ARTIFACT_CHARS
    )


@page("/audit")
def audit(visit: PageRequest) -> Response:
    id, by = visit["id"], visit["by"]
    log = visit.run(
        lambda caller: audit_log(caller.store.audit, id=id, by=by, since=None, limit=_PAGE * 2)
    )
    return visit.show("audit", log=log, id=id, by=by)


@page("/settings")
def settings(visit: PageRequest) -> Response:
    policies = visit.run(lambda c: [describe_policy(c.store, name) for name in c.store.vaults])
    snippets = _snippets(f"{visit.hub_url or str(visit.request.base_url).rstrip('/')}/mcp")
    token = None if visit.hub_url else visit.request.state.agent_token
    return visit.show("settings", policies=policies, snippets=snippets, token=token)


def _snippets(url: str) -> list[tuple[str, str, str]]:
    """Client, where it goes, and the text. Each takes the token from CARNET_TOKEN where it can."""

    def entry(key: str, token: str, **server: Any) -> str:
        server |= {"url": url, "headers": {"Authorization": f"Bearer {token}"}}
        return json.dumps({key: {"carnet": server}}, indent=2)

    header = "-H 'Authorization: Bearer ${CARNET_TOKEN}'"
    return [
        ("Claude Code", "in a shell", f"claude mcp add -s user -t http carnet {url} {header}"),
        (
            "Codex",
            "in a shell",
            f"codex mcp add carnet --url {url} --bearer-token-env-var CARNET_TOKEN",
        ),
        ("Gemini CLI", "in a shell", f"gemini mcp add -s user -t http carnet {url} {header}"),
        (
            "opencode",
            "opencode.json",
            entry("mcp", "{env:CARNET_TOKEN}", type="remote", oauth=False),
        ),
        ("Cursor", "~/.cursor/mcp.json", entry("mcpServers", "${env:CARNET_TOKEN}")),
        ("VS Code", "mcp.json", entry("servers", "${env:CARNET_TOKEN}", type="http")),
        (
            "Zed",
            "settings.json, with the token in place of TOKEN",
            entry("context_servers", "TOKEN"),
        ),
        ("Claude Desktop", "in a shell; it connects over stdio", "carnet setup claude-desktop"),
    ]
