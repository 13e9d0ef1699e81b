"""A vault is a git repository, so people run git in it, and delete and type files."""

import shutil
from pathlib import Path

import pytest

from helpers import all_bytes, fields_of, git, refused, seen_as, texts, write
from machines import bare_remote, converge, objects

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]

MARKERS = "<<<<<<< HEAD\nThe port is 80\n=======\nThe port is 81\n>>>>>>> other\n"


def fill(machine, count=8):
    return [machine.remember(f"Fact number {n}") for n in range(count)]


def trouble(machine):
    return " ".join(check.detail for check in machine.doctor().checks if check.status != "ok")


def on_remote(remote):
    return objects(remote, reachable=True).decode(errors="replace")


class TestIndex:
    @pytest.mark.parametrize("mishap", ["removed", "emptied", "from a backup", "garbled"])
    def test_its_state_deletes_nothing(self, pair, mishap):
        desk, laptop = pair
        index = desk.vault / ".git/index"
        backup = index.read_bytes()
        fill(desk, 3)
        converge(desk, laptop)
        match mishap:
            case "removed":
                index.unlink()
            case "emptied":
                git(desk.vault, "rm", "-rq", "--cached", ".")
            case _:
                index.write_bytes(backup if mishap == "from a backup" else b"DIRC" + b"\xff" * 60)
        desk.remember("One more")
        converge(desk, laptop)
        assert len(texts(laptop.list())) == 4

    def test_an_edit_is_committed_though_git_assumes_the_file_unchanged(self, pair):
        desk, laptop = pair
        made = desk.remember("The port is 1111")
        git(desk.vault, "update-index", "--assume-unchanged", made.path)
        desk.edit(made.id, "The port is 2222")
        converge(desk, laptop)
        assert texts(laptop.list()) == ["The port is 2222"]


class TestOffTheBranch:
    def rebase_to_a_conflict(self, machine):
        path = Path(machine.remember("The port is 80").path)
        first = path.read_text()
        git(machine.vault, "switch", "-qc", "other")
        write(path, first.replace("is 80", "is 81"))
        git(machine.vault, "commit", "-qam", "Other")
        git(machine.vault, "switch", "-q", "main")
        write(path, first.replace("is 80", "is 82"))
        git(machine.vault, "commit", "-qam", "Main")
        with pytest.raises(AssertionError, match="could not apply"):
            git(machine.vault, "rebase", "other")

    @pytest.mark.parametrize("away", [["--detach"], ["--detach", "HEAD~1"], ["-c", "experiment"]])
    def test_what_is_remembered_there_comes_back_to_main(self, pair, away):
        desk, laptop = pair
        fill(desk, 2)
        git(desk.vault, "switch", "-q", *away)
        assert "off its git branch" in desk.remember("Said on a detour").notes[-1]
        assert "switch main" in trouble(desk)
        git(desk.vault, "checkout", "-qf", "main")
        git(desk.vault, "clean", "-fdq")
        converge(desk, laptop)
        assert sorted(texts(laptop.list())) == [
            "Fact number 0",
            "Fact number 1",
            "Said on a detour",
        ]

    def test_nothing_stands_in_the_way_back_from_an_orphan_branch(self, machine):
        desk = machine("desk")
        fill(desk, 1)
        git(desk.vault, "switch", "-q", "--orphan", "fresh")
        desk.remember("Said there")
        assert "fsck" not in trouble(desk)
        git(desk.vault, "switch", "-q", "main")
        assert len(texts(desk.list())) == 2

    def test_an_experiment_is_not_published(self, pair, remote):
        desk, _ = pair
        id = desk.remember("Settled").id
        git(desk.vault, "switch", "-qc", "experiment")
        write(desk.vault / "global/idea.md", "Half an idea")
        git(desk.vault, "add", "-A")
        git(desk.vault, "commit", "-qm", "Try")
        with refused("off_branch", "on the branch experiment"):
            desk.sync()
        with refused("off_branch", "only new memories"):
            desk.forget(id)
        git(desk.vault, "switch", "-q", "main")
        desk.sync()
        assert "Settled" in on_remote(remote)
        assert "Half an idea" not in on_remote(remote)

    def test_a_rebase_serves_no_markers_and_its_abort_loses_nothing(self, pair):
        desk, laptop = pair
        self.rebase_to_a_conflict(desk)
        desk.remember("Said during the rebase")
        assert texts(desk.recall("port")) == []
        assert "rebase --abort" in trouble(desk)
        with refused("off_branch", "rebase"):
            desk.sync()
        git(desk.vault, "rebase", "--abort")
        converge(desk, laptop)
        assert sorted(texts(laptop.list())) == ["Said during the rebase", "The port is 82"]

    def test_committed_markers_are_neither_served_nor_pushed(self, pair, remote):
        desk, _ = pair
        write(desk.vault / "global/port.md", MARKERS)
        git(desk.vault, "add", "-A")
        git(desk.vault, "commit", "-qm", "Merged, I think")
        assert texts(desk.recall("port")) == []
        with refused("unmerged", "port.md"):
            desk.sync()
        assert "<<<<<<<" not in on_remote(remote)
        write(desk.vault / "global/port.md", "The port is 81")
        assert desk.sync().vaults[0].pushed


