"""The user's answers and rewinds in Codex's and opencode's transcripts."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from helpers import write_lines
from transcripts import QUESTION, archived, clock, follow_rows

pytestmark = pytest.mark.usefixtures("keywords_only")

THREAD = "0f0e0d0c-0b0a-4908-8706-050403020100"
ANSWERED = "> Which database?\nPostgres\n> For many writers\nVersion 16"
PROMPT = "Rewrite the whole parser"


def item(**payload):
    return {"type": "response_item", "payload": payload}


def exchange(prompt, reply):
    yield {"type": "event_msg", "payload": {"type": "task_started"}}
    yield item(type="message", role="user", content=[{"type": "input_text", "text": prompt}])
    yield {"type": "event_msg", "payload": {"type": "user_message", "message": prompt}}
    yield item(type="message", role="assistant", content=[{"type": "output_text", "text": reply}])


def rollout(*rows, ordinal=0, second=0, **header):
    rows = [{"type": "session_meta", "payload": {"id": THREAD} | header}, *rows]
    return [
        {"ordinal": ordinal + n, "timestamp": clock(second + n)} | own for n, own in enumerate(rows)
    ]


def test_an_answer_to_codex_is_kept_with_its_question(memory, tmp_path):
    given = {"database": {"answers": ["Postgres (Recommended)", "user_note: Version 16"]}}
    arguments = json.dumps({"questions": [QUESTION]})
    rows = rollout(
        item(type="function_call", name="request_user_input", call_id="1", arguments=arguments),
        item(type="function_call_output", call_id="1", output=json.dumps({"answers": given})),
        item(type="function_call_output", call_id="2", output=json.dumps({"answers": given})),
    )
    follow_rows(memory, tmp_path / "rollout.jsonl", rows)
    assert archived(memory) == [ANSWERED]


def test_codex_s_rollback_takes_turns_back_and_the_same_prompt_counts_again(memory, tmp_path):
    rollback = {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 2}}
    rewound = [*exchange(PROMPT, "Broke it"), *exchange("Oh no", "Sorry")]
    rows = rollout(*exchange("Hello", "Hi"), *rewound, rollback, *exchange(PROMPT, "Done"))
    follow_rows(memory, tmp_path / "rollout.jsonl", rows)
    assert archived(memory) == ["Hello", "Hi", PROMPT, "Done"]


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
def test_codex_s_revert_goes_on_in_a_new_file_and_a_fork_takes_nothing_back(
    memory, tmp_path, order
):
    after = {"ordinal": 5, "history_base": {"thread_id": THREAD, "end_ordinal_exclusive": 5}}
    files = {
        f"1-{THREAD}": rollout(*exchange("Hello", "Hi"), *exchange(PROMPT, "Broke it")),
        "2-fork": rollout(
            *exchange("Aside", "Fine"), **after, second=20, id="fork", forked_from_id=THREAD
        ),
        f"3-{THREAD}_next": rollout(*exchange(PROMPT, "Done"), **after, second=40),
    }
    paths = [write_lines(tmp_path / f"rollout-{name}.jsonl", rows) for name, rows in files.items()]
    for path in paths[::order]:
        memory.add_conversations(path)
        if (path, order) == (paths[1], 1):
            assert "Broke it" in archived(memory)
    assert sorted(archived(memory)) == sorted(["Hello", "Hi", "Aside", "Fine", PROMPT, "Done"])


@pytest.fixture
def opencode(memory, tmp_path):
    """A function that adds messages to a session, runs SQL, and then returns what is archived."""
    path, start = tmp_path / "opencode.db", int(time.time() - 9000) * 1000

    def change(messages, sql=""):
        with closing(sqlite3.connect(path)) as database, database:
            database.executescript(sql)
            for n, part in messages.items():
                part = {"type": "text", "text": part} if isinstance(part, str) else part
                role = json.dumps({"role": ("user", "assistant")[n % 2]})
                given = str(n), start + n * 100_000, role
                database.execute("INSERT INTO message VALUES (?1, 's', ?2, ?2, ?3)", given)
                database.execute("INSERT INTO part VALUES (?1, ?1, ?2)", (str(n), json.dumps(part)))
        memory.add_conversations(path)
        return archived(memory)

    change(
        {},
        "CREATE TABLE session (id, parent_id, directory, revert);"
        "CREATE TABLE part (id, message_id, data);"
        "CREATE TABLE message (id, session_id, time_created, time_updated, data);"
        "INSERT INTO session VALUES ('s', NULL, '', NULL)",
    )
    return change


def test_opencode_s_answers_and_refusals_are_the_user_s(opencode):
    asked = {
        "input": {"questions": [QUESTION]},
        "metadata": {"answers": [["Postgres (Recommended)", "Version 16"]]},
    }
    error = (
        "The user rejected permission to use this specific tool call with the following feedback"
    )
    refused = {"status": "error", "input": {"command": "rm a"}, "error": f"{error}: Use trash"}
    parts = {
        1: {"type": "tool", "tool": "question", "state": asked},
        3: {"type": "tool", "tool": "bash", "state": refused},
    }
    assert opencode(parts) == [ANSWERED, "$ rm a", "Use trash"]


UNDO = """UPDATE session SET revert = '{"messageID": "2"}';"""
REDO = "UPDATE session SET revert = NULL;"
TURNS = ["Hello", "Hi", PROMPT, "Broke it"]


def test_what_opencode_undoes_leaves_and_what_it_redoes_returns(opencode):
    assert opencode(dict(enumerate(TURNS))) == TURNS
    assert opencode({}, UNDO) == TURNS[:2]
    assert opencode({}, REDO) == TURNS


def test_an_undo_that_opencode_has_already_carried_out_shows_as_a_gap(opencode):
    opencode(dict(enumerate(TURNS)))
    assert opencode({4: "Instead"}, "DELETE FROM message WHERE id > '1'") == [*TURNS[:2], "Instead"]
