"""Order needs less evidence than a flag, and whoever saves a memory can settle the doubt."""

from pathlib import Path

import pytest

from helpers import git, refused, seen_as, texts, write, write_lines

OLD, NEW = "The worker pool has 8 threads.", "The worker pool has 16 threads."


def flagged(reply):
    return [entry.text for entry in reply.results if "maybe-outdated" in entry.flags]


@pytest.mark.parametrize(
    "rules",
    [
        ("Never commit .env files", "Never commit .pem files"),
        ("Run make lint before pushing", "Run make test before pushing"),
        ("Don't use console.", "Don't use debugger."),
    ],
)
def test_rules_of_one_form_all_hold(memory, rules):
    for rule in rules:
        memory.remember(rule)
    for rule in rules:
        reply = memory.recall(rule)
        assert (texts(reply)[0], flagged(reply)) == (rule, [])
    assert memory.review().items == []


@pytest.mark.parametrize(
    ("older", "newer", "question"),
    [
        ("Ines owns the scheduler.", "Rafael owns the scheduler.", "who owns the scheduler?"),
        ("Docs are built with Sphinx.", "We switched to MkDocs for building docs.", "docs build"),
    ],
)
def test_of_two_on_one_subject_the_newer_comes_first(memory, older, newer, question):
    memory.remember(newer, date="2025-03-01")
    memory.remember(older, date="2025-01-01")
    assert texts(memory.recall(question)) == [newer, older]


def test_the_question_s_own_words_pick_the_older(memory):
    memory.remember("Ines owns the scheduler.", date="2025-01-01")
    memory.remember("Rafael owns the scheduler.", date="2025-03-01")
    assert texts(memory.recall("what does Ines own?"))[0] == "Ines owns the scheduler."


def test_a_project_s_change_of_mind_comes_before_the_global_rule(open_memory, repository):
    memory = open_memory(repository)
    older, newer = "No prefixes in commit messages", "We now use conventional commit prefixes"
    memory.remember(older, scope="global", type="preference", date="2025-01-01")
    memory.remember(newer, type="decision")
    assert texts(memory.recall("commit prefixes")) == [newer, older]
    assert texts(open_memory().recall("commit prefixes")) == [older]


def test_the_question_s_own_number_picks_the_older(memory):
    for port in range(8001, 8009):
        memory.remember(f"Port {port} is taken.")
    assert texts(memory.recall("is port 8002 free?"))[0] == "Port 8002 is taken."


@pytest.mark.parametrize("name", ["CLAUDE.md", "facts.jsonl"])
def test_lines_of_one_import_do_not_correct_each_other(memory, tmp_path, name):
    write(tmp_path / "CLAUDE.md", f"- {OLD}\n- {NEW}\n")
    write_lines(tmp_path / "facts.jsonl", [{"text": OLD}, {"text": NEW}])
    memory.import_path(tmp_path / name)
    reply = memory.recall("worker pool threads")
    assert all(line in "".join(texts(reply)) for line in (OLD, NEW))
    assert flagged(reply) == []


def test_an_agent_is_told_the_call_that_settles_it(memory):
    old = memory.remember(OLD)
    agent = seen_as(memory, actor="claude-code")
    new = agent.remember(NEW)
    [note] = [note for note in new.notes if "still hold" in note]
    for part in (f"text={new.id}", f"replaces={old.id}", f"distinct_from={old.id}"):
        assert part in note


def test_an_id_stands_for_the_text_that_replaces(memory):
    old, new = memory.remember(OLD, key="pool.size"), memory.remember(NEW)
    settled = memory.remember(new.id, replaces=old.id)
    assert (settled.id, settled.superseded) == (new.id, [old.id])
    assert [(entry.text, entry.key) for entry in memory.recall("pool").results] == [
        (NEW, "pool.size")
    ]
    with refused("outdated"):
        memory.remember(old.id, replaces=new.id)


def test_both_are_true_syncs_and_is_not_asked_again(pair):
    one, other = pair
    old, new = one.remember(OLD), one.remember(NEW)
    assert flagged(one.recall("worker pool")) == [OLD]
    assert one.remember(new.id, distinct_from=old.id).id == new.id
    one.sync()
    other.sync()
    for machine in pair:
        reply = machine.recall("worker pool")
        assert (sorted(texts(reply)), flagged(reply)) == (sorted([OLD, NEW]), [])
        assert machine.review().items == []
    assert not any("still hold" in note for note in other.remember(NEW).notes)


def test_approving_a_correction_passes_on_the_key_and_tags(memory):
    memory.remember(OLD, key="pool.size", tag="capacity")
    memory.remember(NEW)
    [item] = memory.review().items
    memory.approve(item.id)
    [entry] = memory.recall("worker pool").results
    assert (entry.text, entry.key, entry.tags) == (NEW, "pool.size", ["capacity"])


