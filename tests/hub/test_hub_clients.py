"""The official MCP client with a bearer and with OAuth, the ltm client's API, and `invoke`."""

import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import pytest
from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

from dashboard import CAPABILITY
from helpers import all_bytes, call, made_up_key
from hubs import packet

CALLBACK = "http://127.0.0.1:1/callback"


class Assistant:
    """The SDK's own OAuth client, and a user who answers the consent page."""

    def __init__(self, person, **choices):
        self.person, self.choices = person, choices
        self.tokens = self.client = None
        metadata = OAuthClientMetadata(client_name="Hosted <Helper>", redirect_uris=[CALLBACK])
        self.auth = OAuthClientProvider(
            f"{person.url}/mcp", metadata, self, self.consent, self.callback
        )

    async def consent(self, url):
        assert parse_qs(urlsplit(url).query)["scope"] == ["memory offline_access"]
        browser = self.person.browser()
        page = urlsplit(browser.get(url.removeprefix(browser.url)).headers["location"]).path
        assert "Hosted &lt;Helper&gt;" in browser.get(page).text
        back = browser.post(page, **self.choices).headers["location"]
        assert back.startswith(CALLBACK)
        self.answer = {name: value for name, [value] in parse_qs(urlsplit(back).query).items()}
        assert browser.post(page, allow="").status_code == 410

    async def callback(self):
        return AuthorizationCodeResult(**self.answer)

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client

    def post(self, path, **form):
        pair = self.client.client_id, self.client.client_secret
        if self.client.token_endpoint_auth_method == "client_secret_basic":
            return self.person.ask("POST", path, data=form, auth=pair)
        form |= {"client_id": pair[0], "client_secret": pair[1]}
        return self.person.ask("POST", path, data=form)


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_with_a_bearer(owner, mode):
    async with owner.with_token("Work laptop").mcp(mode=mode) as client:
        listed = {t.name: t.input_schema["properties"] for t in (await client.list_tools()).tools}
        assert {"vault", "project"} <= listed["remember"].keys()
        assert not {"cwd", "watch", "this_machine"} & listed["remember"].keys()
        await call(client, "remember", text="Amounts are whole cents.", project="shop")
        said = await call(client, "recall", query="amounts", project="shop")
        assert f"{owner.name}/work-laptop" in said
        assert "Nothing relevant" in await call(client, "recall", query="amounts", project="blog")
        assert "secret" in await call(client, "remember", failing=True, text=made_up_key())
        assert "conversations" not in listed["recall"]
        assert "usage" in await call(client, "recall", failing=True, query="a", conversations=True)
    assert owner.browser().get("/conversations").status_code == 403


@pytest.mark.anyio
async def test_the_whole_oauth_flow_then_refreshing_and_revoking(hub, owner, team):
    owner.remember("The heron is a team matter.", vault=team)
    owner.remember("The heron is a private matter.")
    assistant = Assistant(owner, allow="", use="read", vault=team)
    async with hub.caller().mcp(assistant.auth) as client:
        said = await call(client, "recall", query="heron")
        assert ("team matter" in said, "private matter" in said) == (True, False)
        assert "only reads" in await call(client, "remember", failing=True, text="No", vault=team)

    first = hub.caller(assistant.tokens.access_token)
    assert first.ask("GET", "/v1/me").status_code == 401
    assert first.ask("GET", f"/git/{team}.git/info/refs").status_code == 401
    replay = {"code": assistant.answer["code"], "code_verifier": "x", "redirect_uri": CALLBACK}
    assert assistant.post("/token", grant_type="authorization_code", **replay).status_code == 400

    renewal = {"grant_type": "refresh_token", "refresh_token": assistant.tokens.refresh_token}
    renewed = assistant.post("/token", **renewal).json()
    assert first.post_tool("recall", query="heron").status_code == 401
    second = hub.caller(renewed["access_token"])
    assert "private matter" not in second.tool("recall", query="heron")

    owner.revoke("Hosted <Helper>")
    assert second.post_tool("recall", query="heron").status_code == 401
    renewal["refresh_token"] = renewed["refresh_token"]
    assert assistant.post("/token", **renewal).status_code == 400


