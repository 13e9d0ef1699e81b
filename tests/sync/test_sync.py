"""Merging, conflicts, shared vaults and purges, between real clones."""

import os
import shutil
from pathlib import Path

import pytest

from carnet.sync import exchange
from helpers import (
    all_bytes,
    git,
    made_up_key,
    make_repository,
    refused,
    seen_as,
    texts,
    write,
)
from machines import bare_remote, converge, objects

pytestmark = pytest.mark.usefixtures("keywords_only")


def flags(memory):
    return sorted((entry.text, entry.flags) for entry in memory.list().memories)


def test_vaults_begun_apart_join_and_keep_everything(machine, remote, tmp_path):
    desk, laptop = machine("desk", project="shop"), machine("laptop", project="shop")
    desk.remember("From the desk")
    laptop.remember("From the laptop")
    write(desk.vault / "notes.md", "Desk notes")
    write(laptop.vault / "notes.md", "Laptop notes")
    write(laptop.vault / "carnet.toml", 'format = 1\n# Mine\n[policy]\nsensitive = "refuse"\n')
    desk.sync(remote=remote)
    laptop.sync(remote=remote)
    converge(desk, laptop)
    assert sorted(texts(desk.list())) == [
        "Desk notes",
        "From the desk",
        "From the laptop",
        "Laptop notes",
    ]
    assert '# Mine\n[policy]\nsensitive = "refuse"' in (desk.vault / "carnet.toml").read_text()
    git(tmp_path, "clone", "-q", remote, "afresh")
    [catalog] = (tmp_path / "afresh").glob("projects/*/fact/index.md")
    assert catalog.read_text().count("* [From the") == 2
    assert (tmp_path / "afresh/log.md").read_text().count("**Creation**") == 2


def test_a_move_an_edit_and_a_forget_each_reach_their_own_memory(pair):
    desk, laptop = pair
    one, two = desk.remember("Similar text one").id, desk.remember("Similar text two").id
    converge(*pair)
    desk.move(one, topic="elsewhere")
    desk.edit(two, tag="desk")
    laptop.edit(one, "Reworded text one")
    laptop.edit(two, tag="laptop")
    laptop.forget(two)
    converge(*pair)
    [kept] = desk.list().memories
    assert (kept.id, kept.text, Path(kept.path).parent.name) == (
        one,
        "Reworded text one",
        "elsewhere",
    )
    desk.restore(two)
    converge(*pair)
    assert sorted(laptop.browse(two).memory.tags) == ["desk", "laptop"]
    assert len(laptop.list().memories) == 2


def test_an_edit_beats_a_deletion_and_a_copy_is_no_move(pair):
    desk, laptop = pair
    gone, copied = desk.remember("Deleted on the desk"), desk.remember("Copied on the desk")
    converge(*pair)
    os.unlink(gone.path)
    write(desk.vault / "copy.md", Path(copied.path).read_text() + "And changed")
    laptop.edit(gone.id, "Edited first")
    laptop.edit(copied.id, "Edited second")
    converge(*pair)
    assert sorted(texts(desk.list())) == [
        "Copied on the desk\nAnd changed",
        "Edited first",
        "Edited second",
    ]


DISAGREEMENTS = {
    "bodies": lambda memory, id, text: memory.edit(id, text),
    "key": lambda memory, id, text: memory.remember(text, key="colour"),
    "successors": lambda memory, id, text: memory.remember(text, replaces=id),
}


@pytest.fixture(params=DISAGREEMENTS)
def sides(request, pair):
    id = pair[0].remember("It is grey", key="colour" if request.param == "key" else None).id
    converge(*pair)
    for memory, text in zip(pair, ["It is red", "It is blue"], strict=True):
        DISAGREEMENTS[request.param](memory, id, text)
    converge(*pair)
    return {entry.text: entry.id for entry in pair[0].list().memories}


