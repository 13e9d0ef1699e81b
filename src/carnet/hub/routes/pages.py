"""The pages that a hub adds to the dashboard: teams, tokens, consent, machines and team audits."""

import hmac
from urllib.parse import urlsplit

from mcp.server.auth.provider import construct_redirect_uri
from pydantic import AnyUrl
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from carnet.errors import CarnetError
from carnet.hub.access import ROLES, Access, Limits
from carnet.hub.accounts import grants, identities, invitations, teams, tokens
from carnet.hub.accounts.audit import RequestAudit, iso_time
from carnet.hub.hub import Hub
from carnet.hub.routes.oauth import is_document, is_local, name_of
from carnet.memory.audit import audit_log
from carnet.memory.results import AuditLog
from carnet.store.audit import AuditFilter
from carnet.web.guard import CONTENT_POLICY, session_secret
from carnet.web.overview import show_overview
from carnet.web.pages import PageRequest, page, redirect
from carnet.web.records import show_log

PAGES: list[Route] = []


def caller(asked: PageRequest) -> tuple[Hub, Access]:
    return asked.request.state.replica.hub, asked.request.state.access


def secret_of_form(asked: PageRequest) -> str:
    """Derive the secret of a new token or invitation from the session and the submitted form.

    A form that is sent twice therefore gets the same secret, from any of the hub's processes.
    """
    session = session_secret(asked.request)
    assert session
    form = f"{asked.address} {asked.given}"
    return hmac.new(session.encode(), form.encode(), "sha256").hexdigest() if asked["once"] else ""


@page("/teams", routes=PAGES)
def list_teams(asked: PageRequest) -> Response:
    return asked.show("teams")


@page("/teams", "POST", PAGES)
def create_team(asked: PageRequest) -> Response:
    return redirect(f"/teams/{teams.create(*caller(asked), asked['name'].lower()).name}", "created")


@page("/teams/{team}", routes=PAGES)
def show_team(asked: PageRequest) -> Response:
    return _team(asked, None)


def _team(asked: PageRequest, link: str | None) -> Response:
    hub, access = caller(asked)
    team = access.team(asked["team"])
    with hub.database.reading() as connection:
        members = teams.members_of(connection, team)
    waiting = invitations.still_open(hub, access, team.name) if team.role == "owner" else []
    values = {"members": members, "invitations": waiting, "roles": ROLES, "iso_time": iso_time}
    return asked.show("team", team=team, link=link, **values)


@page("/teams/{team}/members", "POST", PAGES)
def change_members(asked: PageRequest) -> Response:
    if "remove" in asked.given:
        return _remove_member(asked)
    # Apply only the roles changed on the page, so that a stale tab undoes nobody else's change.
    roles = {
        id: asked[f"role-{id}"]
        for id in asked.given.getlist("member")
        if asked[f"role-{id}"] != asked[f"was-{id}"]
    }
    if asked["user"]:
        roles[asked["user"]] = asked["role"]
    teams.set_roles(*caller(asked), asked["team"], roles)
    return redirect(f"/teams/{asked['team']}", "saved" if roles else "unchanged")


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
    return redirect(back, "removed")


@page("/teams/{team}/invitations", "POST", PAGES)
def invite(asked: PageRequest) -> Response:
    if asked["withdraw"]:
        invitations.withdraw(*caller(asked), asked["team"], asked["withdraw"])
        return redirect(f"/teams/{asked['team']}", "revoked")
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
    return redirect("/teams", "removed")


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
    return redirect("/teams", "removed")


@page("/tokens", routes=PAGES)
def list_tokens(asked: PageRequest) -> Response:
    return _tokens(asked, None)


@page("/tokens", "POST", PAGES)
def change_tokens(asked: PageRequest) -> Response:
    hub, access = caller(asked)
    if asked["revoke"]:
        if question := _before_ending(asked, asked["revoke"], "Revoke"):
            return question
        tokens.revoke(hub, access, asked["revoke"])
        return redirect("/tokens", "revoked")
    secret = tokens.new_secret(secret_of_form(asked))
    if asked["replace"]:
        if question := _before_ending(asked, asked["replace"], "Replace"):
            return question
        tokens.replace(hub.database, access, asked["replace"], secret)
    else:
        tokens.create(hub.database, access, asked["name"], _limits(asked), tokens.BY_PAGE, secret)
    return _tokens(asked, secret)


