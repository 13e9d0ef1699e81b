import json

import pytest

from carnet.broker.query.evidence import parameters_in
from carnet.model.actions import Action, Parameter
from carnet.model.results import render
from helpers import TRACKER, agent, call, made_up_key, refused, write

PROCEDURE = "To file a bug: run tracker.search_issues for duplicates, then create_issue."


@pytest.fixture(autouse=True)
def tracker(vault):
    write(vault / "_capabilities/tracker.md", TRACKER)
    write(vault / "_capabilities/broken.md", "---\ntype: capability\ntitle: Bugs\n---\n")


def actions(result):
    return [step.action for step in result.steps]


def candidates(result):
    return [candidate.action.name for candidate in result.candidates]


@pytest.mark.parametrize("embedding", ["", "none"])
def test_a_backup_is_never_planned_as_a_restore(open_memory, vault, monkeypatch, embedding):
    monkeypatch.setenv("CARNET_EMBEDDING_MODEL", embedding)
    restore = {"description": "Restore the database from a backup", "method": "POST", "path": "/"}
    restore["params"] = {"id": {"required": True}}
    fields = {"base_url": "https://example.com", "actions": {"restore_backup": restore}}
    write(vault / "_capabilities/db.md", f"---\n{json.dumps(fields)}\n---\n")
    memory = open_memory()
    for request in ("make a backup of the database", "restore the database", "db.restore_backup"):
        result = memory.query(request)
        assert (result.status, result.steps) == ("none", [])
        assert result.candidates[0].action.params["id"]["required"]
    id = memory.remember("To restore a database backup: db.restore_backup.", type="procedure").id
    for request in ("make a backup of the database", "backup the database", "database backup"):
        result = memory.query(request)
        assert (result.steps, result.citations) == ([], [id])
    assert actions(memory.query("restore the database backup id=7")) == ["restore_backup"]


@pytest.mark.parametrize("embedding", ["", "none"])
def test_a_procedure_gives_the_steps_and_a_question_gets_an_answer(
    open_memory, monkeypatch, embedding
):
    monkeypatch.setenv("CARNET_EMBEDDING_MODEL", embedding)
    memory = open_memory()
    id = memory.remember(PROCEDURE, type="procedure").id
    rule = memory.remember("Only the reporter may close an issue.").id

    plan = memory.query('file a bug titled "Export fails", high priority')
    assert (plan.status, plan.model, plan.citations) == ("plan", None, [id])
    assert [(s.capability, s.action, s.params, s.missing, s.procedure) for s in plan.steps] == [
        ("tracker", "search_issues", {"query": "Export fails"}, [], id),
        ("tracker", "create_issue", {"title": "Export fails", "priority": "high"}, [], id),
    ]
    assert [step.missing for step in memory.query("file a bug").steps] == [["query"], ["title"]]
    unplanned = memory.query("please close #42")
    assert (unplanned.steps, candidates(unplanned)[0]) == ([], "close_issue")

    answer = memory.query("who may close an issue?")
    assert (answer.status, answer.steps, answer.citations[0]) == ("answer", [], rule)
    assert f"[{rule}]" in answer.answer
    assert memory.query("water the plants").status == "none"


def test_other_words_still_bring_the_action_and_its_parameters(memory):
    result = memory.query("resolve ticket #42")
    [found] = [c for c in result.candidates if c.action.name == "close_issue"]
    assert (found.capability, found.action.params["number"]["required"]) == ("tracker", True)
    assert "  tracker.close_issue(number: integer)" in render(result)


def test_actions_are_embedded_once_and_late_ones_are_matched_by_keyword(
    open_memory, vault, monkeypatch
):
    monkeypatch.setattr("carnet.broker.query.evidence._EMBEDDING_SECONDS", 0)
    hurried = open_memory().query("please close #42")
    assert candidates(hurried)[0] == "close_issue"
    assert "3 new actions were matched by keyword only" in hurried.notes[0]
    open_memory().reindex()
    assert open_memory().query("please close #42").notes == []
    write(vault / "_capabilities/tracker.md", TRACKER.replace("close_issue", "shut_issue"))
    assert "1 new actions" in open_memory().query("please close #42").notes[0]


