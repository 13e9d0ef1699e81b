"""Against `oidc-provider`, which ends a grant whose refresh token is used twice."""

import json
import os
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest

from carnet.broker.secret_store import SecretStore
from carnet.store.config import Home
from helpers import CARNET, agent, all_bytes, call, eventually, refused, write
from upstreams import FOLDER, SECRET, approve, installed, node, remote_server

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]

FILE = """---
type: capability
base_url: {url}
auth:
  oauth:
    authorization_url: {url}/auth
    token_url: {url}/token
    device_url: {url}/device/auth
    revocation_url: {url}/token/revocation
    client_id: {client}
    scopes: openid
actions:
  me: {{path: /me}}
---
"""


class Provider:
    def __init__(self, log):
        self._log = log
        eventually(lambda: "listening" in log.read_text())
        self.url = re.search(r"listening (\S+)", log.read_text())[1]

    def refreshes(self):
        return self._log.read_text().count("granted refresh_token")

    def ask(self, path, token):
        return httpx2.post(
            f"{self.url}/token/{path}",
            data={"token": token, "client_id": "public"},
            trust_env=False,
        )

    def admits(self, header):
        return self.ask("introspection", header.removeprefix("Bearer ")).json().get("active")


@pytest.fixture
def provider(tmp_path, home, monkeypatch):
    installed("oidc-provider")
    monkeypatch.setenv("CARNET_SECRETS_KEY", "a passphrase")
    log, environment = tmp_path / "provider.log", os.environ | {"CLIENT_SECRET": SECRET}
    with (
        log.open("w") as output,
        subprocess.Popen(
            [node(), FOLDER / "provider.mjs"], stdout=output, env=environment
        ) as process,
    ):
        yield Provider(log)
        process.kill()


@pytest.fixture
def declare(provider, memory, vault):
    def declare(client="public"):
        write(vault / "_capabilities/id.md", FILE.format(url=provider.url, client=client))
        approve(memory, "id")

    return declare


def connect(*arguments, person="ann", code=0):
    """Runs the command, and fills in each form that a browser would be shown."""
    with subprocess.Popen(
        [*CARNET, "connect", *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        assert "To sign in" in (said := process.stderr.readline()), said
        url = process.stderr.readline().strip()
        with httpx2.Client(follow_redirects=True, trust_env=False) as browser:
            for back in parse_qs(urlsplit(url).query).get("redirect_uri", ()):
                assert browser.get(f"{back}?state=another&code=x").status_code == 404
            page = browser.get(url)
            while form := re.search(r'<form[^>]* action="([^"]+)"', page.text):
                if not person:
                    page = browser.get(re.search(r'href="([^"]+/abort)"', page.text)[1])
                    continue
                fields = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text))
                page = browser.post(
                    page.url.join(form[1]), data=fields | {"login": person, "password": "x"}
                )
        said = "".join(process.communicate(timeout=60))
    assert process.returncode == code, said
    return said


def tokens(home, **changes):
    secrets = SecretStore(Home(home))
    [place] = [place for place in secrets.places() if "#" in place[0]]
    kept = json.loads(secrets.get(*place))
    secrets.set(*place, json.dumps(kept | changes))
    return kept


@pytest.mark.anyio
@pytest.mark.parametrize("flow", [[], ["--device"]], ids=["code", "device"])
async def test_from_signing_in_to_a_revoked_grant(provider, declare, home, cli, flow):
    declare()
    async with agent() as client:

        async def me(failing=False):
            return await call(client, "invoke", failing, capability="id", action="me")

        assert "carnet connect id" in await me(True)
        assert "Connected: id" in connect("id", *flow)
        assert '{"sub":"ann"}' in await me()
        first = tokens(home, access_token="turned-down")
        assert '{"sub":"ann"}' in await me()
        assert provider.refreshes() == 1
        provider.ask("revocation", tokens(home)["refresh_token"])
        assert re.search("revoked .* `carnet connect id`", await me(True))
        assert "needs a secret" in await call(client, "list_capabilities")
    assert cli.json("secret", "list")["secrets"] == []
    assert not any(
        first[name].encode() in all_bytes(home) for name in ("access_token", "refresh_token")
    )


def test_racing_processes_and_threads_refresh_once(provider, declare, memory, home, cli):
    declare()
    connect("id")
    for count, ask in enumerate(
        [
            lambda _: cli.json("invoke", "id", "me")["status"],
            lambda _: memory.invoke("id", "me").status,
        ],
        1,
    ):
        tokens(home, expires_at=time.time() - 1)
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(ask, range(4))) == [200] * 4
        assert provider.refreshes() == count


def test_a_client_with_a_secret_and_two_accounts(provider, declare, memory, cli):
    declare("confidential\n    client_secret: APP")
    assert "secret set APP" in cli.run("connect", "id", code=1).stderr
    memory.set_secret("APP", SECRET)
    assert "access_denied" in connect("id", person=None, code=1)
    connect("id", "--connection", "Work", person="bob")
    connect("id", "--device")
    assert [
        json.loads(memory.invoke("id", "me", connection=c).body)["sub"] for c in (None, "work")
    ] == ["ann", "bob"]


def test_tokens_go_only_where_they_were_meant_for(provider, declare, memory, vault, home, cli):
    declare()
    connect("id")
    file = vault / "_capabilities/id.md"
    write(
        file, file.read_text().replace("base_url: http://127.0.0.1", "base_url: http://localhost")
    )
    assert "carnet approve id" in cli.run("connect", "id", code=1).stderr
    approve(memory, "id")
    with refused("needs_secret", "connect id"):
        memory.invoke("id", "me")
    token = tokens(home)["access_token"]
    assert provider.admits(token)
    assert cli("disconnect", "id") == "Disconnected: id\n"
    assert not provider.admits(token)


def test_removing_a_capability_takes_its_tokens(declare, memory):
    declare()
    connect("id")
    assert "not revoked" in memory.remove_capability("id").notes[0]
    declare()
    with refused("needs_secret", "connect id"):
        memory.invoke("id", "me")


@pytest.mark.anyio
@pytest.mark.parametrize("flow", [[], ["--device"]], ids=["code", "device"])
async def test_a_remote_mcp_server_by_discovery_and_registration(provider, cli, home, flow):
    with remote_server(provider.admits, provider.url) as (url, seen):
        cli("upstream", "add", "notes", url)
        assert "carnet connect notes" in cli.run("approve", "notes", "--yes", code=1).stderr
        assert "carnet approve notes" in connect("notes", *flow)
        cli("approve", "notes", "--yes")
        async with agent() as client:

            async def whoami(failing=False):
                return await call(client, "invoke", failing, capability="notes", action="whoami")

            assert "Bearer [secret]" in await whoami()
            assert provider.ask("introspection", seen[-1].split()[1]).json()["aud"] == url
            tokens(home, access_token="turned-down")
            assert "Bearer [secret]" in await whoami()
            assert provider.refreshes() == 1
            tokens(home, access_token="turned-down", refresh_token="unknown")
            assert "carnet connect notes" in await whoami(True)


def test_disconnecting_ends_the_session_that_another_process_holds(provider, cli, memory):
    with remote_server(provider.admits, provider.url) as (url, _):
        cli("upstream", "add", "notes", url)
        connect("notes")
        approve(memory, "notes")
        memory.invoke("notes", "whoami")
        [holder] = [own for own in threading.enumerate() if own.name == "carnet-upstream"]
        cli("disconnect", "notes")
        eventually(lambda: not holder.is_alive())
