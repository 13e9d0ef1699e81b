"""What is said while Carnet is switched off stays out of the archive."""

from datetime import UTC, datetime

import pytest

from carnet.projects.switch import mark_session_off
from carnet.store.config import Home
from helpers import write_lines
from transcripts import row, said

pytestmark = pytest.mark.usefixtures("keywords_only")


def session(folder, digit, cwd, text):
    id = f"{digit * 8}-0000-4000-8000-{'0' * 12}"
    when = datetime.now(UTC).isoformat()
    turn = row("user", text, sessionId=id, cwd=str(cwd), timestamp=when)
    write_lines(folder / f"transcripts/{digit}.jsonl", [turn])
    return id


def archived(memory, folder):
    memory.add_conversations(folder / "transcripts")
    return sorted(said(memory.recall("zanzibar", conversations=True, all_projects=True)))


def test_a_project_s_sessions_stay_out_for_the_time_that_it_was_off(
    open_memory, repository, tmp_path
):
    memory = open_memory(repository)
    session(tmp_path, "1", repository, "Before zanzibar")
    memory.switch_project(on=False)
    session(tmp_path, "2", repository, "Never use zanzibar.")
    session(tmp_path, "3", tmp_path, "Elsewhere zanzibar")
    memory.switch_project(on=True)
    session(tmp_path, "4", repository, "After zanzibar")
    assert archived(memory, tmp_path) == ["After zanzibar", "Before zanzibar", "Elsewhere zanzibar"]
    assert memory.capture(tmp_path / "transcripts/2.jsonl").turns == 0


def test_a_session_that_a_hook_has_marked_stays_out(open_memory, repository, tmp_path):
    session(tmp_path, "1", repository, "Kept zanzibar")
    mark_session_off(Home(), "claude-code", session(tmp_path, "2", repository, "Off zanzibar"))
    assert archived(open_memory(repository), tmp_path) == ["Kept zanzibar"]
