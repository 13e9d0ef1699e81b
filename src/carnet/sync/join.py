"""`join`: using an invitation or a token to set up vaults that sync with a hub."""

import json
import re
from dataclasses import replace
from typing import Any

from carnet.errors import CarnetError
from carnet.model.layout import PERSONAL
from carnet.projects.caller import Caller
from carnet.store.config import VaultConfig
from carnet.store.store import Store
from carnet.store.vault.sync_record import shown
from carnet.sync import commands
from carnet.sync.hub_client import HubClient
from carnet.sync.remote import HUB_TOKENS, Remote
from carnet.sync.results import Joined, Synced
from carnet.system.addresses import is_loopback
from carnet.system.environment import login_name

_LINK = re.compile(
    r"(https?://([\w.-]+|\[[\w:]+\])(?::\d+)?)(?:/(?:v1/invites|join)/(\w+))?/?", re.I
)


def join(
    caller: Caller,
    link: str,
    *,
    name: str | None = None,
    token: str | None = None,
    personal: bool = True,
) -> Joined:
    """Accept an invitation to a hub, or give the hub's own URL and a token, and sync its vaults.

    Joining again by the URL picks up new teams and roles. Raises `needs_token` if there is no
    invitation and no token that works, or if the invitation is for the account joined already.
    """
    store, given = caller.store, token
    if not (parts := _LINK.fullmatch(link.strip().strip("<>"))):
        raise CarnetError("invalid", "Give an invitation's link, or the URL of a hub.")
    hub, code, machine = HubClient(parts[1].lower()), parts[3], store.config.machine
    if name and not code:
        raise CarnetError("invalid", "A name is for the account that an invitation makes.")
    # Write the token file first, so that no invitation is spent on a token that cannot be saved.
    token = _keep(store, hub, None)
    token, account = token if hub.accepts(token) else None, None
    if code and (token or given is not None) and not (given := (given or "").strip()):
        raise CarnetError(
            "needs_token",
            "A machine's token cannot accept an invitation. Give your account token, or open the "
            f"link in a browser and then run `carnet join {hub.url}`.",
        )
    if given is not None:
        token = _machine_token(hub, given.strip(), machine)
    elif not (token or code):
        raise CarnetError(
            "needs_token", f"Give an invitation's link, or a token from {hub.url}/tokens."
        )
    if code:
        body = {"display": name or login_name(), "machine": machine}
        welcome = hub.ask("POST", f"/v1/invites/{code}/accept", given, body)
        token, account = welcome.get("machine_token", token), welcome.get("token")
    _keep(store, hub, token)

    # From here on a failure is only reported, or a new account's token would never be shown.
    joined = Joined(hub=hub.url, user=name or login_name(), token=account, vaults=[], ok=True)
    if hub.url.startswith("http:") and not is_loopback(parts[2].strip("[]").lower()):
        joined.notes.append("This hub is on plain HTTP, so the network can read your token.")
    try:
        me = hub.ask("GET", "/v1/me", token)
    except CarnetError as error:
        return replace(joined, ok=False, notes=[f"{error} Run `carnet join {hub.url}` again."])
    # A hub that has no push permission in its reply lets every token push.
    may_push = me.get("push", True)
    if not may_push:
        joined.notes.append(
            "This token cannot push, so teams' vaults are read-only here, and your personal one "
            f"does not sync. Make a machine's token at {hub.url}/tokens, and join with --new-token."
        )
    for vault in me["vaults"]:
        vault["read_only"] |= not may_push
        try:
            synced = _connect(caller, hub, vault, personal)
        except CarnetError as error:
            joined = replace(joined, ok=False)
            synced = Synced(vaults=[], notes=[f"Vault {vault['name']}: {error}"])
        joined.vaults.extend(synced.vaults)
        joined.notes.extend(note for note in synced.notes if note not in joined.notes)
    for name in store.vaults.keys() - {PERSONAL, *(vault["name"] for vault in me["vaults"])}:
        if (Remote(store.vaults[name]).url or "").startswith(f"{hub.url}/git/"):
            joined.notes.append(
                f"The hub no longer gives this machine the vault {name}. "
                f"`carnet vault remove {name}` deletes its copy."
            )
    return replace(joined, user=me["user"]["name"])


def _machine_token(hub: HubClient, given: str, machine: str) -> str:
    """Trade an account token for a machine token, since an agent could read what is stored."""
    if not re.fullmatch(r"\w+", given, re.ASCII):
        raise CarnetError("invalid", f"Give a token from {hub.url}/tokens on standard input.")
    if not hub.ask("GET", "/v1/me", given)["account"]:
        return given
    wanted = {"name": machine, "invoke": True, "push": True}
    return str(hub.ask("POST", "/v1/tokens", given, wanted)["token"])


def _keep(store: Store, hub: HubClient, token: str | None) -> str | None:
    with store.writing():
        tokens = store.home.read_state(HUB_TOKENS) | ({hub.url: token} if token else {})
        store.home.save_state(HUB_TOKENS, json.dumps(tokens))
    return tokens.get(hub.url)


def _connect(caller: Caller, hub: HubClient, vault: dict[str, Any], personal: bool) -> Synced:
    store = caller.store
    name, read_only, url = vault["name"], vault["read_only"], hub.url + vault["remote"]
    if name != PERSONAL:
        how = store.config.vaults.get(name, VaultConfig("team"))
        return commands.add_vault(
            caller, name, url, kind=how.kind, read_only=read_only, accept_rules=how.binding
        )
    if not personal or read_only:
        return Synced(vaults=[])
    if (current := Remote(store.vault(PERSONAL)).url) not in (None, url):
        note = f"Your personal vault still syncs with {shown(current)}. To move it here, run"
        return Synced(vaults=[], notes=[f"{note} `carnet sync --remote {url}`."])
    return commands.sync(caller, remote=url)