@pytest.mark.usefixtures("keywords_only")
class TestByKeywords:
    @pytest.mark.parametrize(
        ("opening", "words", "is_followed"),
        [
            ("To file a bug:", "Could you please file the bug about exports?", True),
            ("# Filing bugs\r\n\r\n1.", "I need to file a bug", True),
            ("When asked to file a bug in the tracker, use", "file a bug", True),
            ("How to file a bug - run", "FILE A BUG", True),
            ("To file a bug call", "file a bug", True),
            ("To file a bug:", "file a new billing bug", True),
            ("To create a database:", "create a backup of the database", False),
            ("To file a bug:", "should we file a bug?", False),
            ("To file a bug:", "don't file a bug", False),
            ("To file a bug:", "file a bug without tracker.create_issue", False),
            ("To file a bug in the shop:", "file a bug in the warehouse", False),
            ("For a hotfix:", "revert the hotfix", False),
            ("To turn on alerts:", "turn off alerts", False),
            ("To copy staging to production:", "copy production to staging", False),
            ("To close:", "close issue #4", False),
        ],
    )
    def test_a_procedure_is_followed_only_for_its_own_purpose(
        self, memory, opening, words, is_followed
    ):
        id = memory.remember(f"{opening} tracker.create_issue", type="procedure").id
        result = memory.query(words)
        assert (actions(result), result.citations) == (["create_issue"] * is_followed, [id])

    def test_other_words_get_the_procedure_s_actions_as_candidates(self, memory):
        id = memory.remember(PROCEDURE, type="procedure", find_by=["log a defect"]).id
        result = memory.query("report a bug")
        assert (result.status, result.citations) == ("answer", [id])
        assert set(candidates(result)) == {"search_issues", "create_issue"}
        assert actions(memory.query("log a defect")) == ["search_issues", "create_issue"]

    def test_the_closer_of_two_procedures_is_followed_and_neither_of_two_alike(self, memory):
        memory.remember("To triage a bug: tracker.search_issues.", type="procedure")
        memory.remember("To triage a bug twice reported: tracker.close_issue.", type="procedure")
        assert actions(memory.query("triage a bug twice reported")) == ["close_issue"]
        memory.remember("Triage bugs: always open one with tracker.create_issue.", type="procedure")
        assert actions(memory.query("triage a bug")) == []

    def test_a_corrected_procedure_is_not_followed(self, memory):
        old = memory.remember(PROCEDURE, type="procedure").id
        new = memory.remember("To file a bug: tracker.create_issue.", replaces=old).id
        [step] = memory.query("file a bug").steps
        assert (step.action, step.procedure) == ("create_issue", new)

    @pytest.mark.parametrize(
        "warning", ["Never use tracker.close_issue.", "Don't call `search_issues` or close_issue."]
    )
    def test_what_is_forbidden_is_no_step(self, memory, warning):
        steps = "To file a bug: if it does not exist, create_issue."
        memory.remember(f"{steps} {warning}", type="procedure")
        assert actions(memory.query("file a bug")) == ["create_issue"]
        assert "close_issue" not in candidates(memory.query(f"close the window. {warning}"))

    def test_the_reply_stays_in_budget(self, memory):
        for n in range(4):
            memory.remember(f"{PROCEDURE} Part {n}. " + "Bugs matter. " * 300, type="procedure")
        plan = memory.query(f'file a bug title="{"é" * 3000}"')
        assert plan.steps[1].params == {"title": "é" * 3000}
        assert "too long to show: title" in render(plan)
        for result in (plan, memory.query("how do we file a bug?")):
            assert result.citations
            assert len(render(result).encode()) < 3600

    def test_candidates_with_many_parameters_stay_in_budget(self, memory, vault):
        params = {f"option_{n}": {"enum": ["first", "second"]} for n in range(90)}
        action = {"description": "Charge a card. " * 20, "path": "/", "params": params}
        fields = {"base_url": "https://example.com", "actions": dict.fromkeys("abcd", action)}
        write(vault / "_capabilities/pay.md", f"---\n{json.dumps(fields)}\n---\n")
        text = render(memory.query("charge the card"))
        assert text.count(" more): Charge a card") == 3
        assert len(text.encode()) < 3600

    def test_bad_requests(self, memory):
        with refused("invalid"):
            memory.query(" ")
        result = memory.query(f"create an issue title={made_up_key()}")
        assert made_up_key() not in repr(result)
        assert "secret" in render(result)

    @pytest.mark.anyio
    async def test_the_command_and_the_tool_show_the_exact_call(self, cli):
        cli("remember", "To close an issue: tracker.close_issue.", "--type", "procedure")
        text = cli("query", "close issue #42")
        wanted = '{"capability": "tracker", "action": "close_issue", "params": {"number": 42}}'
        assert f"1. invoke {wanted}" in text
        async with agent() as client:
            assert await call(client, "query", request="close issue #42") + "\n" == text