class TestOwnFiles:
    @pytest.mark.parametrize("name", ["log.md", "index.md", "global/index.md"])
    @pytest.mark.parametrize("first", ["sync", "remember"])
    def test_a_page_in_place_of_a_generated_one_stays(self, pair, name, first):
        desk, laptop = pair
        fill(desk, 1)
        converge(desk, laptop)
        write(laptop.vault / name, "# My own page\n")
        desk.remember("News")
        desk.sync()
        if first == "remember":
            laptop.remember("Other news")
        converge(laptop, desk)
        assert (laptop.vault / name).read_text() == "# My own page\n"
        assert git(laptop.vault, "show", f"HEAD:{name}") == "# My own page"

    @pytest.mark.parametrize("name", ["log.md", "global/fact/index.md"])
    def test_what_is_added_to_a_generated_page_becomes_a_note(self, pair, name):
        desk, laptop = pair
        fill(desk, 1)
        page = desk.vault / name
        write(page, page.read_text() + "My own paragraph\r\n")
        desk.remember("News")
        converge(desk, laptop)
        assert sorted(texts(laptop.list())) == ["Fact number 0", "My own paragraph", "News"]

    def test_deleted_settings_come_back_with_their_policy(self, team):
        ann, bob = team
        settings = ann.home / "vaults/team/carnet.toml"
        wanted = settings.read_text() + '\n[policy]\nsensitive = "refuse"\n'
        write(settings, wanted)
        ann.sync()
        settings.unlink()
        ann.remember("Releases are on Tuesdays", vault="team")
        ann.sync()
        bob.sync()
        assert (bob.home / "vaults/team/carnet.toml").read_text() == wanted == settings.read_text()

    def test_catalogs_of_folders_that_differ_in_case_never_become_memories(self, team):
        ann, bob = team
        write(ann.home / "vaults/team/global/notes/one.md", "First note")
        write(bob.home / "vaults/team/global/Notes/two.md", "Second note")
        for member in (ann, bob, ann, bob):
            member.sync()
        for member in team:
            assert sorted(texts(member.list())) == ["First note", "Second note"]

    def test_a_note_that_outgrows_the_limit_is_not_served_in_its_old_words(self, pair, by_hand):
        desk, _ = pair
        by_hand(lambda clone: write(clone / "global/big.md", "The old wording"))
        desk.sync()
        by_hand(lambda clone: write(clone / "global/big.md", "New words\n" * 1_200_000))
        assert "10 MB" in desk.sync().vaults[0].skipped[0].reason
        assert texts(desk.list()) == texts(desk.list(state="deleted")) == []
        assert "in git only" in trouble(desk)
        desk.remember("Something else")
        desk.sync()
        assert "global/big.md" in git(desk.vault, "ls-tree", "-r", "HEAD")


