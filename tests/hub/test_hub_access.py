"""Every route, tool and git operation, against everyone who might call it."""

import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from carnet.hub.app import HUB_ROUTES
from carnet.hub.routes.git import routes as git_routes
from carnet.hub.routes.oauth import routes as oauth_routes
from carnet.mcp.tools import TOOLS
from dashboard import CAPABILITY
from helpers import git
from hubs import commit, packet

pytestmark = pytest.mark.slow

ROLES = ("anonymous", "revoked", "outsider", "reader", "writer", "owner")
PRIVATE = ("aardvark", "Zebulon", "hidden-api", "HIDDEN_TOKEN")
"""The team's memory, member, capability and secret, none of which an outsider may be shown."""


@pytest.fixture
def world(hub, owner, team, tracker, tmp_path):
    text = CAPABILITY.format(title="Hidden", description="Read one", prose="")
    text = text.replace("https://tracker.example.com", tracker.url).replace("TRACKER", "HIDDEN")
    owner.publish(team, tmp_path / "clone", {"_capabilities/hidden-api.md": text})
    browser = owner.browser()
    digest = re.search(r'name="digest" value="(\w+)"', browser.get("/capabilities").text)[1]
    browser.post("/capabilities", name="hidden-api", digest=digest)
    browser.post("/secrets", name="HIDDEN_TOKEN", value="sesame-4711", vault=team)
    owner.ok("POST", f"/v1/packets?team={team}", packet("packet-of-the-team", "Feed the aardvark"))
    revoked = owner.with_token("gone", account=True)
    stale = revoked.browser()
    owner.revoke("gone")
    owner.with_token("spare", account=True)
    people = {
        "anonymous": hub.caller(),
        "revoked": revoked,
        "outsider": hub.stranger(),
        "reader": owner.invite(team, "reader"),
        "writer": owner.invite(team, "writer"),
        "owner": owner,
    }
    big = owner.tool(
        "invoke", capability="hidden-api", action="get_issue", params={"number": "big"}
    )
    return SimpleNamespace(
        people=people,
        browsers={role: person.browser() for role, person in people.items()} | {"revoked": stale},
        team=team,
        memory=owner.remember("The aardvark ships on Mondays.", vault=team),
        member=owner.invite(team, name="Zebulon").name,
        token=owner.ok("GET", "/v1/tokens")["tokens"][1]["id"],
        artifact=re.search(r"\b[0-9a-z]{12}\b", big.partition("rtifact")[2])[0],
        digest=digest,
    )


