"""`doctor` calls a client connected only once its hooks have been heard."""

import os
import time

import pytest

from carnet.clients.catalog import known_clients
from carnet.clients.checks import ServerCommand, check_clients
from carnet.clients.setup import Setup
from carnet.hooks.answer import answer
from carnet.mcp.workspace import Workspace
from carnet.store.config import Home
from helpers import write

DAY = 86400


@pytest.fixture(autouse=True)
def answering_server(monkeypatch):
    """Starting the real server takes seconds, and `test_setup.py` does that."""
    monkeypatch.setattr(ServerCommand, "lists_tools", lambda _: True)


def set_up(name, remove=False):
    Setup(Home(), [name], remove=remove).run(apply=True)


def run_hook(client, **environment):
    Home().create()
    request = {"event": "attempt", "client": client, "home": str(Home().root), "input": b"{}"}
    answer(None, request | {"folder": ".", "environment": environment}, lambda _: None)


def verdicts():
    checks = check_clients(Home(), known_clients().values())
    return {check.name: f"{check.status}: {check.detail}" for check in checks}


def use_codex(home, after):
    file = write(home.parent / ".codex/sessions/2026/01/01/rollout-1.jsonl", "{}\n")
    os.utime(file, (time.time() + after,) * 2)


def test_a_client_is_connected_once_its_own_hooks_are_heard():
    for name in ("codex", "gemini", "zed"):
        set_up(name)
    assert not any("Connected" in said for said in verdicts().values())
    run_hook("codex")
    said = verdicts()
    assert said["codex"].startswith("ok: Connected. The server answers. Its hooks were last heard")
    assert time.strftime("at %Y-%m-") in said["codex"]
    assert "have not been heard yet" in said["gemini"]
    assert "has no hooks" in said["zed"]


def test_hooks_that_setup_has_rewritten_must_be_heard_again(home):
    set_up("codex")
    run_hook("codex")
    set_up("codex")
    assert "Connected" in verdicts()["codex"]
    write(home.parent / ".codex/hooks.json", "{}")
    set_up("codex")
    assert "have not been heard yet" in verdicts()["codex"]


@pytest.mark.parametrize("was_heard", [False, True])
def test_a_client_that_has_run_without_its_hooks_is_reported(home, was_heard):
    set_up("codex")
    if was_heard:
        run_hook("codex")
    use_codex(home, after=60)
    assert verdicts()["codex"].startswith("ok")
    use_codex(home, after=3 * DAY)
    said = verdicts()["codex"]
    assert said.startswith("warning")
    assert ("ran without them" in said, "/hooks" in said, "Connected" in said) == (
        True,
        True,
        False,
    )


def test_a_plugin_is_known_by_its_server_and_connected_by_its_hooks(home):
    assert verdicts() == {}
    Home().create()
    Workspace(str(home.parent), {"CARNET_PLUGIN": "codex"}).record(Home())
    assert verdicts()["codex"].startswith("warning: Its hooks have not been heard yet.")
    run_hook("codex", CARNET_PLUGIN="codex")
    assert verdicts()["codex"].startswith("ok: Connected. Its plugin's hooks were last heard")
    set_up("codex", remove=True)
    assert verdicts() == {}


def test_a_client_s_name_is_no_path(home):
    run_hook("../../elsewhere")
    assert not list(home.parent.rglob("*hooks"))
