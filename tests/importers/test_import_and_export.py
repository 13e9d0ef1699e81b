import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from helpers import fields_of, git, make_repository, refused, texts, write, write_lines

pytestmark = pytest.mark.usefixtures("keywords_only")


def counts(result):
    return result.created, result.updated, result.duplicate, len(result.skipped)


def test_importing_again_updates_and_adds_nothing(memory, vault, tmp_path):
    notes = tmp_path / "notes"
    write(notes / "a.md", "# Herons\n\nThey nest in spring.")
    write(notes / "b.md", "# Storks\n\nThey migrate.")
    write(notes / "c.png", b"\x89PNG")
    assert counts(memory.import_path(notes, dry_run=True)) == (2, 0, 0, 1)
    assert not vault.exists()
    assert counts(memory.import_path(notes)) == (2, 0, 0, 1)
    id = memory.recall("storks").results[0].id
    write(notes / "b.md", "# Storks\n\nThey stay.")
    assert counts(memory.import_path(notes)) == (0, 1, 1, 1)
    assert counts(memory.import_path(notes / "b.md")) == (0, 0, 1, 0)
    assert counts(memory.import_path(shutil.copytree(notes, tmp_path / "copy"))) == (0, 0, 2, 1)
    assert [(e.id, e.text) for e in memory.recall("storks").results] == [
        (id, "# Storks\n\nThey stay.")
    ]


def test_importing_again_undoes_nothing_that_was_done_here(memory, tmp_path):
    write(tmp_path / "notes/a.md", "Herons")
    write(tmp_path / "notes/b.md", "Storks")
    memory.import_path(tmp_path / "notes")
    memory.forget(memory.recall("herons").results[0].id)
    memory.edit(memory.recall("storks").results[0].id, "White storks")
    write(tmp_path / "notes/b.md", "Black storks")
    again = memory.import_path(tmp_path / "notes")
    assert counts(again) == (0, 0, 1, 1)
    assert texts(memory.list()) == ["White storks"]


def test_files_of_one_name_in_two_sources_are_both_kept(memory, tmp_path):
    for source in ("one", "two"):
        memory.import_path(write(tmp_path / source / "status.md", f"Status of {source}").parent)
    assert len(memory.list().memories) == 2


def test_a_repository_s_notes_are_the_same_from_any_clone(open_memory, repository, tmp_path):
    write(repository / "docs/a.md", "First wording")
    clone = shutil.copytree(repository, tmp_path / "clone")
    write(clone / "docs/a.md", "Second wording")
    open_memory(repository).import_path("docs")
    assert counts(open_memory(clone).import_path("docs")) == (0, 1, 0, 0)
    [entry] = open_memory(repository).list().memories
    assert (entry.text, entry.source) == ("Second wording", "repo:docs/a.md")


def test_a_superseded_decision_record_leads_to_its_successor(memory, tmp_path):
    record = "# {}\n\nDate: {}\n\n## Status\n\n{}\n\n## Decision\n\n{}\n"
    old = record.format("1. Queue", "2024-01-05", "Superseded by [2](0002-b.md)", "Use RabbitMQ.")
    write(tmp_path / "adr/0001-a.md", old)
    write(
        tmp_path / "adr/0002-b.md", record.format("2. Bus", "2025-02-06", "Accepted", "Use NATS.")
    )
    memory.import_path(tmp_path / "adr")
    [entry] = memory.recall("RabbitMQ").results
    assert (entry.title, entry.type, entry.date) == ("Bus", "decision", "2025-02-06T00:00:00Z")


