"""What is too large is refused by name, and what is merely large says what it is doing."""

import json
import queue

import pytest

from carnet.cli import terminal
from carnet.text.plain import MAX_FILE_BYTES
from carnet.text.sections import MAX_HEADINGS, SECTION_CHARS, split_sections
from helpers import write

pytestmark = pytest.mark.usefixtures("keywords_only")

LONG = f"The walrus owns the pager.{' ' * 200}\n" * 5000


def sparse(path, size):
    with write(path, b"").open("wb") as file:
        file.truncate(size)
    return path


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("note.md", {}),
        ("CLAUDE.md", {}),
        (".cursorrules", {}),
        ("global/exported.md", {"carnet.toml": "format = 1", "index.md": ""}),
    ],
)
def test_a_file_past_the_limit_is_refused_unread(memory, tmp_path, name, others):
    # Read, it would be refused for its NULs instead.
    file = sparse(tmp_path / "source" / name, MAX_FILE_BYTES + 1)
    for other, text in others.items():
        write(tmp_path / "source" / other, text)
    (skip,) = memory.import_path(tmp_path / "source").skipped
    assert (skip.path, "10 MB" in skip.reason) == (str(file), True)


def test_a_line_past_a_limit_is_refused_by_its_number(memory, tmp_path):
    file = sparse(tmp_path / "x.jsonl", 4 * MAX_FILE_BYTES)
    with file.open("a") as lines:
        lines.writelines(f"\n{json.dumps({'text': text})}" for text in (LONG, "Short"))
    done = memory.import_path(file)
    assert [skip.path for skip in done.skipped] == [f"{file}:1", f"{file}:2"]
    assert "30 MB" in done.skipped[0].reason
    assert "65,536 bytes" in done.skipped[1].reason
    assert done.created == 1


def test_large_files_dropped_in_the_vault_are_named(cli, vault):
    write(vault / "global/long.md", LONG)
    sparse(vault / "global/huge.md", 2 * MAX_FILE_BYTES)
    done = cli.run("recall", "walrus", "--json")
    assert "Indexing 'global/long.md' (1.1 MB)" in done.stderr
    assert "walrus" in json.loads(done.stdout)["results"][0]["text"]
    assert "huge.md: The file is over the limit of 10 MB" in cli("doctor")


def test_long_notes_are_saved_and_reported_a_few_at_a_time(memory, tmp_path):
    for name in "abc":
        write(tmp_path / f"notes/{name}.md", f"{name} {LONG}")
    told = []
    memory.import_path(tmp_path / "notes", dry_run=True, progress=lambda *step: told.append(step))
    assert told == [("Importing", done, 3) for done in (0, 2, 3)]


def test_progress_reaches_a_pipe_without_waiting_for_the_next_step(monkeypatch):
    lines = queue.Queue()
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0.001)
    monkeypatch.setattr("click.echo", lambda line, err: lines.put((line, err)))
    with terminal.progress_bar() as progress:
        assert lines.get(timeout=60)[0].startswith("Reading (")
        progress("Embedding", 1200, 10_000)
        while (said := lines.get(timeout=60))[0].startswith("Reading"):
            pass
    assert (said[0].partition(" (")[0], said[1]) == ("Embedding: 1,200 of 10,000", True)


def test_a_note_of_countless_headings_is_cut_by_size():
    def note(headings):
        return "\n".join(f"# Step {n}\nDone" for n in range(headings))

    assert len(split_sections(note(MAX_HEADINGS))) == MAX_HEADINGS
    sections = split_sections(text := note(MAX_HEADINGS + 1))
    assert len(sections) < 2 * len(text) / SECTION_CHARS
    assert "\n".join(section.text for section in sections) == text
