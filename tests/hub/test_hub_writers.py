"""Nothing that a writer does to a team's memory is beyond its owner's reach."""

import re
import time

import pytest
from sqlalchemy import insert, select

from carnet.hub.accounts import schema
from helpers import git
from hubs import commit
from machines import objects

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]

TEXT = "The quokka service bills in whole cents."


@pytest.fixture
def writer(owner, team):
    return owner.invite(team)


def history(person, team, folder):
    return objects(person.clone(team, folder))


def test_only_an_owner_moves_a_memory_out_of_a_team(owner, team, writer):
    id, browser = owner.remember(TEXT, vault=team), writer.browser()
    for vault in ("personal", writer.new_team()):
        for answer in (
            browser.post(f"/memory/{id}/move", vault=vault),
            browser.post("/memories", id=id, act="move", vault=vault),
        ):
            assert (answer.status_code, "Only an owner" in answer.text) == (403, True)
    assert browser.post(f"/memory/{id}/move", vault=team, topic="billing").status_code == 303
    assert "whole cents" in owner.tool("recall", query="quokka")
    assert owner.browser().post(f"/memory/{id}/move", vault="personal").status_code == 303
    assert "Nothing relevant" in writer.tool("recall", query="quokka")


def test_an_owner_restores_what_a_writer_s_machine_moved_away(hub, owner, team, writer, cli):
    id, browser = owner.remember(TEXT, vault=team), owner.browser()
    cli("join", hub.url, input=writer.token.encode())
    cli("move", id, "--vault", "personal")
    cli("sync")
    assert "Nothing relevant" in owner.tool("recall", query="quokka")
    assert cli.json("forget", id, "--purge", "--yes", code=1)["error"]["code"] == "forbidden"
    cli("sync")

    assert TEXT in browser.get("/deleted").text
    assert TEXT not in hub.stranger().browser().get("/deleted").text
    assert owner.invite(team, "reader").browser().post("/deleted", id=id).status_code == 403
    assert browser.post("/deleted", id=id).status_code == 303
    assert "whole cents" in owner.tool("recall", query="quokka")
    assert TEXT not in browser.get("/deleted").text


def test_no_push_by_a_writer_erases_what_someone_else_wrote(owner, team, writer, tmp_path):
    id = owner.remember(TEXT, vault=team)
    owner.publish(team, tmp_path / "own", {"global/plain.md": "The wombat has no id."})
    own = writer.remember("The writer's own note.", vault=team)
    clone = writer.clone(team, tmp_path / "clone")
    [file] = clone.glob(f"global/**/*{id}.md")
    blob, text = git(clone, "rev-parse", "HEAD:global/plain.md"), file.read_text()

    # Neither pushing the same files again nor copying the id makes them the writer's.
    git(clone, "rm", "-q", file, "global/plain.md")
    assert writer.publish(team, clone, {})[0] == 0
    copies = {"global/copy.md": text + "Mine.", "index": "The wombat has no id."}
    assert writer.publish(team, clone, {file: text, **copies})[0] == 0
    # The hub has taken the owner's name off the changed copy.
    git(clone, "pull", "-q", "--ff-only")

    for tombstone in ({f"_purged/{id}": f"purged {id}\n"}, {f"_purged/{own}": f"blob {blob}\n"}):
        code, said = writer.publish(team, clone, tombstone)
        assert (code, "only an owner of the team can purge" in said) == (1, True), said
        git(clone, "reset", "-q", "--hard", "HEAD~")

    # Nor can a tombstone of the writer's own be widened afterwards.
    assert writer.publish(team, clone, {f"_purged/{own}": f"purged {own}\n"})[0] == 0
    fresh = writer.clone(team, tmp_path / "fresh")
    commit(fresh, {f"_purged/{own}": f"blob {blob}\npurged {own}\n"})
    assert "only an owner" in writer.git(fresh, "push")[1]

    kept = history(owner, team, tmp_path / "last")
    assert (TEXT.encode() in kept, b"wombat has" in kept, b"own note" in kept) == (
        True,
        True,
        False,
    )


def test_a_writer_purges_their_own_until_someone_else_changes_it(
    hub, owner, team, writer, cli, tmp_path
):
    cli("join", hub.url, input=writer.token.encode())
    own, shared = (
        cli.json("remember", text, "--vault", team, "--scope", "global")["id"]
        for text in ("The numbat deal is off.", TEXT)
    )
    cli("sync")
    assert owner.browser().post(f"/memory/{shared}/pin").status_code == 303
    refusal = cli.json("forget", shared, "--purge", "--yes", code=1)["error"]
    assert (refusal["code"], shared in refusal["message"]) == ("forbidden", True)
    cli("forget", own, "--purge", "--yes")
    cli("sync")
    kept = history(owner, team, tmp_path / "first")
    assert (b"numbat" in kept, b"quokka" in kept) == (False, True)

    assert owner.publish(team, tmp_path / "first", {f"_purged/{shared}": ""})[0] == 0
    cli("sync")
    assert b"quokka" not in history(owner, team, tmp_path / "second")


def test_a_use_counts_however_much_was_logged_after_it(hub, owner, team):
    used, unused = (owner.remember(text, vault=team) for text in (TEXT, "Retros are on Fridays."))
    owner.tool("recall", query="quokka")
    with hub.folder.database() as connection:
        id = connection.scalar(select(schema.vaults.c.id).where(schema.vaults.c.team == team))
        row = {"at": time.time(), "vault_id": id, "user_id": "", "actor": "a", "action": "fetch"}
        connection.execute(insert(schema.events), [row | {"ids": []}] * 20_001)
    page = owner.browser().get("/explore?only=unused").text
    assert set(re.findall(r'href="/memory/(\w+)', page)) & {used, unused} == {unused}
    owner.tool("recall", query="retros")
    assert unused not in owner.browser().get("/explore?only=unused").text
