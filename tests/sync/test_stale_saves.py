"""A file is open in an editor, something else changes it, and the person saves their old text."""

from pathlib import Path

import pytest

from helpers import fields_of, git, seen_as, texts, write
from machines import converge, objects

pytestmark = pytest.mark.usefixtures("keywords_only")

OLD, NEW = "The API listens on port 8080", "The API listens on port 9090"
ADDED = "It is behind nginx"


@pytest.fixture
def opened(memory):
    made = memory.remember(OLD)
    return made.id, Path(made.path), Path(made.path).read_text()


def conflicts(memory):
    return sorted(entry.text for entry in memory.list().memories if "conflict" in entry.flags)


def retype(path, old, new):
    write(path, path.read_text().replace(f"\n{old}", f"\n{new}"))


def remove_line(path, start):
    head, rest = path.read_text().split(f"\n{start}")
    lines = rest.split("\n")[1:]
    while lines[0].startswith(" "):
        lines.pop(0)
    write(path, "\n".join([head, *lines]))


@pytest.mark.slow
class TestAfterASync:
    @pytest.fixture
    def opened(self, pair):
        made = pair[0].remember(OLD)
        converge(*pair)
        return made.id, Path(made.path), Path(made.path).read_text()

    @pytest.mark.parametrize("by_hand", [False, True])
    def test_both_texts_are_a_conflict_on_both_machines(self, pair, opened, by_hand):
        (desk, laptop), (id, path, buffer) = pair, opened
        if by_hand:
            retype(laptop.vault / path.relative_to(desk.vault), OLD, NEW)
        else:
            laptop.edit(id, NEW)
        converge(laptop, desk)
        write(path, f"{buffer}{ADDED}\n")
        converge(desk, laptop)
        assert conflicts(desk) == conflicts(laptop) == [f"{OLD}\n{ADDED}", NEW]

    def test_a_forget_holds_and_the_edit_is_kept(self, pair, opened):
        (desk, laptop), (id, path, buffer) = pair, opened
        laptop.forget(id)
        converge(laptop, desk)
        write(path, f"{buffer}{ADDED}\n")
        assert texts(desk.list()) == []
        converge(desk, laptop)
        assert texts(laptop.list(state="forgotten")) == [f"{OLD}\n{ADDED}"]

    def test_a_buffer_with_no_change_of_its_own_undoes_no_edit(self, pair, opened):
        (desk, laptop), (id, path, buffer) = pair, opened
        laptop.edit(id, NEW)
        converge(laptop, desk)
        write(path, buffer)
        converge(desk, laptop)
        assert conflicts(desk) == conflicts(laptop) == [OLD, NEW]

    def test_a_move_and_a_forget_hold(self, pair, opened):
        (desk, laptop), (id, path, buffer) = pair, opened
        laptop.move(id, topic="tools")
        laptop.forget(id)
        converge(laptop, desk)
        write(path, f"{buffer}{ADDED}\n")
        converge(desk, laptop)
        assert (texts(laptop.list()), path.exists()) == ([], False)
        assert texts(laptop.list(state="forgotten")) == [f"{OLD}\n{ADDED}"]

    def test_a_purge_holds(self, pair, opened):
        (desk, laptop), (id, path, buffer) = pair, opened
        laptop.purge(id)
        converge(laptop, desk)
        write(path, f"{buffer}{ADDED}\n")
        assert texts(desk.list()) == []
        desk.sync()
        assert b"8080" not in objects(desk.vault)
        assert "was purged" in str(desk.doctor().checks)


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_changes_to_different_parts_are_merged(memory, opened, saved):
    id, path, buffer = opened
    memory.edit(id, "The API listens on port 8081")
    memory.edit(id, NEW)
    write(path, saved(buffer.replace("---\n", "---\ntags: [api]\n", 1)))
    assert [(entry.text, entry.tags) for entry in memory.list().memories] == [(NEW, ["api"])]


def test_an_agent_s_correction_holds(memory):
    agent = seen_as(memory, actor="agent/1")
    made = agent.remember(OLD)
    buffer = Path(made.path).read_text()
    agent.remember(NEW, replaces=made.id)
    write(Path(made.path), f"{buffer}{ADDED}\n")
    assert texts(memory.list(state="outdated")) == [f"{OLD}\n{ADDED}"]
    assert fields_of(made.path)["status"] == "deprecated"


def test_a_buffer_with_no_change_of_its_own_undoes_no_forget(memory, opened):
    id, path, buffer = opened
    seen_as(memory, actor="agent/1").forget(id)
    write(path, f"{buffer}\n")
    assert texts(memory.list()) == []


def test_an_edit_at_the_old_path_follows_a_memory_that_has_moved(memory, opened):
    id, path, buffer = opened
    (moved,) = memory.move(id, topic="tools").paths
    write(path, f"{buffer}{ADDED}\n")
    assert [(m.id, m.text, m.path) for m in memory.list().memories] == [
        (id, f"{OLD}\n{ADDED}", moved)
    ]


def test_saving_again_and_again_loses_nothing(memory, opened):
    id, path, buffer = opened
    memory.edit(id, NEW)
    for added in (ADDED, ADDED, f"{ADDED} and a CDN"):
        write(path, f"{buffer}{added}\n")
        assert conflicts(memory) == [f"{OLD}\n{added}", NEW]


def test_undo_takes_back_the_save_alone(memory, opened):
    id, path, buffer = opened
    memory.edit(id, NEW)
    write(path, f"{buffer}{ADDED}\n")
    memory.undo()
    assert texts(memory.list()) == [NEW]


class TestOnPurpose:
    def test_the_old_wording_can_be_typed_back_with_more(self, memory, opened):
        id, path, _ = opened
        memory.edit(id, NEW)
        retype(path, NEW, f"{OLD} again")
        assert texts(memory.list()) == [f"{OLD} again"]

    @pytest.mark.parametrize("after_a_stale_save", [False, True])
    def test_a_forget_can_be_deleted_from_the_file(self, memory, opened, after_a_stale_save):
        id, path, buffer = opened
        memory.forget(id)
        if after_a_stale_save:
            write(path, f"{buffer}{ADDED}\n")
            assert texts(memory.list()) == []
        remove_line(path, "forgotten:")
        assert [entry.id for entry in memory.list().memories] == [id]

    def test_git_can_put_back_a_version_which_can_then_be_edited(self, machine):
        desk = machine("desk")
        made = desk.remember(OLD)
        desk.edit(made.id, NEW)
        git(desk.vault, "restore", "--source=HEAD^", made.path)
        assert texts(desk.list()) == [OLD]
        retype(Path(made.path), OLD, f"{OLD} again")
        assert texts(desk.list()) == [f"{OLD} again"]

    def test_one_of_two_changes_can_be_taken_back(self, memory, opened):
        id, path, buffer = opened
        memory.edit(id, NEW)
        memory.forget(id)
        mark = path.read_text().partition("forgotten:")[2].partition("---")[0]
        write(path, buffer.replace("\n---\n", f"\nforgotten:{mark}---\n"))
        assert texts(memory.list(state="forgotten")) == [OLD]
