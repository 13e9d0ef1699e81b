"""A turn that the user took back is not their words, even if it was archived before."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from helpers import make_repository, write_lines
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
def test_a_rewound_turn_is_not_archived(memory, tmp_path, client):
    path = write_lines(tmp_path / "a.jsonl", client())
    assert memory.add_conversations(path).passages == len(KEPT)
    assert archived(memory) == KEPT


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


SECOND = [("f", "b", "Never use tabs."), ("g", "f", reply("No tabs"))]
FIRST_GOES_ON = [("h", "e", "Never use exec."), ("i", "h", reply("No exec"))]
FIRST_BRANCH = [REGRETTED, "$ make", "Used it"]
WITHOUT_FIRST = [*KEPT[:2], "Never use tabs.", "No tabs"]
BOTH = [*WITHOUT_FIRST, *FIRST_BRANCH, "Never use exec.", "No exec"]
TWO_TERMINALS = linked(*START, *REWOUND, *SECOND, *FIRST_GOES_ON)


@pytest.fixture(params=["whole", "row by row", "in small batches"])
def read(request, memory, tmp_path, monkeypatch):
    """Archive rows in one of three ways, and return the archive's turns."""
    if request.param == "in small batches":
        monkeypatch.setattr("carnet.conversations.intake._BATCH_CHARS", 1)
        monkeypatch.setattr("os.cpu_count", lambda: 1)

    def read(rows):
        if request.param == "row by row":
            return follow_rows(memory, tmp_path / "a.jsonl", rows)[-1]
        memory.add_conversations(write_lines(tmp_path / "a.jsonl", rows))
        return archived(memory)

    return read


def test_both_terminals_branches_stay_when_the_first_goes_on(read, memory, tmp_path):
    assert read(TWO_TERMINALS) == BOTH
    older = write_lines(tmp_path / "older.jsonl", TWO_TERMINALS[:-2])
    memory.add_conversations(older)
    memory.add_conversations(write_lines(tmp_path / "copy.jsonl", TWO_TERMINALS))
    assert archived(memory) == BOTH


def test_a_call_s_output_shows_that_its_branch_goes_on(read):
    first = [("c", "b", "Test it"), ("d", "c", call("lint")), ("e", "d", reply("Waiting"))]
    rows = linked(*START, *first, *SECOND, ("h", "d", output("lint")))
    assert read(rows) == [*WITHOUT_FIRST, "Test it", "$ lint", "Waiting"]


def test_a_rewind_in_one_terminal_spares_the_other_s_turns(read):
    later = [("j", "g", "Second again"), ("k", "i", "First again"), ("l", "e", "Instead")]
    rows = linked(*START, *REWOUND, *SECOND, *FIRST_GOES_ON, *later)
    assert read(rows) == [*WITHOUT_FIRST, *FIRST_BRANCH, "Second again", "Instead"]


def test_an_earlier_rewind_stands_when_its_terminal_s_branch_returns(read):
    regret = [("x", "e", "Oops"), ("y", "x", reply("Sorry"))]
    rows = linked(*START, *REWOUND, *regret, *FIRST_GOES_ON, *SECOND, ("j", "i", "On"))
    assert read(rows) == [*BOTH, "On"]


def test_neither_a_note_nor_an_old_row_written_again_lifts_a_rewind(read):
    rows = linked(*START, *REWOUND, *SECOND, ("x", "e", {"type": "system"}))
    old_output = rows[3] | output("make") | {"uuid": "again", "parentUuid": "d"}
    assert read([*rows, *rows[2:5], old_output]) == WITHOUT_FIRST


def test_a_marked_rewind_is_never_lifted(read):
    late = linked(*START, *REWOUND, *SECOND, *FIRST_GOES_ON)[-1] | {"parentUuid": "e"}
    assert read([*claude_code_marker(), late]) == [*KEPT, "No exec"]


def request(id, base=None):
    return {"type": "api-request", "querySource": "repl_main_thread", "id": id, "base": base}


@pytest.mark.parametrize(
    ("fields", "between", "is_rewind"),
    [
        ({"entrypoint": "sdk-cli"}, [], False),
        ({"version": "2.2.0"}, [], False),
        ({}, [request("3")], False),
        ({}, [request("3", base="1")], False),
        ({}, [request("3", base="2")], True),
        ({}, [request("3"), {"type": "last-prompt", "explicit": True}], True),
    ],
    ids=["-p", "upgraded", "new process", "old process", "same process", "resumed and rewound"],
)
def test_another_process_s_prompt_is_no_rewind(memory, tmp_path, fields, between, is_rewind):
    a, b, c, d, e, f, g = linked(*START, *REWOUND, *SECOND)
    rows = [a, request("1"), b, c, request("2", base="1"), d, e, f | fields, *between, g]
    turns = follow_rows(memory, tmp_path / "a.jsonl", rows)[-1]
    assert sorted(turns) == sorted(WITHOUT_FIRST + ([] if is_rewind else FIRST_BRANCH))


def test_only_a_forgotten_turn_stays_out_when_its_branch_returns(memory, tmp_path):
    memory.add_conversations(write_lines(tmp_path / "a.jsonl", TWO_TERMINALS[:5]))
    passages = memory.conversation(memory.conversations(all_projects=True).conversations[0].id)
    memory.forget_conversations(next(p.id for p in passages.passages if p.text == REGRETTED))
    for count in (7, 9):
        memory.add_conversations(write_lines(tmp_path / "a.jsonl", TWO_TERMINALS[:count]))
    assert archived(memory) == [text for text in BOTH if text != REGRETTED]


@pytest.mark.parametrize("how", ["by age", "by project", "whole", "purge"])
def test_what_is_erased_while_a_branch_is_out_does_not_return(memory, tmp_path, how):
    folder = str(make_repository(tmp_path / "shop"))
    rows = [own | {"cwd": folder} for own in TWO_TERMINALS]
    memory.add_conversations(write_lines(tmp_path / "a.jsonl", rows[:7]))
    if how == "by age":
        memory.forget_conversations(before=clock(6))
    elif how == "by project":
        memory.forget_conversations(project="shop", before=clock(6))
    elif how == "whole":
        memory.forget_conversations(everything=True)
    else:
        memory.purge(memory.remember(REGRETTED).id)
    memory.add_conversations(write_lines(tmp_path / "a.jsonl", rows))
    assert REGRETTED not in archived(memory)
    assert ("No exec" in archived(memory)) == (how != "whole")


def test_a_branch_does_not_return_to_a_folder_that_was_excluded(memory, tmp_path):
    (folder := tmp_path / "private").mkdir()
    rows = [own | {"cwd": str(folder)} for own in TWO_TERMINALS]
    memory.add_conversations(write_lines(tmp_path / "a.jsonl", rows[:7]))
    memory.exclude_conversations(str(folder))
    assert memory.add_conversations(write_lines(tmp_path / "a.jsonl", rows)).passages == 0
    assert archived(memory) == []


def test_both_branches_survive_the_upgrade_from_version_1(memory, home, tmp_path):
    unlinked = [{k: v for k, v in own.items() if k != "parentUuid"} for own in TWO_TERMINALS]
    memory.add_conversations(write_lines(tmp_path / "a.jsonl", unlinked))
    with closing(sqlite3.connect(home / "state/conversations/archive.sqlite")) as old, old:
        old.execute("UPDATE taken SET conversation = NULL, passage = NULL")
        old.execute("UPDATE files SET is_unscreened = 1")
    memory.add_conversations(write_lines(tmp_path / "a.jsonl", TWO_TERMINALS))
    assert sorted(archived(memory)) == sorted(BOTH)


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
