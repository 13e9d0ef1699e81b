"""What agents were given, would be given and were not, as the dashboard shows it in Chromium."""

import json
import re
import time

import pytest

from browsers import IN_A_BROWSER, browsing, faults_of, follow, press, said
from dashboard import served
from helpers import eventually, git, make_repository, seen_as, texts, write

pytestmark = [*IN_A_BROWSER, pytest.mark.usefixtures("keywords_only")]

RULE = "Keep amounts as integers"


@pytest.fixture
def ledger(tmp_path):
    folder = make_repository(tmp_path / "ledger", "git@example.com:acme/ledger.git")
    for name, code in [("src/sum.py", "round(x)"), ("src/tax.py", "x"), ("web/app.ts", "x")]:
        write(folder / name, code)
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Add files")
    return folder


@pytest.fixture
def memory(open_memory, ledger):
    return open_memory(ledger)


@pytest.fixture
def page(home, ledger):
    with served(home, ledger) as server, browsing(server.base) as page:
        page.goto(server.url)
        yield page


@pytest.fixture
def hook(cli, ledger):
    def hook(event, session, **given):
        sent = json.dumps({"session_id": session, "cwd": str(ledger), **given}).encode()
        return cli("hook", event, "--client", "claude-code", input=sent)

    return hook


@pytest.mark.parametrize("typed", ["", "ledger", "Ledger", "acme/ledger"])
def test_a_first_memory_arrives_in_the_repository_that_serve_runs_in(page, cli, ledger, typed):
    follow(page, "New memory")
    assert page.locator("[name=project] :checked").inner_text() == "ledger"
    page.get_by_label("Text").fill(RULE)
    page.get_by_label("Or a new project").fill(typed)
    press(page, "Remember")
    [found] = cli.json("recall", "amounts", cwd=ledger)["results"]
    assert (found["text"], found["project"]) == (RULE, "ledger")
    page.goto("/preview?q=amounts")
    assert RULE in page.inner_text("#reply")
    page.goto("/")
    assert "1 memory in 1 project" in page.inner_text("header")


def test_a_server_in_a_subfolder_of_a_namesake_works_in_its_own_repository(
    home, memory, cli, tmp_path
):
    memory.remember("This is the other ledger's")
    own = make_repository(tmp_path / "other/ledger", "git@example.com:other/ledger-service.git")
    write(own / "src/sum.py", "x")
    git(own, "add", ".")
    git(own, "commit", "-qm", "Add a file")
    with served(home, own / "src") as server, browsing(server.base) as page:
        page.goto(server.url)
        page.goto("/new")
        page.get_by_label("Text").fill(RULE)
        page.get_by_label("Paths").fill("/src/sum.py")
        page.get_by_label("Or a new project").fill("ledger")
        press(page, "Remember")
        assert (RULE in cli("list", cwd=own), RULE in texts(memory.list())) == (True, False)
        page.goto("/preview?moment=file&q=src/sum.py")
        assert RULE in page.inner_text("#reply")

        page.goto(f"/memory/{memory.remember('Add types', path='*.py', scope='global').id}")
        assert page.text_content("#reach") == "src/sum.py"

        cli("project", "off", cwd=own)
        page.goto("/preview?moment=file&q=src/sum.py")
        assert "switched off" in said(page)


@pytest.mark.parametrize("typed", ["payroll", "acme/payroll-service", "payroll-service"])
def test_a_typed_name_joins_the_first_repository_of_that_name_and_no_other(
    page, cli, tmp_path, typed
):
    page.goto("/new")
    page.get_by_label("Text").fill(RULE)
    page.get_by_label("Or a new project").fill(typed)
    press(page, "Remember")
    first, second = (
        make_repository(tmp_path / who / "payroll", f"git@example.com:{who}/payroll-service.git")
        for who in ("acme", "other")
    )
    assert RULE in cli("recall", "amounts", cwd=first)
    assert RULE not in cli("recall", "amounts", cwd=second)
    assert RULE in cli("recall", "amounts", cwd=first)


