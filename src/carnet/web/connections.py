"""The pages for capabilities, their secrets and artifacts, and the settings."""

import mimetypes
from dataclasses import replace

from starlette.responses import FileResponse, Response

from carnet.clients.registry import all_clients
from carnet.dashboard.results import Paging
from carnet.model.layout import PERSONAL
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
        kept=asking.artifacts(limit=_LATEST),
    )


@page("/capabilities", "POST")
def decide(asked: PageRequest) -> Response:
    if asked["digest"]:
        asked.asking.approve_capability(name=asked["name"], digest=asked["digest"])
    else:
        asked.asking.revoke_capability(name=asked["name"])
    return redirect("/capabilities", "approved" if asked["digest"] else "revoked")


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
