"""Real git, and real Carnet homes, against a running hub."""

import os

import pytest

from helpers import all_bytes, git, made_up_key, texts, with_store
from hubs import commit
from machines import objects

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]


def test_a_plain_push_is_recalled_at_once_and_a_tool_s_write_is_fetched(owner, team, tmp_path):
    assert "Nothing relevant" in owner.tool("recall", query="narwhal")
    clone = tmp_path / "clone"
    assert owner.publish(team, clone, {"global/a.md": "The narwhal service bills."})[0] == 0
    assert "narwhal service bills" in owner.tool("recall", query="narwhal")

    id = owner.remember("Releases are cut on Tuesdays.", vault=team)
    git(clone, "pull", "-q", "--ff-only")
    assert git(clone, "log", "-1", "--format=%s").endswith(f"{id} by {owner.name}/account")


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"global/a.md": f"It is {made_up_key()}"}, "global/a.md holds what looks like an AWS"),
        ({f"global/{made_up_key()}.md": "A name"}, "holds what looks like an AWS"),
        ({"carnet.toml": "format = 1\n"}, "not a shared vault's"),
        ({"carnet.toml": "format = 99\nshared = true\n"}, "format 99"),
        ({"carnet.toml": "shared = true\n[policy]\nx = 1\n"}, "a mistake in its policy"),
        ({"global/zeros.bin": bytes(4 * 2**20)}, "would be over 3 MB"),
        ({"global/noise.bin": os.urandom(5 * 2**19)}, "413"),
    ],
    ids=["secret", "secret name", "personal", "newer", "policy", "unpacked size", "push size"],
)
def test_a_bad_push_is_refused_and_leaves_nothing(hub, owner, team, tmp_path, files, reason):
    clone = owner.clone(team, tmp_path / "clone")
    before = git(clone, "rev-parse", "HEAD")
    code, said = owner.publish(team, clone, files)
    assert code
    assert reason in said
    assert made_up_key() not in said
    assert git(clone, "ls-remote", "origin", "main").startswith(before)
    assert made_up_key().encode() not in objects(_bare(hub, owner, team))


def test_a_secret_in_an_earlier_commit_or_a_message_is_refused_too(owner, team, tmp_path):
    clone = owner.clone(team, tmp_path / "clone")
    commit(clone, {"global/a.md": made_up_key()})
    assert "looks like an AWS" in owner.publish(team, clone, {"global/a.md": "Gone"})[1]
    git(clone, "reset", "-q", "--hard", "origin/main")
    git(clone, "commit", "-q", "--allow-empty", "-m", f"With {owner.token}")
    assert "looks like a Carnet hub token" in owner.git(clone, "push")[1]


def test_history_and_the_one_branch_are_kept(owner, team, tmp_path):
    clone = tmp_path / "clone"
    owner.publish(team, clone, {"global/a.md": "One"})
    for refspec, reason in [
        ("+HEAD~:main", "would drop commits"),
        (":main", "cannot be deleted"),
        ("HEAD:other", "one branch"),
        ("HEAD:refs/tags/v1", "one branch"),
    ]:
        code, said = owner.git(clone, "push", "origin", refspec)
        assert (code, reason in said) == (1, True), said


def test_two_homes_join_share_and_purge(hub, owner, team, cli, open_memory, tmp_path):
    laptop, desktop, other = (tmp_path / name for name in ("laptop", "desktop", "other"))
    open_memory(home=laptop).remember("I prefer tabs.")
    link = owner.invitation(team)["url"]
    joined = cli.json("join", link, "--name", "Zoë", env={"CARNET_HOME": laptop})
    assert [vault["name"] for vault in joined["vaults"]] == ["personal", team]
    assert cli.json("join", link, env={"CARNET_HOME": other}, code=1)["error"]["code"] == "spent"
    zoe = hub.caller(joined["token"])
    assert "I prefer tabs" in zoe.tool("recall", query="tabs")

    cli("join", hub.url, input=f"{zoe.token}\r\n".encode(), env={"CARNET_HOME": desktop})
    first, second = open_memory(home=laptop), open_memory(home=desktop)
    assert texts(second.list()) == ["I prefer tabs."]
    assert zoe.token.encode() not in all_bytes(laptop) + all_bytes(desktop)
    assert b"carnet_" not in all_bytes(laptop / "vault") + all_bytes(laptop / "vaults")
    assert (laptop / "state/hubs.json").stat().st_mode & 0o077 == 0

    leaked = first.remember("The kinkajou contract is worth nine million.", vault=team)
    first.remember("Standups are at ten.", vault=team)
    first.sync()
    second.sync()
    assert "nine million" in owner.tool("recall", query="kinkajou")
    assert b"kinkajou" in all_bytes(_bare(hub, owner, team))
    first.purge(leaked.id)
    assert not first.sync().notes
    # Before anyone asks again: idle copies are cleaned too.
    assert b"kinkajou" not in all_bytes(hub.folder.root)

    second.remember("Retros are on Fridays.", vault=team)
    second.sync()
    assert b"kinkajou" not in objects(_bare(hub, owner, team))
    assert "Standups" in owner.tool("recall", query="standups")
    assert "Retros" in owner.tool("recall", query="retros")

    zoe.revoke(with_store(first, lambda store: store.config.machine))
    failed = cli.json("sync", env={"CARNET_HOME": laptop}, code=1)
    assert "no longer accepts this machine's token" in failed["error"]["message"]