@pytest.mark.parametrize(
    ("words", "params"),
    [
        ("edit #7 to 'New name'", {"number": 7, "title": "New name"}),
        (
            "edit number=7, labels=a,b draft=true",
            {"number": 7, "labels": ["a", "b"], "draft": True},
        ),
        ("edit Issue 7.", {"number": 7}),
        ("edit issue 7.5, issue 8-9 and 3 others", {}),
        ("make it closed", {"state": "closed"}),
        ("open it", {}),
        ("it is not closed, and don't say it's so", {}),
        ("edit #7 and #8 to 'a' or 'b'", {}),
        ("edit number=seven state=lost colour=red", {}),
    ],
)
def test_only_what_is_plainly_given_is_filled_in(words, params):
    types = {"number": "integer", "title": "string", "labels": "array", "draft": "boolean"}
    declared = {name: Parameter(name, (type,), "body", False) for name, type in types.items()}
    declared["state"] = Parameter("state", ("string",), "body", False, "", ("open", "closed"))
    assert (
        parameters_in(words, Action("edit", "", declared, False, "POST", "/issues/{number}"))
        == params
    )


@pytest.mark.usefixtures("keywords_only")
@pytest.mark.parametrize(
    "ending",
    [
        ". If it was a mistake, close_issue.",
        ", and if it is a repeat close_issue.",
        "\nTo undo: close_issue",
    ],
)
def test_what_a_procedure_does_only_in_some_cases_is_no_step(memory, ending):
    memory.remember(f"To file a bug: call tracker.create_issue{ending}", type="procedure")
    assert actions(memory.query("file a bug")) == ["create_issue"]


def test_the_search_that_finds_a_named_thing_s_id_is_offered_too(memory, vault):
    def reading(description, path, **params):
        return {"description": description, "method": "GET", "path": path, "params": params}

    id, query = {"required": True, "in": "path"}, {"required": True}
    actions = {
        f"get_{part}": reading(f"Get a film's {said}", f"/films/{{id}}/{part}", id=id)
        for part, said in [("crew", "director"), ("cast", "actors"), ("writers", "authors")]
    }
    actions |= {
        f"search_{things}": reading("Full-text look-up", f"/search/{things}", q=query)
        for things in ("films", "cinemas")
    }
    fields = {"base_url": "https://example.com", "actions": actions}
    write(vault / "_capabilities/films.md", f"---\n{json.dumps(fields)}\n---\n")
    offered = candidates(memory.query("who are the director, actors and authors of Alien?"))
    assert offered[3:] == ["search_films"]
    assert len(candidates(memory.query("who are the director, actors and authors of 348?"))) == 3
