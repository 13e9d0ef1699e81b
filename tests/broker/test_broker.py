import base64
import json
import logging
import os
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, quote_plus, urlsplit

import keyring
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from carnet.broker import http
from carnet.broker.responses import scrub
from carnet.model.results import render
from helpers import agent, all_bytes, call, refused, write
from machines import objects

pytestmark = pytest.mark.usefixtures("keywords_only")

SECRET = 'zq7/Kx+"p' + "W3&r=9 Lm?>~"
FILE = """---
type: capability
title: Issue tracker
base_url: {url}/api
auth: {auth}
actions:
  get:
    description: Read one issue
    method: GET
    path: /issues/{{number}}
    params:
      number: {{type: string, in: path, required: true}}
      state: {{type: string, in: query, enum: [open, closed]}}
      q: {{type: string, in: query}}
  post:
    method: POST
    path: /issues/{{number}}
    params:
      number: {{type: string, in: path}}
      size: {{type: integer, in: body, required: true}}
      labels: {{type: array, in: body}}
---
Use it for bugs.
"""
NEXT_PAGE = f'<https://example.com/issues?after={"c" * 400}>; rel="next"'
BEARER = '{secret: TRACKER_TOKEN, header: Authorization, prefix: "Bearer "}'


def spellings(text):
    encoded = [base64.b64encode(f"{lead}{text}".encode()).decode() for lead in ("", "a", "ab")]
    escaped = json.dumps(text)[1:-1].replace("/", "\\/")
    return [text, quote(text), quote_plus(text), escaped, *encoded, *map(quote, encoded)]


class Upstream(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers, body))
        echo = " ".join([*spellings(SECRET), self.path, self.headers.get("Authorization", "")])
        name = urlsplit(self.path).path.rpartition("/")[2]
        if name == "drop":
            return
        if name == "garbled":
            self.wfile.write(f"{echo}\r\n\r\n".encode())
            return
        moves = {"away": f"{self.server.other}/api/issues/1", "moved": "/api/issues/1"}
        self.send_response(307 if name in moves else 200)
        self.send_header("Location", moves.get(name, quote(SECRET)))
        if name == "paged":
            self.send_header("Link", NEXT_PAGE)
        self.send_header("Set-Cookie", "session=1")
        self.end_headers()
        bodies = {
            "echo": echo.encode(),
            "large": json.dumps([f"é\n{n} {SECRET}" for n in range(900)], indent=1).encode(),
            "binary": b"\x89PNG\0" + SECRET.encode(),
            "huge": b"x" * 11 * 2**20,
        }
        try:
            self.wfile.write(bodies.get(name, b"fine"))
            while name == "drip" and not time.sleep(0.05):
                self.wfile.write(b".")
        except OSError:
            pass

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def servers():
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as one,
        ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as other,
    ):
        for server in (one, other):
            server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        one.other = other.url
        yield one, other
        one.shutdown()
        other.shutdown()


@pytest.fixture
def upstream(servers):
    return servers[0]


@pytest.fixture
def declare(memory, upstream, vault, monkeypatch):
    monkeypatch.setenv("CARNET_SECRETS_KEY", "a passphrase")

    def declare(auth=BEARER):
        file = write(vault / "_capabilities/tracker.md", FILE.format(url=upstream.url, auth=auth))
        digest = memory.capabilities().capabilities[0].digest
        memory.approve_capability("tracker", digest)
        memory.set_secret("TRACKER_TOKEN", SECRET)
        return file

    return declare


def shows_secret(text):
    data = text if isinstance(text, bytes) else text.encode()
    return [form for form in spellings(SECRET) if form[4:-4].encode() in data]


def test_the_address_of_the_next_page_arrives_whole(memory, declare):
    declare()
    assert f"link: {NEXT_PAGE}\n" in render(memory.invoke("tracker", "get", {"number": "paged"}))


