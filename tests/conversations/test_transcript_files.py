"""Transcripts and exports as they lie on a disk: zipped, moved, or in a format that has changed."""

import io
import json
import zipfile

import pytest

from helpers import write_lines
from transcripts import archived, row, transcript

pytestmark = pytest.mark.usefixtures("keywords_only")


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def export(text):
    messages = [{"uuid": text, "sender": "human", "text": text}]
    return zipped({"conversations.json": json.dumps([{"uuid": text, "chat_messages": messages}])})


def add(memory, path, data):
    path.write_bytes(data)
    return [problem.reason for problem in memory.add_conversations(path).problems]


def test_a_folder_of_zips_gives_its_conversations_and_no_complaint(memory, tmp_path):
    (folder := tmp_path / "export").mkdir()
    (folder / "manifest-1.json").write_text('{"files": []}')
    (folder / "conversations-000.zip").write_bytes(export("One"))
    (folder / "conversations-001.ZIP").write_bytes(export("Two"))
    (folder / "projects-000.zip").write_bytes(zipped({"project.json": "{}"}))
    assert memory.add_conversations(folder).problems == []
    assert sorted(archived(memory)) == ["One", "Two"]


def test_a_zip_within_a_zip_is_read_even_beside_a_damaged_one(memory, tmp_path):
    members = {
        "User Online Activity/Damaged.zip": export("Lost")[:40],
        "User Online Activity/Files_1.zip": zipped({"photo.png": "x"}),
        "User Online Activity\\Conversations_1.zip": export("One"),
        "__MACOSX/._Conversations_1.zip": "x",
    }
    problems = add(memory, tmp_path / "a.zip", zipped(members))
    assert problems == ["It cannot be read: File is not a zip file."]
    assert archived(memory) == ["One"]


def test_zips_are_unpacked_only_so_deep_and_so_large(memory, tmp_path, monkeypatch):
    monkeypatch.setattr("carnet.clients.transcripts.files._UNPACKED_BYTES_ALLOWED", 10_000)
    third = zipped({"a.zip": zipped({"b.zip": export("Too deep")})})
    assert "too many zips" in add(memory, tmp_path / "deep.zip", zipped({"c.zip": third}))[0]
    large = zipped({"a.zip": zipped({"conversations.json": " " * 2_000_000})})
    assert add(memory, tmp_path / "large.zip", large) == [
        "It unpacks to too much. Unzip it yourself."
    ]
    assert (
        add(memory, tmp_path / "third.zip", zipped({"a.zip": zipped({"b.zip": export("One")})}))
        == []
    )
    assert archived(memory) == ["One"]


SHAPES = {
    "long id": lambda text: row("user", text, sessionId="0f0e0d0c-0b0a-4908-8706-050403020100"),
    "short id": lambda text: row("user", text, sessionId="1"),
    "no id": lambda text: row("user", text),
    "cursor": lambda text: {"role": "user", "message": {"content": text}},
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "target", ["old/agent-transcripts/b.jsonl", "new/agent-transcripts/a.jsonl"]
)
@pytest.mark.parametrize("is_forgotten", [False, True], ids=["kept", "forgotten"])
def test_a_renamed_or_moved_transcript_is_the_same_conversation(
    memory, tmp_path, shape, target, is_forgotten
):
    rows = list(map(SHAPES[shape], ["One", "Two", "Three"]))
    memory.add_conversations(
        old := write_lines(tmp_path / "old/agent-transcripts/a.jsonl", rows[:2])
    )
    if is_forgotten:
        memory.forget_conversations(everything=True)
    old.unlink()
    memory.add_conversations(write_lines(tmp_path / target, rows))
    assert archived(memory) == ([] if is_forgotten else ["One", "Two", "Three"])
    assert len(memory.conversations(all_projects=True).conversations) == (not is_forgotten)


@pytest.mark.parametrize(
    "unknown",
    [
        {"kind": "utterance", "text": "Hello"},
        row("utterance", "Hello"),
        {"type": "turn_item", "payload": {"text": "Hello"}},
        {"type": "response_item", "payload": {"type": "utterance", "text": "Hello"}},
        {"type": "chat.said", "data": {"text": "Hello"}},
    ],
    ids=["no client", "claude-code", "codex", "codex item", "copilot"],
)
def test_a_transcript_that_is_mostly_unknown_rows_is_reported(memory, tmp_path, unknown):
    path = transcript(tmp_path / "a.jsonl", "One", unknown, unknown, unknown)
    [note] = memory.add_conversations(path).notes
    assert "a.jsonl: Carnet cannot read 3 of its 4 rows" in note
    transcript(path, "Two", "Three")
    assert memory.add_conversations(path).notes == []
    assert not any("could not be read" in note for note in memory.conversations().notes)


def test_doctor_reports_a_followed_session_in_an_unknown_format(cli, home):
    cli("conversations", "follow", env={"CARNET_DAEMON": 0})
    write_lines(home.parent / ".claude/projects/a/a.jsonl", [{"kind": "utterance"}] * 3)
    cli("recall", "anything", env={"CARNET_DAEMON": 0})
    assert "cannot read 3 of its 3 rows" in cli.run("doctor", env={"CARNET_DAEMON": 0}).stdout


def test_housekeeping_rows_and_a_subagents_journal_are_not_reported(memory, tmp_path):
    kinds = "queue-operation api-request-blob last-prompt file-history-snapshot ai-title progress"
    transcript(tmp_path / "a.jsonl", "One", *({"type": kind} for kind in kinds.split()))
    write_lines(tmp_path / "a/subagents/workflows/1/journal.jsonl", [{"type": "started"}] * 5)
    write_lines(tmp_path / "b.jsonl", [{"projectHash": "0"}, *[{"$set": {}}] * 5])
    write_lines(tmp_path / "antigravity.jsonl", [{"step_index": 0, "type": "USER_INPUT"}] * 5)
    assert memory.add_conversations(tmp_path).notes == []
