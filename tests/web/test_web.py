"""`carnet serve` over plain HTTP: who gets in, and the tools."""

import html
import http.client
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from carnet.store.audit import Audit
from carnet.store.config import Home
from carnet.web.app import ROUTES
from carnet.web.markup import markdown
from dashboard import furnish, served
from helpers import call, git, texts, write, write_lines
from machines import bare_remote, objects
from transcripts import transcript

pytestmark = pytest.mark.usefixtures("keywords_only")


@pytest.fixture
def server(home):
    with served(home) as server:
        yield server


@pytest.fixture
def browser(server):
    with httpx2.Client(base_url=server.base, follow_redirects=True, timeout=60) as browser:
        browser.get(server.url)
        yield browser


def hidden_fields(page):
    fields = {}
    for name, value in re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text):
        fields.setdefault(name, []).append(html.unescape(value))
    return fields


def test_only_a_signed_in_person_reaches_a_page_and_only_a_form_changes_anything(
    server, home, open_memory
):
    ids = furnish(home)
    routes = [
        (method, re.sub(r"\{\w+\}", ids.corrected, route.path.replace("{act}", "forget")))
        for route in ROUTES
        for method in route.methods - {"HEAD"}
    ]
    before = git(home / "vault", "rev-parse", "HEAD")
    with httpx2.Client(base_url=server.base) as browser:
        assert browser.get("/", params={"token": server.token}).status_code == 401
        bearer = {"Authorization": f"Bearer {server.token}"}
        assert {browser.request(*route, headers=bearer).status_code for route in routes} == {401}
        signed_in = browser.get(server.url)
        assert (signed_in.status_code, signed_in.headers["location"]) == (303, "/")
        assert "HttpOnly" in signed_in.headers["set-cookie"]
        posts = [path for method, path in routes if method == "POST"]
        assert {browser.post(path, data={"csrf": "guess"}).status_code for path in posts} == {403}

        stale = browser.post(f"/memory/{ids.corrected}/edit", data={"text": "Typed <b>"})
        assert ">Typed &lt;b&gt;</textarea>" in stale.text

        page = browser.get("/review")
        assert page.headers["content-security-policy"].startswith("default-src 'none'")
        form = {"csrf": re.search(r'name="csrf" value="(\w+)"', page.text)[1], "approve": ids.draft}
        form["seen"] = re.findall(r'name="seen" value="(.*?)"', page.text)
        for headers, status in [
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
            ({"Host": "rebound.example.com"}, 421),
        ]:
            assert browser.post("/review", data=form, headers=headers).status_code == status
        assert len(open_memory().list(state="draft", all_projects=True).memories) == 1
        assert browser.post("/review", data=form).status_code == 303
        assert browser.get("/memory/zzz").status_code == 404
    assert git(home / "vault", "rev-parse", "HEAD") == before


def test_the_tools_need_the_token_and_a_bounded_body(server):
    with httpx2.Client(base_url=server.base) as client:
        client.get(server.url)
        assert client.post("/mcp", json={}).status_code == 401
        assert client.post("/mcp", headers={"Authorization": "Bearer guess"}).status_code == 401
        bearer = {"Authorization": f"Bearer {server.token}"}
        for body in (b"x" * (2**20 + 1), iter([b"x" * 2**20, b"x"])):
            assert client.post("/mcp", content=body, headers=bearer).status_code == 413


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_over_http(home, open_memory, repository, vault, mode):
    open_memory(repository).remember("Indent by 4", key="indent")
    with served(home) as server:
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {server.token}"}) as http,
            Client(
                streamable_http_client(f"{server.base}/mcp", http_client=http), mode=mode
            ) as client,
        ):
            listing = (await client.list_tools()).model_dump_json(by_alias=True, exclude_none=True)
            assert "cwd" not in listing
            assert "list_capabilities" not in listing
            assert client.server_capabilities.tools.list_changed
            assert len(listing) < 6000
            await call(
                client, "remember", text="Indent by 2", key="indent", project="shop", module="web"
            )
            assert "OVERRIDDEN" in await call(
                client, "recall", query="indent", project="shop", module="web/src"
            )
            assert "project shop" in await call(client, "recall", query="indent")
            await call(client, "recall", query="indent", cwd=str(repository), failing=True)
            await call(client, "remember", text="x", project="shop", watch="README", failing=True)

            # A change at one door is the same in the file, and at every other door.
            with open_memory() as elsewhere:
                port = elsewhere.remember("The port is 9001")
                assert "9001" in await call(client, "recall", query="port")
                elsewhere.edit(port.id, "The port is 9002")
                with httpx2.Client(base_url=server.base) as browser:
                    browser.get(server.url)
                    page = browser.get(f"/memory/{port.id}").text.partition("History")[0]
                file = Path(elsewhere.recall("port").results[0].path).read_text()
                for shown in (file, page, await call(client, "recall", query="port")):
                    assert ("is 9002" in shown, "is 9001" in shown) == (True, False)
                elsewhere.forget(port.id)
    assert git(vault, "status", "--porcelain") == ""
    assert texts(open_memory(repository).list()) == ["Indent by 2", "Indent by 4"]


