"""The dashboard in a real Chromium."""

import pytest

from browsers import IN_A_BROWSER, browsing, in_session, plain, press
from carnet import Carnet
from carnet.store.artifacts import Artifacts
from carnet.store.config import Home
from dashboard import CAPABILITY, furnish, served
from helpers import all_bytes, eventually, seen_as, texts, write
from transcripts import Edited, Ran, transcript

pytestmark = [*IN_A_BROWSER, pytest.mark.usefixtures("keywords_only")]


@pytest.fixture
def server(home):
    with served(home, CARNET_SECRETS_KEY="a passphrase") as server:
        yield server


@pytest.fixture
def page(server):
    with browsing(server.base) as page:
        page.goto(server.url)
        yield page


def test_signing_in_and_searching_by_keyboard(page, server, home):
    assert "No memories yet" in page.inner_text("main")
    assert "token" not in page.url
    page.context.clear_cookies()
    for pasted, heading in [(server.token, "Sign in"), (server.url, "Overview")]:
        page.goto("/review")
        page.get_by_label("Link").fill(pasted)
        press(page, "Sign in")
        assert page.inner_text("h1") == heading

    furnish(home)
    with page.expect_navigation():
        page.keyboard.press("/")
    page.get_by_label("Search").press_sequentially("mongodb")
    page.wait_for_url("**/explore?q=mongodb*")
    assert page.locator("#results li").count() == 1
    with page.expect_navigation():
        page.locator("#results a.lead").press("Enter")
    assert page.inner_text("#text strong") == "PostgreSQL"
    assert page.inner_text(".timeline del") == "MongoDB."


def test_editing_and_an_edit_on_a_stale_page(page, memory):
    id = memory.remember("The port is 8001").id
    page.goto(f"/memory/{id}")
    page.click("#edit summary")
    page.get_by_label("Text").fill("The port is 9002\n\nSince May")
    memory.edit(id, "The port is 7000")
    press(page, "Save")
    assert "was not saved" in page.get_by_role("alert").inner_text()
    assert page.inner_text("#text").strip() == texts(memory.list())[0] == "The port is 7000"
    press(page, "Save")
    assert texts(memory.list()) == ["The port is 9002\n\nSince May"]
    assert page.inner_text("h1") == "The port is 9002"

    page.locator("summary", has_text="Move").click()
    page.get_by_label("Topic").fill("network")
    press(page, "Move")
    assert "/global/network/" in memory.list().memories[0].path
    press(page, "Forget")
    assert texts(memory.list()) == []
    press(page, "Restore")
    press(page, "Still true")
    assert "Confirmed\nhuman:dev" in page.inner_text("dl")


def test_review_conflicts_approvals_and_handoffs(page, home, memory):
    furnish(home)
    page.goto("/review")
    press(page, "Keep this one", page.locator(".well", has_text="90 days"))
    assert [(e.text, e.flags) for e in memory.recall("logs").results] == [
        ("Logs are kept for 90 days.", [])
    ]
    press(page, "Both are true")
    page.get_by_label("Tick all").check()
    press(page, "Approve ticked…")
    press(page, "Do it")
    assert "Nothing needs review" in page.inner_text("main")
    assert memory.recall("feature flags", all_projects=True).results[0].vault == "platform"

    page.goto("/capabilities")
    press(page, "Approve on this machine")
    page.get_by_label("Name").fill("TRACKER_TOKEN")
    page.get_by_label("Value").fill("zanzibar")
    press(page, "Save")
    assert memory.capabilities().capabilities[0].state == "ready"
    assert b"zanzibar" not in page.content().encode() + all_bytes(home)

    page.goto("/handoffs")
    with page.expect_navigation():
        page.get_by_text("Make the nightly export resumable").click()
    page.get_by_text("Copy briefing").click()
    page.get_by_text("Copied").wait_for()
    assert "Deep pages time out" in page.evaluate("navigator.clipboard.readText()")
    assert "Find out why" in page.inner_text(".list")