def test_the_overview_says_whether_memory_helps_and_a_session_is_replayed(page, memory, hook):
    rule = memory.remember(RULE, path="src/*.py").id
    brief = memory.remember("Answer briefly", when="always").id
    memory.remember("The office is in Lyon", when="asked")
    wrong = memory.remember("The port is 80").id
    agent = seen_as(memory, actor="claude-code/2.1")
    read = {"tool_name": "Read", "tool_input": {"file_path": "src/sum.py"}}
    for session in ("one", "two"):
        start, at_file = hook("start", session), hook("tool", session, **read)
    agent.recall("port")
    agent.feedback(wrong, "wrong")
    # The log's times are in whole seconds.
    given_at = int(time.time())
    eventually(lambda: time.time() > given_at + 2)
    memory.edit(rule, "Keep amounts as whole cents")
    memory.edit(brief, description="Lead with the result")

    page.goto("/")
    assert re.search(r"whole cents\s+2 times", page.inner_text("#arriving"))
    assert re.search(r"The port is 80\s+.*wrong", page.inner_text("#disputed"))
    assert page.locator("#never a.lead").all_inner_texts() == ["The office is in Lyon"]
    assert "over 2 sessions" in page.inner_text("#cost")

    follow(page, "claude-code in ledger")
    moments = page.locator(".timeline li").all_inner_texts()
    expected = [
        r"At the start.*tokens\s+Answer briefly\s+This has been edited",
        rf"At a tool call\s+src/sum.py.*{RULE}.*has been edited since",
        r"It recalled.*The port is 80",
    ]
    for pattern, moment in zip(expected, moments, strict=True):
        assert re.search(pattern, moment, re.S)
    given = [json.loads(own)["hookSpecificOutput"]["additionalContext"] for own in (start, at_file)]
    tokens = sum(-(-len(text.encode()) // 4) for text in given)
    assert f"{tokens} tokens came unasked" in page.inner_text("header")
    assert faults_of(page) == []

    memory.purge(rule)
    page.reload()
    assert "amounts" not in page.content()
    assert "has been erased" in page.inner_text(".timeline")


def test_a_card_is_tried_on_the_repository_s_files_and_then_saved(page, memory):
    id = memory.remember(RULE, path="src/**").id
    page.goto(f"/memory/{id}")
    page.click("#card summary")
    assert page.inner_text("#reach").split() == ["src/sum.py", "src/tax.py"]

    page.get_by_label("Strings that the code must have").fill("round(")
    page.get_by_label("Description").fill("Round once, at the end")
    press(page, "See what it would reach")
    assert page.inner_text("#reach").split() == ["src/sum.py"]
    assert memory.list().memories[0].contains == []

    press(page, "Save the card")
    assert "Round once" in memory.context(file="src/sum.py", edit="round(y)").text
    assert memory.context(file="src/tax.py").ids == []
    press(page, "Undo")
    assert memory.context(file="src/tax.py").ids == [id]


def test_the_agent_s_view_names_what_is_left_out_and_why(page, memory, ledger):
    write(ledger / ".claude/rules/web.md", "---\npaths: [web/*.ts]\n---\nUse no default exports")
    memory.import_path(".claude/rules")
    page.goto("/preview")
    page.get_by_label("Moment").select_option("File")
    page.get_by_label("Client").select_option("claude-code")
    page.get_by_label("Question, path").fill("web/app.ts")
    press(page, "Show")
    assert "No memory applies" not in page.inner_text("main")
    assert re.search(r"no default exports\s+the client loads", page.inner_text("table"))

    rules = {f"Rule {n} of the ledger: {'keep it exact, ' * 12}".strip(" ,") for n in range(20)}
    for rule in rules:
        memory.remember(rule, path="src/sum.py")
    page.get_by_label("Question, path").fill("src/sum.py")
    press(page, "Show")
    cut = page.locator("tr", has_text="the budget has no room").count()
    assert 0 < cut == len([rule for rule in rules if rule[:22] not in page.inner_text("#reply")])


def test_one_change_of_the_curator_is_taken_back_and_the_rest_stays(page, memory):
    agent = seen_as(memory, actor="codex/1")
    scraps = [agent.remember(text).id for text in ("Tests are running", "Lunch is at noon")]
    retire = [{"id": id, "why": "A scrap."} for id in scraps]
    agent.tidy_apply({"batch": agent.tidy_next().batch, "retire": retire})
    page.goto("/")
    assert re.search(r"2 memories\s+tidied", page.inner_text("section:has-text('Recent changes')"))
    follow(page, "Runs of the curator")
    assert faults_of(page) == []
    press(page, "Take it back", page.locator(".well", has_text="Lunch"))
    assert (said(page).split()[0], texts(memory.list())) == ("Rejected.", ["Lunch is at noon"])
    assert agent.tidy_next().batch is None

    memory.undo(memory.audit(action="undo").events[0].change)
    page.goto("/review")
    assert (page.get_by_role("button", name="Take it back").count(), texts(memory.list())) == (
        2,
        [],
    )


def test_taking_back_a_run_says_that_what_has_changed_since_was_left(page, memory):
    agent = seen_as(memory, actor="codex/1")
    scrap, rule = (agent.remember(text).id for text in ("Tests are running", RULE))
    cards = [{"id": rule, "description": "Use integers for amounts", "when": "asked"}]
    retire = [{"id": scrap, "why": "A scrap."}]
    agent.tidy_apply({"batch": agent.tidy_next().batch, "retire": retire, "cards": cards})
    memory.edit(rule, description="Floats lose cents")
    page.goto("/review")
    press(page, "Take all back")
    assert "except for any memory that has changed" in said(page)
    assert {own.description for own in memory.list().memories} == {None, "Floats lose cents"}
    assert "undone, except for 1 change" in memory.tidy_log().runs[0].summary