class TestDeletions:
    def lose(self, pair, commit=False):
        made = fill(pair[0])
        converge(*pair)
        shutil.rmtree(pair[0].vault / "global")
        if commit:
            git(pair[0].vault, "commit", "-qam", "Oops")
        return made

    @pytest.mark.parametrize("commit", [False, True])
    def test_many_are_held_back_and_can_be_put_back(self, pair, commit):
        desk, laptop = pair
        self.lose(pair, commit)
        assert "held back in the vault personal: 8" in desk.sync().notes[0]
        assert "restore --deleted" in trouble(desk)
        laptop.sync()
        assert len(texts(laptop.list())) == 8
        assert len(desk.restore(deleted=True).ids) == 8
        converge(desk, laptop)
        assert (len(texts(desk.list())), desk.sync().notes) == (8, [])

    def test_the_first_reply_tells_of_them(self, pair):
        self.lose(pair)
        assert "held back" in pair[0].list().notes[0]

    def test_undo_takes_back_nothing_else_in_their_place(self, pair):
        self.lose(pair)
        with refused("needs_confirmation", "restore --deleted"):
            pair[0].undo()

    def test_once_agreed_they_sync_as_what_they_are(self, pair, cli):
        desk, laptop = pair
        made = self.lose(pair)
        home = {"CARNET_HOME": desk.home}
        asked = cli.run("forget", "--deleted", env=home, code=1).stderr
        assert "Fact number 7" in asked
        cli("forget", "--deleted", "--yes", env=home)
        assert "Deletion" in git(desk.vault, "log", "-1", "--format=%B")
        desk.sync()
        status = laptop.sync().vaults[0]
        assert (status.received, status.deleted) == (0, 8)
        assert {e.id for e in laptop.list(state="deleted").memories} == {m.id for m in made}

    def test_one_is_restored_without_undoing_later_edits(self, pair):
        desk, laptop = pair
        gone, kept = fill(desk, 2)
        Path(gone.path).unlink()
        desk.edit(kept.id, "Edited later")
        converge(desk, laptop)
        assert texts(laptop.list(state="deleted")) == ["Fact number 0"]
        laptop.restore(gone.id[:6])
        converge(laptop, desk)
        assert sorted(texts(desk.list())) == ["Edited later", "Fact number 0"]
        assert texts(desk.list(state="deleted")) == []

    def test_a_renamed_folder_is_no_deletion(self, pair):
        desk, laptop = pair
        fill(desk)
        converge(desk, laptop)
        (desk.vault / "global/fact").rename(desk.vault / "global/trivia")
        assert desk.sync().notes == []
        assert laptop.sync().vaults[0].deleted == 0
        assert texts(laptop.list(state="deleted")) == []

    def test_an_agent_cannot_agree_to_them(self, pair):
        self.lose(pair)
        with refused("policy"):
            seen_as(pair[0], actor="agent/1").forget(deleted=True)

    def test_held_ones_can_be_purged(self, pair, cli):
        desk, _ = pair
        self.lose(pair)
        cli("forget", "--deleted", "--purge", "--yes", env={"CARNET_HOME": desk.home})
        assert desk.sync().notes == []
        assert b"Fact number" not in objects(desk.vault) + all_bytes(desk.home)


