"""A push to a team's vault cannot put words under another member's name."""

import pytest
from sqlalchemy import select

from carnet.hub.access import User
from carnet.hub.accounts.schema import users, vaults
from carnet.hub.attribution import note_push
from carnet.hub.hub import Hub
from carnet.hub.repository import Repository
from carnet.text import frontmatter
from helpers import git
from hubs import commit

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]

AT = "2026-11-03T10:00:00Z"
RULE, PATH = "Never deploy on Fridays.", "global/rule.md"


@pytest.fixture
def writer(owner, team):
    return owner.invite(team, name="wanda")


@pytest.fixture
def push(team, tmp_path):
    """Push files as a member, and return a reader of the fields that the hub then has."""

    def push(person, files):
        clone = tmp_path / person.name
        pull = ("pull", "-q", "--ff-only", person.remote(team), "main")
        git(clone, *pull) if clone.exists() else person.clone(team, clone)
        assert person.machine().publish(team, clone, files)[0] == 0
        git(clone, *pull)
        return lambda path=PATH: frontmatter.parse((clone / path).read_text("utf-8-sig")).fields

    return push


def signed(by, text=RULE, **more):
    entry = {"by": by, "at": AT}
    return frontmatter.render({"generated": entry, "verified": [entry]} | more, text)


def authors(fields):
    return [entry["by"] for entry in (fields["generated"], *fields.get("verified", ()))]


def test_another_member_s_name_gives_way_to_the_pusher_s(owner, writer, push):
    push(writer, {"global/own.md": signed("human:wanda-at-home")})
    push(owner, {"global/first.md": signed("human:olive")})
    names = [f"human:{owner.name}", f"Human: {owner.name.upper()}", "human:olive"]
    files = {f"global/{n}.md": signed(name) for n, name in enumerate(names)}
    # One file is saved as on Windows, with a key in another case.
    files["global/0.md"] = "\ufeff" + files["global/0.md"].replace("\n", "\r\n").replace(
        "verified", "Verified"
    )
    fields = push(writer, files | {PATH: signed(f"{owner.name}/claude")})

    for path, name in zip(files, names, strict=True):
        assert authors(fields(path)) == [f"human:{writer.name}"] * 2
        assert fields(path)["generated"]["claimed"] == name
    assert authors(fields()) == [f"{writer.name}/claude"] * 2
    assert authors(fields("global/own.md")) == ["human:wanda-at-home"] * 2
    assert authors(fields("global/first.md")) == ["human:olive"] * 2


def test_a_member_s_name_stays_only_on_the_text_that_they_signed(owner, writer, push):
    theirs = f"human:{owner.name}"
    push(owner, {PATH: signed(theirs)})
    tagged = signed(theirs, "Never deploy on fridays", tags=["ops"])
    assert authors(push(writer, {PATH: tagged})()) == [theirs] * 2
    reversed_rule = signed(theirs, "Deploy on Fridays.")
    assert authors(push(writer, {PATH: reversed_rule})()) == [f"human:{writer.name}"]
    assert authors(push(writer, {PATH: signed(theirs)})()) == [theirs] * 2


def test_an_owner_moves_a_vault_here_with_everyone_s_work(owner, writer, push):
    theirs = f"human:{writer.name}"
    assert authors(push(owner, {PATH: signed(theirs)})()) == [theirs] * 2
    later = push(owner, {"global/b.md": signed(theirs)})("global/b.md")
    assert authors(later) == [f"human:{owner.name}"] * 2


def test_pins_and_confirmations_sync_from_a_machine_whose_login_is_taken(
    hub, owner, team, writer, cli, home, monkeypatch
):
    for variable in ("USER", "LOGNAME", "USERNAME"):
        monkeypatch.setenv(variable, owner.name)
    id = owner.remember(RULE, vault=team)
    cli("join", hub.url, input=writer.token.encode())
    cli("edit", id, "--pin")
    mistake = cli.json("remember", "Standups are at ten", "--vault", team)["id"]
    cli("sync")
    cli("sync")

    [path] = (home / "vaults" / team).rglob(f"*{id}.md")
    fields = frontmatter.parse(path.read_text()).fields
    assert fields["pinned"] is True
    assert authors(fields) == [f"{owner.name}/account", f"human:{writer.name}"]
    cli("forget", mistake, "--purge", "--yes")
    cli("sync")
    assert "Nothing relevant" in owner.tool("recall", query="standups")


@pytest.mark.parametrize("next_write", ["a tool", "a push"])
def test_a_push_that_a_crash_left_uncorrected_is_corrected_before_the_next_write(
    hub, owner, team, writer, push, tmp_path, next_write
):
    push(owner, {"global/first.md": "The first note."})
    with hub.folder.database() as connection:
        id = connection.scalar(select(vaults.c.id).where(vaults.c.team == team))
        user = connection.scalar(select(users.c.id).where(users.c.name == writer.name))
    repository, clone = Repository(hub.folder.root / "vaults" / id), tmp_path / "crashed"
    commit(writer.clone(team, clone), {PATH: signed(f"human:{owner.name}")})
    # This is all that a replica has done if it dies once git has taken the push.
    with Hub(hub.folder.root) as same, same.database.locked([id]):
        note_push(repository, User(user, writer.name, ""), is_owner=False)
        git(clone, "push", "-q", repository.git.folder, "main")

    if next_write == "a tool":
        owner.remember("Standups are at ten", vault=team)
    else:
        # The correction gets there first, so this push has to be made again.
        owner.machine().publish(team, tmp_path / "late", {"global/late.md": "A late note."})
    fields = frontmatter.parse(git(repository.git.folder, "show", f"main:{PATH}")).fields
    assert authors(fields) == [f"human:{writer.name}"] * 2