def test_oauth_refuses_what_it_should(hub, owner):
    def register(uri):
        metadata = {"redirect_uris": [uri], "token_endpoint_auth_method": "none"}
        return hub.caller().ask("POST", "/register", metadata)

    for uri in ("javascript:alert(1)", "http://example.com/back"):
        assert register(uri).json()["error"] == "invalid_redirect_uri"
    client = {"client_id": register(CALLBACK).json()["client_id"], "redirect_uri": CALLBACK}
    browser = owner.browser()

    def authorize(**more):
        asked = client | {"response_type": "code", "code_challenge": "c" * 43, "state": "s"} | more
        return hub.caller().ask("GET", "/authorize", params=asked)

    def answered(**form):
        return browser.post(urlsplit(authorize().headers["location"]).path, **form)

    assert authorize(redirect_uri="https://example.com/back").status_code == 400
    assert "invalid_target" in authorize(resource="https://example.com/mcp").headers["location"]
    assert "error=access_denied" in answered(deny="").headers["location"]
    assert answered(allow="", use="account").status_code == 400
    code = parse_qs(urlsplit(answered(allow="").headers["location"]).query)["code"][0]
    form = client | {"grant_type": "authorization_code", "code": code, "code_verifier": "wrong"}
    assert hub.caller().ask("POST", "/token", data=form).json()["error"] == "invalid_grant"


def test_ltm_packets_are_the_handoffs_that_agents_resume(owner, team):
    first = packet("01-first-packet", project={"name": "shop"})
    later = packet("01-later-packet", "Later", created_at="2026-11-04T10:00:00Z")
    for sent in (later, first):
        assert owner.ok("POST", "/v1/packets", sent) == {"id": sent["id"]}
    assert owner.ok("GET", "/v1/packets/01-first-packet") == first
    assert owner.ok("GET", "/v1/packets?limit=1") == {
        "packets": [{"id": later["id"], "created_at": later["created_at"], "goal": "Later"}]
    }
    assert "Add the checkpoint" in owner.tool("resume", id=first["id"])

    owner.ok("POST", "/v1/packets", first | {"goal": "Replaced"})
    owner.tool("handoff", packet={"goal": "From an agent", "next_step": "Go on"}, project="blog")
    goals = [listed["goal"] for listed in owner.ok("GET", "/v1/packets")["packets"]]
    assert goals == ["From an agent", "Later", "Replaced"]
    assert owner.ok("GET", f"/v1/packets?team={team}") == {"packets": []}

    assert owner.ok("DELETE", "/v1/packets/01-first-packet") is None
    assert owner.ask("GET", "/v1/packets/01-first-packet").status_code == 404
    assert owner.ask("GET", "/v1/packets/01-later").status_code == 404
    owner.ok("POST", "/v1/packets", first)
    assert owner.ok("GET", "/v1/packets/01-first-packet") == first


def test_one_packet_id_is_two_packets_for_two_users(hub, owner):
    other = hub.stranger()
    owner.ok("POST", "/v1/packets", packet("the-same-packet", "Mine"))
    other.ok("POST", "/v1/packets", packet("the-same-packet", "Theirs"))
    other.ok("DELETE", "/v1/packets/the-same-packet")
    assert owner.ok("GET", "/v1/packets/the-same-packet")["goal"] == "Mine"


def test_bad_json_gets_a_clear_error(owner, team):
    for method, path, content, status in [
        ("POST", "/v1/packets", b"[1", 400),
        ("POST", "/v1/packets", b'{"goal": "No id", "next_step": "None"}', 400),
        ("POST", "/v1/packets", b"[" * 100_000, 400),
        ("POST", "/v1/packets", bytes(2**20 + 1), 413),
        ("POST", "/v1/teams", b'{"name": 7}', 400),
        ("POST", "/v1/teams", b'{"name": "personal"}', 400),
        ("POST", "/v1/teams", b'\xef\xbb\xbf{"name": "%b"}' % team.encode(), 409),
        ("POST", "/v1/tokens", b'{"name": "a\\u0000\\ud800"}', 400),
        ("POST", "/v1/tokens", b'{"name": "a", "readonly": true}', 400),
        ("POST", "/v1/tokens", b'{"name": "a", "vaults": []}', 400),
        ("POST", f"/v1/teams/{team}/invites", b'{"role": "king"}', 400),
        ("DELETE", f"/v1/teams/{team}/members/%00", b"", 404),
        ("DELETE", "/v1/tokens/%00", b"", 404),
        ("GET", "/v1/nothing", b"", 404),
    ]:
        answer = owner.ask(method, path, content=content)
        assert (answer.status_code, list(answer.json())) == (status, ["error"]), (
            path,
            content[:40],
        )
    for goal in (made_up_key(), "See /home/dev/notes", "x" * 40_000):
        assert owner.ask("POST", "/v1/packets", packet("a-bad-packet", goal)).status_code == 400


