"""What the broker does when a server asks for a wait or a scope, or speaks the old transport."""

import json
import shlex
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from mcp.client.oauth import Tokens

from carnet.broker import oauth, refusals
from carnet.broker.approvals import find_capability
from carnet.broker.secret_store import grant_name
from carnet.store.config import Home
from helpers import refused, with_store, write
from upstreams import SECRET, approve

pytestmark = pytest.mark.usefixtures("keywords_only")

API = """---
type: capability
base_url: {url}
auth: {auth}
actions:
  get: {{path: /issues}}
  post: {{method: POST, path: /issues}}
---
"""
TOOLS = [
    {"name": "read", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "send", "inputSchema": {"type": "object"}},
]
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "notes", "version": "1"},
    },
    "tools/list": {"tools": TOOLS},
    "tools/call": {"content": [{"type": "text", "text": "done"}]},
}
NOON = "Fri, 06 Nov 2026 12:00:00 GMT"


class Handler(BaseHTTPRequestHandler):
    """An API and an MCP server. It first gives the `refusals` for an HTTP or an MCP method."""

    def do_GET(self):
        asked = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.server.seen.append(method := asked.get("method", self.command))
        if self.path == "/sse" and method == "GET":
            return self.reply(200, {}, "event: endpoint\r\ndata: /messages\r\n\r\n")
        if self.path in ("/sse", "/nothing") or (self.path == "/mcp" and not asked):
            return self.reply(405, {})
        if self.server.refusals.get(method):
            return self.reply(*self.server.refusals[method].pop(0))
        if asked and "id" not in asked:
            return self.reply(202, {})
        answer = {"jsonrpc": "2.0", "id": asked.get("id"), "result": RESULTS.get(method)}
        return self.reply(200, {"Content-Type": "application/json"}, json.dumps(answer))

    do_POST = do_GET

    def reply(self, status, headers, body=""):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("CARNET_SECRETS_KEY", "a passphrase")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own:
        own.seen, own.refusals, own.url = [], {}, f"http://127.0.0.1:{own.server_port}"
        threading.Thread(target=own.serve_forever, args=(0.01,), daemon=True).start()
        yield own
        own.shutdown()


@pytest.fixture
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(refusals, "time", SimpleNamespace(sleep=slept.append))
    return slept


@pytest.fixture
def api(memory, server, vault):
    memory.set_secret("TOKEN", SECRET)
    auth = "{secret: TOKEN, header: X-Key}"
    write(vault / "_capabilities/api.md", API.format(url=server.url, auth=auth))
    approve(memory, "api")


@pytest.fixture
def notes(memory, server):
    memory.add_upstream("notes", f"{server.url}/mcp")
    approve(memory, "notes")


@pytest.mark.parametrize(
    ("action", "answers", "slept", "status", "note"),
    [
        ("get", [(429, "2"), (503, "Fri, 06 Nov 2026 12:00:03 GMT")], [2, 3], 200, ""),
        ("get", [(503, "Fri Nov  6 12:00:04 2026")], [4], 200, ""),
        ("get", [(403, "Friday, 06-Nov-26 11:00:00 GMT")], [0], 200, ""),
        ("get", [(429, "1")] * 3, [1, 1], 429, "wait 1 second before"),
        ("get", [(429, "6")] * 2, [6], 429, "wait 6 seconds"),
        ("get", [(429, "Fri, 06 Nov 2026 12:30:00 GMT")], [], 429, "wait 30 minutes"),
        ("get", [(429, "soon")], [], 429, ""),
        ("get", [(202, "1")], [], 202, ""),
        ("post", [(503, "1")], [], 503, "may have had an effect"),
    ],
)
def test_retry_after(memory, api, server, waits, action, answers, slept, status, note):
    headers = [(code, {"Retry-After": value, "Date": NOON}) for code, value in answers]
    server.refusals[action.upper()] = headers
    done = memory.invoke("api", action)
    assert (waits, len(server.seen), done.status) == (slept, len(slept) + 1, status)
    assert [note in own for own in done.notes] == [True] * bool(note)


def test_nothing_is_sent_again_once_the_approval_is_withdrawn(memory, api, server, monkeypatch):
    withdraw = SimpleNamespace(sleep=lambda _: memory.revoke_capability("api"))
    monkeypatch.setattr(refusals, "time", withdraw)
    server.refusals["GET"] = [(429, {"Retry-After": "1"})]
    with refused("needs_approval"):
        memory.invoke("api", "get")
    assert server.seen == ["GET"]


def test_an_mcp_call_is_repeated_only_if_it_cannot_have_acted(memory, notes, server, waits):
    busy = (429, {"Retry-After": "2"})
    server.refusals = {"tools/list": [busy], "tools/call": [busy]}
    assert (memory.invoke("notes", "read").body, waits) == ("done", [2, 2])
    server.seen, server.refusals = [], {"tools/list": [busy], "tools/call": [busy]}
    with refused("upstream", "wait 2 seconds.*check first"):
        memory.invoke("notes", "send")
    assert server.seen.count("tools/call") == 1


def challenge(scope):
    return 403, {"WWW-Authenticate": f'Bearer error="insufficient_scope", scope="{scope}"'}


def test_a_missing_scope_comes_with_the_command_that_keeps_the_others(memory, server, vault, home):
    urls = f"authorization_url: {server.url}/auth, token_url: {server.url}/token"
    auth = f"{{oauth: {{{urls}, client_id: carnet}}}}"
    write(vault / "_capabilities/api.md", API.format(url=server.url, auth=auth))
    approve(memory, "api")
    issuer = {"issuer": server.url, "token_endpoint": f"{server.url}/token"}
    tokens = Tokens(access_token="a" * 20, scopes=["read"], authorization_server=issuer)
    grant = with_store(memory, lambda store: grant_name(find_capability(store, "api")))
    oauth.save_grant(Home(home), grant, "work", tokens)
    server.refusals["POST"] = [challenge("issues:write $(id) `id`")]
    [note] = memory.invoke("api", "post").notes
    assert shlex.split(note.split("`")[1]) == [
        *("carnet", "connect", "api", "--connection", "work"),
        *("--scope", "read", "--scope", "issues:write", "--scope", "$(id)"),
    ]


def test_a_stored_secret_that_lacks_a_scope(memory, api, server):
    server.refusals["GET"] = [challenge("repo"), (403, {"WWW-Authenticate": 'Bearer scope="a"'})]
    [note] = memory.invoke("api", "get").notes
    assert ("the scope repo" in note, "`carnet secret set TOKEN`" in note) == (True, True)
    assert memory.invoke("api", "get").notes == []


def test_an_mcp_server_s_missing_scope(memory, notes, server):
    server.refusals["tools/call"] = [challenge("notes:write")]
    with refused("needs_secret", "`carnet connect notes --scope notes:write`"):
        memory.invoke("notes", "send")


@pytest.mark.parametrize(("path", "said"), [("sse", "old SSE transport"), ("nothing", "HTTP 405")])
def test_an_old_sse_endpoint_is_named_as_such(memory, server, path, said):
    memory.add_upstream("old", f"{server.url}/{path}")
    with refused("upstream", said):
        approve(memory, "old")