@pytest.mark.slow
def test_from_a_file_to_a_call(cli, upstream, tmp_path, monkeypatch):
    def state():
        return cli.json("capabilities")["capabilities"][0]["state"]

    def error(*arguments, **options):
        return cli.json(*arguments, code=1, **options)["error"]["code"]

    text = "\ufeff" + FILE.format(url=upstream.url, auth=BEARER).replace("\n", "\r\n")
    cli("capabilities", "add", write(tmp_path / "Tracker.md", text))
    invoke = ("invoke", "tracker", "post", "--param", "number=7", "--param", "size=3")
    assert (state(), error(*invoke)) == ("needs_approval", "needs_approval")
    assert error("approve", "tracker") == "needs_confirmation"
    approved = cli("approve", "tracker", "--yes")
    assert f"(origin {upstream.url})\n  sends: the secret TRACKER_TOKEN" in approved
    assert re.findall(r"`carnet (\w+)", approved) == ["secret"]
    assert (state(), error(*invoke)) == ("needs_secret", "needs_secret")
    no_keyring = {"PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}
    assert error("secret", "set", "TRACKER_TOKEN", input=b"x", env=no_keyring) == "secrets_locked"
    monkeypatch.setenv("CARNET_SECRETS_KEY", "a passphrase")
    assert "hunter" not in cli.run("secret", "set", "TRACKER_TOKEN", "hunter", code=2).stderr
    cli("secret", "set", "TRACKER_TOKEN", input=b"first\r\n")
    cli("secret", "set", "TRACKER_TOKEN", "--connection", "work", input=b"second\n")
    assert (state(), upstream.seen) == ("ready", [])
    assert error(*invoke, env={"CARNET_SECRETS_KEY": "another"}) == "secrets_locked"
    result = cli.json(*invoke, "--param", 'labels=["a"]')
    assert (result["status"], result["body"], result["artifact"]) == (200, "fine", None)
    cli(*invoke, "--connection", "work")
    assert [headers["Authorization"] for _, _, headers, _ in upstream.seen] == [
        "Bearer first",
        "Bearer second",
    ]
    assert json.loads(upstream.seen[0][3]) == {"size": 3, "labels": ["a"]}
    assert cli.json("audit")["events"][0]["ids"] == ["tracker.post", "200"]


@pytest.mark.parametrize(
    "auth", [BEARER, "{secret: TRACKER_TOKEN, query: key}", "{secret: TRACKER_TOKEN, basic: me}"]
)
def test_the_upstream_gets_the_secret_and_nobody_else(
    memory, declare, upstream, home, vault, caplog, auth
):
    caplog.set_level(logging.DEBUG)
    declare(auth)
    results = [
        memory.invoke("tracker", "get", {"number": name}) for name in ("echo", "large", "binary")
    ]
    with refused("upstream") as caught:
        memory.invoke("tracker", "get", {"number": "garbled"})
    _, path, headers, _ = upstream.seen[1]
    sent = headers["Authorization"] or dict(parse_qsl(urlsplit(path).query))["key"]
    assert sent in (
        SECRET,
        f"Bearer {SECRET}",
        "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode(),
    )
    assert "Cookie" not in headers
    assert results[0].body.count("[secret]") == 11
    assert (caught.value.__cause__, caught.value.__context__) == (None, None)
    memory.close()
    seen = [*map(repr, results), *map(render, results), caught.value.message, caplog.text]
    assert not shows_secret("\n".join(seen))
    assert not shows_secret(all_bytes(home) + objects(vault))


@settings(max_examples=10)
@given(
    st.text(st.characters(exclude_categories=["C", "Z"]), min_size=8, max_size=16),
    st.binary(max_size=5),
)
@pytest.mark.slow
def test_any_secret_is_scrubbed_in_any_encoding(secret, lead):
    raw = secret.encode()
    for encoded in (
        raw,
        quote(quote(secret, safe="")).encode(),
        json.dumps(json.dumps(secret)).encode(),
        base64.encodebytes(b"x" * 50 + lead + raw + lead),
        base64.urlsafe_b64encode(lead + raw),
    ):
        assert b"[secret]" in scrub(encoded, secret)


def test_an_edited_capability_sends_nothing(memory, declare, servers):
    file = declare()
    write(file, file.read_text().replace(servers[0].url, servers[1].url))
    with refused("needs_approval"):
        memory.invoke("tracker", "get", {"number": "1"})
    assert servers[0].url in memory.capability("tracker").notes[0]
    write(file, declare().read_text() + "One more word")
    with refused("needs_approval"):
        memory.invoke("tracker", "get", {"number": "1"})
    assert servers[0].seen == servers[1].seen == []


def test_values_stay_values(memory, declare, upstream):
    declare()
    memory.invoke("tracker", "get", {"number": "@x/y?z#é", "q": "a&key=b\r\nX: y"})
    assert upstream.seen.pop()[1] == "/api/issues/%40x%2Fy%3Fz%23%C3%A9?q=a%26key%3Db%0D%0AX%3A%20y"
    bad = ["..", "", "../admin", "%2e%2e/x", "a\\..\\b", "1\r\nX: y", ["1"], None]
    wrong = [{"number": "1", "state": "any"}, {"number": "1", "Host": "x"}]
    for params in [*({"number": number} for number in bad), *wrong]:
        with refused("invalid"):
            memory.invoke("tracker", "get", params)
    with refused("invalid", "integer"):
        memory.invoke("tracker", "post", {"number": 1, "size": True})
    assert upstream.seen == []


def test_redirects_and_retries(memory, declare, servers):
    declare()

    def calls(action, number, code=None):
        servers[0].seen.clear()
        params = {"number": number} | ({"size": 1} if action == "post" else {})
        if code:
            with refused(code):
                memory.invoke("tracker", action, params)
        else:
            memory.invoke("tracker", action, params)
        return len(servers[0].seen)

    assert (calls("get", "away", "redirect"), calls("post", "away", "redirect")) == (1, 1)
    assert servers[1].seen == []
    assert (calls("get", "moved"), calls("post", "moved")) == (2, 1)
    assert (calls("get", "drop", "upstream"), calls("post", "drop", "upstream")) == (2, 1)


def test_time_and_size_are_capped(memory, declare, monkeypatch):
    declare()
    with refused("too_large"):
        memory.invoke("tracker", "get", {"number": "huge"})
    monkeypatch.setattr(http, "MAX_SECONDS", 0.3)
    with refused("upstream"):
        memory.invoke("tracker", "get", {"number": "drip"})


def test_a_large_response_is_read_in_pages_until_it_expires(cli, memory, declare):
    declare()
    result = memory.invoke("tracker", "get", {"number": "large"})
    assert "a list of 900 items" in result.body
    pages = [memory.browse(result.artifact)]
    while pages[-1].cursor:
        pages.append(memory.browse(result.artifact, cursor=pages[-1].cursor))
    assert max(len(render(page).encode()) for page in [result, *pages]) < 3600
    assert json.loads("".join(page.text for page in pages))[899] == "é\n899 [secret]"
    [listed] = cli.json("artifacts")["artifacts"]
    os.utime(listed["path"], (0, 0))
    assert cli.json("artifacts")["artifacts"] == []
    assert not os.path.exists(listed["path"])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("{url}/api", "http://tracker.example.com", "Plain http"),
        ("{url}/api", "https://good.example.com@other.example.com", "base_url"),
        ("path: /issues/{{number}}", "path: //other.example.com/{{number}}", "path of get"),
        ("path: /issues/{{number}}", "path: /../{{number}}", "path of get"),
        ("in: query, enum", "in: cookie, enum", "state must be in"),
        ("{auth}", "{{secret: TRACKER_TOKEN, header: Host}}", "cannot be set"),
        ("title: Issue tracker", 'title: "a "b"', "not valid YAML"),
    ],
)
def test_an_invalid_capability_says_why(memory, vault, old, new, said):
    write(
        vault / "_capabilities/x.md",
        FILE.replace(old, new).format(url="https://example.com", auth=BEARER),
    )
    [info] = memory.capabilities().capabilities
    assert info.state == "invalid"
    assert said in info.reason
    with refused("invalid"):
        memory.invoke("x", "get", {"number": "1"})