@page("/consent/{ticket}", routes=PAGES)
def ask_consent(asked: PageRequest) -> Response:
    request, client = grants.pending_request(caller(asked)[0].database, asked["ticket"])
    back, id = AnyUrl(request["redirect_uri"]), client["client_id"]
    about = {
        "client": name_of(client),
        "publisher": urlsplit(id).hostname if is_document(id) else None,
        "address": f"{back.scheme}://{back.host or ''}",
        "is_local": is_local(back),
    }
    return _leading_away(asked.show("consent", **about))


@page("/consent/{ticket}", "POST", PAGES)
def consent(asked: PageRequest) -> Response:
    hub, access = caller(asked)
    request, _ = grants.pending_request(hub.database, asked["ticket"])
    limits = _limits(asked) if "allow" in asked.given else None
    if limits and limits.push:
        raise CarnetError("invalid", "An assistant cannot be given your account, or push.")
    code = grants.answer(hub.database, access, asked["ticket"], limits)
    outcome = {"code": code} if code else {"error": "access_denied"}
    issuer = request.get("iss", asked.hub_url)
    back = construct_redirect_uri(
        request["redirect_uri"], state=request["state"], iss=issuer, **outcome
    )
    return RedirectResponse(back, 303)


def _tokens(asked: PageRequest, made: str | None) -> Response:
    hub, access = caller(asked)
    listed = tokens.listed(hub.database, access)
    email = identities.email_of(hub.database, access.user)
    response = asked.show("tokens", tokens=listed, made=made, email=email, iso_time=iso_time)
    return _leading_away(response) if hub.settings.sign_on else response


def _before_ending(asked: PageRequest, id: str, verb: str) -> Response | None:
    if "ask" not in asked.given:
        return None
    hub, access = caller(asked)
    token = tokens.own(hub.database, access, id)
    if verb == "Replace":
        loss = "You get a new token. The old one stops working, and other browsers that it signed "
        loss += "in are signed out."
    elif token.is_in_use:
        loss = "You are signed in with this token, so you will be signed out at once."
    elif token.limits.account:
        loss = "It stops working at once, and browsers that it signed in are signed out."
    else:
        loss = "The machine or assistant that has it loses its access at once."
    if token.limits.account:
        loss += " Its open invitations and public links end. People who have joined a team stay."
    if names := tokens.ending_with(hub.database, access, id):
        loss += f"\nThese may have been made with it, and end too: {', '.join(names)}."
    return asked.question(f"{verb} the token {token.name}?", loss, verb, "/tokens")


def _leading_away(response: Response) -> Response:
    """Let a page's forms redirect to another site, by dropping its CSP's `form-action`."""
    response.headers["Content-Security-Policy"] = CONTENT_POLICY
    return response


def _limits(asked: PageRequest) -> Limits:
    """The limits chosen on the token or consent form. Ticking no vault means all of them."""
    use = asked["use"]
    return tokens.chosen_limits(
        caller(asked)[1],
        asked.given.getlist("vault") or None,
        read_only=use not in ("write", "invoke", "machine", "account"),
        invoke=use in ("invoke", "machine"),
        push=use == "machine",
        account=use == "account",
    )


@page("/", routes=PAGES)
def overview_with_machines(asked: PageRequest) -> Response:
    hub, access = caller(asked)
    own = [token for token in tokens.listed(hub.database, access) if not token.limits.account]
    own.sort(key=lambda token: -(token.used or 0))
    return show_overview(asked, [(t.name, iso_time(t.used) if t.used else "") for t in own])


@page("/teams/{team}/audit", routes=PAGES)
def team_audit(asked: PageRequest) -> Response:
    hub, access = caller(asked)
    team = access.owned(access.team(asked["team"]))
    team_log = RequestAudit(hub.database, access, lambda _: (), only=team.name)

    def read(start: int, limit: int, **sought: str) -> AuditLog:
        return audit_log(team_log, AuditFilter(**sought), start, limit)

    return show_log(asked, read, team.name)
