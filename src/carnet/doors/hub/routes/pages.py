"""The pages that a hub adds to the dashboard: teams, tokens, and consent for an assistant."""

from urllib.parse import urlsplit

from mcp.server.auth.provider import construct_redirect_uri
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from carnet.doors.hub.access import ROLES, Access, Limits
from carnet.doors.hub.accounts import grants, invitations, teams, tokens
from carnet.doors.hub.accounts.trail import Trail, spelled
from carnet.doors.hub.hub import Hub
from carnet.doors.hub.routes.oauth import name_of
from carnet.doors.web.guard import CONTENT_POLICY
from carnet.doors.web.pages import PageRequest, onwards, page
from carnet.errors import CarnetError
from carnet.features.review.records import audit_log

PAGES: list[Route] = []


def caller(visit: PageRequest) -> tuple[Hub, Access]:
    return visit.request.state.replica.hub, visit.request.state.access


@page("/teams", routes=PAGES)
def list_teams(visit: PageRequest) -> Response:
    return visit.show("teams")


@page("/teams", "POST", PAGES)
def create_team(visit: PageRequest) -> Response:
    return onwards(f"/teams/{teams.create(*caller(visit), visit['name'].lower()).name}", "created")


@page("/teams/{team}", routes=PAGES)
def show_team(visit: PageRequest) -> Response:
    return _team(visit, None)


def _team(visit: PageRequest, link: str | None) -> Response:
    hub, access = caller(visit)
    team = access.team(visit["team"])
    with hub.database.reading() as connection:
        members = teams.members_of(connection, team)
    waiting = invitations.still_open(hub, access, team.name) if team.role == "owner" else []
    values = {"members": members, "invitations": waiting, "roles": ROLES, "spelled": spelled}
    return visit.show("team", team=team, link=link, **values)


@page("/teams/{team}/members", "POST", PAGES)
def change_member(visit: PageRequest) -> Response:
    if "remove" in visit.given:
        teams.remove_member(*caller(visit), visit["team"], visit["user"])
        is_self = visit["user"] == caller(visit)[1].user.id
        return onwards("/teams" if is_self else f"/teams/{visit['team']}", "removed")
    teams.set_role(*caller(visit), visit["team"], visit["user"], visit["role"])
    return onwards(f"/teams/{visit['team']}", "saved")


@page("/teams/{team}/invitations", "POST", PAGES)
def invite(visit: PageRequest) -> Response:
    if visit["withdraw"]:
        invitations.withdraw(*caller(visit), visit["team"], visit["withdraw"])
        return onwards(f"/teams/{visit['team']}", "revoked")
    code, _ = invitations.create(*caller(visit), visit["team"], visit["role"])
    return _team(visit, f"{visit.hub_url}/v1/invites/{code}")


@page("/teams/{team}/leave", "POST", PAGES)
def leave(visit: PageRequest) -> Response:
    teams.leave(*caller(visit), visit["team"])
    return onwards("/teams", "removed")


@page("/teams/{team}/delete", "POST", PAGES)
def delete_team(visit: PageRequest) -> Response:
    hub, access = caller(visit)
    if access.owned(access.team(visit["team"])).name != visit["name"].strip().lower():
        raise CarnetError("invalid", "Nothing was deleted. Type the team's name to confirm.")
    teams.remove(hub, access, visit["team"])
    return onwards("/teams", "removed")


@page("/teams/{team}/audit", routes=PAGES)
def team_audit(visit: PageRequest) -> Response:
    hub, access = caller(visit)
    team, id, by = access.owned(access.team(visit["team"])), visit["id"], visit["by"]
    trail = Trail(hub.database, access, lambda _: (), only=team.name)
    log = audit_log(trail, id=id, by=by, since=None, limit=100)
    return visit.show("audit", log=log, id=id, by=by, team=team.name)


@page("/tokens", routes=PAGES)
def list_tokens(visit: PageRequest) -> Response:
    return _tokens(visit, None)


@page("/tokens", "POST", PAGES)
def change_tokens(visit: PageRequest) -> Response:
    hub, access = caller(visit)
    if visit["revoke"]:
        tokens.revoke(hub.database, access, visit["revoke"])
        return onwards("/tokens", "revoked")
    return _tokens(visit, tokens.create(hub.database, access, visit["name"], _limits(visit)))


@page("/consent/{ticket}", routes=PAGES)
def ask_consent(visit: PageRequest) -> Response:
    request, client = grants.asked(caller(visit)[0].database, visit["ticket"])
    back = urlsplit(request["redirect_uri"])
    address = f"{back.scheme}://{back.hostname or ''}"
    response = visit.show("consent", client=name_of(client), address=address)
    # Without form-action, by which a browser would refuse to follow the answer to the assistant.
    response.headers["Content-Security-Policy"] = CONTENT_POLICY
    return response


@page("/consent/{ticket}", "POST", PAGES)
def consent(visit: PageRequest) -> Response:
    hub, access = caller(visit)
    request, _ = grants.asked(hub.database, visit["ticket"])
    limits = _limits(visit) if "allow" in visit.given else None
    if limits and limits.account:
        raise CarnetError("invalid", "An assistant cannot be given your account.")
    code = grants.answer(hub.database, access, visit["ticket"], limits)
    outcome = {"code": code} if code else {"error": "access_denied"}
    back = construct_redirect_uri(request["redirect_uri"], state=request["state"], **outcome)
    return RedirectResponse(back, 303)


def _tokens(visit: PageRequest, made: str | None) -> Response:
    hub, access = caller(visit)
    listed = tokens.listed(hub.database, access)
    return visit.show("tokens", tokens=listed, made=made, spelled=spelled)


def _limits(visit: PageRequest) -> Limits:
    """From the form that tokens and consent share. Ticking no vault means all of them."""
    use = visit["use"]
    return tokens.chosen_limits(
        caller(visit)[1],
        visit.given.getlist("vault") or None,
        read_only=use not in ("write", "invoke", "account"),
        invoke=use == "invoke",
        account=use == "account",
    )