def test_the_hub_purges_when_a_push_brings_only_the_tombstone(hub, owner, team, tmp_path):
    id = owner.remember("The pangolin deal is off.", vault=team)
    clone = owner.clone(team, tmp_path / "clone")
    assert owner.publish(team, clone, {f"_purged/{id}": f"purged {id}\n"})[0] == 0
    assert b"pangolin" not in objects(_bare(hub, owner, team))
    assert "Nothing relevant" in owner.tool("recall", query="pangolin")

    # A clone that merges the old history back does not bring the text back with it.
    git(clone, "pull", "-q", "--no-rebase", "--no-edit", "-X", "theirs")
    assert owner.git(clone, "push")[0] == 0
    assert b"pangolin" not in objects(_bare(hub, owner, team))

    fresh = owner.clone(team, tmp_path / "fresh")
    git(fresh, "rm", "-q", f"_purged/{id}")
    assert "undo a purge" in owner.publish(team, fresh, {})[1]


def test_join_keeps_an_existing_remote_and_follows_a_change_of_role(
    hub, owner, team, cli, tmp_path, vault
):
    git(tmp_path, "init", "-q", "--bare", "own.git")
    cli("sync", "--remote", tmp_path / "own.git")
    joined = cli.json("join", owner.invitation(team, "reader")["url"])
    assert "still syncs with" in joined["notes"][0]
    assert [(v["name"], v["read_only"]) for v in joined["vaults"]] == [(team, True)]

    owner.ok("PUT", f"/v1/teams/{team}/members/{joined['user']}", {"role": "writer"})
    second = owner.new_team()
    link = owner.invitation(second)["url"]
    assert cli.json("join", link, input=b"", code=1)["error"]["code"] == "needs_token"
    again = cli.json("join", link, input=joined["token"].encode())
    assert (again["user"], again["token"]) == (joined["user"], None)
    assert {v["name"]: v["read_only"] for v in again["vaults"]} == {team: False, second: False}

    owner.ok("DELETE", f"/v1/teams/{team}/members/{joined['user']}")
    assert f"`carnet vault remove {team}`" in cli("join", hub.url)


def test_a_removed_member_finds_nothing_in_the_copy_that_others_still_read(owner, team):
    owner.remember("The okapi launch is in May.", vault=team)
    member = owner.invite(team)
    assert "okapi" in member.tool("recall", query="okapi")
    owner.ok("DELETE", f"/v1/teams/{team}/members/{member.name}")
    assert "Nothing relevant" in member.tool("recall", query="okapi")
    assert "okapi launch" in owner.tool("recall", query="okapi")


def test_names_that_are_too_long_here_hide_nothing_else(owner, team, tmp_path):
    clone = owner.clone(team, tmp_path / "clone")
    commit(clone, {"global/a.md": "The vole is found."})
    blob = git(clone, "rev-parse", "HEAD:global/a.md")
    for path in ("global/" + "長" * 90, "/".join(["global", *["d" * 200] * 25])):
        git(clone, "update-index", "--add", "--cacheinfo", f"100644,{blob},{path}.md")
    git(clone, "commit", "-qm", "Long names")
    assert owner.git(clone, "push")[0] == 0
    assert "vole is found" in owner.tool("recall", query="vole")
    owner.remember("Writing still works.", vault=team)


def test_a_new_team_with_an_old_name_inherits_nothing(hub, owner, team, cli):
    owner.remember("The binturong audit failed.", vault=team)
    cli("join", hub.url, input=owner.with_token(read_only=True).token.encode())
    joined = cli.json("join", hub.url, "--new-token", input=owner.token.encode())
    assert [vault["read_only"] for vault in joined["vaults"]] == [False, False]
    limited = owner.with_token(vaults=[team])
    assert "binturong" in limited.tool("recall", query="binturong")
    owner.ok("DELETE", f"/v1/teams/{team}")
    assert b"binturong" not in all_bytes(hub.folder.root)
    owner.ok("POST", "/v1/teams", {"name": team})
    said = cli.json("sync", code=1)["error"]["message"]
    for part in ("was deleted", f"`carnet vault remove {team}`", "all the same: personal"):
        assert part in said
    owner.remember("The ibex audit passed.", vault=team)
    assert "binturong" not in owner.tool("recall", query="audit")
    assert "Nothing relevant" in limited.tool("recall", query="audit")


def _bare(hub, person, team):
    [id] = [t["id"] for t in person.ok("GET", "/v1/teams")["teams"] if t["name"] == team]
    return hub.folder.root / "vaults" / id / "repository.git"
