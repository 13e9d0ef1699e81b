"""The fixtures are files that each tool's own code wrote, from made-up facts."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from carnet.clients.catalog import known_clients
from carnet.clients.existing import find_existing
from helpers import fields_of, made_up_key, make_repository, refused, texts, write

pytestmark = pytest.mark.usefixtures("keywords_only")

FIXTURES = Path(__file__).parents[1] / "fixtures/other-tools"


def store(name, folder):
    source, target = FIXTURES / name, folder / name
    if source.is_dir():
        return shutil.copytree(source, target)
    packed = source.with_name(f"{name}.gz")
    return write(
        target, gzip.decompress(packed.read_bytes()) if packed.exists() else source.read_bytes()
    )


def everything(memory, state="current"):
    listed = memory.list(all_projects=True, state=state).memories
    return {entry.title: entry for entry in listed}


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def change(database, script):
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("memory.jsonl", 7),
        ("mem0.json", 4),
        ("history.db", 6),
        ("basic-memory", 4),
        ("ihmt_memory", 5),
        ("claude-mem.db", 6),
        ("engram.db", 7),
        ("engram-export.json", 7),
    ],
)
def test_a_store_comes_in_once_and_is_left_as_it_was(memory, tmp_path, name, count):
    source = store(name, tmp_path / "tool")
    before = files_in(tmp_path / "tool")
    assert memory.import_path(source, dry_run=True).created == count
    first, again = memory.import_path(source), memory.import_path(source)
    assert (first.created, first.skipped) == (count, [])
    assert (again.created, again.updated, again.duplicate) == (0, 0, count)
    assert files_in(tmp_path / "tool") == before
    memory.forget(source=source)
    assert everything(memory) == {}


@pytest.mark.parametrize("name", ["memory.jsonl", "memory.json"])
def test_each_observation_of_the_graph_names_its_entity(memory, tmp_path, name):
    memory.import_path(write(tmp_path / name, (FIXTURES / "memory.jsonl").read_bytes()))
    found = {entry.text: entry for entry in memory.list().memories}
    assert set(found) == {
        "Mara_Okafor: Leads the payments team",
        "Mara_Okafor: Prefers reviews before noon",
        "Mara_Okafor is on call for billing-service",
        "billing-service: Written in Go",
        "billing-service listens on port 7100",
        "search-service: Written in Go",
        "Zürich office: place",
    }
    assert found["search-service: Written in Go"].tags == ["search-service", "service"]
    assert "noon" not in memory.context().text


def test_mem0_s_export_keeps_tags_projects_and_expiry(memory):
    memory.import_path(FIXTURES / "mem0.json")
    found = everything(memory)
    tabs = found["Prefers tabs over spaces"]
    assert (tabs.type, tabs.tags) == ("preference", ["editor", "style", "user:mara"])
    assert found["Reporting runs on PostgreSQL"].project == "shop"
    assert list(everything(memory, "outdated")) == ["The release freeze lasts until spring"]


def test_mem0_s_history_adds_what_its_export_lacks(memory, tmp_path):
    memory.import_path(FIXTURES / "mem0.json")
    assert memory.import_path(store("history.db", tmp_path / ".mem0").parent).created == 2
    assert everything(memory)["Prefers tabs over spaces"].tags[0] == "editor"
    assert list(everything(memory, "forgotten")) == ["Staging listens on port 8443"]
    assert sorted(everything(memory, "outdated")) == [
        "Reporting runs on MongoDB",
        "The release freeze lasts until spring",
    ]
    assert texts(memory.recall("MongoDB", all_projects=True)) == ["Reporting runs on PostgreSQL"]


def test_a_later_export_updates_and_an_earlier_one_does_not(memory, tmp_path):
    def export(text, day):
        item = {"id": "0" * 8 + "-0000" * 3 + "-" + "0" * 12, "memory": text, "updated_at": day}
        return write(tmp_path / f"{day}.json", json.dumps([item]))

    for text, day in (("Port 1", "2025-01-01"), ("Port 3", "2025-03-01"), ("Port 2", "2025-02-01")):
        memory.import_path(export(text, day))
    assert [(e.text, e.date) for e in memory.list().memories] == [
        ("Port 3", "2025-03-01T00:00:00Z")
    ]


def test_one_bad_record_spoils_no_other(memory, tmp_path):
    items = [
        {"id": 1, "memory": "Good one", "created_at": 1767225600000, "metadata": "x"},
        {"id": 1, "memory": "Dated badly", "created_at": "01/02/2026", "categories": [[], {}]},
        {"memory": f"Use {made_up_key()}"},
        {"memory": "Fine words", "metadata": {"key": made_up_key()}},
        {"memory": " "},
        7,
    ]
    done = memory.import_path(write(tmp_path / "x.json", "\ufeff" + json.dumps(items)))
    assert (done.created, len(done.skipped), len(done.warnings)) == (2, 4, 1)
    assert everything(memory)["Good one"].date == "2026-01-01T00:00:00Z"


def test_basic_memory_s_observations_and_relations(memory):
    memory.import_path(FIXTURES / "basic-memory")
    found = everything(memory)
    bus = found["Message Bus: NATS"]
    assert (bus.type, bus.tags, bus.date) == (
        "decision",
        ["backend", "infra", "queues"],
        "2026-02-06T00:00:00Z",
    )
    assert [entry.id for entry in memory.recall("RabbitMQ").results] == [bus.id]
    mara = found["Mara Okafor"]
    assert (mara.type, fields_of(mara.path)["related"]) == ("person", [bus.id])
    assert (found["Agents"].tags, fields_of(found["Agents"].path)["related"]) == ([], [mara.id])


def test_ihmt_s_corrections_and_timeline_are_history(memory, tmp_path):
    memory.import_path(store("ihmt_memory", tmp_path / ".ihmt").parent)
    [python] = memory.recall("3.12").results
    assert (python.text[-4:], python.date) == ("3.14", "2026-06-01T00:00:00Z")
    assert texts(memory.recall("Madrid")) == ["2026-05-10: I moved to Valencia."]
    assert memory.recall("tagged").results[0].tags == ["software.release"]


def test_claude_mem_s_projects_are_found_in_their_repositories(open_memory, repository, tmp_path):
    write(Path.home() / ".claude.json", json.dumps({"projects": {str(repository / "src"): {}}}))
    done = open_memory().import_path(store("claude-mem.db", tmp_path / "tool").parent)
    assert "projects: blog." in done.notes[-1]
    found = {entry.title: entry for entry in open_memory(repository).list().memories}
    assert {title: entry.type for title, entry in found.items()} == {
        "Payment retries no longer charge twice": "episode",
        "Invoices are rendered with Typst": "decision",
        "Tax is rounded for each line": "fact",
        "Stop double charges": "episode",
    }
    fix = found["Payment retries no longer charge twice"]
    assert (fix.date, fix.tags) == ("2026-03-02T09:30:00Z", ["problem-solution", "gotcha"])
    write(repository / "src/payments.py", "")
    assert open_memory(repository).context(file="src/payments.py").ids == [fix.id]
    assert list(everything(open_memory(), "draft")) == ["The editor is leaving in June"]

    blog = open_memory(make_repository(tmp_path / "elsewhere", "git@example.com:me/site.git"))
    blog.set_project("blog")
    assert texts(blog.list()) == ["Drafts are never deployed"]
    assert blog.import_path(tmp_path / "tool").duplicate == 6


def test_engram_s_scopes_keys_and_deletions(open_memory, repository, tmp_path):
    database, memory = store("engram.db", tmp_path), open_memory()
    change(database, f"UPDATE sessions SET directory = '{repository}' WHERE project = 'shop'")
    memory.import_path(database)
    assert sorted(entry.title for entry in memory.list().memories) == ["Short answers", "VPN"]
    [sessions] = open_memory(repository).recall("Redis").results
    assert (sessions.type, sessions.key) == ("decision", "architecture/sessions")
    assert list(everything(memory, "forgotten")) == ["Staging port"]
    assert memory.import_path(FIXTURES / "engram-export.json").duplicate == 7

    with closing(sqlite3.connect(database)) as running:
        running.execute("UPDATE observations SET deleted_at = updated_at WHERE title = 'VPN'")
        # As engram leaves a long text that it cuts inside a character.
        cut = "CAST(x'43757420c3' AS TEXT)"
        running.execute(f"UPDATE observations SET content = {cut} WHERE type = 'pattern'")
        running.commit()
        assert memory.import_path(database).updated == 2
    assert sorted(everything(memory, "forgotten")) == ["Staging port", "VPN"]


def test_what_a_newer_engram_judged_superseded_is_history(memory, tmp_path):
    database = store("engram.db", tmp_path)
    change(
        database,
        """ALTER TABLE observations ADD sync_id; UPDATE observations SET sync_id = 'obs-' || id;
        CREATE TABLE memory_relations (source_id, target_id, relation, judgment_status);
        INSERT INTO memory_relations VALUES ('obs-2', 'obs-1', 'supersedes', 'judged'),
            ('obs-2', 'obs-7', 'supersedes', 'ignored'), ('obs-2', 'obs-4', 'related', 'judged')""",
    )
    memory.import_path(database)
    assert list(everything(memory, "outdated")) == ["Session storage"]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("x.jsonl", '{"note": "a"}\n' * 5, 'x.jsonl:1: .* under "text".* 2 more'),
        ("x.jsonl", "", "It is empty"),
        ("x.json", '{"name": "a package"}', 'no "memory"'),
        ("x.json", '{\n"results": [', "not valid JSON"),
        ("x.csv", "a,b", "not Markdown"),
        ("x.md", b"\xff\xfe", "not UTF-8"),
    ],
)
def test_an_import_that_understands_nothing_fails(memory, tmp_path, name, content, said):
    file = write(tmp_path / "in" / name, content)
    with refused("invalid", f"{said}.*expected Markdown.*engram"):
        memory.import_path(file)
    with refused("invalid", "Nothing in"):
        memory.import_path(file.parent, dry_run=True)


def test_an_empty_store_is_understood_and_a_strange_one_is_not(memory, tmp_path):
    done = memory.import_path(write(tmp_path / "x.json", '{"results": []}'))
    assert done.skipped[0].reason == "It holds no memories."
    change(tmp_path / "history.db", "CREATE TABLE history (url); INSERT INTO history VALUES (1)")
    with refused("invalid", "some other tool"):
        memory.import_path(tmp_path / "history.db")
    damaged = store("engram.db", tmp_path)
    with refused("invalid", "cannot be read"):
        memory.import_path(write(damaged, damaged.read_bytes()[:5000]))


def test_setup_finds_the_tools_where_they_keep_their_stores(repository):
    user = Path.home()
    names = {"engram.db": ".engram", "claude-mem.db": ".claude-mem", "history.db": ".mem0"}
    names |= {"ihmt_memory": ".ihmt", "basic-memory": "."}
    expected = {store(name, user / folder): None for name, folder in names.items()}
    projects = {"main": {"path": str(user / "basic-memory")}, "gone": "/no/such/folder"}
    write(user / ".basic-memory/config.json", json.dumps({"projects": projects}))
    graph = store("memory.jsonl", repository / ".agents")
    servers = {"memory": {"command": "npx", "env": {"MEMORY_FILE_PATH": str(graph)}}}
    write(user / ".cursor/mcp.json", json.dumps({"mcpServers": servers}))
    found, _ = find_existing({"cursor": known_clients()["cursor"]})
    assert {e.path: e.repository for e in found} == expected | {graph: repository}


def test_setup_says_how_to_reach_a_project_that_it_could_not_find(cli):
    store("engram.db", Path.home() / ".engram")
    steps = cli.json("setup", "cursor", "--yes", "--import")["next_steps"]
    assert any("`carnet project set " in step for step in steps)


def test_a_graph_that_was_edited_by_hand_may_have_capitals(memory, tmp_path):
    lines = (FIXTURES / "memory.jsonl").read_text(encoding="utf-8")
    for kind in ("entity", "relation"):
        lines = lines.replace(f'"{kind}"', f'"{kind.title()}"')
    result = memory.import_path(write(tmp_path / "memory.jsonl", lines))
    assert (result.created, result.skipped) == (7, [])
