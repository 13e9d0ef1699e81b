"""JSON routes for teams, invitations and tokens: the ltm client's, and those of `carnet join`."""

import shutil
from typing import Any

from carnet.errors import CarnetError
from carnet.hub.accounts import invitations, teams, tokens
from carnet.hub.accounts.audit import iso_time
from carnet.hub.routes.api import Call, route
from carnet.model.layout import PERSONAL
from carnet.sync.rewrite import Tombstones, read_tombstones

Json = dict[str, Any]

_LEAST_FREE_BYTES = 2**20
_RIGHTS = ("read_only", "invoke", "push", "account")


@route("GET", "/healthz", public=True)
@route("GET", "/v1/healthz", public=True)
def health(call: Call) -> Json:
    """Answer a health check, after checking the database and the free disk space.

    `version` is the newest format of handoff packets, which the `ltm` client expects here.
    """
    call.hub.erasures()
    # Check the free space without writing, because anyone may call this at any rate.
    folders = (call.hub.vaults, call.replica.folder)
    if any(shutil.disk_usage(folder).free < _LEAST_FREE_BYTES for folder in folders):
        raise CarnetError("unavailable", "The hub's disk is full.")
    return {"ok": True, "version": "0.2"}


@route("GET", "/v1/me")
def me(call: Call) -> Json:
    access = call.access
    return {
        "user": vars(access.user),
        "account": access.limits.account,
        "push": access.limits.push,
        "vaults": [
            {"name": vault.name, "role": vault.role, "read_only": not access.may_write(vault)}
            | {"remote": vault.remote}
            for vault in access.vaults.values()
        ],
    }


@route("POST", "/v1/teams", 201)
def create_team(call: Call) -> Json:
    team = teams.create(call.hub, call.access, call.field("name", ""))
    return {"team": {"id": team.id, "name": team.name, "owner_id": call.access.user.id}}


@route("GET", "/v1/teams")
def list_teams(call: Call) -> Json:
    found = []
    with call.hub.database.reading() as connection:
        for vault in call.access.vaults.values():
            owners = [m.user.id for m in teams.members_of(connection, vault) if m.role == "owner"]
            if vault.name != PERSONAL:
                team = {"id": vault.id, "name": vault.name, "owner_id": owners[0] if owners else ""}
                found.append(team | {"created_at": iso_time(vault.created)})
    return {"teams": found}


@route("DELETE", "/v1/teams/{team}")
def delete_team(call: Call) -> None:
    teams.remove(call.hub, call.access, call["team"])
    call.replica.sweep()


@route("GET", "/v1/teams/{team}/members")
def list_members(call: Call) -> Json:
    with call.hub.database.reading() as connection:
        found = teams.members_of(connection, call.access.team(call["team"]))
    return {
        "members": [
            {"user_id": m.user.id, "name": m.user.name, "display": m.user.display}
            | {"role": m.role, "joined_at": iso_time(m.joined)}
            for m in found
        ]
    }


@route("PUT", "/v1/teams/{team}/members/{user}")
def set_role(call: Call) -> None:
    teams.set_roles(call.hub, call.access, call["team"], {call["user"]: call.field("role", "")})


@route("DELETE", "/v1/teams/{team}/members/{user}")
def remove_member(call: Call) -> None:
    teams.remove_member(call.hub, call.access, call["team"], call["user"])


@route("POST", "/v1/teams/{team}/leave")
def leave(call: Call) -> None:
    teams.leave(call.hub, call.access, call["team"])


@route("GET", "/v1/teams/{team}/may-purge")
def may_purge(call: Call) -> Json:
    """Say whether the caller may purge these ids from a team's vault.

    A machine asks before it rewrites its clone, which could not sync if the push were refused.
    """
    vault = call.access.pushable(call.access.team(call["team"]).name)
    if vault.role != "owner":
        repository, user = call.hub.repository(vault.id), call.access.user
        done = read_tombstones(repository.git, tip := repository.tip())
        wanted = Tombstones(done.ids | set(call["ids"].split(",")), done.blobs)
        if reason := repository.contributions.objection(user.id, tip, wanted, done):
            raise CarnetError("forbidden", f"Nothing was purged, because {reason}.")
    return {"ok": True}


@route("POST", "/v1/teams/{team}/invites", 201)
def invite(call: Call) -> Json:
    role = call.field("role", "writer")
    code, expires = invitations.create(call.hub, call.access, call["team"], role)
    url = f"{call.request.state.hub_url}/v1/invites/{code}"
    return {"code": code, "url": url, "expires_at": iso_time(expires)}


@route("POST", "/v1/invites/{code}/accept", 201, public=True)
def accept(call: Call) -> Json:
    display, machine = call.field("display", "").strip() or "member", call.field("machine", "")
    access, code = call.request.state.access, call["code"]
    if call.field("unless_inviter", False) and not access:
        invitations.refuse_own(call.hub, code, display)
    accepted = invitations.redeem(call.hub, code, access, display, machine)
    made = {"token": accepted.token, "machine_token": accepted.machine_token}
    return {
        "user": vars(accepted.user),
        "team": {"id": accepted.team.id, "name": accepted.team.name},
        "role": accepted.team.role,
        "used": accepted.is_used,
        **{name: token for name, token in made.items() if token},
    }


@route("POST", "/v1/tokens", 201)
def create_token(call: Call) -> Json:
    call.access.needs_account()
    # Reject unknown keys, since a misspelt limit would silently limit nothing.
    if unknown := call.body.keys() - {"name", "vaults", *_RIGHTS}:
        raise CarnetError("invalid", f"A token has no option {min(unknown)[:40]!r}.")
    names = list(map(str, call.field("vaults", list[object]())))
    limits = tokens.chosen_limits(
        call.access,
        None if call.body.get("vaults") is None else names,
        **{name: call.field(name, False) for name in _RIGHTS},
    )
    client = "carnet join" if call["by"] == "join" else "the API"
    name, made_by = call.field("name", ""), f"{client}, with the token “{call.access.token_name}”"
    return {"token": tokens.create(call.hub.database, call.access, name, limits, made_by)}


@route("GET", "/v1/tokens")
def list_tokens(call: Call) -> Json:
    return {
        "tokens": [
            {"id": token.id, "name": token.name, **vars(token.limits)}
            | {"vaults": token.limits.vaults and call.access.names_of(token.limits.vaults)}
            | {
                "created_at": iso_time(token.created),
                "made_by": token.made_by,
                "used_at": token.used and iso_time(token.used),
            }
            for token in tokens.listed(call.hub.database, call.access)
        ]
    }


@route("DELETE", "/v1/tokens/{id}")
def revoke_token(call: Call) -> None:
    tokens.revoke(call.hub, call.access, call["id"])