def test_json_lines_take_remember_s_options_and_account_for_the_rest(memory, tmp_path):
    file = write(
        tmp_path / "x.JSONL",
        '\ufeff{"Text": "Port 1", "key": "port", "tags": ["net"]}\r\n\r\n'
        '{"text": "Port 2", "key": "port"}\n'
        '{"text": "Port 1", "key": "port", "tags": ["net"]}\n'
        '{"text": "Elsewhere", "project": "other", "colour": 1}\n'
        'not json\n[1]\n{"text": "x", "type": {}}\n{"text": "x", "date": "1/2/2026"}\n'
        + "["
        * 100_000,
    )
    result = memory.import_path(file)
    assert counts(result) == (4, 0, 0, 5)
    assert [skip.path.rpartition(":")[2] for skip in result.skipped] == ["6", "7", "8", "9", "10"]
    assert "colour" in result.warnings[0].reason
    assert counts(memory.import_path(file)) == (0, 0, 4, 5)
    assert [(e.text, e.tags) for e in memory.list().memories] == [("Port 1", ["net"])]


@pytest.mark.parametrize("name", ["out.jsonl", "bundle"])
def test_an_export_imports_back_whole(open_memory, repository, vault, tmp_path, name):
    memory = open_memory(repository)
    memory.remember("Port 1", key="port", date="2025-01-01")
    memory.remember("Port 2", key="port", tag="net", source="chat")
    memory.remember("In a module\u2028too", module="src/Web", topic="ui")
    memory.forget(memory.remember("Regretted").id)
    write(vault / "loose.md", "---\ncolour: [red]\n---\nBy hand")
    assert memory.export(tmp_path / name).count == 4

    other = open_memory(home=tmp_path / "other")
    assert counts(other.import_path(tmp_path / name)) == (4, 0, 0, 0)
    assert counts(other.import_path(tmp_path / name)) == (0, 0, 4, 0)
    there = open_memory(repository, home=tmp_path / "other")
    for state in ("current", "outdated"):
        ours, theirs = (m.list(state=state).memories for m in (memory, there))
        assert [replace(e, path="") for e in ours] == [replace(e, path="") for e in theirs] != []
    assert fields_of(tmp_path / "other/vault/loose.md")["colour"] == ["red"]
    with refused("exists"):
        memory.export(tmp_path / name)


def test_an_exported_bundle_conforms(open_memory, repository, vault, tmp_path):
    memory = open_memory(repository)
    memory.remember("A fact")
    write(vault / "plain.md", "No frontmatter")
    write(vault / "broken.md", '---\ndescription: "say "hi" twice"\n---\nBroken')
    memory.export(tmp_path / "bundle")
    concepts = [f for f in (tmp_path / "bundle").rglob("*.md") if f.name != "index.md"]
    assert sorted(fields_of(file)["type"] for file in concepts) == ["fact"] * 3 + ["project"]
    assert all((file.parent / "index.md").exists() for file in concepts)


def test_an_exported_line_cannot_leave_the_vault(memory, home, tmp_path):
    targets = ["../escape.md", "/tmp/escape.md", ".git/hooks/x.md", "carnet.toml", "_purged/x.md"]
    lines = ({"text": "x", "carnet": {"format": 1, "path": p, "fields": {}}} for p in targets)
    assert counts(memory.import_path(write_lines(tmp_path / "x.jsonl", lines))) == (0, 0, 0, 5)
    assert list(home.rglob("*.md")) == []


def test_a_bulk_import_is_one_short_commit(cli, vault, tmp_path):
    file = write_lines(tmp_path / "x.jsonl", ({"text": f"Fact {n}"} for n in range(600)))
    assert cli.json("import", file)["created"] == 600
    message = git(vault, "log", "--format=%B")
    assert re.fullmatch(r"Import 600 files by human:dev\n\nMachine: .+", message)
    reply = cli("list")
    assert len(reply.encode()) <= 3600
    assert "more; use --all" in reply
    assert len(cli("list", "--all").splitlines()) == 600


def test_a_rule_that_left_its_file_is_flagged(memory, tmp_path):
    memory.import_path(write(tmp_path / "CLAUDE.md", "- Never push to main\n- Squash commits"))
    again = memory.import_path(write(tmp_path / "CLAUDE.md", "- Squash commits"))
    assert "no longer in it" in again.warnings[0].reason
    flags = {entry.text: entry.flags for entry in memory.list().memories}
    assert flags == {"Never push to main": ["stale"], "Squash commits": []}


