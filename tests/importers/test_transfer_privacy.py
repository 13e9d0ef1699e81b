"""What stays out of an import, and out of an export."""

import json
from pathlib import Path

import pytest

from helpers import (
    TRACKER,
    all_bytes,
    git,
    make_repository,
    refused,
    texts,
    write,
    write_lines,
)

pytestmark = pytest.mark.usefixtures("keywords_only")

SAID = "The offsite is <PRIVATE>in Zanzibar</private> in May"


@pytest.fixture
def memory(open_memory, repository):
    return open_memory(repository)


@pytest.mark.parametrize("name", ["out.jsonl", "bundle"])
def test_a_project_s_export_holds_nothing_else(cli, memory, open_memory, vault, tmp_path, name):
    other = open_memory(project="zanzibar")
    theirs, everywhere = other.remember("Zanzibar ships"), open_memory().remember("Zanzibar rule")
    other.handoff({"goal": "Zanzibar work", "next_step": "Go"})
    write(vault / "_capabilities/zanzibar.md", TRACKER)
    links = [Path(m.path).relative_to(vault).as_posix() for m in (theirs, everywhere)]
    text = f"See [this](/{links[0]}) and [that](../../../{links[1]})"
    own = memory.remember(text, distinct_from=theirs.id, source=f"/{links[0]}")
    memory.remember("An exception", replaces=everywhere.id, module="web")
    memory.handoff({"goal": "Ship", "next_step": "Go"})
    memory.use_project("zanzibar")

    assert cli.json("export", tmp_path / "out" / name, "--project", "shop")["count"] == 3
    written = all_bytes(tmp_path / "out").lower()
    assert [w for w in ("zanzibar", theirs.id, everywhere.id) if w.encode() in written] == []
    there = open_memory(tmp_path / "shop", home=tmp_path / "other")
    assert there.import_path(tmp_path / "out" / name).created == 3
    assert own.id in [entry.id for entry in there.list().memories]


def test_a_misspelt_project_exports_nothing(memory, open_memory, tmp_path):
    memory.remember("A fact")
    with refused("not_found", "shpo"):
        open_memory(project="shpo").export(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_project_s_variable_does_not_cut_a_backup_short(open_memory, tmp_path, monkeypatch):
    monkeypatch.setenv("CARNET_PROJECT", "shop")
    memory = open_memory()
    for scope in ("project", "global"):
        memory.remember("A fact", scope=scope)
    assert memory.export(tmp_path / "out").count == 2


def test_an_export_says_what_it_could_not_read(memory, vault, tmp_path):
    memory.remember("A fact")
    write(vault / "latin.md", b"caf\xe9")
    assert "left out: 1" in memory.export(tmp_path / "out").notes[0]


def test_an_import_refuses_a_scope_that_it_would_ignore(cli, memory, tmp_path):
    memory.remember("A fact")
    file = memory.export(tmp_path / "out.jsonl").path
    with refused("invalid", "says where it belongs"):
        memory.import_path(file, scope="global")
    placed = [{"memory": "A fact", "metadata": {"project": "blog"}}]
    with refused("invalid", "says where it belongs"):
        memory.import_path(write_lines(tmp_path / "mem0.jsonl", placed), scope="global")
    assert cli.json("import", file, "--project", "blog", code=1)["error"]["code"] == "invalid"


def test_files_that_git_ignores_are_left_out_unless_they_are_named(memory, repository):
    write(repository / ".gitignore", "\ufeffscratch/\r\n*.local.md\r\n")
    write(repository / ".git/info/exclude", "é.md")
    write(Path.home() / ".config/git/ignore", "mine.md")
    for name in ("scratch/a.md", "CLAUDE.local.md", "docs/é.md", "docs/mine.md", "x.local.md"):
        write(repository / name, f"Ignored: {name}")
    write(repository / "CLAUDE.md", "- Squash commits\n\n@x.local.md")
    write(repository / "docs/tracked.local.md", "Tracked")
    git(repository, "add", "-f", "docs/tracked.local.md")
    for path in (".", "docs", "CLAUDE.md"):
        assert any("Git ignores it" in skip.reason for skip in memory.import_path(path).skipped)
    assert sorted(texts(memory.list())) == ["Squash commits", "Tracked"]
    assert [memory.import_path(path).created for path in ("scratch", "CLAUDE.local.md")] == [1, 1]


def test_a_repository_that_ignores_all_but_a_few_files(memory, repository):
    write(repository / ".gitignore", "*\n!*/\n!kept.md")
    for name in ("kept.md", "other.md", "docs/kept.md", "docs/other.md"):
        write(repository / name, f"In {name}")
    memory.import_path(".")
    assert sorted(texts(memory.list())) == ["In docs/kept.md", "In kept.md"]


def test_a_folder_of_repositories_does_not_become_one_project(open_memory, tmp_path):
    write(make_repository(tmp_path / "code/web") / "CLAUDE.md", "- Use pnpm")
    write(tmp_path / "code/.claude/projects/-code-api/memory/a.md", "Use poetry")
    write(tmp_path / "code/notes.md", "A note")
    done = open_memory().import_path(tmp_path / "code")
    assert (done.created, ["another project" in s.reason for s in done.skipped]) == (1, [True] * 2)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("note.md", f"---\ndescription: {SAID}\n---\n{SAID}\n"),
        ("CLAUDE.md", f"- {SAID}\n<private>\n# Zanzibar\n- A rule\n</private>\n"),
        ("lines.jsonl", {"text": SAID, "tags": [SAID]}),
        ("memory.jsonl", {"type": "entity", "name": "offsite", "observations": [SAID]}),
        ("mem0.json", [{"memory": SAID, "metadata": {"note": [SAID]}}]),
        ("engram.json", {"sessions": [], "observations": [{"content": SAID, "title": SAID}]}),
        ("claude-mem.json", {"summaries": [], "observations": [{"narrative": SAID}]}),
        (
            "export.jsonl",
            {"text": SAID, "carnet": {"format": 1, "path": "a.md", "fields": {"title": SAID}}},
        ),
    ],
)
def test_no_importer_stores_private_text(memory, home, tmp_path, name, content):
    file = write(tmp_path / name, content if isinstance(content, str) else json.dumps(content))
    done = memory.import_path(file)
    assert "<private> was left out" in f"{done.notes}{done.warnings}"
    assert texts(memory.list()) == ["The offsite is in May"]
    assert b"zanzibar" not in all_bytes(home).lower()
    assert memory.import_path(file).duplicate == 1


def test_what_is_wholly_private_is_skipped(memory, tmp_path):
    hidden = "<private>Zanzibar</private>"
    files = [write(tmp_path / "a.md", hidden)]
    files.append(write_lines(tmp_path / "a.jsonl", [{"text": hidden}, {"memory": hidden}]))
    assert [len(memory.import_path(file).skipped) for file in files] == [1, 2]
    assert texts(memory.list()) == []


def test_private_text_in_a_vault_s_own_file_is_not_exported(memory, vault, tmp_path):
    memory.remember("A fact")
    write(vault / "typed.md", SAID)
    for name in ("out.jsonl", "bundle"):
        memory.export(tmp_path / "out" / name)
    assert b"zanzibar" not in all_bytes(tmp_path / "out").lower()
