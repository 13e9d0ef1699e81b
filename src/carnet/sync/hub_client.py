"""Calling a hub's JSON API."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import httpx2

from carnet.errors import CarnetError
from carnet.model.layout import PERSONAL
from carnet.store.vault.files import Vault
from carnet.sync.remote import HUB_TOKENS, Remote
from carnet.system.http import client_for
from carnet.text.plain import clip, one_line

_CODES = {401: "unauthorized", 403: "forbidden", 404: "not_found", 410: "spent"}


@dataclass(frozen=True)
class HubClient:
    """A client for the JSON API of the hub at `url`."""

    url: str

    def request(self, method: str, path: str, token: str | None, body: object = None) -> Any:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            client = client_for(self.url)
            answer = client.request(method, self.url + path, headers=headers, json=body, timeout=60)
            said = answer.json()
            if not answer.is_success:
                message = f"The hub says: {clip(one_line(str(said['error'])), 300)}"
                raise CarnetError(_CODES.get(answer.status_code, "remote"), message)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise CarnetError("remote", f"Cannot reach {self.url}: {error}") from error
        except (ValueError, KeyError, TypeError) as error:
            raise CarnetError(
                "remote", f"{self.url} is not a Carnet hub. Check the URL."
            ) from error
        return said

    def accepts(self, token: str | None) -> bool:
        """Whether the hub accepts a token. Any failure other than a refusal is raised."""
        try:
            return bool(self.request("GET", "/v1/me", token))
        except CarnetError as error:
            if error.code != "unauthorized":
                raise
            return False


def check_purge(vault: Vault, ids: Collection[str]) -> None:
    """Raise if this is a team's vault on a hub that would refuse the purge of these ids.

    A clone whose purge is refused could not sync again, so the hub is asked beforehand.
    """
    url, _, name = (Remote(vault).url or "").rpartition("/git/")
    if (
        not ids
        or vault.name == PERSONAL
        or not (token := vault.home.read_state(HUB_TOKENS).get(url))
    ):
        return
    path = f"/v1/teams/{name.partition('.')[0]}/may-purge?ids={','.join(ids)}"
    try:
        HubClient(url).request("GET", path, token)
    except CarnetError as error:
        # If the team is gone or the user has left it, the clone is the user's own to purge.
        if error.code != "not_found":
            raise
