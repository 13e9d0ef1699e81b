"""A hub holds plain git and its own tools to the same screen as a machine."""

import pytest

from helpers import git, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]

SETTING = "JWT_SALT=" + "q7Zr2" + "Kd9Vb" + "4Lm8T" + "w3Hn6"


@pytest.mark.parametrize(
    ("text", "reason"),
    [(SETTING, "looks like a secret key"), ("<private>Ana has quit</private>", "<private>")],
)
def test_a_file_pushed_by_plain_git_gets_the_whole_screen(owner, team, tmp_path, text, reason):
    code, said = owner.publish(team, tmp_path / "clone", {"global/a.md": text})
    assert (code, reason in said) == (1, True), said


def test_private_text_is_left_out_of_what_a_tool_remembers(owner):
    said = owner.tool("remember", text="Ask Ana <private>who has quit</private> about narwhals.")
    assert "was left out" in said
    assert "Ask Ana about narwhals." in owner.tool("recall", query="narwhals")


def test_a_vault_from_before_the_upgrade_joins_once_its_secret_is_taken_out(
    hub, owner, team, cli, open_memory, tmp_path
):
    home = tmp_path / "laptop"
    with open_memory(home=home) as memory:
        memory.remember("I prefer tabs.")
    write(home / "vault/global/staging.md", f"The narwhal service has {SETTING}")
    git(home / "vault", "add", "-A")
    git(home / "vault", "commit", "-qm", "By hand")
    (home / "vault/.git/carnet/screened-2").unlink()
    link = owner.invitation(team)["url"]
    said = cli.run("join", link, "--name", "Zoë", env={"CARNET_HOME": home}, code=1)
    assert "Nothing was pushed" in said.stdout + said.stderr
    write(home / "vault/global/staging.md", "The narwhal service has a salt")
    assert all(
        vault["ahead"] == 0 for vault in cli.json("sync", env={"CARNET_HOME": home})["vaults"]
    )
