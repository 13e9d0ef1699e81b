"""Running a whole memory from the dashboard, in a real Chromium."""

import json
import re
from pathlib import Path

import pytest

from browsers import (
    IN_A_BROWSER,
    browsing,
    faults_of,
    follow,
    in_session,
    press,
    said,
    serious_faults,
    write_in,
)
from carnet.store.artifacts import Artifacts
from carnet.store.config import Home
from carnet.web.app import ROUTES
from dashboard import furnish, served
from helpers import git, made_up_key, seen_as, texts, write
from hubs import Folder
from transcripts import transcript

pytestmark = [*IN_A_BROWSER, pytest.mark.usefixtures("keywords_only")]


@pytest.fixture
def page(home):
    with served(home, CARNET_SECRETS_KEY="a passphrase") as server, browsing(server.base) as page:
        page.goto(server.url)
        yield page


def listed(page):
    return page.locator("#results a.lead").all_inner_texts()


def fill(vault, folder, count, text, fields=""):
    for n in range(count):
        head = f"---\ndate: 2026-01-01T00:{n // 60:02}:{n % 60:02}Z\n{fields}---\n"
        write(vault / f"{folder}/{n}.md", head + text.format(n=n))


def test_adding_correcting_editing_pinning_and_undoing(page, open_memory):
    follow(page, "New memory")
    page.get_by_label("Text").fill(f"The port is 80, and the key {made_up_key()} opens it")
    page.get_by_label("Or a new project").fill("shop")
    page.get_by_label("Paths").fill("src/**\n\ndeploy.toml")
    page.get_by_label("Commands").fill("make deploy")
    page.get_by_label("Type").fill("decision")
    press(page, "Remember")
    assert page.get_by_label("Text").input_value().endswith("opens it")
    assert made_up_key() not in page.content()
    page.get_by_label("Text").fill("The prot is 80")
    press(page, "Remember")
    memory = open_memory(project="shop")
    [first] = memory.list().memories
    assert (first.project, first.type) == ("shop", "decision")
    assert (first.paths, first.commands) == (["src/**", "deploy.toml"], ["make deploy"])

    write_in(page, "edit", "The public port is 80", "Save")
    [edited] = memory.list().memories
    assert (edited.id, edited.date, edited.paths) == (first.id, first.date, first.paths)
    assert page.locator(".timeline del").all_inner_texts() == ["prot"]

    write_in(page, "correct", "The public port is 443", "Correct")
    [new] = memory.list().memories
    assert (new.id != first.id, new.project, new.commands) == (True, "shop", ["make deploy"])
    assert texts(memory.list(state="outdated")) == ["The public port is 80"]
    press(page, "Undo")
    assert (page.inner_text("h1"), texts(memory.list())) == (edited.text, [edited.text])

    press(page, "Pin")
    assert memory.list().memories[0].pinned
    page.goto("/audit?action=update")
    press(page, "Undo…", page.locator("tr").nth(1))
    assert memory.list().memories[0].pinned
    press(page, "Undo")
    assert not memory.list().memories[0].pinned


def test_a_double_click_saves_once_and_says_so(page, memory):
    page.goto(f"/memory/{memory.remember('The port is 80').id}")
    page.click("#edit summary")
    page.fill("#edit [name=text]", "The port is 81")
    twice = """form => Promise.all([1, 2].map(async () => (await fetch(form.action,
        {method: "POST", body: new URLSearchParams(new FormData(form))})).url))"""
    assert all("done=edited" in url for url in page.eval_on_selector("#edit form", twice))
    press(page, "Save")
    assert said(page).startswith("Edited")


def test_moving(page, open_memory):
    memory = open_memory(project="shop")
    id = memory.remember("Use tabs", module="web", topic="style").id
    old_tab = page.context.new_page()
    for tab in (old_tab, page):
        tab.goto(f"/memory/{id}")
        tab.locator("summary", has_text="Move").click()
    page.get_by_label("Project").select_option("")
    page.get_by_label("Topic").fill("")
    press(page, "Move")
    press(old_tab, "Move")
    assert "moved since" in said(old_tab)
    assert Path(memory.list().memories[0].path).parent.name == "global"


