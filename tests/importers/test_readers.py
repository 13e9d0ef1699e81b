import os

import pytest

from carnet.errors import CarnetError
from carnet.importers.note import Note, Skip
from carnet.importers.sources import read_notes


@pytest.fixture
def read(tmp_path):
    def read(files, named=""):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        items = list(read_notes(tmp_path / named))
        skips = {os.path.relpath(i.path, tmp_path): i.reason for i in items if isinstance(i, Skip)}
        return [item for item in items if isinstance(item, Note)], skips

    return read


def test_a_missing_path_is_an_error(tmp_path):
    with pytest.raises(CarnetError) as caught:
        list(read_notes(tmp_path / "nowhere"))
    assert caught.value.code == "not_found"


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff\n" + text.replace("\n", "\r\n")])
def test_claude_topic_and_its_index(read, save):
    topic = "---\nname: tab-width\nmetadata:\n  type: user\nmodified: 2025-03-04\n---\nFour.\n"
    index = "# Memory\n\n- [Tabs](tabs.md) — width\n\n## User\n"
    [note], skips = read({"tabs.md": save(topic), "MEMORY.md": save(index)})
    assert (note.origin, note.text, note.topic) == ("tabs.md", "Four.", None)
    assert (note.fields["title"], note.fields["type"]) == ("Tab width", "preference")
    assert note.fields["valid_from"] == "2025-03-04T00:00:00Z"
    assert "only an index" in skips["MEMORY.md"]


def test_facts_in_the_index_are_kept(read):
    index = "## Build\n- [A](a.md) - hook\n- The port is 81\n- [Gone](gone.md) - CI is slow\n"
    notes, _ = read({"MEMORY.md": index, "a.md": "A."})
    assert [n.text for n in notes] == ["The port is 81", "[Gone](gone.md) - CI is slow", "A."]


def test_okf_concept_keeps_every_field(read):
    given = (
        "type: Reference\nid: x1\ntitle: Kilns\nstatus: draft\nheat: [1, 2]\ntimestamp: 2024-05-06"
    )
    [note], skips = read(
        {
            "shop/tools/kiln.md": f"---\n{given}\n---\nHot.",
            "index.md": "# All\n* [Shop](shop/) - things",
            "log.md": "## 2024-05-06\n* **Update**: kilns",
        }
    )
    assert note.fields == {
        "type": "Reference",
        "id": "x1",
        "title": "Kilns",
        "status": "draft",
        "heat": [1, 2],
        "timestamp": "2024-05-06",
        "valid_from": "2024-05-06T00:00:00Z",
    }
    assert note.topic == "shop/tools"
    assert set(skips) == {"index.md", "log.md"}


def test_reserved_names_are_ordinary_in_a_folder_of_notes(read):
    files = {"_inbox/a.MD": "A.", "index.md": "We sell clay.", "log.md": "## 2024-01-02\n- Fired"}
    notes, skips = read(files)
    assert ([note.origin for note in notes], skips) == (list(files), {})


@pytest.mark.parametrize(
    "old",
    [
        "# 1. Use Redis\n\nDate: 2021-02-03\n\n## Status\n\nSuperceded by [2. Q](0002-q.md)",
        "# Use Redis\n* Status: superseded by ADR-0002\n* Date: 3 February 2021",
        "# Use Redis\n**Status:** Accepted (superseded by 2)\n**Date**: 2021/02/03",
        "---\nStatus: Superseded\nsuperseded-by: 0002-q.md\ndate: 2021-02-03\n---\n# Use Redis",
        "Use Redis\n===\n| Date | 2021-02-03 |\n\nSTATUS\n---\nSuperseded by [[0002-q]]",
    ],
)
def test_superseded_record(read, old):
    [first, second], _ = read({"0001-redis.md": old, "0002-q.md": "# Q\nStatus: Accepted"})
    assert (first.fields["type"], first.fields["title"]) == ("decision", "Use Redis")
    assert first.fields["status"] == "deprecated"
    assert first.fields["valid_from"] == "2021-02-03T00:00:00Z"
    assert (first.replaces, second.replaces) == ((), ("0001-redis.md",))
    assert "status" not in second.fields


@pytest.mark.parametrize(
    ("status", "replaces"),
    [
        ("Accepted\n\nSupersedes ADR 1", ("0001-a.md",)),
        ("Proposed\n\nSupersedes ADR 1", ()),
        ("Accepted, partially supersedes ADR 1", ()),
        ("Accepted\n\nSuperseded by: none", ()),
    ],
)
def test_only_a_whole_decision_in_force_replaces(read, status, replaces):
    notes, _ = read({"0001-a.md": "Status: Accepted", "0002-b.md": f"## Status\n{status}"})
    assert notes[1].replaces == replaces
    assert "status" not in notes[1].fields


