"""`setup` brings the settings that an earlier release wrote up to date."""

import json

import pytest

from carnet.clients.files import MARK
from carnet.clients.setup import Setup
from carnet.store.config import Home
from helpers import write


def hook(client):
    return {"command": f"/old/python -P -m carnet hook attempt --client {client}"}


@pytest.mark.parametrize("names", [["windsurf"], ["devin"], []])
def test_windsurf_s_settings_move_to_devin_and_the_user_s_own_stay(home, monkeypatch, names):
    monkeypatch.setattr("shutil.which", lambda _: None)
    old, mine = home.parent / ".codeium/windsurf", {"command": "mine"}
    write(old / "mcp_config.json", json.dumps({"mcpServers": {"carnet": mine, "db": mine}}))
    events = {"pre_run_command": [hook("windsurf"), mine], "post_read_code": [hook("windsurf")]}
    write(old / "hooks.json", json.dumps({"hooks": events}))
    skill = write(old / "skills/carnet/SKILL.md", MARK)

    assert Setup(Home(), names, remove=False).run(apply=True)[1] == []
    assert json.loads((old / "mcp_config.json").read_text()) == {"mcpServers": {"db": mine}}
    assert json.loads((old / "hooks.json").read_text()) == {"hooks": {"pre_run_command": [mine]}}
    assert not skill.exists()
    assert "--client devin" in (home.parent / ".config/devin/config.json").read_text()
    assert Setup(Home(), names, remove=False).run(apply=False) == ([], [])


def test_a_hook_gains_the_tools_that_are_new(home):
    group = {"matcher": "Bash|Edit|MultiEdit|Write", "hooks": [hook("claude-code")]}
    file = write(
        home.parent / ".claude/settings.json", json.dumps({"hooks": {"PreToolUse": [group]}})
    )
    Setup(Home(), ["claude-code"], remove=False).run(apply=True)
    [group] = json.loads(file.read_text())["hooks"]["PreToolUse"]
    assert "PowerShell" in group["matcher"].split("|")
