"""`conversations add --dry-run`."""

import pytest

from helpers import all_bytes, made_up_key
from transcripts import said, transcript

pytestmark = pytest.mark.usefixtures("keywords_only")


def dry_run(memory, path):
    return memory.add_conversations(path, dry_run=True)


def counts(result):
    return result.conversations, result.passages, result.secrets, result.files


def test_a_dry_run_makes_no_archive(memory, home, tmp_path):
    file = transcript(tmp_path / "a.jsonl", "Zanzibar", f"It is {made_up_key()}")
    assert counts(dry_run(memory, file)) == (1, 2, 1, 1)
    assert dry_run(memory, file).dry_run
    assert not (home / "state/conversations").exists()
    assert counts(memory.add_conversations(file)) == (1, 2, 1, 1)


def test_a_dry_run_counts_only_what_is_new_and_changes_nothing(
    memory, open_memory, home, repository, tmp_path
):
    memory.exclude_conversations(str(repository))
    memory.add_conversations(file := transcript(tmp_path / "in/a.jsonl", "Zanzibar"))
    transcript(file, "More on zanzibar")
    transcript(tmp_path / "in/b.jsonl", "Excluded", cwd=repository)
    before = all_bytes(home / "state/conversations")
    planned = dry_run(open_memory(project="notes"), tmp_path / "in")
    assert planned.notes == [
        "Would give 1 conversation to the project notes.",
        "Would leave out 1 conversation that you had excluded.",
    ]
    assert b"More on" not in all_bytes(home)
    assert len(all_bytes(home / "state/conversations")) == len(before)
    assert said(memory.recall("zanzibar", conversations=True)) == ["Zanzibar"]
    assert memory.conversations().conversations[0].project is None
    assert counts(planned) == counts(memory.add_conversations(tmp_path / "in")) == (1, 1, 0, 2)