class TestPurge:
    def test_a_stash_survives_here_and_on_another_machine(self, pair):
        desk, laptop = pair
        doomed, other = desk.remember("Zebra code word"), desk.remember("Unrelated")
        converge(desk, laptop)
        for machine in pair:
            path = machine.vault / Path(other.path).relative_to(desk.vault)
            for version in ("older", "newer"):
                write(path, path.read_text() + f"An {version} thought\n")
                git(machine.vault, "stash", "-qm", version)
        desk.purge(doomed.id)
        converge(desk, laptop)
        for machine in pair:
            assert b"ebra" not in objects(machine.vault) + all_bytes(machine.home)
            assert len(git(machine.vault, "stash", "list").splitlines()) == 2
            git(machine.vault, "stash", "pop", "-q", "stash@{1}")
            assert texts(machine.list()) == ["Unrelated\nAn older thought"]

    def test_a_branch_loses_the_text_and_keeps_its_own_work(self, machine):
        desk = machine("desk")
        id = desk.remember("Zebra code word").id
        git(desk.vault, "switch", "-qc", "side")
        write(desk.vault / "global/side.md", "Side work")
        git(desk.vault, "add", "-A")
        git(desk.vault, "commit", "-qm", "Side")
        git(desk.vault, "switch", "-q", "main")
        desk.purge(id)
        assert b"ebra" not in objects(desk.vault) + all_bytes(desk.home)
        assert git(desk.vault, "show", "side:global/side.md") == "Side work"

    def test_an_annotated_tag_that_holds_it_is_named(self, machine):
        desk = machine("desk")
        id = desk.remember("Zebra code word").id
        git(desk.vault, "tag", "-am", "Snapshot", "v1")
        assert any("tag v1" in note for note in desk.purge(id).notes)
        git(desk.vault, "tag", "-d", "v1")
        assert not any("tag v1" in note for note in desk.purge(id).notes)
        assert b"ebra" not in objects(desk.vault)

    def test_its_topic_goes_with_it_unless_another_memory_has_it(self, pair, remote):
        desk, laptop = pair
        alone = desk.remember("Meeting on Friday", topic="layoffs")
        shared = desk.remember("Ask first", topic="etiquette")
        desk.remember("Say thanks", topic="etiquette")
        converge(desk, laptop)
        notes = desk.purge(alone.id, shared.id).notes
        assert [note for note in notes if "folder name" in note] == [
            "The history keeps the folder name global/etiquette."
        ]
        converge(desk, laptop)
        for stored in (objects(desk.vault), objects(laptop.vault), all_bytes(desk.home)):
            assert b"layoffs" not in stored
        assert "layoffs" not in on_remote(remote)

    @pytest.mark.parametrize("meanwhile", ["adds a folder", "edits it"])
    def test_its_topic_does_not_come_back_from_a_machine_that_was_behind(
        self, pair, remote, meanwhile
    ):
        desk, laptop = pair
        id = desk.remember("Meeting on Friday", topic="layoffs").id
        converge(desk, laptop)
        desk.purge(id)
        desk.sync()
        if meanwhile == "edits it":
            laptop.edit(id, "Meeting on Monday")
        laptop.remember("Prefer tabs", type="preference")
        converge(laptop, desk)
        assert texts(desk.list()) == ["Prefer tabs"]
        assert "layoffs" not in on_remote(remote)
        assert b"layoffs" not in objects(desk.vault) + objects(laptop.vault)

    def test_a_handoff_names_what_was_drawn_from_it(self, machine):
        desk = machine("desk", project="shop")
        decision = {"what": "Use a queue", "why": "Load", "locked": True}
        saved = desk.handoff({"goal": "Ship", "next_step": "Test", "decisions": [decision]})
        (lesson,) = desk.list().memories
        assert any(lesson.id in note for note in desk.purge(fields_of(saved.path)["id"]).notes)


def test_a_move_to_a_vault_that_the_other_machine_lacks_is_explained(pair, tmp_path):
    desk, laptop = pair
    shared = bare_remote(tmp_path / "team.git")
    desk.add_vault("team", shared)
    id = desk.remember("Deploys need a ticket").id
    converge(desk, laptop)
    desk.move(id, vault="team")
    desk.sync()
    synced = laptop.sync()
    for said in (synced.notes[0], trouble(laptop)):
        assert f"[{id}] Deploys need a ticket" in said
        assert f"`carnet vault add team {shared}`" in said
    assert (synced.vaults[0].deleted, texts(laptop.list(state="deleted"))) == (0, [])
    laptop.add_vault("team", shared)
    assert (texts(laptop.list()), laptop.sync().notes) == (["Deploys need a ticket"], [])
    laptop.purge(id)
    converge(laptop, desk)
    assert b"need a ticket" not in objects(desk.vault) + all_bytes(desk.home)


def test_a_person_s_own_git_pull_does_not_merge(pair):
    desk, laptop = pair
    converge(desk, laptop)
    laptop.remember("From the laptop")
    laptop.sync()
    git(desk.vault, "commit", "--allow-empty", "-m", "By hand")
    with pytest.raises(AssertionError, match="Not possible to fast-forward"):
        git(desk.vault, "-c", "pull.rebase=false", "pull", "origin", "main")