# Each row: the route, what is sent, and the status for an outsider, a reader, a writer and an
# owner. Anyone else gets 401. Rows run in this order, so those that destroy come last.
API = [
    ("GET /v1/me", None, (200, 200, 200, 200)),
    ("GET /v1/packets", None, (200, 200, 200, 200)),
    ("GET /v1/packets?team={team}", None, (404, 200, 200, 200)),
    ("GET /v1/packets/{id:path}", None, (404, 200, 200, 200)),
    (
        "POST /v1/packets?team={team}",
        packet("packet-of-the-team", "aardvark"),
        (404, 403, 409, 201),
    ),
    ("POST /v1/packets?team={team}", packet("a-second-packet"), (404, 403, 201, 409)),
    ("POST /v1/packets/{id:path}/publish", None, (404, 403, 403, 200)),
    ("DELETE /v1/packets/{id:path}/publish", None, (404, 403, 403, 204)),
    ("DELETE /v1/packets/{id:path}", None, (404, 403, 403, 204)),
    ("GET /v1/teams", None, (200, 200, 200, 200)),
    ("POST /v1/teams", {"name": "Not a name"}, (400, 400, 400, 400)),
    ("GET /v1/teams/{team}/members", None, (404, 200, 200, 200)),
    ("POST /v1/teams/{team}/invites", None, (404, 403, 403, 201)),
    ("PUT /v1/teams/{team}/members/{user}", {"role": "reader"}, (404, 403, 403, 204)),
    ("DELETE /v1/teams/{team}/members/{user}", None, (404, 403, 403, 204)),
    ("GET /v1/teams/{team}/may-purge?ids={memory}", None, (404, 403, 403, 200)),
    ("GET /v1/tokens", None, (200, 200, 200, 200)),
    ("POST /v1/tokens", {"name": "x", "vaults": ["{team}"]}, (404, 201, 201, 201)),
    ("GET /git/{vault}/info/refs?service=git-upload-pack", None, (404, 200, 200, 200)),
    ("GET /git/{vault}/info/refs?service=git-receive-pack", None, (404, 403, 200, 200)),
    # Git itself turns down a body that is not of its own type.
    ("POST /git/{vault}/{service}", None, (404, 403, 415, 415)),
]
API_ENDINGS = [
    [
        ("DELETE /v1/teams/{team}", None, (404, 403, 403, 204)),
        ("DELETE /v1/tokens/{id}", None, (404, 404, 404, 204)),
    ],
    [("POST /v1/teams/{team}/leave", None, (404, 204, 204, 400))],
]
SEEN_BY_ALL = (
    "/ /audit /capabilities /explore /explore/results /handoffs /preview /review /settings"
)
PAGES = [
    *((f"GET {path}?q=ships", None, (200, 200, 200, 200)) for path in SEEN_BY_ALL.split()),
    ("GET /deleted", None, (200, 200, 200, 200)),
    ("POST /deleted", {"id": "zzzzzzzzzzzz"}, (404, 404, 404, 404)),
    ("GET /new", None, (200, 200, 200, 200)),
    ("GET /artifacts", None, (200, 200, 200, 200)),
    ("GET /artifacts/{id}/download", None, (404, 404, 404, 200)),
    ("POST /new", {"text": "Said by the {role}", "vault": "{team}"}, (404, 403, 303, 303)),
    ("POST /memory/{id}/correct", {"text": "a", "seen": "old"}, (404, 409, 409, 409)),
    ("POST /memories", {"id": "{memory}", "act": "unpin"}, (404, 403, 303, 303)),
    ("POST /undo", {"change": "0" * 40}, (404, 404, 404, 404)),
    ("GET /teams", None, (200, 200, 200, 200)),
    ("GET /tokens", None, (200, 200, 200, 200)),
    ("GET /memory/{id}", None, (404, 200, 200, 200)),
    ("GET /handoffs/{id}", None, (404, 200, 200, 200)),
    ("GET /artifacts/{id}", None, (404, 404, 404, 200)),
    ("GET /conversations", None, (403, 403, 403, 403)),
    ("GET /conversations/{id}", None, (403, 403, 403, 403)),
    ("POST /conversations/{id}/remember", {"text": "a"}, (403, 403, 403, 403)),
    ("POST /conversations/{id}/forget", {"sure": "1"}, (403, 403, 403, 403)),
    ("GET /teams/{team}", None, (404, 200, 200, 200)),
    ("GET /teams/{team}/audit", None, (404, 403, 403, 200)),
    ("GET /consent/{ticket}", None, (410, 410, 410, 410)),
    ("POST /consent/{ticket}", {"allow": ""}, (410, 410, 410, 410)),
    ("POST /memory/{id}/{act}", {}, (404, 403, 303, 303)),
    ("POST /memory/{id}/edit", {"text": "aardvark", "seen": "{seen}"}, (404, 403, 303, 303)),
    ("POST /memory/{id}/card", {"paths": "{role}/**", "seen": "{seen}"}, (404, 403, 303, 303)),
    ("POST /review", {"approve": "{memory}"}, (409, 409, 409, 409)),
    ("POST /review/runs", {"approve": "{memory}"}, (404, 404, 404, 404)),
    ("GET /sessions", None, (403, 403, 403, 403)),
    ("GET /sessions/{id}", None, (403, 403, 403, 403)),
    ("POST /memory/{id}/move", {"topic": "{role}"}, (404, 403, 303, 303)),
    ("POST /handoffs/{id}/close", {}, (404, 403, 303, 303)),
    ("POST /capabilities", {"name": "hidden-api", "digest": "{digest}"}, (404, 403, 403, 303)),
    ("POST /capabilities", {"name": "hidden-api"}, (404, 403, 403, 303)),
    ("POST /secrets", {"name": "A", "value": "b", "vault": "{team}"}, (404, 403, 403, 303)),
    ("POST /sign-on", {}, (404, 404, 404, 404)),
    ("POST /teams", {"name": "Not a name"}, (400, 400, 400, 400)),
    ("POST /teams/{team}/invitations", {"role": "owner"}, (404, 403, 403, 200)),
    ("POST /teams/{team}/members", {"user": "{user}", "role": "owner"}, (404, 403, 403, 303)),
    ("POST /tokens", {"name": "x", "vault": "{team}"}, (404, 200, 200, 200)),
]
PAGE_ENDINGS = [
    [
        ("POST /teams/{team}/delete", {"name": "{team}"}, (404, 403, 403, 303)),
        ("POST /tokens", {"revoke": "{token}"}, (404, 404, 404, 303)),
    ],
    [
        ("POST /teams/{team}/leave", {}, (404, 303, 303, 303)),
        ("POST /sign-out", {}, (303, 303, 303, 303)),
    ],
]
PUBLIC = {
    "GET /healthz": 200,
    "GET /v1/healthz": 200,
    "POST /v1/invites/{code}/accept": 410,
    "GET /v1/invites/{code}": 303,
    "GET /join/{code}": 410,
    "POST /join/{code}": 410,
    "GET /p/{code}": 404,
    "GET /sign-in": 200,
    "GET /sign-on": 404,
    "GET /sign-on/callback": 404,
    "POST /sign-in": 401,
    "GET /.well-known/oauth-authorization-server": 200,
    "GET /.well-known/oauth-protected-resource/mcp": 200,
    "GET /authorize": 400,
    "POST /authorize": 400,
    "POST /register": 400,
    "POST /token": 401,
    "POST /revoke": 401,
}
NOT_FOUND, FORBIDDEN = r"Error \(not_found\)", r"Error \(forbidden\)"
CALLS = [
    ("recall", {"query": "aardvark", "all_projects": True}, ("Nothing", "Mon", "Mon", "Mon")),
    ("query", {"request": "when does it ship?"}, ("^(?!.*Mon)", "Mon", "Mon", "Mon")),
    ("browse", {"id": "{memory}"}, (NOT_FOUND, "Mon", "Mon", "Mon")),
    ("browse", {"folder": "@{team}"}, (NOT_FOUND, "global", "global", "global")),
    ("browse", {"id": "{artifact}"}, (NOT_FOUND, NOT_FOUND, NOT_FOUND, "you_sent")),
    ("resume", {"id": "packet-of-the-team"}, (NOT_FOUND, "Feed", "Feed", "Feed")),
    ("list_capabilities", {}, ("^(?!.*idden)", "hidden-api", "hidden-api", "hidden-api")),
    (
        "invoke",
        {"capability": "hidden-api", "action": "get_issue", "params": {"number": "1"}},
        (NOT_FOUND, FORBIDDEN, "200", "200"),
    ),
    ("remember", {"text": "By {role}.", "vault": "{team}"}, (NOT_FOUND, FORBIDDEN, "Rem", "Rem")),
    ("remember", {"text": "The {role} likes tea."}, ("Rem", "Rem", "Rem", "Rem")),
    (
        "handoff",
        {"packet": {"goal": "Go on", "next_step": "{role}"}, "vault": "{team}"},
        (NOT_FOUND, FORBIDDEN, "Handed", "Handed"),
    ),
    ("handoff", {"close": "packet-of-the-team"}, (NOT_FOUND, FORBIDDEN, "Closed", "Closed")),
    (
        "remember",
        {"text": "It ships when the {role} says.", "replaces": "{memory}"},
        (NOT_FOUND, FORBIDDEN, "Rem", "^(?!Error .(not_found|forbidden))"),
    ),
    ("forget", {"id": "{memory}"}, (NOT_FOUND, FORBIDDEN, "Forg", "Forg")),
]