def test_hostile_text_stays_text_in_every_field(page, home):
    tag = "\"'><img src=x onerror=alert(1)><script>alert(2)<\\/script>{{7*7}}".replace("\\/", "")
    text = f"{tag}</textarea>\n\n[a](javascript:alert(3)) [b](data:text/html,x) ![c](http://127.0.0.1:1/c.png)"
    with Carnet(home, home, project=tag, actor=tag) as writer:
        labels = dict.fromkeys(("title", "type", "key", "tag", "source", "module"), tag)
        writer.remember("Before " + text, **labels)
        id = writer.remember(text, stale_after="2020-01-01", **labels).id
        writer.handoff({"id": tag[:60], "goal": tag, "next_step": tag, "open_questions": [tag]})
    write(home / f"vault/{tag}/{tag}.md", f"---\nverified: {{by: {tag!r}}}\nbad: [\n---\n{text}")
    write(
        home / "vault/_capabilities/x.md",
        CAPABILITY.format(title="<b id=x>", description="<img src=x>", prose=text),
    )
    write(home / f"vault/_capabilities/{tag}.md", text)
    artifact = Artifacts(Home(home)).keep(text.encode(), f"text/html;{tag}", tag, is_text=True)

    waiting = {
        "/",
        f"/memory/{id}",
        f"/artifacts/{artifact}",
        f"/explore?q={tag}",
        f"/audit?by={tag}",
    }
    waiting |= {f"/preview?project={tag}&q=alert", f"/memory/{tag}", f"/review?kind={tag}"}
    seen = set()
    while waiting:
        seen.add(path := waiting.pop())
        assert page.goto(in_session(page, path)).status in (200, 404), path
        assert page.locator("main :is(img, script, #x, [onerror])").count() == 0, path
        links = page.eval_on_selector_all("a", "all => all.map(a => a.getAttribute('href'))")
        assert all(link.startswith(("/", "#", "http://127.0.0.1:1/")) for link in links), path
        pages = (plain(link).partition("#")[0] for link in links if link.startswith("/"))
        waiting |= {link for link in pages if "download" not in link and link.count("=") < 3} - seen
    assert len(seen) > 20
    page.goto(f"/memory/{id}")
    assert page.inner_text("h1") == tag
    assert page.input_value("#edit [name=text]") == text


def test_finding_a_conversation_remembering_from_it_and_erasing_it(page, memory, repository, home):
    page.goto("/conversations")
    assert "No conversations yet" in page.inner_text("main")
    remark = "The <b>zebra</b> host is heron <img src=x onerror=alert(1)>"
    turns = [f"Step {n}" for n in range(200)]
    file = transcript(home.parent / "a.jsonl", *turns, remark, Ran("ping heron"), cwd=repository)
    memory.add_conversations(file)

    page.reload()
    page.get_by_role("link", name="Step 0").click()
    page.get_by_role("link", name="Later turns").click()
    assert "Step 80" in page.inner_text("article")
    page.get_by_role("link", name="Conversations").click()
    page.get_by_label("Search conversations").fill("zebra host")
    page.keyboard.press("Enter")
    page.get_by_role("link", name=remark).click()
    assert page.inner_text("#chosen .said") == remark

    page.get_by_label("The memory").fill(" ")
    press(page, "Remember")
    assert "empty" in page.get_by_role("alert").inner_text()
    page.get_by_label("The memory").fill("Zebra runs on heron")
    press(page, "Remember")
    [entry] = memory.list(all_projects=True).memories
    assert (entry.text, entry.project, entry.source) == (
        "Zebra runs on heron",
        "shop",
        "~/a.jsonl:201",
    )
    page.get_by_role("link", name="~/a.jsonl:201").click()
    assert page.inner_text("#chosen .said") == remark

    page.goto("/conversations")
    page.get_by_role("link", name="Step 0").click()
    page.get_by_text("Erase this conversation").click()
    page.get_by_label("It goes for good").check()
    press(page, "Erase")
    assert b"onerror" not in all_bytes(home)


def test_a_conversation_is_shown_as_its_episodes(page, memory, repository, home):
    first = "Rename the <i>cart</i> component", Edited(repository / "cart.ts"), "It is now Basket."
    task, ending = "Speed up the invoice export", "The export streams its rows, so it is quick."
    second = task, "Should I cache or stream?", "Stream it, as the zebra host is small", ending
    memory.add_conversations(transcript(home.parent / "a.jsonl", *first, *second, cwd=repository))

    page.goto("/conversations")
    page.get_by_role("link", name=first[0]).click()
    assert page.locator(".episode h2").all_inner_texts() == [first[0], task]
    assert "cart.ts" in page.inner_text("#episode")
    page.get_by_role("navigation", name="Episodes").get_by_role("link", name=task).click()
    assert ending in page.inner_text("#episode")

    page.goto("/conversations?q=zebra")
    page.get_by_role("link", name="zebra host").first.click()
    assert page.locator(".said").all_inner_texts() == list(second)
    assert page.inner_text("#chosen .said") == second[2]


def test_a_run_of_the_curator_is_accepted_in_part_or_taken_back(page, memory):
    agent = seen_as(memory, actor="codex/1")
    scraps = [memory.remember(text).id for text in ("Back <b>after</b> lunch", "Lunch is at noon")]
    scraps.append(agent.remember("Tests are running").id)
    retire = [{"id": id, "why": "A scrap."} for id in scraps]
    agent.tidy_apply({"batch": agent.tidy_next().batch, "retire": retire})
    page.goto("/")
    page.get_by_role("link", name="Runs of the curator").click()
    assert "Back <b>after</b> lunch" in page.locator("del").first.inner_text()
    with page.expect_navigation():
        page.get_by_role("button", name="Drop it").last.click()
    press(page, "Make this change")
    eventually(lambda: texts(memory.list()) == ["Lunch is at noon"])
    press(page, "Take all back")
    eventually(lambda: len(memory.list().memories) == 3)
    assert "Nothing needs review" in page.inner_text("main")