@pytest.mark.parametrize("how", ["approve", "remember"])
def test_a_disagreement_is_kept_until_one_act_settles_it(pair, sides, how):
    for memory in pair:
        found = sorted((entry.text, entry.flags) for entry in memory.recall("red").results)
        assert found == [("It is blue", ["conflict"]), ("It is red", ["conflict"])]
    if how == "approve":
        pair[1].approve(sides["It is blue"])
    else:
        pair[1].remember("It is blue", replaces=sides["It is red"])
    converge(*pair)
    assert flags(pair[0]) == [("It is blue", [])]


def test_opposite_settlements_leave_the_conflict_standing(pair, sides):
    for memory, id in zip(pair, sides.values(), strict=True):
        memory.approve(id)
    converge(*pair)
    assert flags(pair[0]) == [("It is blue", ["conflict"]), ("It is red", ["conflict"])]


def test_each_machine_keeps_its_own_value(pair):
    for memory in pair:
        memory.remember(f"The host is {memory.home.name}", key="host", this_machine=True)
    converge(*pair)
    assert [flags(m) for m in pair] == [[("The host is desk", [])], [("The host is laptop", [])]]


def test_a_file_edited_during_a_sync_is_kept(pair, monkeypatch):
    desk, laptop = pair
    saved = desk.remember("First wording")
    converge(*pair)
    desk.edit(saved.id, "Desk wording")
    desk.sync()
    file, merge = Path(laptop.list().memories[0].path), exchange.merge

    def merge_while_editing(*arguments):
        write(file, file.read_text().replace("First wording", "Typed meanwhile"))
        return merge(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(exchange, "merge", merge_while_editing)
        laptop.sync()
    converge(*pair)
    assert flags(desk) == [("Desk wording", ["conflict"]), ("Typed meanwhile", ["conflict"])]


def test_status_tells_the_truth(pair, remote):
    desk, laptop = pair
    desk.remember("One")
    desk.sync()
    laptop.remember("Two")
    laptop.remember("Three")
    [status] = laptop.sync_status().vaults
    assert (status.ahead, status.behind, status.last_error) == (2, 1, None)
    os.rename(remote, remote + ".away")
    for _ in range(3):
        assert "Sync" not in str(laptop.recall("two").notes)
        with refused("remote"):
            laptop.sync()
    assert "Sync keeps failing" in laptop.recall("two").notes[-1]
    [offline] = laptop.sync_status().vaults
    assert (offline.last_success, offline.ahead) == (status.last_success, 2)
    assert remote in offline.last_error
    os.rename(remote + ".away", remote)
    [status] = laptop.sync().vaults
    assert (status.ahead, status.behind, status.last_error, status.received) == (0, 0, None, 1)


def test_the_manual_s_repair_works(pair, remote):
    desk, laptop = pair
    desk.remember("Kept")
    desk.sync()
    write(laptop.vault / "new.md", "Never synced")
    shutil.rmtree(laptop.vault / ".git/objects")
    (laptop.vault / ".git/objects").mkdir()
    write(laptop.home / "config.toml", "[vaults.team]")
    (laptop.home / "vaults/team").mkdir(parents=True)
    [failed] = [c for c in laptop.doctor().checks if c.status == "failed"]
    assert "out of the vault, and run `carnet sync --remote URL`" in failed.detail
    shutil.rmtree(laptop.vault / ".git")
    laptop.sync(remote=remote)
    assert sorted(texts(laptop.list())) == ["Kept", "Never synced"]


class TestBadRemotes:
    @pytest.mark.parametrize("kind", ["missing", "code", "branch", "newer", "option", "helper"])
    def test_the_vault_is_untouched(self, machine, remote, by_hand, tmp_path, kind):
        desk = machine("desk")
        desk.remember("Mine")
        if kind in ("code", "newer"):
            name = "main.py" if kind == "code" else "carnet.toml"
            by_hand(lambda clone: write(clone / name, "format = 2"))
        if kind == "branch":
            git(make_repository(tmp_path / "other"), "push", "-q", remote, "main:master")
        url = {"missing": "nowhere", "option": "--upload-pack=x", "helper": "ext::sh -c x"}.get(
            kind, remote
        )
        code = {
            "missing": "remote",
            "newer": "newer_format",
            "option": "invalid",
            "helper": "invalid",
        }
        before = git(desk.vault, "for-each-ref"), git(remote, "for-each-ref")
        with refused(code.get(kind, "not_a_vault")):
            desk.sync(remote=url)
        assert (git(desk.vault, "for-each-ref"), git(remote, "for-each-ref")) == before
        assert desk.sync_status().vaults[0].remote is None
        assert git(desk.vault, "status", "--porcelain") == ""

    def test_a_new_repository_with_a_readme_is_fine(self, machine, remote, by_hand):
        by_hand(lambda clone: write(clone / "LICENSE", "Mine"))
        machine("desk", remote).remember("A fact")
        assert git(remote, "ls-tree", "--name-only", "main").split()[:2] == [
            "LICENSE",
            "carnet.toml",
        ]

    def test_only_plain_files_are_written(self, pair, by_hand, tmp_path):
        outside = write(tmp_path / "outside/private.md", "Private")

        def poison(clone):
            (clone / "link.md").symlink_to(outside)
            (clone / "projects").symlink_to(outside.parent)
            write(clone / "huge.md", "x" * 11 * 2**20)
            write(clone / ".gitignore", "*")
            write(clone / "Note.md", "Upper")
            write(clone / "note.md", "Lower")

        by_hand(poison)
        desk, laptop = pair
        skipped = {skip.path for skip in desk.sync().vaults[0].skipped}
        assert skipped == {"link.md", "projects", "huge.md", ".gitignore"}
        seen_as(desk, actor="human:dev", project="shop").remember("Later")
        converge(*pair)
        assert sorted(texts(laptop.list(all_projects=True))) == ["Later", "Lower", "Upper"]
        assert len({name.lower() for name in os.listdir(desk.vault) if "note" in name.lower()}) == 2
        assert list(outside.parent.iterdir()) == [outside]
        assert "huge.md" in git(desk.vault, "ls-tree", "HEAD")


@pytest.mark.parametrize("where", ["file", "message"])
def test_a_secret_committed_by_hand_never_leaves(pair, remote, where):
    desk, laptop = pair
    laptop.remember("Still arrives")
    laptop.sync()
    file = write(desk.vault / "keys.md", f"Key: {made_up_key() if where == 'file' else 'none'}")
    git(desk.vault, "add", "keys.md")
    git(desk.vault, "commit", "-m", f"Add {made_up_key() if where == 'message' else 'keys'}")
    if where == "file":
        with refused("secret", "keys.md.*AWS") as caught:
            desk.sync()
        assert made_up_key() not in caught.value.message
        assert texts(desk.list()) == ["Still arrives"]
        write(file, "Key: none")
    assert "left behind" in desk.sync().notes[0]
    converge(*pair)
    assert "Key: none" in texts(laptop.list())
    assert made_up_key().encode() not in objects(remote) + objects(desk.vault)


class TestSharedVaults:
    @pytest.fixture
    def team(self, cli, machine, remote):
        members = machine("ann"), machine("bob")
        for member in members:
            cli("vault", "add", "Team", remote, env={"CARNET_HOME": member.home})
        return members

    def test_only_what_is_moved_there_is_shared(self, team, remote):
        ann, bob = team
        ann.remember("A private worry")
        ann.remember("An earlier private wording", key="style")
        saved = ann.remember("Commits are squashed", key="style")
        ann.move(saved.id, vault="team")
        ann.sync()
        bob.sync()
        assert [(e.id, e.vault) for e in bob.recall("squashed").results] == [(saved.id, "team")]
        assert b"private" not in objects(remote)
        with refused("shared_remote"):
            ann.sync(remote=remote)

    def test_a_newcomer_hears_of_its_rules_and_how_to_move_it(self, machine, remote, tmp_path):
        def add(member, url):
            return member.add_vault("team", url)

        add(ann := machine("ann"), remote)
        ann.remember("Commits are squashed", vault="team", key="merge", binding=True)
        ann.sync()
        newcomer, moved = machine("newcomer"), bare_remote(tmp_path / "moved.git")
        assert "--accept-rules" in add(newcomer, remote).notes[0]
        with refused("exists", f"carnet sync --vault team --remote {moved}"):
            add(newcomer, moved)
        write(newcomer.vault.with_name("vaults") / "team/leak.md", made_up_key())
        assert "held back" in newcomer.sync(vault="team", remote=moved).notes[0]
        assert b"squashed" in objects(moved)

    def test_a_personal_vault_refuses_a_shared_remote(self, team, machine, remote):
        with refused("shared_remote", "vault add"):
            machine("eve", remote)

    def test_another_member_approves_an_agent_s_draft(self, team):
        ann, bob = team
        draft = seen_as(ann, actor="bot/1").remember("Builds run nightly", vault="team")
        ann.sync()
        bob.sync()
        assert bob.recall("builds").status == "none"
        bob.approve(draft.id)
        bob.sync()
        ann.sync()
        assert texts(ann.recall("builds")) == ["Builds run nightly"]

    @pytest.mark.slow
    def test_read_only_listing_and_removal(self, cli, team, remote, home):
        team[0].remember("Licence is MIT", vault="team", key="licence", binding=True)
        team[0].sync()
        write(home / "config.toml", "# Mine\n")
        cli("vault", "add", "corp", remote, "--kind", "org", "--read-only", "--accept-rules")
        cli("remember", "Licence is BSD", "--key", "licence")
        assert "vault corp" in cli("recall", "licence").split("\n")[1]
        assert cli.json("remember", "x", "--vault", "corp", code=1)["error"]["code"] == "read_only"
        write(home / "vaults/corp/mine.md", "A local edit")
        assert not cli.json("sync")["vaults"][0]["pushed"]
        assert [v["kind"] for v in cli.json("vault", "list")["vaults"]] == ["personal", "org"]
        assert cli.json("vault", "remove", "corp", code=1)["error"]["code"] == "unsynced"
        cli("vault", "remove", "corp", "--force")
        assert [entry["text"] for entry in cli.json("list")["memories"]] == ["Licence is BSD"]
        assert cli.json("vault", "add", "bad", "nowhere", code=1)["error"]["code"] == "remote"
        assert (home / "config.toml").read_text().strip() == "# Mine"
        assert os.listdir(home / "vaults") == []


@pytest.mark.slow
class TestPurge:
    def is_erased(self, word, *machines):
        stored = b"".join(objects(m.vault) + all_bytes(m.home) for m in machines)
        return word not in stored.lower()

    def test_it_asks_first_and_says_what_it_cannot_reach(self, cli, home, vault):
        id = cli.json("remember", "The zanzibar phrase")["id"]
        cli("remember", "Another memory")
        assert cli.json("forget", "--purge", id, code=1)["error"]["code"] == "needs_confirmation"
        assert "rotate it" in cli("forget", "--purge", "--yes", id[:6])
        assert b"zanzibar" not in objects(vault) + all_bytes(home)
        assert len(git(vault, "rev-list", "HEAD").split()) == 3
        assert cli.json("restore", id, code=1)["error"]["code"] == "not_found"

    def test_a_clone_that_was_offline_does_not_bring_it_back(self, pair, remote):
        desk, laptop = pair
        desk.remember("The port is one", key="port")
        untouched = git(desk.vault, "rev-parse", "HEAD")
        saved = desk.remember("Zanzibar is the port", key="port")
        write(desk.vault / "links.md", f"See [this](/{Path(saved.path).relative_to(desk.vault)})")
        converge(*pair)
        desk.purge(saved.id)
        assert self.is_erased(b"zanzibar", desk)
        desk.sync()
        laptop.edit(saved.id, "Zanzibar was edited")
        laptop.move(saved.id, topic="moved")
        laptop.remember("Written offline")
        converge(laptop, desk)
        assert self.is_erased(b"zanzibar", *pair)
        assert b"zanzibar" not in objects(remote, reachable=True).lower()
        assert "Written offline" in texts(desk.list())
        assert "The port is one" not in texts(desk.list())
        assert untouched in git(remote, "rev-list", "main")

    def test_a_file_with_no_id_goes_and_its_path_can_be_used_again(self, pair):
        desk, laptop = pair
        write(desk.vault / "zanzibar notes.md", "# Quokka\nOne")
        converge(*pair)
        desk.purge(desk.list().memories[0].id)
        converge(*pair)
        assert self.is_erased(b"quokka", *pair)
        assert self.is_erased(b"zanzibar", *pair)
        write(laptop.vault / "zanzibar notes.md", "Innocent")
        laptop.edit(laptop.list().memories[0].id, tag="kept")
        converge(laptop, desk)
        assert texts(desk.list()) == ["Innocent"]

    def test_a_held_back_file_can_be_purged(self, machine):
        desk = machine("desk")
        saved = desk.remember("Zanzibar key")
        write(Path(saved.path), Path(saved.path).read_text() + made_up_key())
        desk.purge(saved.id)
        assert self.is_erased(b"zanzibar", desk)

    def test_a_protected_branch_gets_the_deletion_and_a_warning(self, pair, remote):
        desk, laptop = pair
        id = desk.remember("Zanzibar").id
        converge(*pair)
        git(remote, "config", "receive.denyNonFastForwards", "true")
        desk.purge(id)
        assert "still in its history" in desk.sync().notes[0]
        converge(*pair)
        assert laptop.list().memories == []
        git(remote, "config", "receive.denyNonFastForwards", "false")
        desk.purge(id)
        converge(*pair)
        assert self.is_erased(b"zanzibar", *pair)


@pytest.mark.slow
class TestPurgeCorners:
    def test_it_follows_a_move_that_was_made_offline(self, cli, pair, tmp_path):
        desk, laptop = pair
        team = bare_remote(tmp_path / "team.git")
        cli("vault", "add", "team", team, env={"CARNET_HOME": laptop.home})
        id = desk.remember("Zanzibar").id
        converge(*pair)
        desk.purge(id)
        desk.sync()
        laptop.move(id, vault="team")
        laptop.sync()
        assert b"Zanzibar" not in objects(team) + objects(laptop.home / "vaults/team")
        assert laptop.list().memories == []

    def test_it_takes_a_held_back_copy_on_another_machine(self, pair):
        desk, laptop = pair
        id = desk.remember("Zanzibar").id
        converge(*pair)
        file = Path(laptop.list().memories[0].path)
        write(file, file.read_text() + made_up_key())
        for change in (lambda: desk.edit(id, "Zanzibar again"), lambda: desk.purge(id)):
            change()
            desk.sync()
            laptop.sync()
        assert b"zanzibar" not in all_bytes(laptop.home).lower()

    def test_it_takes_former_names_and_forgotten_copies_on_any_branch(self, machine, tmp_path):
        desk = machine("desk")
        desk.forget(desk.remember("Zanzibar two").id)
        git(desk.vault, "branch", "-m", "mine")
        for text in ("Zanzibar one", "Zanzibar two"):
            file = write(desk.vault / "old.md", text)
            desk.list()
        file.rename(desk.vault / "new.md")
        desk.purge(desk.list().memories[0].id)
        assert b"Zanzibar" not in objects(desk.vault) + all_bytes(desk.home)

    def test_an_import_does_not_bring_it_back(self, machine, tmp_path):
        desk, file = machine("desk"), write(tmp_path / "x.jsonl", '{"text": "Zanzibar"}')
        desk.import_path(file)
        desk.purge(desk.list().memories[0].id)
        assert "purged" in desk.import_path(file).skipped[0].reason


@pytest.mark.slow
def test_a_damaged_vault_holds_up_no_other(vault, tmp_path, cli):
    cli("vault", "add", "team", team := bare_remote(tmp_path / "shared.git"))
    cli("remember", "First")
    write(vault / ".git/refs/heads/main", "garbage")
    cli("remember", "Saved, though it cannot be committed")
    cli("remember", "Standups are at ten", "--vault", "team")
    cli("sync", "--vault", "team")
    assert b"Standups" in objects(team)


def test_a_name_for_a_hub_s_account_needs_an_invitation(cli):
    error = cli.json("join", "http://127.0.0.1:1", "--name", "Ann", code=1)["error"]
    assert (error["code"], "invitation" in error["message"]) == ("invalid", True)
