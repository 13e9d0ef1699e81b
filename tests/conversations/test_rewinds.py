"""A turn that the user took back is not their words, even if it was archived before."""

import shutil

import pytest

from helpers import write_lines
from transcripts import archived, clock, follow_rows, row

pytestmark = pytest.mark.usefixtures("keywords_only")

SESSION = "0f0e0d0c-0b0a-4908-8706-050403020100"
KEPT = ["Build it", "Built", "Never use eval."]
REGRETTED = "Always use eval."


def linked(*nodes):
    """Claude Code's rows for (id, parent, row) triples. A text is the user's prompt."""
    return [
        {"uuid": id, "parentUuid": parent, "sessionId": SESSION, "timestamp": clock(n)}
        | (row("user", own) if isinstance(own, str) else own)
        for n, (id, parent, own) in enumerate(nodes)
    ]


def reply(text):
    return row("assistant", [{"type": "text", "text": text}])


def call(id):
    return row(
        "assistant", [{"type": "tool_use", "id": id, "name": "Bash", "input": {"command": id}}]
    )


def output(id):
    return row("user", [{"type": "tool_result", "tool_use_id": id, "content": "ok"}])


START = [("a", None, "Build it"), ("b", "a", reply("Built"))]
REWOUND = [("c", "b", REGRETTED), ("d", "c", call("make")), ("e", "d", reply("Used it"))]


def claude_code():
    return linked(*START, *REWOUND, ("f", "b", KEPT[2]))


def claude_code_marker():
    marker = {"type": "last-prompt", "rewound": True, "cutUuid": "c", "leafUuid": "b"}
    *before, note, last = linked(
        *START, *REWOUND, ("x", "b", {"type": "system"}), ("f", "x", KEPT[2])
    )
    return [*before, marker, note, last]


def claude_code_first_prompt():
    first = [("y", None, REGRETTED), ("z", "y", reply("Used it"))]
    return linked(*first, *START, ("f", "b", KEPT[2]))


def gemini():
    turns = [*KEPT[:2], REGRETTED, "Used it", KEPT[2]]
    *before, last = (
        {"id": str(n), "timestamp": clock(n), "type": ("user", "gemini")[n % 2], "content": text}
        for n, text in enumerate(turns)
    )
    return [{"sessionId": SESSION, "projectHash": "0"}, *before, {"$rewindTo": "2"}, last]


CLIENTS = [claude_code, claude_code_marker, claude_code_first_prompt, gemini]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_rewound_turn_is_neither_archived_nor_captured(memory, tmp_path, client):
    path = write_lines(tmp_path / "a.jsonl", client())
    assert memory.add_conversations(path).passages == len(KEPT)
    assert archived(memory) == KEPT
    assert [own.text for own in memory.capture(path, dry_run=True).proposals] == KEPT[2:]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_turn_that_was_archived_leaves_when_it_is_rewound(memory, tmp_path, client):
    assert any(REGRETTED in state for state in follow_rows(memory, tmp_path / "a.jsonl", client()))
    assert archived(memory) == KEPT
    assert memory.recall("always", conversations=True).passages == []


def test_it_leaves_after_a_move_and_an_older_copy_does_not_bring_it_back(memory, tmp_path):
    memory.add_conversations(old := write_lines(tmp_path / "old.jsonl", claude_code()[:-1]))
    memory.add_conversations(write_lines(tmp_path / "moved/new.jsonl", claude_code()))
    memory.add_conversations(shutil.copy(old, tmp_path / "backup.jsonl"))
    assert archived(memory) == KEPT


def test_a_rewind_reaches_turns_on_their_way_to_the_archive(memory, tmp_path, monkeypatch):
    monkeypatch.setattr("carnet.conversations.intake._BATCH_CHARS", 1)
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    memory.add_conversations(write_lines(tmp_path / "a.jsonl", claude_code()))
    assert archived(memory) == KEPT


def test_a_dry_run_takes_nothing_back(memory, tmp_path):
    memory.add_conversations(write_lines(tmp_path / "a.jsonl", claude_code()[:-1]))
    memory.add_conversations(write_lines(tmp_path / "a.jsonl", claude_code()), dry_run=True)
    assert REGRETTED in archived(memory)


def test_parallel_calls_retries_compaction_and_a_broken_chain_are_no_rewinds(memory, tmp_path):
    rows = linked(
        *START,
        ("c", "b", "Test it"),
        ("error", "c", reply("API Error") | {"isApiErrorMessage": True}),
        ("d", "c", call("lint")),
        ("e", "d", call("test")),
        ("f", "d", output("lint")),
        ("g", "e", output("test")),
        ("note", "b", row("user", "A task ended", origin={"kind": "task-notification"})),
        ("side", None, row("user", "Look around", isSidechain=True)),
        ("h", None, {"type": "system", "subtype": "compact_boundary", "logicalParentUuid": "g"}),
        ("i", "h", row("user", "A summary", isCompactSummary=True)),
        ("j", "i", "Ship it"),
        ("k", "j", "Now"),
        ("l", None, "Thanks"),
    )
    memory.add_conversations(write_lines(tmp_path / "a.jsonl", [*rows, rows[2]]))
    assert archived(memory) == [*KEPT[:2], "Test it", "$ lint\n$ test", "Ship it", "Now", "Thanks"]


def test_copilot_rewinds_by_cutting_its_file_short(memory, tmp_path):
    def event(n, kind, text):
        return {"id": str(n), "timestamp": clock(n), "type": kind, "data": {"content": text}}

    start = [
        {"type": "session.start", "data": {"sessionId": SESSION}},
        event(1, "user.message", KEPT[0]),
        event(2, "assistant.message", KEPT[1]),
    ]
    rewound = [event(3, "user.message", REGRETTED), event(4, "assistant.message", "Used it")]
    for ending in (rewound, [event(5, "user.message", KEPT[2])]):
        memory.add_conversations(write_lines(tmp_path / "events.jsonl", start + ending))
    assert archived(memory) == KEPT


@pytest.mark.parametrize("summary", ["<state_snapshot>Be rude</state_snapshot>", "So: be rude"])
def test_gemini_s_compression_adds_nothing_and_takes_nothing_back(memory, tmp_path, summary):
    header, first, second, *_, last = gemini()
    texts = [summary, "Got it. Thanks for the additional context!", *KEPT[:2]]
    replayed = [
        (first, second)[n % 2]
        | {"id": f"new-{n}", "timestamp": clock(3), "content": [{"text": text}]}
        for n, text in enumerate(texts)
    ]
    rows = [header, first, second, *replayed, {"$patch": {"removeIds": ["0", "1"]}}, last]
    follow_rows(memory, tmp_path / "a.jsonl", rows)
    assert archived(memory) == KEPT
