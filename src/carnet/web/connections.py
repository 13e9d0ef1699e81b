"""The pages for capabilities, their secrets and artifacts, and the settings."""

import mimetypes
from dataclasses import replace
from typing import Any

from starlette.responses import FileResponse, Response

from carnet.broker.approvals import check_unchanged
from carnet.broker.results import CapabilityInfo
from carnet.clients.registry import all_clients
from carnet.dashboard.results import Paging
from carnet.model.layout import PERSONAL
from carnet.text.plain import digest
from carnet.web.pages import PageRequest, page, redirect

_PAGE = 50
_LATEST = 5


@page("/capabilities")
def capabilities(asked: PageRequest) -> Response:
    asking = asked.asking
    secrets = asking.vault_settings().secrets
    listed = asking.capabilities().capabilities
    whole = (
        asking.capabilities(name=own.name).capabilities[0] if own.unlisted else own
        for own in listed
    )
    return asked.show(
        "capabilities",
        capabilities=[
            replace(own, notes=short.notes) for own, short in zip(whole, listed, strict=True)
        ],
        # Only a hub keeps separate secrets for each vault.
        secrets=secrets if asked.hub_url else {PERSONAL: secrets[PERSONAL]},
        latest=asking.artifacts(limit=_LATEST),
        launch_digest=_launch_digest,
        choice=None,
    )


@page("/capabilities", "POST")
def decide(asked: PageRequest) -> Response:
    """Approve the `digest` that was shown, show an MCP server's tools, or else revoke.

    Listing tools starts the server. So it takes a POST, and the `launch` that the person has seen.
    """
    asking, name = asked.asking, asked["name"]
    choice: dict[str, Any] = {
        "tools": asked["tools"].split(),
        "read_only": bool(asked["read_only"]),
    }
    if asked["launch"]:
        [listed] = asking.capabilities(name=name).capabilities
        check_unchanged(listed.name, _launch_digest(listed), asked["launch"])
    if asked["digest"]:
        asking.approve_capability(name=name, digest=asked["digest"], **choice)
        return redirect("/capabilities", "approved")
    if asked["launch"]:
        shown = [asking.capability(name=name, **choice)]
        return asked.show(
            "capabilities", capabilities=shown, launch_digest=_launch_digest, choice=choice
        )
    effect = (
        "No agent can call it until you approve it again. If it runs a program, that is stopped "
        "now, even during a call. Its secrets are kept."
    )
    if question := asked.question(f"Revoke {name}?", effect, "Revoke", "/capabilities"):
        return question
    asking.revoke_capability(name=name)
    return redirect("/capabilities", "revoked")


def _launch_digest(server: CapabilityInfo) -> str:
    """A hash of what the page says about how an MCP server is started or reached."""
    return digest(repr([server.program, server.folder, server.base_url, server.variables]))


@page("/secrets", "POST")
def secret(asked: PageRequest) -> Response:
    which = {name: asked[name].strip() for name in ("name", "connection")}
    which["vault"] = asked["vault"] or PERSONAL
    if "remove" in asked.given:
        lost = "Its value cannot be brought back, and capabilities that use it stop working."
        if question := asked.question(f"Remove {which['name']}?", lost, "Remove", "/capabilities"):
            return question
        asked.asking.remove_secret(**which)
        return redirect("/capabilities", "removed")
    asked.asking.set_secret(value=asked["value"].strip(), **which)
    return redirect("/capabilities", "saved")


@page("/artifacts")
def artifacts(asked: PageRequest) -> Response:
    every, start = asked.asking.artifacts().artifacts, asked.number("start") or 0
    paging = Paging(start=start, size=_PAGE, total=len(every))
    return asked.show("artifacts", artifacts=every[start : start + _PAGE], paging=paging)


@page("/artifacts/{id}")
def artifact(asked: PageRequest) -> Response:
    shown = asked.asking.artifact_page(id=asked["id"])
    return asked.show("artifact", **vars(shown))


@page("/artifacts/{id}/download")
def download(asked: PageRequest) -> Response:
    """Send an artifact as plain bytes, so that no browser runs it as a page of this site."""
    own = asked.asking.artifact_page(id=asked["id"]).artifact
    ending = mimetypes.guess_extension(own.content_type.partition(";")[0].strip()) or ""
    return FileResponse(own.path, media_type="application/octet-stream", filename=own.id + ending)


@page("/settings")
def settings(asked: PageRequest) -> Response:
    policies = asked.asking.vault_settings().policies
    url = f"{asked.hub_url or str(asked.request.base_url).rstrip('/')}/mcp"
    snippets = [found for client in all_clients() if (found := client.http_instructions(url))]
    token = None if asked.hub_url else asked.request.state.agent_token
    return asked.show("settings", policies=policies, snippets=snippets, token=token)
