"""The account commands that need a shell on the hub's machine."""

from contextlib import closing
from pathlib import Path

from carnet.errors import CarnetError
from carnet.hub.access import ACCOUNT
from carnet.hub.accounts import identities, tokens, users
from carnet.hub.accounts.database import Database
from carnet.hub.hub import Hub
from carnet.hub.results import HubToken, HubUser, HubUsers
from carnet.hub.settings import checked_base, configure
from carnet.model.layout import PERSONAL


def init(folder: Path, owner: str, *, url: str | None, database: str | None) -> HubToken:
    if any(folder.glob("vaults/*")):
        raise CarnetError(
            "exists",
            f"{folder} holds a hub already. For a lost token, run `carnet hub token USER`.",
        )
    if database:
        # Connect first, so that a mistyped URL is not saved.
        with closing(Database(database)) as given, given.reading():
            pass
    configure(folder, url=url and checked_base(url), database=database)
    with Hub(folder, new=True) as hub:
        user, token = users.create(hub, owner, "carnet hub init")
    return HubToken(user=user.name, token=token, notes=["Start it with `carnet hub serve`."])


def account_token(folder: Path, name: str, *, new_user: bool, keep: bool) -> HubToken:
    if new_user and keep:
        raise CarnetError("invalid", "A new user has no tokens to keep. Leave out --keep.")
    with Hub(folder) as hub:
        if new_user:
            user, token = users.create(hub, name, tokens.BY_OPERATOR)
            return HubToken(user=user.name, token=token)
        access = users.named(hub, name)
        identities.renew_without_provider(hub, access)
        if keep:
            token = tokens.create(hub.database, access, "account", ACCOUNT, tokens.BY_OPERATOR)
            return HubToken(user=access.user.name, token=token)
        token = tokens.replace_all(hub.database, access)
    note = (
        "Their other account tokens have ended, with the tokens, invitations, public links and "
        "sign-on link that those made. Their browsers are signed out."
    )
    return HubToken(user=access.user.name, token=token, notes=[note])


def list_users(folder: Path) -> HubUsers:
    with Hub(folder) as hub:
        everyone, emails = users.everyone(hub), users.emails(hub.database)
    return HubUsers(
        users=[
            HubUser(
                **vars(access.user),
                teams={name: p.role for name, p in access.vaults.items() if name != PERSONAL},
                email=emails.get(access.user.id),
            )
            for access in everyone
        ]
    )