def test_importing_again_never_changes_what_was_shared(memory, home, tmp_path):
    write(home / "config.toml", "[vaults.team]")
    note = write(Path.home() / "note.md", "Shared")
    memory.import_path(note)
    memory.move(memory.list().memories[0].id, vault="team")
    assert counts(memory.import_path(write(note, "Shared\nPrivate"))) == (0, 0, 0, 1)
    assert [(e.text, e.source) for e in memory.list().memories] == [("Shared", None)]


def test_a_dry_run_saves_no_alias_of_the_project(open_memory, cli, vault, tmp_path):
    repository = make_repository(tmp_path / "shop")
    memory = open_memory(repository)
    memory.remember("A fact")
    git(repository, "remote", "add", "origin", "git@example.com:acme/shop.git")
    said = write(tmp_path / "said.txt", "Always use tabs")
    [project] = vault.rglob("_project.md")
    memory.import_path(said, dry_run=True)
    cli("capture", said, "--dry-run", cwd=repository)
    assert "example.com" not in project.read_text()
    memory.import_path(said)
    assert "example.com" in project.read_text()


@pytest.mark.usefixtures("keywords_only")
def test_a_newer_line_put_first_brings_an_old_value_back(memory, tmp_path):
    def line(name, year):
        return {"text": f"Reporting runs on {name}", "key": "db", "date": f"{year}-01-01"}

    lines = [line("MongoDB", 2025), line("MySQL", 2024)]
    memory.import_path(write_lines(tmp_path / "a.jsonl", lines))
    memory.import_path(write_lines(tmp_path / "a.jsonl", [line("MySQL", 2026), *lines]))
    assert texts(memory.list()) == ["Reporting runs on MySQL"]


@pytest.mark.usefixtures("keywords_only")
def test_lines_may_name_the_project_that_the_import_starts(open_memory, repository, tmp_path):
    lines = [
        {"text": "Tax is 19%", "key": "tax", "date": "202401151230"},
        {"text": "Tax is 21%", "key": "tax", "tag": "law", "tags": ["eu"], "id": 1, "ID": 2},
        {"text": "Carts are in Redis", "project": "shop"},
    ]
    memory = open_memory(repository)
    assert memory.import_path(write_lines(tmp_path / "a.jsonl", lines)).created == 3
    assert [(m.text, m.tags) for m in memory.list().memories] == [
        ("Carts are in Redis", []),
        ("Tax is 21%", ["law", "eu"]),
    ]


def test_a_line_that_names_its_project_goes_there_whatever_the_scope(memory, open_memory, tmp_path):
    lines = [{"text": "Built with Hugo", "project": "blog"}, {"text": "Coffee is at ten"}]
    for count in (1, 2):
        file = write_lines(tmp_path / "a.jsonl", lines[:count])
        assert memory.import_path(file, scope="global").created == 1
    found = open_memory(project="blog").list().memories
    assert {entry.text: entry.project for entry in found} == {
        "Built with Hugo": "blog",
        "Coffee is at ten": None,
    }


@pytest.mark.parametrize("name", ["note.md", "AGENTS.md"])
@pytest.mark.parametrize(
    ("field", "others"), [("date", ""), ("date", "valid_from: 2024-03-04\n"), ("stale_after", "")]
)
def test_an_ambiguous_date_warns_at_the_import_alone(memory, tmp_path, name, field, others):
    note = write(tmp_path / name, f"---\n{others}{field}: 01/02/2024\n---\nHerons nest here")
    [warning] = memory.import_path(note).warnings
    assert warning.reason.count("can mean") == 1
    fields = fields_of(memory.list().memories[0].path)
    assert (fields[f"source_{field}"], field in fields) == ("01/02/2024", False)
    assert memory.review().files == []
