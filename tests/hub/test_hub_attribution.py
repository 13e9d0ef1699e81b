"""A push to a team's vault cannot put words under another member's name."""

import pytest

from carnet.text import frontmatter
from helpers import git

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