def test_a_memory_is_found_by_the_words_given_with_it(memory):
    text, question = "Ring Priya twice, then the duty phone", "how do I escalate an incident?"
    memory.remember(text)
    assert all("weak" in entry.flags for entry in memory.recall(question).results)
    memory.remember(text, find_by="Escalating an incident")
    reply = memory.recall(question)
    assert (reply.status, texts(reply), reply.results[0].flags) == ("ok", [text], [])


def test_a_mistyped_id_retires_nothing(memory):
    old, new = memory.remember(OLD), memory.remember(NEW)
    for slip in ("7k2m9x4qwe1z", "[7K2M9X4QWE1]"):
        with refused("not_found"):
            memory.remember(slip, replaces=old.id)
    assert memory.remember(new.id[:7], replaces=old.id).id == new.id
    assert memory.remember("postgresql16", replaces=new.id).status == "superseded"


def test_a_verdict_moves_nothing(open_memory, repository):
    memory = open_memory(repository)
    old, new = memory.remember(OLD), memory.remember(NEW)
    with refused("invalid"):
        memory.remember(new.id, replaces=old.id, scope="global")
    assert memory.remember(new.id, replaces=old.id, scope="project").superseded == [old.id]


@pytest.mark.parametrize("filter", [{"type": "decision"}, {"tag": "pool"}, {"until": "2025-02-01"}])
def test_a_filter_keeps_a_correction_out_and_the_flag_on(memory, filter):
    memory.remember(OLD, type="decision", tag="pool", date="2025-01-10")
    memory.remember(NEW, type="fact", date="2025-03-10")
    reply = memory.recall("worker pool threads", **filter)
    assert texts(reply) == flagged(reply) == [OLD]


def test_the_month_in_the_question_picks_the_older(memory):
    memory.remember(OLD, date="2025-01-10")
    memory.remember(NEW, date="2025-03-10")
    assert texts(memory.recall("worker pool threads in January 2025")) == [OLD, NEW]
    assert texts(memory.recall("worker pool threads in March 2025")) == [NEW, OLD]


def test_an_unmerged_branch_corrects_nothing_elsewhere(open_memory, repository):
    memory = open_memory(repository)
    git(repository, "commit", "--allow-empty", "-m", "Begin")
    memory.remember(OLD)
    git(repository, "checkout", "-b", "bigger")
    memory.remember(NEW, this_branch=True)
    assert flagged(memory.recall("worker pool")) == [OLD]
    git(repository, "checkout", "-")
    assert flagged(open_memory(repository).recall("worker pool")) == []


def test_the_flag_outlasts_many_confirmations(memory):
    memory.remember(OLD)
    new = memory.remember(NEW)
    for round in range(12):
        memory.edit(new.id, tag=f"round-{round}")
        assert flagged(memory.recall("worker pool")) == [OLD]


def test_copies_in_other_projects_do_not_hide_a_correction(open_memory, tmp_path):
    for n in range(10):
        git(tmp_path, "init", f"other-{n}")
        git(tmp_path / f"other-{n}", "remote", "add", "origin", f"git@example.org:o/p{n}.git")
        memory = open_memory(tmp_path / f"other-{n}")
        memory.remember(NEW if n < 9 else OLD)
    memory.remember(NEW)
    assert flagged(memory.recall("worker pool")) == [OLD]


def test_approving_an_agent_s_verdict_passes_on_the_key_and_tags(memory):
    old = memory.remember(OLD, key="pool.size", tag="capacity")
    memory.confirm(old.id)
    agent = seen_as(memory, actor="claude-code")
    asked = agent.remember(agent.remember(NEW).id, replaces=old.id)
    assert asked.status == "pending"
    assert not any("still hold" in note for note in asked.notes)
    memory.approve(old.id)
    [entry] = memory.recall("worker pool").results
    assert (entry.text, entry.key, entry.tags) == (NEW, "pool.size", ["capacity"])


def test_an_exception_is_not_asked_about_again(open_memory, repository):
    memory = open_memory(repository)
    old, new = memory.remember(OLD, scope="global"), memory.remember(NEW)
    assert memory.remember(new.id, replaces=old.id).overrides == [old.id]
    assert not any("still hold" in note for note in memory.remember(NEW).notes)


def test_a_shared_file_names_no_personal_memory(memory, tmp_path):
    git(tmp_path, "init", "--bare", "team.git")
    memory.add_vault("team", str(tmp_path / "team.git"))
    old, new = memory.remember(OLD), memory.remember(NEW, vault="team")
    assert any("forget it" in note for note in new.notes)
    memory.remember(new.id, distinct_from=old.id)
    assert old.id not in Path(new.path).read_text()
    assert flagged(memory.recall("worker pool")) == []


def test_the_words_to_find_it_by_can_be_edited_and_are_few(memory):
    text, question = "Ring Priya twice, then the duty phone", "how do I escalate an incident?"
    saved = memory.remember(text, find_by="Escalating an incident")
    memory.edit(saved.id, find_by="")
    assert all("weak" in entry.flags for entry in memory.recall(question).results)
    with refused("too_large"):
        memory.remember(text, find_by=[f"question {n}" for n in range(9)])
