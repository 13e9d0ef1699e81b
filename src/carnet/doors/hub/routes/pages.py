"""The pages that a hub adds to the dashboard: what they all use, and those of teams."""

import hmac

from starlette.responses import Response
from starlette.routing import Route

from carnet.doors.hub.access import ROLES, Access
from carnet.doors.hub.accounts import invitations, teams
from carnet.doors.hub.accounts.trail import spelled
from carnet.doors.hub.hub import Hub
from carnet.doors.web.pages import PageRequest, onwards, page
from carnet.doors.web.sessions import session_secret
from carnet.errors import CarnetError

PAGES: list[Route] = []


def caller(asked: PageRequest) -> tuple[Hub, Access]:
    return asked.request.state.replica.hub, asked.request.state.access


def secret_of_form(asked: PageRequest) -> str:
    """Digits that only this browser gets, and gets again on any replica if it resends the form."""
    session = session_secret(asked.request)
    assert session
    form = f"{asked.address} {asked.given}"
    return hmac.new(session.encode(), form.encode(), "sha256").hexdigest() if asked["once"] else ""


@page("/teams", routes=PAGES)
def list_teams(asked: PageRequest) -> Response:
    return asked.show("teams")


@page("/teams", "POST", PAGES)
def create_team(asked: PageRequest) -> Response:
    return onwards(f"/teams/{teams.create(*caller(asked), asked['name'].lower()).name}", "created")


@page("/teams/{team}", routes=PAGES)
def show_team(asked: PageRequest) -> Response:
    return _team(asked, None)


def _team(asked: PageRequest, link: str | None) -> Response:
    hub, access = caller(asked)
    team = access.team(asked["team"])
    with hub.database.reading() as connection:
        members = teams.members_of(connection, team)
    waiting = invitations.still_open(hub, access, team.name) if team.role == "owner" else []
    values = {"members": members, "invitations": waiting, "roles": ROLES, "spelled": spelled}
    return asked.show("team", team=team, link=link, **values)


@page("/teams/{team}/members", "POST", PAGES)
def change_members(asked: PageRequest) -> Response:
    if "remove" in asked.given:
        return _remove_member(asked)
    # Only those that were changed on the page, so that an old tab undoes nobody else's change.
    roles = {
        id: asked[f"role-{id}"]
        for id in asked.given.getlist("member")
        if asked[f"role-{id}"] != asked[f"was-{id}"]
    }
    if asked["user"]:
        roles[asked["user"]] = asked["role"]
    teams.set_roles(*caller(asked), asked["team"], roles)
    return onwards(f"/teams/{asked['team']}", "saved" if roles else "unchanged")


def _remove_member(asked: PageRequest) -> Response:
    hub, access = caller(asked)
    team = access.owned(access.team(asked["team"]))
    with hub.database.reading() as connection:
        user = (member := teams.member(connection, team, asked["user"])).user
    if user == access.user:
        return leave(asked)
    title, back = f"Remove {user.display} ({user.name}) from {team.name}?", f"/teams/{team.name}"
    loss = f"They lose its vault at once, and what they wrote stays. {_way_back(member)}"
    if question := asked.question(title, loss, "Remove", back):
        return question
    teams.remove_member(hub, access, team.name, user.id)
    return onwards(back, "removed")


@page("/teams/{team}/invitations", "POST", PAGES)
def invite(asked: PageRequest) -> Response:
    if asked["withdraw"]:
        invitations.withdraw(*caller(asked), asked["team"], asked["withdraw"])
        return onwards(f"/teams/{asked['team']}", "revoked")
    code, _ = invitations.create(
        *caller(asked), asked["team"], asked["role"], secret_of_form(asked)
    )
    return _team(asked, f"{asked.hub_url}/v1/invites/{code}")


@page("/teams/{team}/leave", "POST", PAGES)
def leave(asked: PageRequest) -> Response:
    hub, access = caller(asked)
    name = (team := access.team(asked["team"])).name
    with hub.database.reading() as connection:
        member = teams.member(connection, team, access.user.id)
    loss = f"You lose its vault at once, and what you wrote stays. {_way_back(member)}"
    if question := asked.question(f"Leave {name}?", loss, "Leave", f"/teams/{name}"):
        return question
    teams.leave(hub, access, name)
    return onwards("/teams", "removed")


def _way_back(member: teams.Member) -> str:
    if member.group_role:
        return "Unless the group changes at the provider, the next sign-in brings the team back."
    return "Coming back takes a new invitation."


@page("/teams/{team}/delete", "POST", PAGES)
def delete_team(asked: PageRequest) -> Response:
    hub, access = caller(asked)
    if access.owned(access.team(asked["team"])).name != asked["name"].strip().lower():
        raise CarnetError("invalid", "Nothing was deleted. Type the team's name to confirm.")
    teams.remove(hub, access, asked["team"])
    return onwards("/teams", "removed")
