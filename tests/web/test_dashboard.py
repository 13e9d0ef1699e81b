"""What the dashboard's pages rest on, without a browser."""

import json
from datetime import date
from pathlib import Path

import pytest

from carnet.model.memory import title_of
from carnet.model.results import render
from carnet.web.markup import difference
from helpers import git, seen_as, write
from machines import Machine, bare_remote

pytestmark = pytest.mark.usefixtures("keywords_only")


def ask(memory, operation, **arguments):
    return getattr(memory._asking, operation)(**arguments)


def test_a_new_text_is_without_the_old_one_s_summary_confirmations_and_staleness(memory, vault):
    fields = (
        "description: About 30\nstale_after: 2020-01-01\nverified: [{by: 'human:bo'}, {by: codex}]"
    )
    file = write(vault / "global/timeout.md", f"---\n{fields}\n---\nThe timeout is 30 seconds")
    [old] = memory.list().memories
    assert old.flags == ["stale"]
    memory.edit(old.id, "The timeout is 45 seconds")
    assert memory.list().memories[0].flags == []
    assert not [word for word in ("About", "human:bo", "codex") if word in file.read_text()]
    assert seen_as(memory, actor="codex/1").forget(old.id).status == "pending"


def test_an_edit_keeps_a_review_date_that_is_yet_to_come(memory):
    saved = memory.remember("The freeze holds", stale_after=date(2999, 3, 1))
    memory.edit(saved.id, "The freeze holds for all teams")
    assert "2999-03-01" in Path(saved.path).read_text()


def test_history_follows_a_memory_through_its_moves(tmp_path):
    memory = Machine(tmp_path / "one")
    id = memory.remember("Port 1").id
    for n in (2, 3):
        memory.move(id, topic=f"topic-{n}")
        memory.edit(id, f"Port {n}")
    shown = ask(memory, "memory_page", id=id).wordings
    assert [(own.text, own.how) for own in shown] == [
        ("Port 3", "edited"),
        ("Port 2", "edited"),
        ("Port 1", "written"),
    ]
    memory.close()


def test_a_machine_that_only_reads_is_seen_to_sync_and_adds_no_commit(tmp_path):
    remote = bare_remote(tmp_path / "remote.git")
    with Machine(tmp_path / "desk") as desk, Machine(tmp_path / "ana's.laptop") as laptop:
        desk.remember("Use tabs")
        desk.sync(remote=remote)
        tip = git(remote, "rev-parse", "main")
        laptop.sync(remote=remote)
        assert [name for name, _ in ask(laptop, "overview_page").machines] == ["desk"]
        # As if an hour had passed.
        git(desk.vault, "update-ref", "-d", "refs/carnet/machines/desk")
        desk.sync()
        assert [name for name, _ in ask(desk, "overview_page").machines] == ["ana's.laptop"]
        assert git(remote, "rev-parse", "main") == tip


def test_a_change_at_the_end_of_a_long_text_is_shown():
    words = "word " * 5000
    shown = difference(f"{words}old", f"{words}<new>")
    assert shown.endswith("<del>old</del> <ins>&lt;new&gt;</ins> ")
    assert "4,940 words unchanged" in shown


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("**Why:** it is slow", "Why: it is slow"),
        ("Lint src/** and **/*.py", "Lint src/** and **/*.py"),
    ],
)
def test_a_title_loses_bold_and_keeps_a_glob(text, title):
    assert title_of(text) == title


@pytest.mark.parametrize(
    ("client", "actor"),
    [
        ("vscode", "Visual-Studio-Code/1"),
        ("cursor", "cursor-vscode/1"),
        ("codex", "codex-mcp-client/1"),
    ],
)
def test_a_session_has_its_compaction_and_each_reply(open_memory, repository, cli, client, actor):
    sent = json.dumps({"session_id": "one", "cwd": str(repository)}).encode()
    for _ in range(2):
        cli("hook", "start", "--client", client, input=sent)
    memory = open_memory(repository)
    assert [own.project for own in ask(memory, "sessions_page").sessions] == ["shop"]

    memory.handoff({"goal": "Export the ledger", "next_step": "Add the column"})
    agent = seen_as(memory, actor=actor)
    replies = [agent.recall("ledger"), agent.resume(), agent.query("what about the ledger?")]
    [session] = ask(memory, "sessions_page").sessions
    moments = ask(memory, "session_page", id=session.id).moments
    assert [own.event for own in moments] == ["start", "again", "recall", "resume", "query"]
    assert session.asked_tokens == sum(-(-len(render(own).encode()) // 4) for own in replies)
