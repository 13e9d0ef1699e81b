"""Stores of several users, pages, projects with like names, and sources that have changed."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from helpers import make_repository, texts, write, write_lines

pytestmark = pytest.mark.usefixtures("keywords_only")


def mem0(number, text, user="mara"):
    return {"id": f"{number:08}-0000-0000-0000-{0:012}", "memory": text, "user_id": user}


def entity(name, *observations, kind="service"):
    return {"type": "entity", "name": name, "entityType": kind, "observations": observations}


def dump(path, value):
    return write(path, json.dumps(value))


def by_project(memory):
    return {entry.text: entry.project for entry in memory.list(all_projects=True).memories}


class TestSeveralUsers:
    ITEMS = (mem0(1, "Prefers tabs"), mem0(2, "Prefers tabs", "bob"), mem0(3, "Prefers vim", "dev"))

    @pytest.mark.parametrize("save", [dump, write_lines])
    def test_only_the_user_s_own_are_preferences(self, memory, tmp_path, save):
        done = memory.import_path(save(tmp_path / "all.json", self.ITEMS))
        assert "bob, mara name their user" in done.notes[0]
        assert set(texts(memory.list())) == {
            "mara: Prefers tabs",
            "bob: Prefers tabs",
            "Prefers vim",
        }
        assert texts(memory.list(type="preference")) == ["Prefers vim"]
        assert memory.import_path(dump(tmp_path / "own.json", self.ITEMS[:1])).updated == 1
        assert "Prefers tabs" in texts(memory.list(type="preference"))

    def test_the_history_names_no_user_and_undoes_no_export(self, memory, tmp_path):
        rows = [(i["id"], i["memory"]) for i in (*self.ITEMS, mem0(4, "Prefers emacs"))]
        with closing(sqlite3.connect(tmp_path / "history.db")) as database, database:
            database.execute("CREATE TABLE history (memory_id, new_memory)")
            database.executemany("INSERT INTO history VALUES (?, ?)", rows)
        memory.import_path(dump(tmp_path / "all.json", self.ITEMS))
        memory.import_path(tmp_path / "history.db")
        said = " ".join(texts(memory.list(type="preference")))
        assert [word for word in ("tabs", "vim", "emacs") if word in said] == ["vim"]
        assert {"bob: Prefers tabs", "Prefers emacs"} < set(texts(memory.list()))

    def test_in_a_graph(self, memory, tmp_path):
        people = [("default_user", "person", "vim"), ("user_bob", "person", "tabs")]
        people += [("Ann", "User", "emacs"), ("Lee", "team_member", "nano")]
        lines = [entity(name, f"Prefers {what}", kind=kind) for name, kind, what in people]
        memory.import_path(write_lines(tmp_path / "memory.jsonl", lines))
        said = " ".join(texts(memory.list(type="preference")))
        assert [what for *_, what in people if what in said] == ["vim"]


class TestPages:
    PAGES = (
        {"count": 2, "next": "?page=2", "previous": None, "results": [mem0(1, "One")]},
        {"count": 2, "next": None, "previous": "?page=1", "results": [mem0(2, "Two")]},
    )

    def test_each_page_says_that_there_are_others(self, memory, tmp_path):
        for page in self.PAGES:
            assert "1 of 2" in memory.import_path(dump(tmp_path / "page.json", page)).notes[0]
        assert [entry.flags for entry in memory.list().memories] == [[], []]

    @pytest.mark.parametrize("save", [dump, write_lines])
    def test_all_pages_can_be_in_one_file(self, memory, tmp_path, save):
        done = memory.import_path(save(tmp_path / "pages.json", self.PAGES))
        assert (done.created, done.skipped, "paged" in str(done.notes)) == (2, [], False)

    @pytest.mark.parametrize(
        ("export", "said"),
        [
            ({"results": [mem0(n, f"Fact {n}") for n in range(20)]}, "top_k"),
            ({"query": "tax", "summaries": [], "observations": [{"text": "Tax"}]}, "matched 'tax'"),
        ],
    )
    def test_so_does_any_other_partial_export(self, memory, tmp_path, export, said):
        assert said in memory.import_path(dump(tmp_path / "part.json", export)).notes[0]


class TestChangedSources:
    def test_a_graph_s_old_value_becomes_history_and_can_return(self, memory, tmp_path):
        for value in ("Written in Go", "Rust only", "Written in Go"):
            memory.import_path(write_lines(tmp_path / "memory.jsonl", [entity("billing", value)]))
            assert texts(memory.list()) == [f"billing: {value}"]
        assert texts(memory.list(state="outdated")) == ["billing: Rust only"]

    def test_a_dry_run_or_a_damaged_file_retires_nothing(self, memory, tmp_path):
        file = write_lines(tmp_path / "memory.jsonl", [entity("a", "Go"), entity("b", "Rust")])
        memory.import_path(file)
        memory.import_path(write(file, file.read_text()[:-9]))
        memory.import_path(write_lines(file, [entity("a", "Go")]), dry_run=True)
        assert len(memory.list().memories) == 2

    def test_what_a_person_confirmed_stays(self, memory, tmp_path):
        memory.import_path(write_lines(tmp_path / "memory.jsonl", [entity("a", "Go")]))
        memory.confirm(memory.list().memories[0].id)
        done = memory.import_path(write_lines(tmp_path / "memory.jsonl", [entity("b", "Rust")]))
        assert "is kept" in done.warnings[0].reason
        assert len(memory.list().memories) == 2

    def test_the_same_path_on_another_machine_is_another_store(self, memory, home):
        for machine in ("desk", "laptop"):
            write(home / "config.toml", f'machine = "{machine}"')
            memory.import_path(write_lines(Path.home() / "memory.jsonl", [entity(machine, "Go")]))
        assert [entry.flags for entry in memory.list().memories] == [[], []]

    def test_a_row_that_was_deleted_from_a_database(self, memory, tmp_path):
        script = """CREATE TABLE sessions (id); CREATE TABLE observations (id, content);
            INSERT INTO observations VALUES (1, 'Herons nest'), (2, 'Storks migrate')"""
        for statements in (script, "DELETE FROM observations WHERE id = 1"):
            with closing(sqlite3.connect(tmp_path / "engram.db")) as database:
                database.executescript(statements)
            memory.import_path(tmp_path / "engram.db")
        assert texts(memory.list()) == ["Storks migrate"]

    @pytest.mark.parametrize(
        ("name", "line"),
        [("CLAUDE.md", "- {}"), ("a.jsonl", '{{"text": "{}"}}'), ("a.json", '{{"memory": "{}"}}')],
    )
    def test_a_reworded_line_replaces_its_old_wording(self, memory, tmp_path, name, line):
        for tool in ("npm", "pnpm", "npm"):
            rules = [f"Install with {tool}", "Squash commits"]
            memory.import_path(write(tmp_path / name, "\n".join(map(line.format, rules))))
            assert sorted(texts(memory.list())) == rules

    def test_a_new_batch_under_an_old_name_retires_nothing(self, memory, tmp_path):
        for name in ("web", "api"):
            memory.import_path(write_lines(tmp_path / "a.jsonl", [{"text": f"Ann owns {name}"}]))
        assert len(memory.list().memories) == 2


class TestProjects:
    def claude_mem(self, path, *projects):
        rows = [{"id": n, "project": p, "narrative": f"In {p}"} for n, p in enumerate(projects)]
        return dump(path, {"observations": rows, "summaries": []})

    def test_an_owner_s_repositories_stay_apart(self, memory, tmp_path):
        names = ("acme/web", "acme/api", "shop", "shop/fix-tax")
        memory.import_path(self.claude_mem(tmp_path / "a.json", *names))
        expected = {f"In {name}": name for name in names} | {"In shop/fix-tax": "shop"}
        assert by_project(memory) == expected

    def test_each_is_found_by_its_remote(self, open_memory, tmp_path):
        web, api = (
            make_repository(tmp_path / f"{name}-clone", f"git@example.com:acme/{name}.git")
            for name in ("web", "api")
        )
        open_memory(web).remember("Known")
        write(Path.home() / ".claude.json", json.dumps({"projects": {str(api): {}}}))
        file = self.claude_mem(tmp_path / "a.json", "acme", "acme/web", "acme/api")
        open_memory().import_path(file)
        assert sorted(texts(open_memory(web).list())) == ["In acme/web", "Known"]
        assert texts(open_memory(api).list()) == ["In acme/api"]

    def test_importing_again_parts_what_an_earlier_release_merged(self, memory, tmp_path):
        rows = [{"id": n, "narrative": f"Fact {n}", "project": "acme"} for n in range(2)]
        memory.import_path(dump(tmp_path / "a.json", {"observations": rows, "summaries": []}))
        rows[0]["project"], rows[1]["project"] = "acme/web", "acme/api"
        memory.import_path(dump(tmp_path / "a.json", {"observations": rows, "summaries": []}))
        assert by_project(memory) == {"Fact 0": "acme/web", "Fact 1": "acme/api"}

    def test_a_deleted_repository_does_not_answer_in_its_namesake(self, open_memory, tmp_path):
        two = make_repository(tmp_path / "two/api")
        folders = {"1": tmp_path / "one/api", "2": two}
        sessions = [{"id": n, "project": "api", "directory": str(f)} for n, f in folders.items()]
        rows = [{"id": n, "session_id": n, "content": f"Fact {n}"} for n in folders]
        file = dump(tmp_path / "a.json", {"sessions": sessions, "observations": rows})
        assert open_memory(two).import_path(file).created == 2
        assert texts(open_memory(two).list()) == ["Fact 2"]


def test_a_page_with_one_user_is_not_taken_for_the_user_s_own(memory, tmp_path):
    item = mem0(1, "Prefers vim keybindings", "carl") | {"metadata": {"type": "preference"}}
    page = {"count": 2, "next": "https://example.com/?page=2", "results": [item]}
    memory.import_path(dump(tmp_path / "page.json", page))
    assert [entry.text for entry in memory.list().memories] == ["carl: Prefers vim keybindings"]
    assert memory.context().ids == []


def test_a_rule_that_gave_way_to_another_in_its_file_is_history(memory, tmp_path):
    for rule in ("Use yarn", "Install packages with pnpm only"):
        memory.import_path(write(tmp_path / "GEMINI.md", f"- Squash commits\n- {rule}\n"))
    assert [entry.text for entry in memory.list(state="outdated").memories] == ["Use yarn"]


def test_a_changed_line_in_what_may_be_a_new_batch_is_a_question_for_review(memory, tmp_path):
    for version in (6, 7):
        line = {"text": f"Reporting runs on MongoDB {version}"}
        memory.import_path(write_lines(tmp_path / "n.jsonl", [line]))
    (item,) = memory.review().items
    assert (item.kind, item.memory.text[-1], item.others[0].text[-1]) == ("correction", "7", "6")
    old = next(entry for entry in memory.recall("MongoDB 6").results if entry.text[-1] == "6")
    assert [newer.id for newer in old.questioned_by] == [item.id]


def test_a_line_takes_a_list_wherever_remember_does(memory, tmp_path):
    other = memory.remember("Staging is reset on Fridays").id
    line = {"text": "Deploys go out at noon", "find_by": ["shipping"], "distinct_from": [other]}
    assert memory.import_path(write_lines(tmp_path / "n.jsonl", [line])).skipped == []
    assert texts(memory.recall("shipping"))[0] == line["text"]
