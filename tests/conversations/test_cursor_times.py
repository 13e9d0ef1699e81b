"""Cursor records a time only in the text of a prompt."""

import pytest

from carnet.clients.transcripts.files import read_file
from carnet.clients.transcripts.reading import Bookmark
from helpers import write_lines


@pytest.mark.parametrize(
    ("written", "time"),
    [
        ("Sunday, Aug 2, 2026, 3:51 AM (UTC-7)", "2026-08-02T10:51:00+00:00"),
        ("Sunday, Aug 2, 2026, 12:10 PM (UTC+5:30)", "2026-08-02T06:40:00+00:00"),
        ("Sunday, Aug 2, 2026, 3:51 PM (UTC)", "2026-08-02T15:51:00+00:00"),
        ("Sunday, Aug 32, 2026, 3:51 PM (UTC)", None),
    ],
)
def test_a_prompt_dates_itself_and_its_replies(tmp_path, written, time):
    prompt = f"<timestamp>{written}</timestamp>\n<user_query>Build it</user_query>"
    turns = ("user", prompt), ("assistant", "Done.")
    rows = [{"role": role, "message": {"content": text}} for role, text in turns]
    found = read_file(str(write_lines(tmp_path / "1.jsonl", rows)), Bookmark())
    assert [turn.time and turn.time.isoformat() for turn in found] == [time, time]
