"""Properties of the two readers of what other programs write as JSON."""

import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from carnet import CarnetError
from carnet.clients.transcripts.files import read_file
from carnet.clients.transcripts.reading import Bookmark
from carnet.curator.capture import read_text
from carnet.handoff.briefing import markdown
from carnet.handoff.packet import validated_packet
from carnet.model.turns import Evidence
from carnet.text import frontmatter
from carnet.text.plain import decode
from carnet.text.structured import read_packet
from helpers import refused, write

few = settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])

AWKWARD = ["no", "010", "\n---\n", "\r", "\x85", "\u2028", "\ufeff", "é", "😀", '"', ": ", "#", " "]
words = st.lists(st.sampled_from(AWKWARD), max_size=4).map(lambda parts: "".join(parts) + "x")
packets = st.fixed_dictionaries(
    {"goal": words, "next_step": words},
    optional={
        "open_questions": st.lists(words, max_size=2),
        "decisions": st.lists(st.fixed_dictionaries({"what": words, "why": words}), max_size=2),
    },
)
names = st.sampled_from(["goal", "id", "ltm_version", "created_at", "project", "name", "attempts"])
junk = st.recursive(
    st.sampled_from([None, True, 0.1, 1e400, 10**30, "", "\0", "\ud800", "1e999", "9999-12-31"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2),
    max_leaves=4,
)


def on_windows(text):
    return f"\n{text}\n\n".replace("\n", "\r\n").encode("utf-8-sig")


def stored(text):
    """A packet as it is once it has been checked, written to its file, and read again."""
    packet = validated_packet(read_packet(text), None, allow_unredacted=False)
    file = frontmatter.render({"packet": packet}, markdown(packet)).encode()
    return frontmatter.parse(decode(file)).fields["packet"]


@few
@given(packets)
def test_a_packet_comes_back_however_it_was_saved(packet):
    text = json.dumps(packet, indent=2, ensure_ascii=False)
    assert stored(decode(on_windows(text))).items() >= packet.items()


@given(names, junk, st.none() | st.integers(0, 60))
def test_any_packet_is_stored_or_refused(name, value, cut):
    with suppress(CarnetError):
        assert stored(json.dumps({"goal": "g", "next_step": "n", name: value})[:cut])["goal"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"goal": "g",\n "next_step" "n"}', "Expecting ':' delimiter at line 2, column 14"),
        ('{"goal": "a\\u0000b", "next_step": "n"}', "packet.goal holds a NUL"),
    ],
)
def test_a_faulty_packet_s_message_names_the_place(text, said):
    with refused("invalid", said):
        stored(text)


def row(text, **more):
    return {"type": "user", "message": {"role": "user", "content": text}} | more


def read_turns(path):
    found = read_file(str(path), Bookmark(), read_text)
    return [
        own
        for own in found
        if getattr(own, "kind", "user") == "user" and not isinstance(own, Evidence)
    ]


def talk(text):
    message = {"author": {"role": "user"}, "content": {"content_type": "text", "parts": [text]}}
    return {"mapping": {"0": {"message": message}}}


@few
@given(st.lists(st.text('aé😀"\\', max_size=2).map("Use {}!".format), max_size=3, unique=True))
def test_what_was_said_comes_back_however_it_was_saved(tmp_path, said):
    files = {
        "a.jsonl": "\n".join(json.dumps(row(text), ensure_ascii=False) for text in said),
        "a.json": json.dumps(list(map(talk, said)), indent=1),
        "a.txt": "\n".join(f"USER: {text}\nAssistant: Done" for text in said),
    }
    for name, text in files.items():
        for saved in (text, on_windows(text)):
            assert [t.text for t in read_turns(write(tmp_path / name, saved))] == said


@few
@given(st.lists(st.sampled_from([b"[", b"{", b"}", b'"', b"\\", b"\n", b"\0", b"\xff", b"<a>"])))
def test_any_bytes_give_turns_or_reasons(tmp_path, parts):
    for found in read_turns(write(tmp_path / "a", b"".join(parts))):
        assert (getattr(found, "text", None) or found.reason).encode()


@pytest.mark.parametrize("time", [1_700_000_000, 1_700_000_000_000, "14 Nov 2023 22:13:20"])
def test_a_turn_s_time_in_any_spelling(tmp_path, time):
    [turn] = read_turns(write(tmp_path / "a", json.dumps(row("Hello", timestamp=time))))
    assert turn.time.isoformat() == "2023-11-14T22:13:20+00:00"
