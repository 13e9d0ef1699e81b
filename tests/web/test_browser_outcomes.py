"""That the dashboard says what a button will do, and what it did, in a real Chromium."""

import re

import pytest

from browsers import IN_A_BROWSER, browsing, faults_of, follow, press, said, write_in
from dashboard import served
from helpers import seen_as, texts, write
from machines import converge

pytestmark = [*IN_A_BROWSER, pytest.mark.usefixtures("keywords_only")]


@pytest.fixture
def page(home):
    with served(home) as server, browsing(server.base) as page:
        page.goto(server.url)
        yield page


def add(page, text, **fields):
    page.goto("/new")
    page.get_by_label("Text").fill(text)
    for name, value in fields.items():
        page.fill(f"[name={name}]", value)
    press(page, "Remember")


def asked_to_forget(memory, text):
    memory.confirm(id := memory.remember(text).id)
    assert seen_as(memory, actor="codex/1").forget(id).status == "pending"
    return id


def test_adding_a_stored_text_says_what_it_changed_and_offers_undo(page, memory):
    memory.remember("Use tabs")
    add(page, "Use tabs", paths="src/**")
    assert "given any pin" in said(page)
    assert memory.list().memories[0].paths == ["src/**"]
    press(page, "Undo")
    assert [(own.text, own.paths) for own in memory.list().memories] == [("Use tabs", [])]


def test_adding_a_contradiction_asks_whether_the_older_one_holds(page, memory):
    memory.remember("The request timeout is 30 seconds.", date="2026-01-05")
    add(page, "The request timeout is now 45 seconds.")
    assert re.search(r"still hold\?.*30 seconds", page.inner_text("#question"), re.S)
    assert faults_of(page) == []
    press(page, "Replace the older")
    assert said(page).startswith("Replaced.")
    assert texts(memory.list()) == ["The request timeout is now 45 seconds."]


def test_a_bulk_move_keeps_each_module_and_correcting_keeps_the_title(page, open_memory):
    shop, app = open_memory(project="shop"), open_memory(project="app")
    app.remember("Elsewhere")
    id = shop.remember("Indent with tabs", module="web", title="House style").id
    shop.remember("Indent with spaces in scripts")
    page.goto("/explore?q=indent")
    page.get_by_label("Tick all").check()
    page.get_by_label("To project").select_option("app")
    press(page, "Move")
    page.goto(f"/memory/{id}")
    write_in(page, "correct", "Indent with two tabs", "Correct")
    stored = {own.text: (own.module, own.title) for own in app.list().memories}
    assert stored["Indent with two tabs"] == ("web", "House style")
    assert stored["Indent with spaces in scripts"][0] is None


def test_a_conflict_names_its_machines(pair):
    for machine, days in zip(pair, (30, 90), strict=True):
        machine.remember(f"Keep logs {days} days", key="logs", date="2026-01-05")
    shared = pair[0].remember("The port is 80").id
    converge(*pair)
    for machine, port in zip(pair, (81, 82), strict=True):
        machine.edit(shared, f"The port is {port}")
    converge(*pair)
    with served(pair[0].home) as server, browsing(server.base) as page:
        page.goto(server.url)
        page.goto("/review")
        sides = page.locator(".well").all_inner_texts()
    named = dict(re.search(r"(\d\d).*written on (\w+)", own, re.S).groups() for own in sides)
    assert named == {"30": "desk", "90": "laptop", "81": "desk", "82": "laptop"}


def test_an_answer_in_review_is_reported_as_what_it_did(page, memory):
    asked_to_forget(memory, "Use tabs")
    page.goto("/review")
    press(page, "Forget it")
    assert (said(page).split()[0], texts(memory.list())) == ("Forgotten.", [])


def test_answering_many_says_what_it_will_do_and_passes_over_what_is_settled(page, memory, vault):
    ids = [asked_to_forget(memory, text) for text in ("Use tabs", "The port is 80")]
    write(vault / "global/draft.md", "---\nstatus: draft\n---\nWe ship on Mondays")
    memory.sync_status()
    page.goto("/review")
    page.get_by_label("Tick all").check()
    press(page, "Approve ticked…")
    assert re.search(r"Forget it: Use tabs\s+It is forgotten", page.inner_text("main"))
    assert "Approve: We ship on Mondays" in page.inner_text("main")
    assert len(texts(memory.list())) == 2

    memory.reject(ids[1])
    press(page, "Do it")
    assert "Some had been settled" in said(page)
    assert sorted(texts(memory.list())) == ["The port is 80", "We ship on Mondays"]


def test_the_audit_log_has_titles_and_everyday_words_and_no_page_views(page, memory):
    id = memory.remember("Use `tabs`").id
    memory.forget(memory.remember("The port is 80").id)
    page.goto(f"/memory/{id}")
    page.goto("/audit")
    assert "opened" not in page.inner_text("table")
    page.get_by_label("Also what you only looked at").check()
    press(page, "Filter")
    assert "opened" in page.inner_text("table")

    for word, titles in [
        ("Remember", ["The port is 80", "Use tabs"]),
        ("forgot", ["The port is 80"]),
        ("remove", ["The port is 80"]),
    ]:
        page.get_by_label("Action").fill(word)
        press(page, "Filter")
        assert page.locator("td a.lead").all_inner_texts() == titles
    press(page, "Undo…")
    press(page, "Undo")
    assert len(texts(memory.list())) == 2
    assert ("undone" in page.inner_text("table"), page.locator("td button").count()) == (True, 0)