def test_plain_notes(read):
    [dated, vague, broken], _ = read(
        {
            "2023-04-05-glaze-test.md": "---\nstatus: draft\n---\nBlue.",
            "b.md": "# Trip\nDate: 01/02/2024",
            "c.md": "---\ntitle: a: b\n---\nText.",
        }
    )
    assert dated.fields == {
        "source_status": "draft",
        "title": "Glaze test",
        "valid_from": "2023-04-05T00:00:00Z",
    }
    assert "valid_from" not in vague.fields
    assert "2024-01-02 or 2024-02-01" in vague.warning
    assert (broken.fields["title"], "not valid YAML" in broken.warning) == ("a: b", True)


RULES = """# CLAUDE.md
@docs/more.md
## Style
Follow these rules:
- Tabs
  - even in YAML
- Short lines
```sh
# not a heading
- not a rule
```
## Release
1. Tag
   - signed
2. Push
## Files
Leave these alone:
- vendor/
- dist/
## Never
- Force-push
## Squash before you merge
"""


def test_instructions_split_into_rules_and_sections(read):
    notes, skips = read({"claude.MD": RULES})
    assert [note.text for note in notes] == [
        "Tabs\n- even in YAML",
        "Short lines\n```sh\n# not a heading\n- not a rule\n```",
        "1. Tag\n   - signed\n2. Push",
        "Leave these alone:\n- vendor/\n- dist/",
        "Never\n- Force-push",
        "Squash before you merge",
    ]
    assert notes[0].fields == {"type": "convention", "title": "Style / Follow these rules: Tabs"}
    assert notes[0].path.endswith("claude.MD:5")
    assert list(skips) == ["claude.MD:2"]


def test_origins_survive_reordering_and_are_unique(read):
    before, _ = read({"AGENTS.md": "# A\nIntro.\n- One\n- Two"})
    after, _ = read({"AGENTS.md": "# A\nNew intro.\n- Two\n- Zero\n- One\n- One"})
    assert {note.origin for note in before} < {note.origin for note in after}
    assert len({note.origin for note in after}) == 5


@pytest.mark.parametrize("globs", ["*.{c,h}, docs/**", '["*.{c,h}", docs/**]', "[*.{c,h},docs/**]"])
def test_cursor_globs(read, globs):
    [note], _ = read({".cursor/rules/c.mdc": f"---\nglobs: {globs}\n---\n- Free it"})
    assert (note.fields["globs"], note.warning) == (["*.{c,h}", "docs/**"], None)


def test_a_no_break_space_after_a_mark_is_a_space(read):
    notes, _ = read({"CLAUDE.md": "#\xa0Git\n-\xa0Squash\n-\xa0Sign", "a.md": "#\xa0Herons\nNest"})
    assert [note.fields["title"] for note in notes] == ["Git: Squash", "Git: Sign", "Herons"]


def test_every_file_left_out_has_a_reason(read, tmp_path):
    os.mkfifo(tmp_path / "pipe.md")
    (tmp_path / "link.md").symlink_to("good.md")
    left_out = {
        "a.jsonl": ("{}", "by name"),
        "a.txt": ("Text.", "by name"),
        "a.png": ("x", "not Markdown"),
        "empty.md": (" \n", "empty"),
        "wide.md": ("Text".encode("utf-16"), "not UTF-8"),
        "big.md": ("x" * (10 * 2**20 + 1), "over 10 MB"),
        "deep.md": (f"---\na: {'[' * 30}{']' * 30}\n---\nText.", "nests"),
    }
    files = {name: text for name, (text, _) in left_out.items()}
    files |= dict.fromkeys(["good.md", ".git/a.md", ".cache/a.md", "node_modules/a.md"], "Text.")
    notes, skips = read(files)
    assert [note.origin for note in notes] == ["good.md"]
    assert set(skips) == {*left_out, "pipe.md", "link.md", ".cache", "node_modules"}
    assert all(reason in skips[name] for name, (_, reason) in left_out.items())
    assert read({}, "a.txt")[0][0].origin == "a.txt"


def test_undecodable_file_name(read):
    [note], _ = read({os.fsdecode(b"caf\xe9.md"): "Text."})
    assert note.origin == "caf\\xe9.md"
    assert note.path.encode()