def test_a_team_always_keeps_an_owner(owner, team):
    second = owner.invite(team, "owner")
    waiting = owner.invitation(team, "owner"), second.invitation(team, "owner")
    with ThreadPoolExecutor(2) as pool:
        left = list(pool.map(lambda p: p.ask("POST", f"/v1/teams/{team}/leave"), (owner, second)))
    assert sorted(answer.status_code for answer in left) == [204, 400]
    # The invitations of whoever left went with them.
    gone = [answer.status_code for answer in left].index(204)
    back = (owner, second)[gone].ask("POST", f"/v1/invites/{waiting[gone]['code']}/accept")
    assert back.status_code == 410


def test_a_team_s_secret_goes_only_where_its_owner_approved(hub, owner, team, tracker, tmp_path):
    def declare(person, vault, url):
        text = CAPABILITY.format(title="Tracker", description="Read one", prose="")
        files = {"_capabilities/tracker.md": text.replace("https://tracker.example.com", url)}
        assert person.publish(vault, tmp_path / f"{person.name}-{vault}", files)[0] == 0

    def approve(person, name="tracker"):
        digest = re.search(
            r'name="digest" value="(\w+)"', person.browser().get("/capabilities").text
        )
        assert (
            person.browser().post("/capabilities", name=name, digest=digest[1]).status_code == 303
        )

    def invoke(person, name="tracker"):
        return person.tool("invoke", capability=name, action="get_issue", params={"number": "1"})

    writer = owner.invite(team)
    declare(writer, team, tracker.url)
    assert "have an owner approve tracker on the hub" in invoke(writer)
    approve(owner)
    assert "have an owner set TRACKER_TOKEN" in invoke(writer)
    owner.browser().post("/secrets", name="TRACKER_TOKEN", value="open-sesame-42", vault=team)
    said = invoke(writer)
    assert (tracker.heard[-1], "sesame" in said) == ("Bearer open-sesame-42", False)
    assert b"open-sesame" not in all_bytes(hub.folder.root) + hub.folder.log.read_bytes()
    log = owner.browser().get(f"/teams/{team}/audit?by={writer.name}").text
    assert "tracker.get_issue" in log

    heard = len(tracker.heard)
    declare(writer, team, f"{tracker.url}/elsewhere")
    assert "needs_approval" in invoke(writer)
    # A capability of one's own, with the same secret's name, has only one's own secrets.
    declare(writer, "personal", tracker.url)
    approve(writer)
    assert "needs_secret" in invoke(writer)
    # The same server, by a name that the hub's settings do not list.
    declare(writer, "personal", tracker.url.replace("127.0.0.1", "localhost"))
    approve(writer)
    assert "not on the public internet" in invoke(writer)
    assert len(tracker.heard) == heard


def test_a_team_s_log_has_only_its_own_memories_and_the_server_s_no_content(hub, owner, team):
    member = owner.invite(team)
    shared = member.remember("The gecko runs nightly.", vault=team)
    private = member.remember("The gecko runs too slowly at night.")
    member.with_token("phone").tool("recall", query="gecko")
    for path in (f"/teams/{team}/audit", "/audit"):
        log = owner.browser().get(path).text
        # Written, shown as related to the second, and recalled.
        assert log.count(f'{shared}">The gecko runs nightly') == 3
        assert f"{member.name}/phone" in log
        assert not re.search(f"{private}|too slowly", log)
    assert f"human:{owner.name}" not in member.browser().get("/audit").text
    assert not re.search(r"gecko|carnet_|/v1/invites/\w", hub.folder.log.read_text())


def test_a_move_between_vaults_reaches_both(owner, team):
    id, member = owner.remember("The lemur owns billing."), owner.invite(team)
    assert owner.browser().post(f"/memory/{id}/move", vault=team).status_code == 303
    assert id in member.tool("recall", query="lemur")
    assert "Nothing" in owner.with_token(vaults=["personal"]).tool("recall", query="lemur")


def test_a_teammate_s_packet_neither_replaces_nor_hides_one_s_own(owner, team):
    member = owner.invite(team)
    owner.ok("POST", "/v1/packets", packet("the-same-packet", "Mine"))
    member.ok("POST", f"/v1/packets?team={team}", packet("the-same-packet", "Theirs"))
    assert "Someone else" in owner.tool("handoff", packet=packet("the-same-packet"), vault=team)
    assert owner.ok("GET", "/v1/packets/the-same-packet")["goal"] == "Mine"
    owner.ok("DELETE", "/v1/packets/the-same-packet")
    assert owner.ok("GET", "/v1/packets/the-same-packet")["goal"] == "Theirs"