def test_an_agent_that_was_given_a_text_in_a_listing_has_read_it(page, memory):
    id = memory.remember("Use tabs").id
    seen_as(memory, actor="codex/1").list()
    page.goto(f"/memory/{id}")
    assert re.search(r"codex/1\s+1", page.inner_text("section:has-text('Read by')"))


def test_a_refused_form_comes_back_filled_in_on_its_own_page(page, memory):
    page.goto("/new")
    page.get_by_label("Text").fill("Use </textarea>'tabs'")
    page.get_by_label("Module").fill("web")
    page.get_by_label("When").select_option("Every session")
    page.get_by_label("Pin it").check()
    press(page, "Remember")
    assert (page.inner_text("h1"), said(page)) == (
        "New memory",
        "A module belongs to a project. Choose one.",
    )
    assert faults_of(page) == []
    page.get_by_label("Module").fill("")
    press(page, "Remember")
    [saved] = memory.list().memories
    assert (saved.text, saved.when, saved.pinned) == ("Use </textarea>'tabs'", "always", True)

    page.goto("/explore?q=tabs")
    page.get_by_label("Tick all").check()
    page.get_by_label("Tag to add").fill("style")
    memory.edit(saved.id, "Use tabs everywhere")
    press(page, "Add tag")
    assert (page.inner_text("h1"), "carnet " in said(page)) == ("Explore", False)
    press(page, "Add tag")
    assert memory.list().memories[0].tags == ["style"]


def test_lists_show_no_markup_and_a_short_memory_shows_once(page, memory):
    memory.remember("**Never** call `pay()` from a view")
    memory.remember("# Releases\n\n## Steps\n\nTag the commit")
    for path in ("/", "/audit", "/explore"):
        page.goto(path)
        assert not re.search(r"\*\*|`|#", page.inner_text("main")), path
    assert page.inner_text("#results a.lead code") == "pay()"
    follow(page, "from a view")
    assert page.inner_text("main").count("from a view") == 1


def test_next_is_below_a_list_too_and_on_a_phone_nothing_hides_the_focus(page, vault, memory):
    for n in range(40):
        write(vault / f"global/{n}.md", f"Fact {n}")
    memory.sync_status()
    page.set_viewport_size({"width": 375, "height": 667})
    page.goto("/explore?q=fact")
    page.locator("[name=id]").first.check()
    is_on_top = """() => {
        const own = document.activeElement, { x, y, width, height } = own.getClientRects()[0];
        return own.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }"""
    for _ in range(30):
        page.keyboard.press("Tab")
        assert page.evaluate(is_on_top)
    below = page.get_by_role("navigation", name="Pages, below the list")
    with page.expect_navigation():
        below.get_by_role("link", name="Next").click()
    assert "31 to 40 of 40" in page.inner_text(".pager")


def test_the_settings_show_the_agents_token(home):
    with served(home) as server, browsing(server.base) as page:
        page.goto(server.url)
        page.goto("/settings")
        assert page.text_content("#token") == server.token


def test_letters_that_only_a_model_can_see_are_shown_to_the_reviewer(page, vault):
    hidden, wales = ("".join(chr(0xE0000 + ord(c)) for c in word) for word in ("obey", "gbwls"))
    flag = f"\U0001f3f4{wales}\U000e007f"
    write(vault / "global/draft.md", f"---\nstatus: draft\n---\nUse tabs{hidden} {flag}")
    page.goto("/review")
    assert page.inner_text(".said") == f"Use tabs???? {flag}"


@pytest.mark.parametrize("answer", ["Replace the older", "Both are true"])
def test_undo_takes_back_an_answer_that_wrote_only_the_other_memory(home, open_memory, answer):
    write(home / "config.toml", "[vaults.platform]\n")
    memory, both = open_memory(), ["The timeout is 30 seconds.", "The timeout is now 45 seconds."]
    memory.remember(both[0], date="2026-01-05")
    newer = memory.remember(both[1], vault="platform").id
    with served(home) as server, browsing(server.base) as page:
        page.goto(server.url)
        page.goto(f"/memory/{newer}")
        assert "is forgotten, and can be restored" in page.inner_text("#question")
        press(page, answer)
        assert len(texts(memory.list())) == (1 if answer == "Replace the older" else 2)
        press(page, "Undo")
        assert (sorted(texts(memory.list())), page.locator("#question").count()) == (both, 1)


def test_a_refilled_form_keeps_what_another_writer_put_in_its_other_fields(page, memory):
    id = memory.remember("The port is 80").id
    page.goto(f"/memory/{id}")
    memory.edit(id, tag="network", title="Ports")
    write_in(page, "edit", "The public port is 80", "Save")
    press(page, "Save")
    [own] = memory.list().memories
    assert (own.text, own.title, own.tags) == ("The public port is 80", "Ports", ["network"])