def test_still_true_reaches_the_agents_or_says_that_it_did_not(page, open_memory, repository, home):
    file, memory = write(repository / "app.toml", "port = 80"), open_memory(repository)
    id = memory.remember("The port is set in the settings", watch="app.toml").id
    file.write_text("port = 81")
    page.goto("/review")
    assert "It watches app.toml" in page.inner_text("article")
    page.goto(f"/memory/{id}")
    press(page, "Still true")
    assert (said(page).split()[0], memory.list().memories[0].flags) == ("Confirmed.", [])

    next((home / "cache").glob("checkout-*")).unlink()
    press(page, "Still true")
    assert "not at hand" in said(page)


def test_one_search_keeps_to_the_filters_and_pages_to_the_end(page, vault, memory):
    fill(vault, "projects/shop/fact", 70, "Heron number {n}")
    fill(vault, "projects/app/fact", 5, "Heron of the app {n}", "tags: [birds]\n")
    gone = memory.remember("A forgotten héron").id
    memory.forget(gone)
    page.goto("/explore")
    follow(page, "shop")
    page.get_by_label("Search").press_sequentially("hero")
    page.wait_for_url("**q=hero*")
    seen = listed(page)
    page.get_by_role("link", name="Next").first.focus()
    for shown in ("31 to 60 of 70", "61 to 70 of 70"):
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert shown in page.inner_text(".pager")
        assert page.evaluate("document.activeElement.id") == "next"
        seen += listed(page)
    assert sorted(seen) == sorted(f"Heron number {n}" for n in range(70))
    follow(page, "Previous")
    assert listed(page) == seen[30:60]

    for query, count in [("q=heron", 75), ("q=heron&tag=Birds", 5), ("project=app&q=number", 0)]:
        page.goto(f"/explore?{query}")
        assert re.search(
            rf"\b{count} memories" if count else "Nothing", page.inner_text("#results")
        )
    for query in ("q=heron&state=forgotten", f"q=[{gone.upper()}]", "project=/&state=forgotten"):
        page.goto(f"/explore?{query}")
        assert listed(page) == ["A forgotten héron"]
    page.goto("/")
    assert "0 reads" in page.text_content(".chart g:last-child")
    assert len(memory.audit(action="list", id=gone).events) == 1


def test_acting_on_many_is_one_change(page, vault, memory):
    fill(vault, "global/fact", 3, "Fact {n}")
    fill(vault, "projects/shop/fact", 1, "Elsewhere")
    memory.sync_status()
    page.goto("/explore?q=fact")
    page.get_by_label("Tick all").check()
    page.get_by_label("Tag to add").fill("old")
    press(page, "Add tag")
    assert len(memory.list(tag="old", all_projects=True).memories) == 3
    page.get_by_label("Tick all").check()
    page.get_by_label("To project").select_option("shop")
    press(page, "Move")
    assert texts(memory.list()) == []
    press(page, "Undo")
    assert len(listed(page)) == len(texts(memory.list())) == 3

    page.get_by_label("Tick all").check()
    memory.edit(memory.list().memories[0].id, "Fact, and a new one")
    press(page, "Forget")
    assert ("changed since" in said(page), len(texts(memory.list()))) == (True, 3)


def test_no_limit_is_silent(page, vault, memory):
    for n in range(60):
        write(vault / f"projects/p{n:02}/a.md", f"Project {n}")
    fill(vault, "global/drafts", 60, "Draft {n}", "status: draft\n")
    for days in (30, 90):
        write(vault / f"global/logs-{days}.md", f"---\nkey: logs\n---\nKeep logs {days} days")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/explore")
    assert page.get_by_text("Folders").bounding_box()["y"] < 700
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_text("Folders").click()
    page.get_by_label("Search").fill("project")
    page.wait_for_url("**q=project*")
    follow(page, "Show 22 more")
    assert page.get_by_label("Search").input_value() == "project"
    assert page.locator(".tree a", has_text="p59").count() == 1

    page.goto("/review")
    assert page.get_by_role("button", name="Keep this one").count() == 2
    follow(page, "All 50+ of this kind")
    follow(page, "Look further")
    assert "1 to 20 of 60" in page.inner_text(".pager")

    memory.handoff({"goal": "Still open", "next_step": "Go on"})
    for n in range(32):
        memory.close_handoff(memory.handoff({"goal": f"Done {n}", "next_step": "None"}).id)
    page.goto("/handoffs")
    assert page.locator("a.lead").first.inner_text() == "Still open"
    assert "of 33 handoffs" in page.inner_text(".pager")


