"""Until someone says whether an older memory still holds, it never arrives without the newer."""

import re
from pathlib import Path

import pytest

from carnet import CarnetError
from carnet.model.results import render
from helpers import git, write, write_lines

OLD = "Ask the platform team to review anything under the tracing code, they own it"
NEW = "Tracing reviews go to the core team now that ownership moved in August"


@pytest.fixture
def memory(open_memory, repository):
    return open_memory(repository)


def ask(memory, newer=None, newer_options=(), **options):
    old = memory.remember(OLD, **{"type": "convention"} | options)
    new = (newer or memory).remember(NEW, **dict(newer_options))
    assert f"Does {old.id}" in new.notes[0]
    return old, new


def questions(memory):
    return [(item.id, [other.id for other in item.others]) for item in memory.review().items]


def test_it_stays_in_review_on_every_machine_behind_any_number_of_newer_memories(pair, tmp_path):
    desk, laptop = pair
    old, new = ask(desk)
    lines = ({"text": f"Shelf {n} holds box {n}", "key": f"shelf.{n}"} for n in range(201))
    desk.import_path(write_lines(tmp_path / "more.jsonl", lines))
    desk.sync()
    laptop.sync()
    assert questions(laptop) == [(new.id, [old.id])]
    assert NEW in laptop.context().text


@pytest.mark.parametrize(
    ("options", "moment"),
    [
        ({}, {}),
        ({"path": "tracing/**"}, {"file": "tracing/span.py"}),
        ({"command": "gh pr create"}, {"command": "gh pr create"}),
        ({"command": "gh pr create", "stop": True}, {"command": "gh pr create"}),
        ({}, {"prompt": "Does the platform team own the tracing code?"}),
    ],
)
def test_both_arrive_at_every_moment(memory, options, moment):
    _, new = ask(memory, **options)
    said = memory.context(**moment).text
    assert re.search(f"{NEW}.*{OLD} \\(may be replaced by {new.id}\\)", said, re.DOTALL)


def test_a_full_delivery_does_not_part_them(memory):
    old, new = ask(memory, path="tracing/**")
    rule = memory.remember("Spans need names. " * 16, path="tracing/**")
    given = {tuple(memory.context(file="tracing/a.py", budget=b).ids) for b in range(150, 200, 4)}
    assert given == {(rule.id, new.id), (rule.id, new.id, old.id)}


def test_recall_does_not_part_them_at_any_limit_budget_or_filter(memory):
    old, new = ask(memory, type="convention")
    assert [entry.id for entry in memory.recall(OLD).results] == [old.id, new.id]
    ways = [{"limit": 1}, {"type": "convention"}, *({"budget": b} for b in range(15, 140, 5))]
    replies = [render(memory.recall(OLD, **way)) for way in ways] + [render(memory.browse(old.id))]
    with_old = [reply for reply in replies if "Ask the" in reply]
    assert len(with_old) > 10
    assert all(NEW in reply for reply in with_old)


@pytest.mark.parametrize(
    ("answer", "starts_with"),
    [
        (lambda m, old, new: m.approve(new), [NEW]),
        (lambda m, old, new: m.remember(new, replaces=old), [NEW]),
        (lambda m, old, new: m.reject(new), [OLD]),
        (lambda m, old, new: m.remember(new, distinct_from=old), [OLD]),
        (lambda m, old, new: m.forget(new), [OLD]),
    ],
)
def test_an_answer_closes_it_and_undo_opens_it_again(memory, answer, starts_with):
    old, new = ask(memory)
    answer(memory, old.id, new.id)
    assert questions(memory) == []
    assert [text for text in (OLD, NEW) if text in memory.context().text] == starts_with
    memory.undo()
    assert questions(memory) == [(new.id, [old.id])]


def test_repeating_the_older_or_correcting_the_newer_is_no_answer(memory, open_memory, repository):
    old, new = ask(memory)
    open_memory(repository, actor="codex/1").remember(OLD)
    newest = memory.remember("Dana signs off on spans", replaces=new.id)
    assert questions(memory) == [(newest.id, [old.id])]
    assert "Dana signs off" in memory.context().text


def test_an_agent_s_note_does_not_stand_among_pinned_rules(memory, open_memory, repository):
    old, new = ask(memory, open_memory(repository, actor="codex/1"), pin=True)
    assert memory.context().why == {old.id: "pinned", new.id: "newer notes, not yet reviewed"}


def test_the_newer_arrives_when_the_client_loads_the_older_itself(memory, repository):
    write(repository / "CLAUDE.md", f"- {OLD}\n")
    git(repository, "add", ".")
    memory.import_path(repository / "CLAUDE.md")
    memory.remember(NEW)
    said = memory.context(client="claude-code").text
    assert (OLD in said, NEW in said) == (False, True)


def test_a_project_s_question_about_a_global_rule_stays_in_that_project(memory, open_memory):
    _, new = ask(memory, scope="global")
    assert NEW in memory.context().text
    assert new.id not in open_memory().context().text
    open_memory().approve(new.id)
    assert (OLD in memory.context().text, OLD in open_memory().context().text) == (False, True)


@pytest.mark.parametrize("answer", ["approve", "reject"])
def test_a_shared_file_never_names_the_personal_memory_that_it_questions(team, answer):
    ann, _ = team
    old, new = ask(ann, newer_options={"vault": "team"})
    assert questions(ann) == [(new.id, [old.id])]
    assert NEW in ann.context().text
    getattr(ann, answer)(new.id)
    assert questions(ann) == []
    assert (OLD in ann.context().text) == (answer == "reject")
    assert old.id not in Path(new.path).read_text(encoding="utf-8")


def test_approving_does_not_publish_a_personal_memory(team):
    ann, _ = team
    old, new = ask(ann, vault="team")
    with pytest.raises(CarnetError, match=f"carnet move {new.id} --vault team"):
        ann.approve(new.id)
    ann.move(new.id, vault="team")
    assert ann.remember(new.id, replaces=old.id).superseded == [old.id]