def test_a_port_in_use_is_a_clear_error(cli, server):
    assert (
        cli.json("serve", "--port", server.base.rpartition(":")[2], code=1)["error"]["code"]
        == "address"
    )


class AddsToken(BaseHTTPRequestHandler):
    """The conformance suite cannot send a bearer token, so this does, and changes nothing else."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        upstream = http.client.HTTPConnection(self.server.target.base.removeprefix("http://"))
        bearer = {"Authorization": f"Bearer {self.server.target.token}"}
        upstream.request(self.command, self.path, body, dict(self.headers) | bearer)
        with upstream.getresponse() as response:
            self.send_response(response.status)
            for name in ("content-type", "mcp-session-id"):
                if value := response.getheader(name):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.read())
        upstream.close()

    def log_message(self, *arguments):
        pass


def test_the_conformance_scenarios_that_apply(server):
    if not (suite := shutil.which(os.environ.get("MCP_CONFORMANCE", "conformance"))):
        pytest.skip("left out: set MCP_CONFORMANCE to the conformance suite's command")
    with ThreadingHTTPServer(("127.0.0.1", 0), AddsToken) as proxy:
        proxy.target = server
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        command = [
            suite,
            "server",
            "--url",
            f"http://127.0.0.1:{proxy.server_port}/mcp",
            "--scenario",
        ]
        # The others call tools, prompts and resources that only the suite's own sample server has.
        for scenario in ("server-initialize", "ping", "tools-list", "dns-rebinding-protection"):
            done = subprocess.run([*command, scenario], capture_output=True, text=True, timeout=120)
            assert (done.returncode, ", 0 failed" in done.stdout) == (0, True), done.stdout
        proxy.shutdown()


def test_sync_now(cli, server, tmp_path):
    cli("sync", "--remote", remote := bare_remote(tmp_path / "remote.git"))
    cli("remember", "Zanzibar")
    with httpx2.Client(base_url=server.base, follow_redirects=True, timeout=60) as browser:
        page = browser.get(server.url).text
        assert "1 ahead, 0 behind" in page
        form = {"csrf": re.search(r'name="csrf" value="(\w+)"', page)[1]}
        assert "in sync" in browser.post("/sync", data=form).text
    assert b"Zanzibar" in objects(remote)


def test_the_agent_s_view_shows_what_would_arrive_and_why(server, open_memory, repository):
    for name in ("a/index.ts", "b/index.ts", "c/index.ts", "d/index.ts", "d/<i>.ts"):
        write(repository / name, "")
    git(repository, "add", ".")
    memory = open_memory(repository)
    memory.remember("An index.ts only exports")
    memory.remember("Keep it <b>small</b>", path="d/**")
    expected = memory.context(file="d/index.ts")
    assert len(expected.ids) == 1
    with httpx2.Client(base_url=server.base) as browser:
        browser.get(server.url)
        asked = {"project": "shop", "moment": "file", "q": "d/index.ts"}
        page = browser.get("/preview", params=asked).text
        assert html.unescape(re.search(r'(?s)id="reply">(.*?)</pre>', page)[1]) == expected.text
        assert ("its paths have d/**" in page, "<b>small" in page) == (True, False)
        assert "Nothing would arrive" in browser.get("/preview", params=asked | {"q": "x"}).text


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("Call f(**a) and g(**b)", "f(**a) and g(**b)"),
        ("Python\n>= 3.11", "&gt;= 3.11"),
        (">>> 1 + 1", "&gt;&gt;&gt; 1 + 1"),
        ("To | Run\n--|--\ncount | ls | wc <i>", "ls | wc &lt;i&gt;"),
        ("Run `make lint\nmake test`", "lint\nmake"),
        ("```make <lint>\nmake test\n```", "make &lt;lint&gt;"),
        ("To | Run\n--|--\ncount | `ls \\| wc`", "<td><code>ls | wc</code></td>"),
        ("# A\n\n1. **Lint**\n   now\n2. Test\n\n```sh\nls\n```", "<strong>Lint</strong>"),
    ],
)
def test_markdown_swallows_nothing(text, kept):
    assert kept in markdown(text)


def test_looking_at_what_agents_would_get_is_no_use_of_it(browser, memory):
    id = memory.remember("Always use tabs", pin=True).id
    handoff = memory.handoff({"goal": "Export", "next_step": "Add the column"}).id
    for path in ("/preview", "/preview?q=tabs", f"/memory/{id}", "/explore?only=unused"):
        assert "Always use tabs" in browser.get(path).text, path
    assert "Next step: Add the column" in browser.get(f"/handoffs/{handoff}").text
    assert memory.audit(action="resume").events == []
    memory.context()
    assert "Always use tabs" not in browser.get("/explore?only=unused").text


def test_a_move_of_many_from_an_old_tab_undoes_no_newer_one(browser, open_memory):
    memory = open_memory(project="shop")
    id = memory.remember("Use tabs").id
    form = hidden_fields(browser.get("/explore")) | {"id": id, "act": "move", "project": "/"}
    memory.move(id, module="web")
    assert "moved since" in browser.post("/memories", data=form).text
    form |= hidden_fields(browser.get("/explore"))
    assert "Moved." in browser.post("/memories", data=form).text


@pytest.mark.parametrize(
    ("name", "typed", "is_found"),
    [("tag", "ÉTÉ", True), ("tag", "ops", True), ("tag", "op", False), ("by", "ZOË", True)],
)
def test_a_filter_ignores_case_in_any_script(browser, open_memory, name, typed, is_found):
    open_memory(actor="human:zoë").remember("Herons nest", tag=["été", "Ops"])
    open_memory().remember("Giraffes are tall")
    page = browser.get("/explore", params={name: typed}).text
    assert ("Herons nest" in page, "Giraffes" in page) == (is_found, False)


def test_a_change_of_many_that_stops_halfway_says_so(browser, memory):
    full = memory.remember("Use tabs", tag=[f"t{n}" for n in range(50)]).id
    ids = [memory.remember("The port is 80").id, full]
    form = hidden_fields(browser.get("/explore")) | {"id": ids, "act": "tag", "tag": "old"}
    assert "having changed 1 of 2" in browser.post("/memories", data=form).text


def test_a_refusal_keeps_every_field_that_was_typed(browser, memory):
    id = memory.remember("Use tabs").id
    form = hidden_fields(browser.get(f"/memory/{id}"))
    refused = browser.post(f"/memory/{id}/move", data=form | {"module": "web", "topic": "style"})
    assert refused.status_code == 400
    assert "web\n\nstyle</textarea>" in refused.text

    typed = {"text": "Use spaces", "title": "Indenting", "paths": "src/**", "commands": "make fmt"}
    from_an_earlier_run = browser.post("/new", data=typed)
    assert [text for text in typed.values() if text not in from_an_earlier_run.text] == []


def test_an_empty_list_does_not_deny_the_others(browser, memory):
    memory.remember("The freeze holds", stale_after="2020-01-01")
    memory.handoff({"goal": "Export", "next_step": "Add the column"})
    assert "Others are waiting" in browser.get("/review?kind=conflict").text
    assert "None in this state" in browser.get("/handoffs?state=closed").text


def test_an_overview_that_was_cut_short_says_so(browser, vault):
    for n in range(51):
        write(vault / f"projects/p{n}/a.md", f"---\nkey: port\n---\nThe port is {n}")
    assert "not all were looked at" in browser.get("/").text


def test_a_search_of_conversations_that_was_cut_short_says_so(browser, memory, home):
    turns = [f"The heron has the number {n}" for n in range(80)]
    memory.add_conversations(transcript(home.parent / "a.jsonl", *turns, "A zebra"))
    assert "Only the best" in browser.get("/conversations?q=heron").text
    assert "Only the best" not in browser.get("/conversations?q=zebra").text


def test_a_count_of_reads_that_was_cut_short_says_so(browser, memory, home):
    id, audit = memory.remember("Use tabs").id, Audit(Home(home))
    assert "Only reads since" not in browser.get(f"/memory/{id}").text
    for _ in range(5001):
        audit.record("codex/1", "recall", [id])
    assert "Only reads since" in browser.get(f"/memory/{id}").text


def test_a_card_is_written_and_edited_in_the_forms(browser, open_memory):
    card = {"text": "Amounts are never floats", "description": "Keep cents", "when": "trigger"}
    card |= {"contains": "float(\r\nround(", "errors": "cent lost"}
    browser.post("/new", data=hidden_fields(browser.get("/new")) | card)
    [entry] = open_memory().list().memories
    assert (entry.contains, entry.errors) == (["float(", "round("], ["cent lost"])
    moment = {"moment": "file", "q": "a.py", "edit": "float(x)"}
    assert "Keep cents" in browser.get("/preview", params=moment).text
    form = hidden_fields(browser.get(f"/memory/{entry.id}")) | card
    browser.post(f"/memory/{entry.id}/card", data=form | {"when": "asked"})
    assert "only when it is asked for" in browser.get("/preview", params=moment).text


def test_a_row_of_the_log_names_few_of_an_import_and_the_one_asked_for(browser, memory, home):
    memory.import_path(
        write_lines(home.parent / "a.jsonl", [{"text": f"Fact {n}"} for n in range(40)])
    )
    page = browser.get("/audit?action=import").text
    assert (page.count('href="/memory/'), "and 37 more" in page) == (3, True)
    other = next(own for own in memory.list(limit=40).memories if own.id not in page)
    assert f">{other.text}<" in browser.get(f"/audit?action=import&id={other.id}").text
