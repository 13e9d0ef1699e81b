"""Transcripts of Codex's code mode and of opencode 2, in the shapes that the real ones write."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from carnet.clients.transcripts.files import read_file
from carnet.clients.transcripts.reading import Bookmark
from carnet.model.turns import Evidence, Turn
from helpers import write, write_lines
from transcripts import QUESTION, archived

pytestmark = pytest.mark.usefixtures("keywords_only")

ERROR = "Error: LEDGER_E4471 in row 12\n"
FAILURE = "$ sh export.sh\nfailed: Error: LEDGER_E4471 in row 12"
START = int(time.time() - 9000) * 1000


def found_in(path, kind):
    return [f for f in read_file(str(path), Bookmark(), evidence=True) if isinstance(f, kind)]


def rollout(folder, *payloads):
    header = {"type": "session_meta", "payload": {"id": "0f0e0d0c-0b0a-4908-8706-050403020100"}}
    kinds = {"item_completed": "event_msg"}
    rows = ({"type": kinds.get(p["type"], "response_item"), "payload": p} for p in payloads)
    return write_lines(folder / "rollout.jsonl", [header, *rows])


def completed(id, kind, **item):
    return {"type": "item_completed", "item": {"type": kind, "id": id} | item}


def executed(id, line="sh export.sh", shell=("/bin/bash", "-lc"), **more):
    item = {"command": [*shell, line], "aggregated_output": ERROR, "exit_code": 3} | more
    return completed(id, "CommandExecution", **item)


@pytest.mark.parametrize("shell", [("/bin/bash", "-lc"), ("pwsh.exe", "-NoProfile", "-Command")])
def test_what_a_codex_script_called_is_read(memory, tmp_path, shell):
    path = rollout(
        tmp_path,
        {"type": "custom_tool_call", "call_id": "1", "name": "exec", "input": "await run()"},
        executed("exec-1", shell=shell),
        completed("exec-2", "FileChange", changes={"/shop/a.py": {"move_path": "/shop/b.py"}}),
        completed("exec-3", "McpToolCall", server="carnet", tool="remember", arguments={}),
        executed("exec-4", shell=shell, exit_code=0),
        {"type": "custom_tool_call_output", "call_id": "1", "output": "Script completed"},
    )
    memory.add_conversations(path)
    calls = [FAILURE, "apply_patch /shop/a.py /shop/b.py", "$ carnet remember", "$ sh export.sh"]
    assert "\n".join(archived(memory)) == "\n".join(calls)


def test_a_direct_call_that_codex_records_both_ways_is_read_once(tmp_path):
    arguments, output = json.dumps({"cmd": "sh export.sh"}), "Process exited with code 3\n" + ERROR
    path = rollout(
        tmp_path,
        {"type": "function_call", "call_id": "1", "name": "exec_command", "arguments": arguments},
        executed("1"),
        {"type": "function_call_output", "call_id": "1", "output": output},
    )
    assert [turn.text for turn in found_in(path, Turn)] == ["$ sh export.sh", FAILURE]


@pytest.mark.parametrize(
    ("url", "folder"), [("file:///my%20shop", "/my shop"), ("file:///C:/shop", "C:/shop")]
)
def test_a_codex_script_s_command_shows_its_folder_and_its_credentials(tmp_path, url, folder):
    path = rollout(tmp_path, executed("exec-1", "cat .env", cwd=url, exit_code=0))
    assert [turn.details for turn in found_in(path, Turn)] == [f"path {folder}"]
    assert [found.text for found in found_in(path, Evidence) if found.is_credentials] == [ERROR]


TABLES_OF_1 = """
    CREATE TABLE session (id, parent_id, directory, revert);
    CREATE TABLE message (id, session_id, time_created, time_updated, data);
    CREATE TABLE part (id, message_id, data);
    INSERT INTO session VALUES ('s', NULL, '', NULL);"""
TABLES_OF_2 = """
    CREATE TABLE session_v2 (id, parent_id, directory, revert, fork_session_id, time_created);
    CREATE TABLE session_message (id, session_id, type, time_created, time_updated, data);
    CREATE TABLE session_part (message_id, ordinal, data);
    INSERT INTO session_v2 VALUES ('s', NULL, '', NULL, NULL, 0);"""


def change(path, sql="", messages=(), *, first=0, session="s"):
    """Run SQL on a database, and add messages, as (type, data), to opencode 2's table."""
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(sql)
        for n, (kind, data) in enumerate(messages, first):
            row = f"{session}{n}", session, kind, START + n * 100_000, json.dumps(data)
            database.execute("INSERT INTO session_message VALUES (?1, ?2, ?3, ?4, ?4, ?5)", row)
    return path


