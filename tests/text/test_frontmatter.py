from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from carnet import CarnetError
from carnet.model.layout import Scope, scope_of
from carnet.text import frontmatter
from carnet.text.dates import format_time, parse_time
from carnet.text.plain import decode
from carnet.text.sections import SECTION_CHARS, split_sections
from helpers import refused

words = st.text(st.characters(exclude_categories=["Cs"]), max_size=30)
values = st.recursive(
    words | st.integers(-(10**9), 10**9) | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)
fields = st.dictionaries(st.from_regex("[a-z]{1,8}", fullmatch=True), values, max_size=4)
pieces = [
    "---\n",
    "\n",
    "a: ",
    "b:\n  ",
    "- ",
    "[",
    "{",
    "&x ",
    "*x",
    "!!int ",
    '"',
    "|",
    "? ",
    "7",
    "!!float ",
    "<<: ",
    "\t",
    "\xa0",
    "#",
]
mess = st.lists(st.sampled_from(pieces), max_size=14).map(lambda parts: "---\n" + "".join(parts))


@given(fields)
def test_fields_come_back_as_they_were_written(fields):
    document = frontmatter.parse(decode(frontmatter.render(fields, "Body").encode()))
    assert (document.fields, document.body, document.problem) == (fields, "Body", None)


@given(mess, words)
def test_any_file_can_be_read_and_revised_without_loss(text, title):
    with suppress(CarnetError):
        before = frontmatter.parse(text + "\n---\nBody")
        after = frontmatter.parse(frontmatter.revise(text + "\n---\nBody", {"title": title}))
        assert (after.fields, after.body) == (before.fields | {"title": title}, before.body)


@settings(max_examples=50)
@given(mess, st.sampled_from(["\r\n", "\r"]))
def test_a_byte_order_mark_and_line_ends_change_nothing(text, line_end):
    text += "\n---\nOne\n\nTwo"
    with suppress(CarnetError):
        clean = frontmatter.parse(text)
        saved = f"\n{text}\n\n".replace("\n", line_end).encode("utf-8-sig")
        assert frontmatter.parse(decode(saved)) == clean


def test_keys_and_switches_as_people_type_them():
    header = "Valid-From: 2026-03-25\nstale after: 2027-01-01\nBinding: Yes\nforgotten: no\nA-b: no"
    assert frontmatter.parse(f"---\n{header}\n---\n").fields == {
        "valid_from": "2026-03-25",
        "stale_after": "2027-01-01",
        "binding": True,
        "forgotten": False,
        "A-b": "no",
    }


def test_values_that_yaml_would_guess_at_stay_text():
    document = frontmatter.parse("---\na: no\nb: 010\nc: 1:30\nd: 1.10\ne: 3\nf: true\n---\n")
    assert document.fields == {"a": "no", "b": "010", "c": "1:30", "d": "1.10", "e": 3, "f": True}


@pytest.mark.parametrize(
    "spelling",
    ["2026-03-25", "2026/3/25", "25.03.2026", "03/25/2026", "25 March 2026", "mar 25th, 2026"],
)
def test_a_date_in_any_clear_spelling(spelling):
    assert format_time(parse_time(spelling)) == "2026-03-25T00:00:00Z"


def test_an_offset_from_gmt_keeps_its_sign():
    assert format_time(parse_time("Wed Mar 25 2026 10:00:00 GMT+0200")) == "2026-03-25T08:00:00Z"


def test_an_unclear_date_is_not_guessed():
    with refused("invalid", "2026-03-04 or 2026-04-03"):
        parse_time("03/04/2026")
    for text in ("March 2026", "1711051231234"):
        with refused("invalid", "not a date"):
            parse_time(text)


@given(words.filter(lambda module: 0 < len(module.encode()) < 60))
def test_a_module_s_folder_is_safe_and_reversible(module):
    folder = Scope("p", module).folder
    assert scope_of(f"{folder}/note.md") == Scope("p", module)
    name = folder.split("/", 3)[3]
    assert set(name) <= set("abcdefghijklmnopqrstuvwxyz0123456789%_.-")
    assert name[0] not in "._"


@given(st.lists(st.sampled_from(["word ", "x" * 700, "\n\n", "\n```\n", "。"]), max_size=60))
def test_sections_are_bounded_and_lose_nothing(parts):
    body = "".join(parts).strip()
    sections = split_sections(body)
    assert all(len(section.text) <= SECTION_CHARS for section in sections)
    assert "".join("".join(s.text for s in sections).split()) == "".join(body.split())


def test_a_key_that_resembles_a_real_one_does_not_replace_it():
    fields = frontmatter.parse("---\nValid_From: 2024-01-01\nvalid from: v2.3\n---\nText").fields
    assert fields == {"valid_from": "2024-01-01", "valid from": "v2.3"}
