"""The routes by which the `ltm` client stores, fetches and publishes handoffs (its "packets")."""

import json
from typing import Any

from starlette.responses import PlainTextResponse, Response

from carnet.errors import CarnetError
from carnet.handoff.briefing import markdown
from carnet.handoff.results import HandoffInfo
from carnet.handoff.resume import packet_of
from carnet.hub.access import Access, Limits, VaultAccess
from carnet.hub.accounts import publications
from carnet.hub.accounts.audit import iso_time
from carnet.hub.accounts.publications import Publication
from carnet.hub.accounts.tokens import access_of
from carnet.hub.backend import hub_requester
from carnet.hub.request_store import default_vault
from carnet.hub.routes.api import Call, route
from carnet.model.memory import Memory
from carnet.runtime.backend import Requester
from carnet.text.ids import derived_id
from carnet.text.plain import printable
from carnet.text.wrappers import escape_wrappers

_REQUIRED = ("ltm_version", "id", "created_at", "goal", "next_step")
_MOST_LISTED = 500
_UNLISTED = {"X-Robots-Tag": "noindex"}


@route("POST", "/v1/packets", 201)
def push(call: Call) -> dict[str, Any]:
    vault, packet = call.access.writable(call["team"] or default_vault(call.access)).name, call.body
    if missing := [name for name in _REQUIRED if packet.get(name) is None]:
        raise CarnetError("invalid", f"The packet has no {', '.join(missing)}.")
    try:
        return {"id": _holder(call).push_packet(packet=packet, vault=vault).id}
    except CarnetError as error:
        if error.code != "too_large":
            raise
        # The ltm client expects an oversized packet to be reported as invalid.
        raise CarnetError("invalid", error.message) from None


@route("GET", "/v1/packets")
def listing(call: Call) -> dict[str, Any]:
    vault = call.access.vault(call["team"] or default_vault(call.access)).name
    limit = call["limit"].isdecimal() and min(int(call["limit"][:6]), _MOST_LISTED)
    return vars(_holder(call).list_packets(vault=vault, limit=limit or 50))


# Registered before the routes whose `{id:path}` would also match "/publish".
@route("POST", "/v1/packets/{id:path}/publish")
def publish(call: Call) -> dict[str, Any]:
    packet, handoff = _pulled(call)
    vault = _in_charge_of(call.access, handoff)
    if not call.hub.settings.public_packets:
        raise CarnetError("forbidden", "This hub makes no public links.")
    if handoff.state == "draft":
        raise CarnetError("forbidden", "The packet awaits review. Have it approved first.")
    link = publications.publish(call.hub.database, call.access, vault, handoff.file_id, packet)
    return {
        "id": handoff.id,
        "published_at": iso_time(link.published),
        "public_url": _url(call, link),
    }


@route("DELETE", "/v1/packets/{id:path}/publish")
def unpublish(call: Call) -> None:
    handoff = _pulled(call)[1]
    vault = _in_charge_of(call.access, handoff)
    publications.withdraw(call.hub.database, call.access, handoff.file_id, vault)


@route("GET", "/p/{code}", public=True)
def show_published(call: Call) -> Response:
    """Serve a published packet as plain text or JSON, so that nothing in it can run or load."""
    database, code = call.hub.database, call["code"].removesuffix(".json")
    link = publications.with_code(database, code) if call.hub.settings.public_packets else None
    reading = link and access_of(database, link.user_id, Limits([link.vault_id], read_only=True))
    packet = None
    sign_on = call.hub.settings.sign_on
    if link and reading and not (sign_on and sign_on.has_lapsed(reading.signed_on)):
        found = call.replica.run(reading, lambda store: store.files.with_id(link.file_id))
        packet = next((packet_of(handoff) for handoff in found if _is_shown(handoff)), None)
    if not (link and packet and link.is_of(packet)):
        return PlainTextResponse("No packet is published at this address.", 404, _UNLISTED)
    if call["code"].endswith(".json"):
        return _as_json(packet, _UNLISTED)
    return PlainTextResponse(escape_wrappers(printable(markdown(packet))) + "\n", headers=_UNLISTED)


@route("GET", "/v1/packets/{id:path}")
def pull(call: Call) -> Response:
    packet, handoff = _pulled(call)
    vault = call.access.vault(handoff.vault)
    link = publications.of_packet(call.hub.database, vault, handoff.file_id)
    if not (link and link.is_of(packet) and call.hub.settings.public_packets):
        return _as_json(packet, {})
    published = {
        "X-LTM-Published-At": iso_time(link.published),
        "X-LTM-Public-URL": _url(call, link),
    }
    return _as_json(packet, published)


@route("DELETE", "/v1/packets/{id:path}")
def remove(call: Call) -> None:
    _holder(call).remove_packet(id=call["id"])
    # Delete the public link too, or pushing the packet again would revive it.
    publications.withdraw(call.hub.database, call.access, derived_id("handoff", call["id"]))


def _pulled(call: Call) -> tuple[dict[str, Any], HandoffInfo]:
    found = _holder(call).pull_packet(id=call["id"])
    return found.packet or {}, found.candidates[0]


def _in_charge_of(access: Access, handoff: HandoffInfo) -> VaultAccess:
    vault = access.writable(handoff.vault)
    return vault if access.is_author(vault.name, handoff.by or "") else access.owned(vault)


def _is_shown(handoff: Memory) -> bool:
    return handoff.state not in ("forgotten", "draft")


def _url(call: Call, link: Publication) -> str:
    return f"{call.request.state.hub_url}/p/{link.code}"


def _as_json(packet: dict[str, Any], headers: dict[str, str]) -> Response:
    return Response(json.dumps(packet), headers=headers, media_type="application/json")


def _holder(call: Call) -> Requester:
    return hub_requester(call.replica, call.access, call.access.holder)
