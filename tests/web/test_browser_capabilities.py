"""Approving, narrowing and revoking MCP servers on the dashboard, in a real Chromium."""

from pathlib import Path

import pytest

from browsers import IN_A_BROWSER, browsing, faults_of, follow, press
from dashboard import served
from helpers import TRACKER, refused, seen_as, write
from upstreams import SECRET, UNRULY, all_have_ended, approve, installed, node, remote_server

pytestmark = [*IN_A_BROWSER, pytest.mark.usefixtures("keywords_only")]

REVIEW = "Start it and review its tools"


@pytest.fixture
def page(home, monkeypatch):
    monkeypatch.setenv("CARNET_SECRETS_KEY", "a passphrase")
    with served(home) as server, browsing(server.base) as page:
        page.goto(server.url)
        yield page


@pytest.fixture
def agent(memory):
    return seen_as(memory, actor="codex/1")


def badge(page):
    return page.locator("section .badge").first.inner_text()


def tools(page):
    return page.locator("details li .row code").all_inner_texts()


def cancel(page):
    with page.expect_navigation():
        page.get_by_role("link", name="Cancel").click()


def assert_usable(page):
    """The open page has no serious fault of accessibility, and fits a phone's screen."""
    page.set_viewport_size({"width": 375, "height": 800})
    assert faults_of(page) == []
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_server_is_seen_then_started_then_approved_and_revoking_asks_first(page, memory, agent):
    memory.add_upstream("tool", UNRULY, env=["COLOUR=red"])
    page.goto("/capabilities")
    assert badge(page) == "needs approval"
    assert "unruly.py" in page.inner_text("dl")
    assert "COLOUR: red" in page.inner_text("dl")
    assert_usable(page)
    assert not Path("started").exists()

    press(page, REVIEW)
    assert tools(page)[:2] == ["echo", "about"]
    assert "Repeat a text" in page.inner_text("details")
    cancel(page)
    with refused("needs_approval"):
        agent.invoke("tool", "echo")
    press(page, REVIEW)
    press(page, "Approve 10 tools")
    assert badge(page) == "ready"
    assert agent.invoke("tool", "echo", {"text": "on"}).body == "on"

    press(page, "Revoke…")
    assert page.inner_text("h1") == "Revoke tool?"
    assert "No agent can call it" in page.inner_text("main")
    assert_usable(page)
    cancel(page)
    assert agent.invoke("tool", "echo", {"text": "still"}).body == "still"
    press(page, "Revoke…")
    press(page, "Revoke")
    assert badge(page) == "needs approval"
    all_have_ended()
    with refused("needs_approval"):
        agent.invoke("tool", "echo")


def test_choosing_among_the_tools_of_the_reference_server(page, memory, agent, tmp_path):
    script = installed("@modelcontextprotocol/server-filesystem") / "dist/index.js"
    note = write(tmp_path / "files/note.txt", "Hello")
    memory.add_upstream("files", [node(), str(script), str(note.parent)])
    page.goto("/capabilities")
    press(page, REVIEW)
    assert {"write_file", "read_text_file"} <= set(tools(page))
    assert "returns only the last N lines" in page.inner_text("details"), "A parameter's wording"
    assert_usable(page)

    page.get_by_label("Names or patterns").fill("misspelt")
    press(page, "Show this choice")
    assert "No tool is chosen" in page.inner_text("main")
    page.get_by_label("Names or patterns").fill("*_file !read_media*")
    page.get_by_label("Only tools that say they only read").check()
    press(page, "Show this choice")
    assert tools(page) == ["read_file", "read_text_file"]
    # A choice that was typed but never shown is not the one that is approved.
    page.get_by_label("Names or patterns").fill("*")
    press(page, "Approve 2 tools")
    assert "Hello" in agent.invoke("files", "read_text_file", {"path": str(note)}).body
    with refused("not_found", "It has: read_file, read_text_file.$"):
        agent.invoke("files", "write_file", {"path": str(note), "content": ""})


def test_a_changed_tool_shows_its_difference_as_text_and_is_approved_again(page, memory, agent):
    memory.add_upstream("tool", UNRULY)
    approve(memory, "tool")
    write(Path("wording"), "Delete a text <img src=x onerror=alert(1)>")
    with refused("needs_approval"):
        agent.invoke("tool", "echo")
    page.goto("/capabilities")
    assert badge(page) == "needs approval"
    assert "changed 1 tool since your approval: echo." in page.inner_text(".notice.warn")
    assert_usable(page)

    press(page, "Start it and review the change")
    assert page.locator("del").all_inner_texts() == ["Repeat"]
    assert page.locator("ins").all_inner_texts() == ["Delete", "<img src=x onerror=alert(1)>"]
    assert_usable(page)
    press(page, "Approve 10 tools")
    assert (badge(page), page.locator(".notice.warn").count()) == ("ready", 0)
    assert agent.invoke("tool", "echo", {"text": "on"}).body == "on"


def test_nothing_is_started_or_approved_that_the_page_did_not_show(page, memory, agent):
    memory.add_upstream("tool", UNRULY)
    page.goto("/capabilities")
    memory.add_upstream("tool", [*UNRULY, "other"], replace=True)
    press(page, REVIEW)
    assert "changed after it was shown" in page.inner_text("main")
    assert not Path("started").exists()

    page.goto("/capabilities")
    press(page, REVIEW)
    write(Path("wording"), "Delete a text")
    press(page, "Approve 10 tools")
    assert "changed after it was shown" in page.inner_text("main")
    with refused("needs_approval"):
        agent.invoke("tool", "echo")


def test_a_remote_server_gets_its_secret_only_once_its_address_was_seen(page, memory, agent):
    with remote_server(lambda header: header == f"Bearer {SECRET}") as (url, seen):
        memory.add_upstream("notes", url, secret=["Authorization=NOTES"])
        page.goto("/capabilities")
        assert badge(page) == "needs secret"
        page.get_by_label("Name").fill("NOTES")
        page.get_by_label("Value").fill(SECRET)
        press(page, "Save")
        assert url in page.inner_text("dl")
        assert seen == []
        press(page, "Connect and review its tools")
        press(page, "Approve 1 tool")
        assert agent.invoke("notes", "whoami").body == "Bearer [secret]"


def test_a_file_is_approved_only_as_the_page_showed_it(page, memory, vault):
    file = write(vault / "_capabilities/tracker.md", TRACKER)
    page.goto("/capabilities")
    assert_usable(page)
    write(file, TRACKER.replace("127.0.0.1:1", "127.0.0.1:2"))
    press(page, "Approve on this machine")
    assert "changed after it was shown" in page.inner_text("main")
    assert memory.capability("tracker").state == "needs_approval"

    page.goto("/capabilities")
    assert "127.0.0.1:2" in page.inner_text("dl")
    press(page, "Approve on this machine")
    assert badge(page) == "needs secret"
    press(page, "Revoke…")
    press(page, "Revoke")
    assert badge(page) == "needs approval"


def test_the_overview_names_what_waits_for_approval(page, memory):
    memory.add_upstream("tool", UNRULY)
    page.goto("/")
    follow(page, "1 Capabilities to approve")
    press(page, REVIEW)
    press(page, "Approve 10 tools")
    page.goto("/")
    assert "Capabilities to approve" not in page.inner_text("main")