def filled(value, names):
    if isinstance(value, dict):
        return {key: filled(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [filled(item, names) for item in value]
    return re.sub(r"\{(\w+)[^}]*\}", lambda m: names[m[1]], value) if type(value) is str else value


def names_for(world, role, route=""):
    ids = {"packets": "packet-of-the-team", "handoffs": "packet-of-the-team"}
    ids |= {"tokens": world.token, "artifacts": world.artifact}
    return vars(world) | {
        "id": next((id for word, id in ids.items() if word in route), world.memory),
        "user": world.member,
        "vault": f"{world.team}.git",
        "service": "git-receive-pack",
        "act": "confirm",
        "ticket": "unknown",
        "code": "unknown",
        "role": role,
    }


def made_up(world, names):
    """The same names, for things that nobody has."""
    real = {"packet-of-the-team", world.memory, world.token, world.artifact, world.team}
    real |= {f"{world.team}.git"}
    return {k: "9" + v[1:] if type(v) is str and v in real else v for k, v in names.items()}


def check(hub, world, rows, send):
    for route, body, statuses in rows:
        for role, status in zip(ROLES, (401, 401, *statuses), strict=True):
            names = names_for(world, role, route)
            if "{seen}" in str(body):
                page = world.browsers["owner"].get(f"/memory/{world.memory}").text
                names["seen"] = re.search(r'name="seen" value="(\w+)"', page)[1]
            answer = send(role, *filled(route, names).split(), filled(body, names))
            assert answer.status_code == status, (route, role, answer.text[-900:])
            assert str(hub.folder.root) not in answer.text
            assert "sesame" not in answer.text
            if role in ROLES[:3]:
                asked = str([filled(route, names), body])
                assert not [word for word in PRIVATE if word in answer.text and word not in asked]
            if (role, status) == ("outsider", 404):
                other = made_up(world, names)
                twin = send(role, *filled(route, other).split(), filled(body, other)).text
                for name in ("id", "team", "memory", "token"):
                    twin = twin.replace(other[name], names[name])
                assert len({re.sub(r'"once" value="\w+"', "", t) for t in (twin, answer.text)}) == 1


@pytest.mark.anyio
async def test_invoke_is_listed_only_for_a_token_that_has_something_to_invoke(world):
    async def is_listed(person):
        async with person.mcp() as client:
            return "invoke" in {tool.name for tool in (await client.list_tools()).tools}

    people = [world.people[role] for role in ("owner", "writer", "reader", "outsider")]
    people.append(world.people["owner"].with_token("no invoking"))
    assert [await is_listed(person) for person in people] == [True, True, False, False, False]


def test_the_matrix_leaves_out_no_route_and_no_tool():
    rows = [*API, *PAGES, *(row for rows in API_ENDINGS + PAGE_ENDINGS for row in rows)]
    covered = {route.partition("?")[0] for route, _, _ in rows} | {*PUBLIC, "POST /mcp"}
    routes = [*HUB_ROUTES, *git_routes(object()), *oauth_routes(None, "https://hub.example.com")]
    served = {f"{m} {r.path}" for r in routes for m in r.methods - {"HEAD", "OPTIONS"}}
    assert covered == served | {"POST /mcp"}
    assert {tool for tool, _, _ in CALLS} == {tool.name for tool in TOOLS} - {"feedback", "tidy"}


@pytest.mark.parametrize("ending", API_ENDINGS, ids=["deleting", "leaving"])
def test_json_and_git_routes(hub, world, ending):
    def send(role, method, path, body):
        return world.people[role].ask(method, path, body)

    check(hub, world, [*(API if ending is API_ENDINGS[0] else ()), *ending], send)


@pytest.mark.parametrize("ending", PAGE_ENDINGS, ids=["deleting", "leaving"])
def test_pages(hub, world, ending):
    def send(role, method, path, form):
        browser = world.browsers[role]
        return browser.get(path) if method == "GET" else browser.post(path, **form)

    # Or the owner could not leave.
    world.people["owner"].ok(
        "PUT", f"/v1/teams/{world.team}/members/{world.member}", {"role": "owner"}
    )
    check(hub, world, [*(PAGES if ending is PAGE_ENDINGS[0] else ()), *ending], send)


def test_public_routes_tell_nobody_anything(hub, owner):
    for route, status in PUBLIC.items():
        for person in (hub.caller(), owner):
            answer = person.ask(*route.replace("{code}", "unknown").split())
            takes_no_token = route == "POST /join/{code}" and person.token
            assert answer.status_code == (403 if takes_no_token else status), route
            assert owner.name not in answer.text


def test_tools(hub, world):
    for tool, arguments, expected in CALLS:
        for role, pattern in zip(ROLES, (None, None, *expected), strict=True):
            person, names = world.people[role], names_for(world, role)
            if not pattern:
                assert person.post_tool(tool, **filled(arguments, names)).status_code == 401
                continue
            said = person.tool(tool, **filled(arguments, names))
            assert re.search(pattern, said, re.DOTALL), (tool, role, said)
            assert str(hub.folder.root) not in said
            assert "sesame" not in said
            if role == "outsider":
                assert not [word for word in PRIVATE if word in said and word not in str(arguments)]
    for role in ROLES[2:]:
        assert re.findall(r"The (\w+) likes", world.people[role].tool("recall", query="tea")) == [
            role
        ]


def test_real_git(world, tmp_path):
    for role, fetches, pushes in zip(ROLES, (0, 0, 0, 1, 1, 1), (0, 0, 0, 0, 1, 1), strict=True):
        person, remote = world.people[role], world.people[role].remote(world.team)
        assert (person.git(tmp_path, "clone", remote, f"{role}-own")[0] == 0) == fetches, role
        clone = world.people["owner"].clone(world.team, tmp_path / role)
        commit(clone, {f"global/{role}.md": "Mine"})
        assert (person.git(clone, "push", remote, "main")[0] == 0) == pushes, role
    git(tmp_path / "reader-own", "pull", "-q")
    written = {path.stem for path in (tmp_path / "reader-own/global").glob("*.md")}
    assert written & set(ROLES) == {"writer", "owner"}


def test_a_token_s_limits_hold_at_every_door(hub, world):
    owner, team = world.people["owner"], world.team
    owner.remember("My salary is private.")
    call = {"capability": "hidden-api", "action": "get_issue", "params": {"number": "1"}}
    receive = "/git/{}.git/info/refs?service=git-receive-pack"

    shared = owner.with_token(vaults=[team])
    assert "salary is" not in shared.tool("recall", query="my salary", all_projects=True)
    assert "no vault" in shared.tool("remember", text="Not for here.", vault="personal")
    assert shared.ask("GET", receive.format("personal")).status_code == 404
    assert shared.ask("GET", "/v1/packets?team=personal").status_code == 404
    assert "may not invoke" in shared.tool("invoke", **call)
    assert "200" in owner.with_token(vaults=[team], invoke=True).tool("invoke", **call)

    personal = owner.with_token(vaults=["personal"], invoke=True)
    assert "not_found" in personal.tool("browse", id=world.memory)
    assert "not_found" in personal.tool("invoke", **call)
    assert personal.ok("GET", "/v1/teams") == {"teams": []}

    reading = owner.with_token(read_only=True)
    assert "salary is" in reading.tool("recall", query="my salary")
    assert "only reads" in reading.tool("remember", text="No.")
    assert "only reads" in reading.tool("forget", id=world.memory)
    assert reading.ask("GET", receive.format(team)).status_code == 403
    assert reading.ask("POST", "/v1/packets", packet("a-second-packet")).status_code == 403

    machine = owner.with_token(invoke=True)
    assert not machine.browser().cookie
    for method, path in [
        ("POST", "/v1/tokens"),
        ("GET", "/v1/tokens"),
        ("POST", "/v1/teams"),
        ("POST", f"/v1/teams/{team}/invites"),
        ("DELETE", f"/v1/teams/{team}"),
    ]:
        assert machine.ask(method, path, {"name": "x"}).status_code == 403
    # Neither does a cookie open the API, nor a bearer the dashboard.
    assert world.browsers["owner"].get("/v1/me").status_code == 401
    assert owner.ask("GET", "/teams").status_code == 401
    session = hub.caller(world.browsers["owner"].cookie.split("=")[1])
    assert session.ask("GET", "/v1/me").status_code == 401


def test_twenty_redemptions_at_once_make_one_member(hub, owner, team):
    path = f"/v1/invites/{owner.invitation(team)['code']}/accept"
    with ThreadPoolExecutor(20) as pool:
        answers = list(
            pool.map(lambda _: hub.caller().ask("POST", path, {"display": "rush"}), range(20))
        )
    assert sorted(answer.status_code for answer in answers) == [201, *[410] * 19]
    assert len(owner.ok("GET", f"/v1/teams/{team}/members")["members"]) == 2
    assert [user["display"] for user in hub.folder.command("users")["users"]].count("rush") == 1
