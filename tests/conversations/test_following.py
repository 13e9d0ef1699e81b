"""The daemon takes sessions in by itself, once the user has said so."""

import json
import os
import pty
from unittest.mock import patch

import pytest

from helpers import eventually, with_store, write
from transcripts import days_ago, said, transcript

pytestmark = pytest.mark.usefixtures("keywords_only")


def titles(memory):
    """Listing would take in the sessions itself, so this leaves that step out."""
    with patch("carnet.conversations.reading.read_followed", lambda _: []):
        return {talk.title for talk in memory.conversations(all_projects=True).conversations}


def test_the_daemon_takes_in_past_sessions_and_the_one_under_way(
    cli, memory, home, repository, tmp_path
):
    projects = home.parent / ".claude/projects/shop"
    transcript(projects / "past.jsonl", "Past")
    transcript(projects / "past/subagents/agent-1.jsonl", "Delegated")
    transcript(projects / "private.jsonl", "Private", cwd=repository)
    os.utime(transcript(projects / "old.jsonl", "Old"), (0, days_ago(400).timestamp()))
    live = transcript(tmp_path / "moved/live.jsonl", "Live")
    hook = ("hook", "stop", "--client", "claude-code")
    given = json.dumps({"session_id": "s", "transcript_path": str(live)}).encode()

    cli(*hook, input=given)
    cli("daemon", "stop")
    assert not (home / "state/conversations").exists()

    cli("conversations", "exclude", "shop")
    assert cli.json("conversations", "follow")["follow"] is True
    eventually(lambda: titles(memory) == {"Past"})
    cli(*hook, input=given)
    eventually(lambda: titles(memory) == {"Past", "Live"})


def test_without_a_daemon_a_recall_catches_up(cli, home):
    write(home / "config.toml", "[conversations]\nfollow = true\n")
    transcript(home.parent / ".claude/projects/a/a.jsonl", "The zebra host is heron")
    assert "heron" in cli("recall", "zebra host", env={"CARNET_DAEMON": 0})


@pytest.mark.parametrize("command", ["list", "lessons"])
def test_a_list_catches_up_or_says_that_sessions_are_being_read(
    cli, memory, home, monkeypatch, command
):
    monkeypatch.setenv("CARNET_DAEMON", "0")
    assert "conversations follow" in cli("conversations", command)
    cli("conversations", "follow")
    assert cli.json("conversations", command)["notes"] == []
    transcript(home.parent / ".claude/projects/a/a.jsonl", "Why is the zebra host slow?")

    def while_another_process_reads(store):
        store.archive.open(create=True)
        with store.archive.writers.held():
            return cli("conversations", command)

    assert "still being read" in with_store(memory, while_another_process_reads)
    listed = cli("conversations", command)
    assert ("zebra host" in listed, "still being read" in listed) == (True, False)


def test_once_it_is_off_nothing_more_is_read(memory, home):
    file = transcript(home.parent / ".claude/projects/a/a.jsonl", "Zebra one")
    memory.follow_conversations()
    eventually(lambda: titles(memory))
    memory.follow_conversations(False)
    transcript(file, "Zebra two")
    assert said(memory.recall("zebra", conversations=True)) == ["Zebra one"]


@pytest.mark.parametrize(("answer", "follow"), [("", True), ("n", False)])
@pytest.mark.slow
def test_setup_asks_once_and_yes_alone_does_not_turn_it_on(cli, monkeypatch, answer, follow):
    monkeypatch.setenv("CARNET_DAEMON", "0")

    def guided(typed):
        keyboard, terminal = pty.openpty()
        with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:
            keys.write(typed.encode())
            return cli.run("setup", "zed", input=None, stdin=stdin).stderr

    assert "Recommended: run `carnet conversations follow`" in cli("setup", "zed", "--yes")
    assert cli.json("conversations", "exclude")["follow"] is None
    assert "Keep your conversations?" in guided(f"\n{answer}\n")
    assert cli.json("conversations", "exclude")["follow"] is follow
    assert "Keep your conversations?" not in guided("\n")
    cli("setup", "--remove", "--yes")
    assert cli.json("conversations", "exclude")["follow"] is False


def test_a_recall_in_a_named_project_does_not_claim_what_it_takes_in(open_memory, home):
    write(home / "config.toml", "[conversations]\nfollow = true\n")
    transcript(home.parent / ".claude/projects/a/a.jsonl", "Zebra", cwd="/gone/notes")
    assert open_memory(project="shop").recall("zebra", conversations=True).passages == []
