"""A memory's date counts in the ranking."""

import pytest

from carnet.text.dates import named_periods
from helpers import texts

OUTAGES = {
    "2024-03-04": "The checkout outage came from an expired certificate",
    "2024-03-21": "A full disk on the queue host led to an outage",
    "2025-06-10": "We had an outage when the DNS zone was deleted",
}


@pytest.mark.parametrize(
    ("question", "periods"),
    [
        ("what broke on 2024-03-04T10:00?", [(2024, 3, 4)]),
        ("the 2024-03 release", [(2024, 3, 0)]),
        ("on the 4th of March, 2024", [(2024, 3, 4)]),
        ("on march 4,2024", [(2024, 3, 4)]),
        ("between Aug 11 and Sept 2", [(0, 8, 11), (0, 9, 2)]),
        ("decided in May 2023", [(2023, 5, 0)]),
        ("last October", [(0, 10, 0)]),
        ("during 2022", [(2022, 0, 0)]),
        ("step 2 may fail on port 2022, says April", []),
        ("in marketing, 3 decimals and ticket 2024-1234", []),
        ("in \u017fep 2", []),
    ],
)
def test_a_question_names_periods(question, periods):
    assert named_periods(question) == periods


def test_the_memory_from_the_named_time_comes_first(memory):
    for date, text in OUTAGES.items():
        memory.remember(text, date=date)
    for when, date in [("on 21 March 2024", "2024-03-21"), ("in June", "2025-06-10")]:
        assert texts(memory.recall(f"what caused the outage {when}?"))[0] == OUTAGES[date]


def test_the_right_date_does_not_make_an_answer(memory):
    memory.remember("Passwords are hashed with argon2id", date="2024-03-04")
    assert memory.recall("who watered the plants on 4 March 2024?").status == "none"