def test_text_is_shown_as_it_was_typed(page, memory):
    lines = [
        "Put exports in __init__.py and lint src/*.ts and test/*.tsx, src/** and **/*.py",
        "make lint",
        r"  copy C:\Users\.ssh &amp; more",
    ]
    page.goto(f"/memory/{memory.remember(chr(10).join([*lines, '# A comment'])).id}")
    assert [line for line in page.inner_text("#text").split("\n") if line] == [
        *lines,
        "# A comment",
    ]
    assert page.inner_text("h1") == lines[0]


def test_understanding_what_happened(page, home, open_memory, repository):
    ids, memory = furnish(home), open_memory(repository)
    page.goto("/")
    assert re.search(
        r"PostgreSQL.*claude-code/2.1\s+by recall", page.inner_text("#delivered"), re.S
    )
    page.goto(f"/memory/{ids.corrected}")
    assert re.search(r"claude-code/2.1\s+2", page.inner_text("section:has-text('Read by')"))
    page.goto("/explore?only=unused")
    assert listed(page)
    assert not [text for text in listed(page) if "PostgreSQL" in text]

    git(repository, "switch", "-c", "export")
    steps = []
    for n in range(3):
        parent = {"parent_id": steps[-1]} if steps else {}
        steps.append(memory.handoff({"goal": f"Step {n}", "next_step": "Go on"} | parent).id)
    page.goto(f"/handoffs/{steps[1]}")
    assert page.locator("a.lead").all_inner_texts() == ["Step 2", "Step 1", "Step 0"]

    rule = memory.remember("Keep it short", key="style", this_machine=True).id
    memory.confirm(rule)
    seen_as(memory, actor="codex/1").forget(rule)
    page.goto("/review")
    card = page.inner_text("article:has-text('Keep it short')")
    assert re.search(r"key style.*only on .*Forget it\s+It is forgotten", card, re.S)

    page.goto("/capabilities")
    press(page, "Approve on this machine")
    page.get_by_label("Name").fill("LOGIN_TOOL")
    page.get_by_label("Value").fill("zanzibar")
    press(page, "Save")
    press(page, "Remove")
    follow(page, "Cancel")
    assert "LOGIN_TOOL" in page.inner_text("main")
    page.goto("/audit?id=login_tool")
    assert re.search(r"\d\d:\d\d:\d\d.*set secret", page.inner_text("table"), re.S)

    about = {"is_text": True, "params": '{"number": 7}', "by": "codex/1"}
    id = Artifacts(Home(home)).keep(b"<script>1</script>", "text/html", "tracker.get", **about)
    page.goto(f"/artifacts/{id}")
    assert re.search(r'codex/1.*"number": 7', page.inner_text("dl"), re.S)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_bytes() == b"<script>1</script>"
    assert (page.goto(in_session(page, "/nowhere")).status, page.inner_text("h1")) == (
        404,
        "There is no such page",
    )


def test_the_check_of_accessibility_finds_a_fault_in_either_theme():
    faulty = """<html lang="en"><title>Faulty</title>
        <style>@media (prefers-color-scheme: dark) { p { color: #222; background: #000 } }</style>
        <p>Too dim in the dark</p><details><summary>More</summary><button></button></details>"""
    with browsing("http://127.0.0.1:1") as page:
        page.route("**/*", lambda route: route.fulfill(body=faulty, content_type="text/html"))
        assert [fault[1:3] for fault in serious_faults(page, ["/"])] == [
            ("dark", "button-name"),
            ("dark", "color-contrast"),
            ("light", "button-name"),
        ]