def test_a_secret_can_live_in_the_keyring(memory, declare, upstream, home, monkeypatch):
    class Keyring(keyring.backend.KeyringBackend):
        priority, kept = 0, {}

        def get_password(self, service, name):
            return self.kept.get((service, name))

        def set_password(self, service, name, value):
            self.kept[service, name] = value

        def delete_password(self, service, name):
            del self.kept[service, name]

    monkeypatch.delenv("CARNET_SECRETS_KEY")
    monkeypatch.setattr(keyring.core, "_keyring_backend", Keyring())
    declare()
    memory.invoke("tracker", "get", {"number": "1"})
    assert upstream.seen[0][2]["Authorization"] == f"Bearer {SECRET}"
    assert list(Keyring.kept.values()) == [SECRET]
    memory.remove_secret("TRACKER_TOKEN")
    assert Keyring.kept == {}


def test_chosen_operations_of_an_openapi_document(cli, tmp_path):
    document = """
openapi: 3.1.0
info: {title: Pets}
servers: [{url: "https://{host}/v1", variables: {host: {default: pets.example.com}}}]
security: [{key: []}]
components:
  securitySchemes: {key: {type: apiKey, in: header, name: X-Key}}
  schemas:
    Pet:
      required: [name]
      properties: {name: {type: string}, id: {readOnly: true}, age: {type: [integer, "null"]}}
paths:
  /owners/{owner}/pets:
    parameters: [{name: owner, in: path, required: true, schema: {type: integer}}]
    delete: {operationId: dropPets}
    post:
      operationId: addPet
      summary: Add a pet
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Pet"}}}}
"""
    file = write(tmp_path / "pets.yaml", document)
    assert (
        "\ndropPets delete /owners/{owner}/pets"
        in cli.run("capabilities", "add", file, code=1).stderr
    )
    added = cli.json("capabilities", "add", file, "--operation", "addPet")
    assert (added["origin"], added["secret"], added["sent_as"]) == (
        "https://pets.example.com:443",
        "PETS_TOKEN",
        "header X-Key",
    )
    assert cli("capabilities").split("\n")[1:] == [
        "  addPet(owner: integer, name: string, age?: integer|null): Add a pet",
        "",
    ]


@pytest.mark.anyio
async def test_over_mcp(memory, declare, vault):
    declare()
    memory.remember("To file a bug, call tracker.post", type="procedure")
    async with agent() as client:
        listing = await call(client, "list_capabilities")
        assert "get(number: string, state?: open|closed, q?: string): Read one issue" in listing
        assert "To file a bug" in listing
        reply = await call(
            client, "invoke", capability="tracker", action="get", params={"number": "echo"}
        )
        assert reply.startswith("HTTP 200")
        assert not shows_secret(reply)
        for n in range(80):
            write(
                vault / f"_capabilities/api{n}.md",
                FILE.format(url="https://example.com", auth=BEARER),
            )
        assert len((await call(client, "list_capabilities")).encode()) < 3600
