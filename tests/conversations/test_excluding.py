"""The ways in which a session can touch an excluded repository without running in it."""

import hashlib
import json
import sqlite3
from contextlib import closing

import pytest

from carnet.conversations import intake
from helpers import all_bytes, make_repository, write, write_lines
from transcripts import Ran, row, said, transcript

pytestmark = pytest.mark.usefixtures("keywords_only")

RULE = "Never use zanzibar."
PARENT, CHILD, GRANDCHILD = (f"{digit * 8}-0000-4000-8000-{'0' * 12}" for digit in "123")


@pytest.fixture
def client(tmp_path):
    return make_repository(tmp_path / "work/client", "git@example.com:one/client.git")


def found(memory, **options):
    return said(memory.recall("zanzibar", conversations=True, **options))


def call(name, **arguments):
    return row("assistant", [{"type": "tool_use", "name": name, "input": arguments}])


def claude_code(folder, cwd, path):
    transcript(folder / "a/subagents/a.jsonl", "Look", call("Read", file_path=path), cwd=cwd)
    return transcript(folder / "a.jsonl", RULE, cwd=cwd)


def claude_code_in_one_file(folder, cwd, path):
    delegated = call("Read", file_path=path) | {"isSidechain": True}
    return transcript(folder / "a.jsonl", RULE, delegated, cwd=cwd)


def codex(folder, cwd, path):
    def rollout(day, id, parent, kind, payload):
        source = {"subagent": {"thread_spawn": {"parent_thread_id": parent}}} if parent else "cli"
        rows = [("session_meta", {"id": id, "cwd": cwd, "source": source}), (kind, payload)]
        file = folder / f"sessions/2026/01/0{day}/rollout-2026-01-0{day}-{id}.jsonl"
        return write_lines(file, [{"type": type, "payload": own} for type, own in rows])

    running = {"type": "function_call", "arguments": json.dumps({"cmd": f"cat {path}"})}
    rollout(3, GRANDCHILD, CHILD, "response_item", running)
    rollout(2, CHILD, PARENT, "event_msg", {"type": "user_message", "message": "Look"})
    return rollout(1, PARENT, None, "event_msg", {"type": "user_message", "message": RULE})


def gemini(folder, cwd, path):
    write(folder / ".project_root", cwd)
    reading = {"name": "read_file", "args": {"file_path": path}, "status": "success"}
    header = {"sessionId": CHILD, "projectHash": "0", "kind": "subagent"}
    rows = [header, {"type": "gemini", "toolCalls": [reading]}]
    write_lines(folder / f"chats/{PARENT}/{CHILD}.jsonl", rows)
    rows = [{"sessionId": PARENT, "projectHash": "0"}, {"type": "user", "content": RULE}]
    return write_lines(folder / f"chats/session-1-{PARENT[:8]}.jsonl", rows)


def copilot(folder, cwd, path):
    reading = {"toolName": "view", "arguments": {"path": path}}
    rows = [
        {"type": "session.start", "data": {"sessionId": PARENT, "context": {"cwd": cwd}}},
        {"type": "user.message", "data": {"content": RULE}},
        {"type": "tool.execution_start", "agentId": "2", "data": reading},
    ]
    return write_lines(folder / "events.jsonl", rows)


def cursor(folder, cwd, path):
    slug = "".join(c if c.isalnum() else "-" for c in cwd).strip("-")
    folder = folder / f"{slug}/agent-transcripts/{PARENT}"
    reading = {"role": "assistant", "message": call("Read", path=path)["message"]}
    write_lines(folder / f"subagents/{CHILD}.jsonl", [reading])
    return write_lines(folder / f"{PARENT}.jsonl", [{"role": "user", "message": {"content": RULE}}])


def opencode(folder, cwd, path):
    reading = {"type": "tool", "tool": "read", "state": {"input": {"filePath": path}}}
    parts = {PARENT: {"type": "text", "text": RULE}, GRANDCHILD: reading}
    folder.mkdir()
    with closing(sqlite3.connect(folder / "opencode.db")) as database, database:
        database.executescript(
            "CREATE TABLE session (id, parent_id, directory); CREATE TABLE part (id, message_id,"
            " data); CREATE TABLE message (id, session_id, time_created, time_updated, data)"
        )
        sessions = (PARENT, None, cwd), (CHILD, PARENT, cwd), (GRANDCHILD, CHILD, cwd)
        database.executemany("INSERT INTO session VALUES (?, ?, ?)", sessions)
        for id, part in parts.items():
            sql = """INSERT INTO message VALUES (?1, ?1, NULL, 1, '{"role": "user"}')"""
            database.execute(sql, (id,))
            database.execute("INSERT INTO part VALUES (?1, ?1, ?2)", (id, json.dumps(part)))
    return folder / "opencode.db"


CLIENTS = [claude_code, claude_code_in_one_file, codex, gemini, copilot, cursor, opencode]