def said(text):
    return "user", {"text": text}


def replied(text):
    return "assistant", {"content": [{"type": "text", "text": text}]}


def called(name, input, **state):
    part = {"type": "tool", "id": "1", "name": name, "state": {"input": input} | state}
    return "assistant", {"content": [part]}


def refused(message):
    error = {"type": "permission.rejected", "message": message}
    return called("shell", {"command": "rm a"}, status="error", error=error)


@pytest.fixture
def database(tmp_path):
    return change(tmp_path / "opencode.db", TABLES_OF_2)


def test_opencode_2_s_words_calls_and_failures_are_read(database):
    content, missing = [{"type": "text", "text": ERROR}], {"message": "File not found"}
    messages = [
        said("Export it"),
        ("system", {"text": "The tools have changed"}),
        ("synthetic", {"text": "Continue"}),
        ("compaction", {"summary": "So far"}),
        called("shell", {"command": "sh export.sh"}, content=content, metadata={"exit": 3}),
        called("read", {"path": "a.py"}, status="error", error=missing),
        ("shell", {"command": "sh export.sh", "exit": 3, "output": {"output": ERROR}}),
        called("execute", {}, metadata={"toolCalls": [{"tool": "carnet.remember"}]}),
        called("question", {"questions": [QUESTION]}, metadata={"answers": [["SQLite"]]}),
        refused("Use trash"),
        refused("Permission denied: shell"),
        ("assistant", {"content": []}),
    ]
    part = json.dumps({"type": "text", "text": "Done"})
    change(database, f"INSERT INTO session_part VALUES ('s11', 0, '{part}')", messages)
    assert [turn.text for turn in found_in(database, Turn)] == [
        "Export it",
        *("$ sh export.sh", FAILURE, "read a.py", "read a.py\nfailed: File not found"),
        *("$ sh export.sh", FAILURE, "$ carnet remember", "> Which database?\nSQLite"),
        *("$ rm a", "Use trash", "$ rm a", "Done"),
    ]


@pytest.mark.parametrize("was_read", [True, False])
def test_a_database_that_opencode_2_upgraded_gives_nothing_twice(memory, tmp_path, was_read):
    path = change(
        tmp_path / "opencode.db",
        f"""{TABLES_OF_1}
        INSERT INTO message VALUES ('s0', 's', {START}, {START}, '{{"role": "user"}}');
        INSERT INTO part VALUES ('p', 's0', '{{"type": "text", "text": "Before"}}');""",
    )
    if was_read:
        memory.add_conversations(path)
    copy = said("Before\n\n[Attachment unavailable after migration: a.py (text/plain)]")
    memory.add_conversations(change(path, TABLES_OF_2, [copy, replied("Yes"), said("After")]))
    assert archived(memory) == ["Before", "Yes", "After"]


def test_what_opencode_2_undoes_leaves_the_archive(memory, database):
    def after(*changes, **options):
        memory.add_conversations(change(database, *changes, **options))
        return archived(memory)

    assert len(after("", [said("Hello"), replied("Hi"), said("Rewrite it"), replied("Oh")])) == 4
    assert after("""UPDATE session_v2 SET revert = '{"messageID": "s2"}'""") == ["Hello", "Hi"]
    assert len(after("UPDATE session_v2 SET revert = NULL")) == 4
    deletion = "DELETE FROM session_message WHERE id > 's1'"
    assert after(deletion, [said("Instead")], first=4) == ["Hello", "Hi", "Instead"]


def test_opencode_2_s_forks_and_subagents_repeat_nothing_as_the_user_s(memory, database):
    change(database, "", [said("Hello")])
    fork = f"INSERT INTO session_v2 VALUES ('fork', NULL, '', NULL, 's', {START + 1})"
    change(database, fork, [said("Hello"), said("Aside")], session="fork")
    subagent = "INSERT INTO session_v2 VALUES ('child', 's', '', NULL, NULL, 0)"
    memory.add_conversations(change(database, subagent, [said("A task")], session="child"))
    assert sorted(archived(memory)) == ["Aside", "Hello"]


def test_the_folder_that_an_opencode_2_session_left_counts_as_visited(database):
    moved = "location-switched", {"previous": {"location": {"directory": "/secret"}}}
    assert [turn.details for turn in found_in(change(database, "", [moved]), Turn)] == [
        "path /secret"
    ]


def test_a_compressed_rollout_in_a_folder_is_reported(cli, tmp_path):
    write(tmp_path / "sessions/rollout-1.jsonl.zst", b"\x28\xb5\x2f\xfd\x20\x00\x01\x00\x00")
    assert "rollout-1.jsonl.zst" in cli("conversations", "add", tmp_path / "sessions")
