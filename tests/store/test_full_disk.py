"""On a full disk every read works, whatever state the index is in, and a write loses nothing."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from helpers import CARNET, agent, call, git, write
from small_disk import small_disk

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]

RULE = "Deploys go through staging first"
BY_HAND = "The walrus owns the pager"


@pytest.fixture
def disk(tmp_path, home, memory, monkeypatch):
    """It holds a home with a rule and a handoff."""
    memory.remember(RULE, type="convention")
    memory.handoff({"goal": "Move the ledger", "next_step": "Backfill March"})
    memory.close()
    with small_disk(tmp_path / "disk") as disk:
        shutil.copytree(home, disk.outside / "home")
        monkeypatch.setenv("CARNET_HOME", str(disk.path / "home"))
        yield disk
        # A hook may have started one inside the namespace, where `stop_daemons` cannot reach it.
        subprocess.run([*CARNET, "daemon", "stop"], capture_output=True, check=False)


def index_of(disk):
    return next(disk.outside.glob("home/cache/index-*.sqlite"))


def edit_by_hand(disk):
    write(disk.outside / "home/vault/global/pager.md", BY_HAND)


def hook(cli, event, **given):
    return cli("hook", event, "--client", "codex", input=json.dumps(given).encode())


def test_every_read_sees_a_file_that_the_index_has_no_room_for(disk, cli):
    cli("list")
    edit_by_hand(disk)
    disk.leave(0)
    (found,) = cli.json("recall", "walrus")["results"]
    assert BY_HAND in cli("browse", found["id"])
    assert BY_HAND in cli("list")
    assert RULE in cli("context")
    assert "Backfill March" in cli("resume")
    assert RULE in hook(cli, "start")
    assert BY_HAND in hook(cli, "prompt", prompt="Does the walrus own the pager?")


def test_a_reminder_that_cannot_be_noted_is_not_given(disk, cli, tmp_path):
    shutil.rmtree(next(disk.outside.glob("home/vault/**/*handoffs")))
    transcript = str(write(tmp_path / "busy.jsonl", '{"type": "tool_use"}\n' * 20))
    disk.leave(0)
    assert hook(cli, "stop", transcript_path=transcript) == ""
    disk.empty()
    assert "handoff tool" in hook(cli, "stop", transcript_path=transcript)


def lose_the_index(disk):
    shutil.rmtree(disk.outside / "home/cache")


def damage_the_index(disk):
    index_of(disk).write_bytes(b"Not a database" * 100)


def leave_only_a_log(disk):
    crash = (
        "import os, sqlite3, sys; index = sqlite3.connect(sys.argv[1], isolation_level=None);"
        "index.execute('UPDATE totals SET sections = sections + 1'); os._exit(0)"
    )
    subprocess.run([*CARNET[:-3], sys.executable, "-c", crash, inside(disk)], check=True)
    index_of(disk).with_suffix(".sqlite-shm").unlink()


def inside(disk):
    return disk.path / index_of(disk).relative_to(disk.outside)


def interrupt_a_sync(disk):
    vault = disk.outside / "home/vault"
    edit_by_hand(disk)
    copy = shutil.copytree(vault, disk.path.parent / "copy")
    git(copy, "add", "-A")
    git(copy, "commit", "-m", "From another machine")
    shutil.copytree(copy / ".git/objects", vault / ".git/objects", dirs_exist_ok=True)
    (vault / "global/pager.md").unlink()
    write(vault / ".git/carnet/checkout", " ".join(git(copy, "rev-parse", "@", "@~").split()))


@pytest.mark.parametrize(
    ("mishap", "kilobytes"),
    [
        (lose_the_index, 0),
        (lose_the_index, 64),
        (lose_the_index, 280),
        (damage_the_index, 0),
        (leave_only_a_log, 0),
        (interrupt_a_sync, 0),
        # Room for SQLite's shared memory, and not for its log.
        (edit_by_hand, 40),
    ],
)
def test_recall_works_in_any_state_of_the_index(disk, cli, mishap, kilobytes):
    mishap(disk)
    disk.leave(kilobytes)
    assert RULE in cli("recall", "staging")
    disk.empty()
    assert RULE in cli("recall", "staging")


def test_recall_by_meaning_embeds_what_it_has_no_room_to_keep(disk, cli, monkeypatch):
    cli("list")
    monkeypatch.delenv("CARNET_EMBEDDING_MODEL")
    disk.leave(0)
    reply = cli.json("recall", "how do we release to production?")
    assert (reply["results"][0]["text"], reply["notes"]) == (RULE, [])


def test_writes_are_refused_by_cause_and_change_nothing(disk, cli, tmp_path):
    (rule,) = cli.json("list")["memories"]
    edit_by_hand(disk)
    disk.leave(0)
    for command in [
        ("remember", "Refused"),
        ("remember", "Refused", "--replaces", rule["id"]),
        ("forget", rule["id"]),
        ("forget", "--purge", "--yes", rule["id"]),
        ("import", write(tmp_path / "note.md", "Refused")),
        ("reindex",),
    ]:
        error = cli.json(*command, code=1)["error"]
        assert (error["code"], "free space" in error["message"]) == ("storage", True), command
    disk.empty()
    assert {memory["text"] for memory in cli.json("list")["memories"]} == {RULE, BY_HAND}
    assert cli.json("doctor")["ok"]


@pytest.mark.anyio
async def test_a_server_reads_on_as_the_disk_fills_and_returns_to_it(disk, tmp_path):
    disk.leave(0)
    async with agent() as client:
        assert "free space" in await call(client, "remember", failing=True, text="Refused")
        assert "Backfill March" in await call(client, "resume")
        disk.empty()
        assert RULE in await call(client, "recall", query="staging")
        edit_by_hand(disk)
        disk.leave(0)
        assert BY_HAND in await call(client, "recall", query="walrus")
        disk.empty()
        await call(client, "remember", text="Room again")
    for file in disk.outside.glob("home/cache/index-*"):
        shutil.copy(file, tmp_path)
    with closing(sqlite3.connect(tmp_path / index_of(disk).name)) as index:
        kept = {text for (text,) in index.execute("SELECT text FROM sections")}
    assert kept == {RULE, BY_HAND, "Room again"}
