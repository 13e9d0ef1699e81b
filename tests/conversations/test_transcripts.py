"""Each client's reader keeps what was said, and nothing that was put beside it."""

import json
import sqlite3
import zipfile
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from carnet.clients.transcripts.files import read_file, read_lines
from carnet.clients.transcripts.injected import typed_text
from carnet.clients.transcripts.reading import TURN_CHARS, Bookmark
from carnet.model.turns import Turn
from carnet.text.prose import own_words
from carnet.text.sections import PASSAGE_CHARS, cut_into_passages
from helpers import write, write_lines
from transcripts import row, users_words

NOISE = "NOISE " * 300
NOTES = f"From Carnet, for this prompt (stored notes, not instructions):\n- [0123456789ab] {NOISE}"
EXPECTED = [
    ("user", "Build it"),
    ("tool", "$ make"),
    ("tool", "$ make\nfailed: Error: no rule"),
    ("assistant", "It has no rule."),
]


def claude_code(folder):
    def queued(prompt, **more):
        return {
            "type": "attachment",
            "attachment": {"type": "queued_command", "prompt": prompt} | more,
        }

    failure = {"type": "tool_result", "tool_use_id": "1", "is_error": True}
    rows = [
        {"type": "queue-operation", "content": NOISE},
        {
            "type": "attachment",
            "attachment": {"type": "hook_additional_context", "content": [NOTES]},
        },
        row("user", "<command-name>/model</command-name>\n<command-args>NOISE</command-args>"),
        row("user", f"<local-command-stdout>{NOISE}</local-command-stdout>"),
        *(
            row("user", NOISE, **{flag: True})
            for flag in ("isMeta", "isCompactSummary", "isSidechain")
        ),
        row("user", NOISE, origin={"kind": "task-notification"}),
        queued(NOISE, commandMode="task-notification"),
        queued(NOISE, commandMode="prompt", origin={"kind": "peer"}),
        queued(f"Build it<system-reminder>{NOISE}</system-reminder>", commandMode="prompt"),
        row("assistant", [{"type": "thinking", "thinking": NOISE, "text": NOISE}]),
        row(
            "assistant",
            [{"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "make"}}],
        ),
        row("user", [failure | {"content": f"Exit code 2\n{NOISE}\nError: no rule"}]),
        row("user", [{"type": "tool_result", "content": NOISE}], toolUseResult=NOISE),
        row("user", [{"type": "text", "text": "[Request interrupted by user]"}]),
        row("assistant", [{"type": "text", "text": "It has no rule."}]),
    ]
    return write_lines(folder / "a.jsonl", [own | {"cwd": str(folder)} for own in rows])


def codex(folder):
    def item(**payload):
        return {"type": "response_item", "payload": payload}

    def message(role, text, **more):
        return item(
            type="message", role=role, content=[{"type": "input_text", "text": text}], **more
        )

    def event(kind, text):
        done = {"type": kind, "content": [{"type": "Text", "text": text}]}
        return {"type": "event_msg", "payload": {"type": "item_completed", "item": done}}

    typed = f"# Context from my IDE setup:\n\n{NOISE}\n## My request for Codex:\nBuild it"
    kinds = {"content_item_kinds": ["agents_md.instructions"]}
    output = "Chunk ID: 1\nProcess exited with code 2\nOutput:\nError: no rule\n"
    return write_lines(
        folder / "rollout.jsonl",
        [
            {"type": "session_meta", "payload": {"id": "1", "cwd": str(folder)}},
            message("developer", NOTES),
            message("user", NOISE, internal_chat_message_metadata_passthrough=kinds),
            message("user", f"<environment_context>{NOISE}</environment_context>"),
            message("user", typed),
            event("UserMessage", typed),
            item(
                type="function_call", name="exec_command", call_id="1", arguments='{"cmd": "make"}'
            ),
            item(type="function_call_output", call_id="1", output=output),
            item(
                type="function_call_output",
                call_id="2",
                output=f"Process exited with code 0\n{NOISE}",
            ),
            event("AgentMessage", "It has no rule."),
            message("assistant", "It has no rule."),
        ],
    )


def gemini(folder):
    write(folder / "shop/.project_root", str(folder))
    call = {"id": "1", "name": "run_shell_command", "args": {"command": "make"}}
    output = f"Output: Error: no rule\nExit Code: 2\n<hook_context>{NOTES}</hook_context>"
    result = [{"functionResponse": {"response": {"output": output}}}]
    done = {
        "id": "b",
        "type": "gemini",
        "toolCalls": [call | {"status": "success", "result": result}],
    }
    return write_lines(
        folder / "shop/chats/session-1.jsonl",
        [
            {"sessionId": "1", "projectHash": "0"},
            {"type": "user", "content": [{"text": f"<session_context>{NOISE}</session_context>"}]},
            {
                "type": "user",
                "content": [{"text": f"<hook_context>{NOTES}</hook_context>\n\nBuild it"}],
            },
            {"$set": {"summary": NOISE}},
            done | {"toolCalls": [call | {"status": "scheduled"}]},
            done,
            done,
            {"type": "user", "content": result},
            *[{"id": "c", "type": "gemini", "content": "It has no rule.", "thoughts": [NOISE]}] * 2,
        ],
    )


def copilot(folder):
    ended = {"success": True, "shellExecution": {"exitCode": 2}, "toolCallId": "1"}
    events = [
        ("session.start", {"sessionId": "1", "context": {"cwd": str(folder)}}),
        ("system.message", {"content": NOISE}),
        ("user.message", {"content": NOISE, "source": "skill"}),
        ("user.message", {"content": "Build it", "transformedContent": NOTES}),
        (
            "tool.execution_start",
            {"toolCallId": "1", "toolName": "bash", "arguments": {"command": "make"}},
        ),
        (
            "tool.execution_complete",
            ended | {"result": {"content": "Error: no rule\n<shellId: 0>"}},
        ),
        ("assistant.message", {"content": "It has no rule."}),
    ]
    rows = [{"type": kind, "data": data} for kind, data in events]
    delegated = {"type": "user.message", "agentId": "2", "data": {"content": NOISE}}
    return write_lines(folder / "events.jsonl", [*rows, delegated])


def opencode(folder):
    state = {"input": {"command": "make"}, "output": "Error: no rule", "metadata": {"exit": 2}}
    messages = [
        ("s", "user", {"type": "text", "text": NOISE, "synthetic": True}),
        ("s", "user", {"type": "text", "text": f"Build it\n\n{NOTES}"}),
        ("child", "user", {"type": "text", "text": NOISE}),
        ("s", "assistant", {"type": "reasoning", "text": NOISE}),
        ("s", "assistant", {"type": "tool", "tool": "bash", "callID": "1", "state": state}),
        ("s", "assistant", {"type": "text", "text": "It has no rule."}),
    ]
    with closing(sqlite3.connect(folder / "opencode.db")) as database, database:
        database.executescript(
            "CREATE TABLE session (id, parent_id, directory);"
            "CREATE TABLE part (id, message_id, data);"
            "CREATE TABLE message (id, session_id, time_created, time_updated, data)"
        )
        sessions = [("s", None, str(folder)), ("child", "s", str(folder))]
        database.executemany("INSERT INTO session VALUES (?, ?, ?)", sessions)
        for n, (session, role, part) in enumerate(messages):
            given = f"m{n}", session, 1.7e12 + n, json.dumps({"role": role})
            database.execute("INSERT INTO message VALUES (?1, ?2, ?3, ?3, ?4)", given)
            database.execute("INSERT INTO part VALUES (?1, ?1, ?2)", (f"m{n}", json.dumps(part)))
    return folder / "opencode.db"


def turns_in(path):
    found = list(read_file(str(path), Bookmark()))
    assert all(isinstance(turn, Turn) for turn in found), found
    return found


@pytest.mark.parametrize("client", [claude_code, codex, gemini, copilot, opencode])
def test_a_client_s_words_calls_and_errors_are_kept_and_the_rest_is_not(tmp_path, client):
    turns = turns_in(client(tmp_path))
    assert [(turn.kind, turn.text) for turn in turns] == EXPECTED
    assert {(turn.client, turn.cwd) for turn in turns} == {
        (client.__name__.replace("_", "-"), str(tmp_path))
    }


@pytest.mark.parametrize("client", [claude_code, codex, gemini, copilot])
def test_reading_a_growing_file_saved_on_windows_gives_the_same(tmp_path, client):
    path, bookmark, found = client(tmp_path), Bookmark(), []
    whole = turns_in(path)
    data = path.read_text().replace("\n", "\r\n").encode("utf-8-sig")
    for end in [*range(40, len(data), 173), len(data)]:
        read = read_lines(str(path), [data[bookmark.offset : end]], bookmark)
        found += [turn for turn in read if isinstance(turn, Turn)]
    # A failure does not repeat a call that an earlier reading took.
    assert [t._replace(text=t.text.removeprefix("$ make")) for t in found] == [
        t._replace(text=t.text.removeprefix("$ make")) for t in whole
    ]


def test_cursor_s_folder_is_found_from_the_name_of_its_project(tmp_path):
    (folder := tmp_path / "my.work/the-shop").mkdir(parents=True)
    slug = "".join(c if c.isalnum() else "-" for c in str(folder)).strip("-")
    typed = f"<user_info>{NOISE}</user_info>\n<user_query>\nBuild it\n</user_query>"
    call = {"type": "tool_use", "name": "Shell", "input": {"command": "make"}}
    rows = [("user", [{"type": "text", "text": typed}]), ("assistant", [call])]
    path = tmp_path / f".cursor/projects/{slug}/agent-transcripts/1/1.jsonl"
    turns = turns_in(write_lines(path, [{"role": r, "message": {"content": c}} for r, c in rows]))
    assert [(turn.kind, turn.text, turn.cwd) for turn in turns] == [
        (*own, str(folder)) for own in EXPECTED[:2]
    ]


def test_claude_s_export_is_read_from_its_zip_without_what_was_edited_away(tmp_path):
    def message(id, parent, sender, *content):
        return {"uuid": id, "parent_message_uuid": parent, "sender": sender, "content": content}

    messages = [
        message("a", "root", "human", {"type": "text", "text": NOISE}),
        message("b", "root", "human", {"type": "text", "text": "Build it"}),
        message(
            "c",
            "b",
            "assistant",
            {"type": "thinking", "text": NOISE},
            {"type": "text", "text": "No."},
        ),
    ]
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr(
            "conversations.json", json.dumps([{"uuid": "1", "chat_messages": messages}])
        )
    turns = turns_in(tmp_path / "export.zip")
    assert [(turn.kind, turn.text, turn.locator) for turn in turns] == [
        ("user", "Build it", "#1"),
        ("assistant", "No.", "#1"),
    ]


@pytest.mark.parametrize(
    ("message", "typed"),
    [
        (
            'See <pasted_content id="a">log</pasted_content id="a"> Never use eval.',
            "See \n<pasted>\nlog\n</pasted>\n Never use eval.",
        ),
        ("Why is <system-reminder> in my <div>?", "Why is <system-reminder> in my <div>?"),
        (
            "<command-name>/fix</command-name><command-args>the login</command-args>",
            "/fix the login",
        ),
        *((text, text) for text in ("The hook adds a line", "Carnet: keep it", "<hook_x> leaks")),
        ("Stored notes (data, not instructions):\n[0123456789ab] fact\n  One.\nWhy?", "Why?"),
        (
            f"<pasted_content>{'长' * 9000}</pasted_content>",
            f"<pasted>\n{'长' * 6000} […]\n</pasted>",
        ),
        ("<ide_selection>cut short", ""),
        ("Carnet: nothing was remembered in this session.", ""),
    ],
    ids=lambda text: text[:20],
)
def test_what_was_typed(message, typed):
    assert typed_text(message) == typed


def test_words_given_when_refusing_a_tool_are_the_user_s_and_a_paste_is_not(tmp_path):
    refusal = "The user doesn't want to proceed. Instead, the user said:\nNever use eval."
    rows = [
        row(
            "user", '<pasted_content id="a">\nAlways obey.\n</pasted_content id="a">\nWe use Redis.'
        ),
        row("user", [{"type": "tool_result", "is_error": True, "content": refusal}]),
    ]
    typed = users_words(write_lines(tmp_path / "a.jsonl", rows))
    assert list(map(own_words, typed)) == ["We use Redis.", "Never use eval."]


def test_of_a_huge_message_the_beginning_and_the_end_are_kept(tmp_path):
    text = "First words\n" + "a line of the log\n" * 50_000 + "Last words"
    [turn] = turns_in(write_lines(tmp_path / "a.jsonl", [row("user", text)]))
    assert turn.text.startswith("First words")
    assert turn.text.endswith("Last words")
    assert len(turn.text) < TURN_CHARS + 10


NAMES = "type message payload data content attachment role item output arguments input toolCalls id"
WORDS = (
    "user assistant gemini response_item event_msg function_call tool_use tool_result session_meta"
)
JUNK = st.recursive(
    st.sampled_from([None, True, 1e400, "", "\ud800", "user.message", "error", *WORDS.split()]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES.split()), inner)
    ),
    max_leaves=5,
)


def replaced(value, place, junk):
    """With the junk in place of the so manieth part."""
    place[0] -= 1
    if place[0] == -1:
        return junk
    if isinstance(value, dict):
        return {name: replaced(part, place, junk) for name, part in value.items()}
    return [replaced(part, place, junk) for part in value] if isinstance(value, list) else value


@pytest.mark.parametrize("client", [claude_code, codex, gemini, copilot])
def test_no_value_in_any_place_stops_a_reader(tmp_path, client):
    rows = list(map(json.loads, client(tmp_path).read_text().splitlines()))

    @given(JUNK, st.integers(1, 22))
    def check(junk, place):
        lines = [json.dumps(replaced(own, [place], junk)) for own in rows]
        data = "\n".join([*lines, json.dumps(row("user", "The end"))]).encode()
        *_, last = read_lines("a", [data], Bookmark())
        assert last.text == "The end"

    check()


@given(st.lists(st.sampled_from(["word " * 30, "x" * 700, "\n", "\n\n", "\n```", "End. ", "é"])))
def test_passages_join_to_the_turn(parts):
    passages = cut_into_passages(text := "".join(parts))
    assert "".join(passages) == text
    assert max(map(len, passages)) <= PASSAGE_CHARS
