"""The archive's limits of age and size, copies of transcripts, and an archive of version 1."""

import gzip
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from helpers import all_bytes, make_repository, write, write_lines
from transcripts import Ran, days_ago, said, transcript

pytestmark = pytest.mark.usefixtures("keywords_only")

FIXTURE = Path(__file__).parents[1] / "fixtures/archive-1"


def titles(memory):
    return [talk.title for talk in memory.conversations(all_projects=True).conversations]


def test_at_the_size_limit_an_old_export_goes_before_yesterday_s_session(memory, home, tmp_path):
    write(home / "config.toml", "[conversations]\nfollow = true\nmax_megabytes = 1\n")
    transcript(
        home.parent / ".claude/projects/a/a.jsonl", "Yesterday", *["Yes"] * 99, at=days_ago(1)
    )
    assert said(memory.recall("Yesterday", conversations=True))
    for n in range(8):
        words = (" ".join(f"w{n}x{turn}y{word}" for word in range(400)) for turn in range(12))
        transcript(tmp_path / f"in/{n}.jsonl", f"Talk {n}", *words, at=days_ago(1200 - n))
    assert "Dropped" in memory.add_conversations(tmp_path / "in").notes[0]
    assert titles(memory)[:2] == ["Yesterday", "Talk 7"]
    assert "Talk 0" not in titles(memory)

    write(home / "config.toml", "[conversations]\nmax_megabytes = 100\n")
    memory.add_conversations(tmp_path / "in")
    assert titles(memory) == ["Yesterday", *(f"Talk {n}" for n in reversed(range(8)))]


@pytest.mark.parametrize(
    ("readings", "is_kept"),
    [
        ([400, 401, 0], True),
        ([400, 800, 1200, 0], True),
        ([400, 0, 431], True),
        ([400, 431], False),
    ],
)
def test_a_clock_that_jumps_ahead_is_believed_only_once_it_has_stayed_there(
    memory, tmp_path, monkeypatch, readings, is_kept
):
    memory.add_conversations(file := transcript(tmp_path / "a.jsonl", "Today"))
    for days in readings:
        monkeypatch.setattr("time.time", days_ago(-days).timestamp)
        memory.add_conversations(file)
    assert titles(memory) == ["Today"] * is_kept


def test_a_renamed_copy_of_a_cursor_transcript_is_the_same_conversation(memory, tmp_path):
    def cursor(path, *texts):
        roles = ("user", "assistant") * len(texts)
        rows = [{"role": r, "message": {"content": t}} for r, t in zip(roles, texts, strict=False)]
        return write_lines(path, rows)

    folder = tmp_path / ".cursor/projects/shop/agent-transcripts"
    texts = "Fix the tests of the shop", "Done", "And the linter"
    file = cursor(folder / "1.jsonl", *texts)
    shutil.copy(file, folder / "1 copy.jsonl")
    assert memory.add_conversations(folder).passages == 3
    assert memory.add_conversations(cursor(tmp_path / "earlier.jsonl", *texts[:2])).passages == 0
    assert memory.add_conversations(cursor(tmp_path / "later.jsonl", *texts, "Yes")).passages == 1
    assert memory.add_conversations(cursor(folder / "2.jsonl", texts[0], "Which?")).passages == 2
    assert titles(memory) == [texts[0]] * 2


@pytest.fixture
def released(home, tmp_path):
    """The archive that the first release made of the fixture's transcripts, moved to this test."""
    shutil.copytree(FIXTURE / "transcripts", tmp_path / "transcripts")
    data = gzip.decompress((FIXTURE / "archive.sqlite.gz").read_bytes())
    file = write(home / "state/conversations/archive.sqlite", data)
    with closing(sqlite3.connect(file)) as database, database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        for table, column in (("files", "path"), ("places", "folder")):
            sql = f"UPDATE {table} SET {column} = replace({column}, '/tmp/released', ?)"
            database.execute(sql, (str(tmp_path),))
    write(home / "config.toml", "[conversations]\nkeep_days = 36500\n")
    return tmp_path


def turns_by_title(memory):
    talks = memory.conversations(all_projects=True).conversations
    return {talk.title: said(memory.conversation(talk.id))[1:] for talk in talks}


def test_an_archive_of_version_1_opens_whole_but_for_its_private_text(memory, home, released):
    assert b"zanzibar" in all_bytes(home)
    turns = turns_by_title(memory)
    long = turns.pop("A long message follows")
    assert turns == {
        "The queue is called bluebird": ["$ make queue\nfailed: Error: no broker", "Noted."],
        "Book the trip. Thanks": ["Booked."],
        "Connect": ["$ cat .env", "I connected with otter92 and it worked."],
        "Raise the prices": ["$ cat client/prices.py", "Raised."],
    }
    assert long[0].startswith("some more words")
    assert long[0].endswith("[…] The end")
    assert b"zanzibar" not in all_bytes(home)
    assert said(memory.recall("bluebird", conversations=True, all_projects=True))[0].endswith(
        "bluebird"
    )


def test_it_gets_its_episodes_although_the_transcripts_are_gone(memory, home, released):
    shutil.rmtree(released / "transcripts")
    asked = {"since": "2000-01-01", "all_projects": True, "budget": 5000}
    told = {p.episode.task: p for p in memory.recall("what did we do?", **asked).passages}
    assert len(told) == 5
    assert told["Raise the prices"].text == "Raised."
    assert told["The queue is called bluebird"].episode.errors == ["Error: no broker"]
    assert b"zanzibar" not in all_bytes(home)


def test_its_transcripts_are_searched_for_secrets_once_and_add_nothing_twice(
    memory, home, released
):
    assert memory.add_conversations(released / "transcripts").passages == 0
    assert b"otter92" not in all_bytes(home)
    assert "Forget me" not in titles(memory)
    file = transcript(released / "transcripts/queue.jsonl", Ran("make again"))
    assert memory.add_conversations(file).passages == 1
    assert len(titles(memory)) == 5


def test_its_session_in_the_folder_above_an_excluded_repository_is_hidden(memory, released):
    make_repository(released / "work/client")
    memory.exclude_conversations("client")
    assert len(titles(memory)) == 4
    assert "Raise the prices" not in titles(memory)