def test_no_page_has_a_serious_fault_of_accessibility(page, home, memory, cli):
    ids = furnish(home)
    memory.add_conversations(transcript(home.parent / "a.jsonl", "Hello", "Hi"))
    talk = memory.conversations(all_projects=True).conversations[0].id
    handoff = memory.handoffs(all_projects=True).handoffs[0].id
    paths = "/ /new /explore /explore?q=zzz /preview?q=logs /review /review?kind=pending /handoffs"
    paths += (
        " /deleted /preview /conversations /conversations?q=hello /capabilities /artifacts /audit"
    )
    paths += f" /memory/{ids.corrected}?done=saved&change=abcd /artifacts/{ids.artifact}"
    paths += f" /conversations/{talk}?at=0 /handoffs/{handoff} /settings"
    sent = json.dumps({"session_id": "one", "cwd": str(home.parent)}).encode()
    cli("hook", "start", "--client", "codex", input=sent)
    page.goto("/sessions")
    follow(page, "codex in no project")
    paths += f" /sessions /sessions/{page.url.rpartition('/')[2]}"
    assert [path for path in paths.split() if not page.request.get(in_session(page, path)).ok] == []
    left_out = {
        route.path
        for route in ROUTES
        if "GET" in route.methods
        and not any(route.path_regex.match(path.partition("?")[0]) for path in paths.split())
    }
    assert left_out == {"/explore/results", "/artifacts/{id}/download"}, "Neither is a whole page"
    assert serious_faults(page, [*paths.split(), "/nowhere", "/memory/zzz"]) == []

    page.goto("/audit?action=creation")
    press(page, "Undo…", page.locator("tr").nth(1))
    assert faults_of(page) == []
    page.goto(f"/memory/{ids.corrected}")
    memory.forget(ids.corrected)
    write_in(page, "correct", "Reporting runs on SQLite", "Correct")
    assert page.locator("textarea[readonly]").input_value() == "Reporting runs on SQLite"
    assert faults_of(page) == []
    page.context.clear_cookies()
    assert serious_faults(page, ["/"]) == []


def test_working_on_a_hub(tmp_path):
    with Folder(tmp_path).init().served() as hub, browsing(hub.url) as page:
        team = hub.first.new_team()
        writer = hub.first.invite(team)
        writer.with_token("laptop").tool("recall", query="anything")
        page.goto("/")
        page.get_by_label("Account token").fill(writer.token)
        press(page, "Sign in")
        assert re.search(r"laptop\s+just now", page.inner_text("#machines"))

        follow(page, "New memory")
        page.get_by_label("Text").fill("We ship on Mondays")
        assert page.locator("[name=vault]:checked").count() == 0
        page.get_by_label("Only you").check()
        press(page, "Remember")
        page.locator("summary", has_text="Move").click()
        page.get_by_label("Vault").select_option(team)
        press(page, "Move")
        assert "Mondays" in hub.first.tool("recall", query="ship")
        press(page, "Undo")
        assert "Mondays" not in hub.first.tool("recall", query="ship")
        assert "Mondays" in writer.tool("recall", query="ship")

        page.locator("summary", has_text="Move").click()
        page.get_by_label("Vault").select_option(team)
        press(page, "Move")
        write_in(page, "correct", "We ship on Tuesdays", "Correct")
        press(page, "Undo")
        assert "Tuesdays" not in hub.first.tool("recall", query="ship")

        page.click("#edit summary")
        page.fill("#edit [name=text]", "A long and careful text")
        hub.first.ok("PUT", f"/v1/teams/{team}/members/{writer.name}", {"role": "reader"})
        press(page, "Save")
        assert page.input_value("textarea") == "A long and careful text"

        page.goto("/audit?action=move")
        assert page.locator("td", has_text="move").count() >= 2
        assert (page.goto(in_session(page, "/nowhere")).status, page.inner_text("h1")) == (
            404,
            "There is no such page",
        )
        paths = [
            "/",
            "/teams",
            f"/teams/{team}",
            "/tokens",
            "/settings",
            "/capabilities",
            "/join/a",
        ]
        assert serious_faults(page, paths) == []
        page.context.clear_cookies()
        assert serious_faults(page, ["/", "/join/a"]) == []
