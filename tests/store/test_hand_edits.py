"""Edits and deletions by hand: each is seen, and none costs another change."""

import json
import os
from pathlib import Path

import pytest
import watchfiles

from carnet.clients.known.claude_code import slug
from helpers import refused, texts, write, write_lines
from machines import converge

pytestmark = pytest.mark.usefixtures("keywords_only")


def test_an_edit_is_seen_at_once_though_the_watcher_lags(open_memory, monkeypatch):
    watch = watchfiles.watch

    def one_step_behind(*paths, **options):
        held = set()
        for events in watch(*paths, **options):
            yield held
            held = events

    monkeypatch.setattr(watchfiles, "watch", one_step_behind)
    memory = open_memory()
    path = Path(memory.remember("Wording 0").path)
    for n in range(1, 5):
        write(path, path.read_text().replace(f"\nWording {n - 1}", f"\nWording {n}"))
        assert texts(memory.list()) == [f"Wording {n}"]


@pytest.mark.slow
class TestDeletingFewAtATime:
    @pytest.fixture
    def paths(self, pair):
        made = [write(pair[0].vault / f"global/{n}.md", f"Fact number {n}") for n in range(9)]
        converge(*pair)
        return made

    def delete(self, machine, paths):
        for path in paths:
            path.unlink()
        return machine.sync().notes

    def test_they_add_up_and_all_come_back(self, pair, paths):
        desk, laptop = pair
        assert self.delete(desk, paths[:4]) == []
        assert "held back in the vault personal: 8" in self.delete(desk, paths[4:8])[0]
        laptop.sync()
        assert len(texts(laptop.list())) == 9
        assert len(desk.restore(deleted=True).ids) == 8

    def test_agreeing_starts_the_count_again(self, pair, paths):
        desk, laptop = pair
        self.delete(desk, paths[:4])
        self.delete(desk, paths[4:8])
        desk.forget(deleted=True)
        assert self.delete(desk, paths[8:]) == []
        laptop.sync()
        assert texts(laptop.list()) == []

    def test_so_does_a_long_pause(self, pair, paths):
        desk, _ = pair
        self.delete(desk, paths[:4])
        os.utime(desk.vault / ".git/carnet/deleted-lately.tmp", (0, 0))
        assert self.delete(desk, paths[4:8]) == []


class TestUndo:
    def test_an_edit_that_shares_a_commit_with_the_memory_is_undone_alone(self, memory):
        path = Path(memory.remember("As remembered").path)
        write(path, path.read_text().replace("\nAs remembered", "\nAs typed"))
        memory.undo()
        assert texts(memory.list()) == ["As remembered"]

    def test_an_edit_before_a_command_is_undone_after_it(self, memory, vault):
        memory.remember("First")
        memory.sync_status()
        write(vault / "global/typed.md", "Typed")
        memory.remember("Last")
        assert [memory.undo().reversals[0].text for _ in range(2)] == ["Last", "Typed"]

    @pytest.mark.slow
    def test_it_passes_over_the_import_at_a_session_s_start(self, cli, open_memory, repository):
        memory = open_memory(repository)
        memory.remember("The user's own change")
        folder = Path.home() / ".claude/projects" / slug(repository) / "memory"
        write(folder / "builds.md", "Builds need Java 21")
        start = json.dumps({"session_id": "one", "cwd": str(repository), "source": "startup"})
        cli("hook", "start", "--client", "claude-code", input=start.encode())
        assert len(texts(memory.list())) == 2
        memory.undo()
        assert texts(memory.list()) == ["Builds need Java 21"]
        with refused("not_found"):
            memory.undo()
        memory.undo(next(e.change for e in memory.audit().events if e.action == "import"))
        assert texts(memory.list()) == []

    def test_of_an_import_it_keeps_what_was_repeated_since(self, memory, tmp_path):
        lines = [{"text": "Tabs, not spaces"}, {"text": "The port is 80"}]
        memory.import_path(write_lines(tmp_path / "notes.jsonl", lines))
        change = next(event.change for event in memory.audit().events if event.change)
        repeated = memory.remember("Tabs, not spaces")
        assert repeated.id in memory.undo(change).notes[0]
        assert texts(memory.list()) == ["Tabs, not spaces"]