@pytest.mark.parametrize("session", CLIENTS)
def test_a_session_whose_subagent_went_there_stays_out_until_that_is_undone(
    memory, home, repository, client, tmp_path, session
):
    memory.exclude_conversations(str(client))
    file = session(tmp_path / "in", str(repository), str(client / "a.py"))
    assert "that you had excluded" in memory.add_conversations(file).notes[0]
    assert memory.capture(file).turns == memory.capture(tmp_path / "in").turns == 0
    assert b"zanzibar" not in all_bytes(home)

    memory.exclude_conversations(str(client), remove=True)
    assert memory.add_conversations(file).passages == 1
    memory.exclude_conversations("client")
    assert found(memory, all_projects=True) == []


@pytest.mark.parametrize("way", ["one batch", "many batches", "two runs"])
def test_what_was_read_before_the_subagent_s_file_goes_too(
    memory, home, repository, client, tmp_path, monkeypatch, way
):
    memory.exclude_conversations("client")
    if way == "many batches":
        monkeypatch.setattr(intake, "_BATCH_CHARS", 1)
    file = transcript(tmp_path / "in/a.jsonl", RULE, cwd=repository)
    if way == "two runs":
        memory.add_conversations(file)
    transcript(tmp_path / "in/a/subagents/a.jsonl", f"Look at {client}", cwd=repository)
    memory.add_conversations(tmp_path / "in")
    assert b"zanzibar" not in all_bytes(home)
    memory.exclude_conversations("client", remove=True)
    assert memory.add_conversations(tmp_path / "in").passages == 1


def test_a_subagent_elsewhere_does_not_move_its_session(open_memory, repository, client, tmp_path):
    transcript(tmp_path / "a/subagents/a.jsonl", Ran("make"), cwd=client)
    memory = open_memory(repository)
    memory.add_conversations(transcript(tmp_path / "a.jsonl", RULE, cwd=repository))
    assert [talk.project for talk in memory.conversations().conversations] == ["shop"]


@pytest.mark.parametrize(
    "turn",
    [
        lambda path: call("exec_command", cmd="ls", workdir=path),
        lambda path: call("list_directory", dir_path=path),
        lambda path: call("read_many_files", include=[f"{path}/*.py"]),
        lambda path: call("Glob", pattern=f"{path}/**/*.py"),
        lambda path: Ran(f"{'true; ' * 100} cat {path}/a.py"),
        lambda path: Ran(f"python <<END\nprint(open('{path}/a.py').read())\nEND"),
    ],
    ids=["working folder", "folder", "list", "pattern", "long command", "here-document"],
)
def test_a_path_counts_in_the_parts_of_a_call_that_are_not_stored(
    memory, repository, client, tmp_path, turn
):
    memory.exclude_conversations("client")
    file = transcript(tmp_path / "a.jsonl", "Go", turn(str(client)), RULE, cwd=repository)
    assert memory.add_conversations(file).passages == 1


def test_a_path_counts_in_a_conversation_that_has_no_folder(memory, client, tmp_path):
    memory.exclude_conversations("client")
    transcript(tmp_path / "in/a.jsonl", f"Why does {client}/a.py need zanzibar?")
    transcript(tmp_path / "in/b.jsonl", RULE)
    memory.add_conversations(tmp_path / "in")
    assert found(memory) == [RULE]


def old_gemini_chat(folder, cwd):
    hashed = hashlib.sha256(str(cwd).encode()).hexdigest()
    chat = {"sessionId": hashed, "projectHash": hashed}
    chat["messages"] = [{"type": "user", "content": RULE}]
    return write(folder / f"{hashed}/chats/session-1.json", json.dumps(chat, indent=2))


@pytest.mark.parametrize("folder", ["", "src"])
@pytest.mark.parametrize("is_by_name", [False, True])
def test_an_old_gemini_chat_of_an_excluded_repository_stays_out(
    memory, home, client, tmp_path, folder, is_by_name
):
    memory.exclude_conversations("client" if is_by_name else str(client))
    file = old_gemini_chat(tmp_path, client / folder)
    assert memory.add_conversations(file).notes[0].startswith("Left out 1 conversation")
    assert memory.capture(file).turns == 0
    assert b"zanzibar" not in all_bytes(home)


def test_an_old_gemini_chat_answers_only_in_its_own_project(
    memory, open_memory, repository, client, tmp_path
):
    memory.add_conversations(old_gemini_chat(tmp_path, client))
    inside = open_memory(client)
    assert (found(inside), found(open_memory(repository))) == ([RULE], [])
    memory.exclude_conversations(str(repository))
    assert found(inside) == [RULE]
    memory.exclude_conversations(str(client))
    assert found(inside, all_projects=True) == []
    assert memory.forget_conversations(project=str(client)).passages == 1


def test_an_archive_of_version_1_learns_where_its_subagents_went(
    memory, open_memory, home, repository, client, tmp_path
):
    file = claude_code(tmp_path / "in", str(repository), str(client / "a.py"))
    memory.add_conversations(file)
    memory.close()
    with closing(sqlite3.connect(home / "state/conversations/archive.sqlite")) as database:
        database.executescript("DELETE FROM visits; UPDATE files SET is_unscreened = 1")
    memory = open_memory()
    assert memory.add_conversations(file).passages == 0
    assert "1 excluded conversation" in memory.exclude_conversations("client").notes[0]
