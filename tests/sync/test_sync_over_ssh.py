"""Sync through a real sshd: by hand, in the background, and from a client's server."""

import os
import pty
import re
import select
import socket
import subprocess
import sys
import time

import pytest
from mcp import Client, StdioServerParameters

import carnet
from carnet.clients.catalog import known_clients
from carnet.clients.changes import registered
from carnet.clients.setup import Setup
from carnet.runtime.sync_schedule import UNREACHABLE
from carnet.store.config import Home
from helpers import call, git, refused, texts, write
from machines import bare_remote
from ssh_server import ssh_server

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]


@pytest.fixture(scope="module")
def sshd():
    with ssh_server() as server:
        yield server


@pytest.fixture
def remote(sshd, tmp_path, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", sshd.agent)
    monkeypatch.setenv("GIT_SSH_COMMAND", sshd.command(tmp_path))
    return bare_remote(tmp_path / "remote.git")


def test_two_machines_sync_with_the_key_in_an_agent(sshd, remote, open_memory, tmp_path):
    laptop, desk = open_memory(), open_memory(home=tmp_path / "desk")
    laptop.remember("From the laptop")
    desk.remember("From the desk")
    for machine in (laptop, desk, laptop):
        machine.sync(remote=sshd.url(remote))
    for machine in (laptop, desk):
        assert sorted(texts(machine.list())) == ["From the desk", "From the laptop"]


@pytest.mark.parametrize(
    ("agent", "knows", "cause"),
    [
        (None, "host", r"Permission denied \(publickey\).* SSH_AUTH_SOCK is not set"),
        ("gone", "host", "agent that SSH_AUTH_SOCK names is gone"),
        ("agent", None, "host key is not known here yet"),
        ("agent", "user", "host key is not the one that ssh knows"),
    ],
    ids=["no agent", "dead agent", "unknown host", "changed host"],
)
def test_a_refusal_names_its_cause(
    sshd, remote, memory, tmp_path, monkeypatch, agent, knows, cause
):
    monkeypatch.delenv("SSH_AUTH_SOCK")
    if agent:
        monkeypatch.setenv("SSH_AUTH_SOCK", str(sshd.folder / agent))
    monkeypatch.setenv("GIT_SSH_COMMAND", sshd.command(tmp_path, knows))
    with refused("remote", cause):
        memory.sync(remote=sshd.url(remote))


def test_a_server_that_is_down_is_named_as_the_cause(sshd, remote, memory):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with refused("remote", "Connection refused. The server cannot be reached"):
            memory.sync(remote=sshd.url(remote, closed.getsockname()[1]))


@pytest.mark.parametrize(
    ("knows", "cause"), [("host", "SSH_AUTH_SOCK is not set"), (None, "not known here yet")]
)
def test_the_background_asks_neither_at_the_terminal_nor_in_a_window(
    sshd, remote, memory, home, tmp_path, monkeypatch, knows, cause
):
    memory.sync(remote=sshd.url(remote))
    asked = tmp_path / "asked"
    askpass = write(tmp_path / "askpass", f"#!/bin/sh\ntouch '{asked}'\n")
    askpass.chmod(0o700)
    monkeypatch.delenv("SSH_AUTH_SOCK")
    monkeypatch.setenv("SSH_ASKPASS", str(askpass))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "prefer")
    monkeypatch.setenv("DISPLAY", "none")
    monkeypatch.setenv("GIT_SSH_COMMAND", sshd.command(tmp_path, knows))

    screen, terminal = pty.openpty()
    module = "carnet.runtime.background_sync"
    at_a_terminal = (
        f"import os, runpy; os.login_tty(0); runpy.run_module('{module}', {{}}, '__main__')"
    )
    with open(screen, "rb"), open(terminal, "rb"):
        command = [sys.executable, "-c", at_a_terminal, home]
        assert subprocess.run(command, stdin=terminal, timeout=60).returncode == UNREACHABLE
        assert select.select([screen], [], [], 0)[0] == []
    assert not asked.exists()
    assert cause in memory.sync_status(ask_remotes=False).vaults[0].last_error


def given_by_codex(entry):
    names = ["HOME", "PATH", "USER", "LANG", "TMPDIR", *entry["env_vars"]]
    return {name: os.environ[name] for name in names if name in os.environ} | entry["env"]


def given_by_gemini(entry):
    """What looks secret is dropped, and a reference to an unset variable becomes empty."""
    secret = re.compile("AUTH|KEY|TOKEN|SECRET|CERT")
    kept = {name: value for name, value in os.environ.items() if not secret.search(name)}
    named = {
        name: os.environ.get(value[1:], "") if value.startswith("$") else value
        for name, value in entry["env"].items()
    }
    return kept | named | {"GEMINI_CLI": "1"}


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("name", "given"), [("codex", given_by_codex), ("gemini", given_by_gemini)]
)
async def test_a_clients_server_pushes_with_what_setup_forwards(
    sshd, remote, cli, tmp_path, monkeypatch, name, given
):
    cli("sync", "--remote", sshd.url(remote))
    Setup(Home(), [name], remove=False).run(apply=True)
    entry, seen = registered(known_clients()[name]), tmp_path / "seen"
    monkeypatch.delenv("CARNET_AUTO_SYNC")
    monkeypatch.setenv("GIT_SSH_COMMAND", f"env >>'{seen}'; {sshd.command(tmp_path)}")
    # So that the server runs the code under test, whichever is installed.
    source = {"PYTHONPATH": os.path.dirname(carnet.__path__[0])}
    server = StdioServerParameters(
        command=entry["command"], args=entry["args"], env=given(entry) | source
    )
    async with Client(server) as client:
        await call(client, "remember", text="The walrus owns the deploys")

    deadline = time.monotonic() + 60
    while "walrus" not in git(remote, "ls-tree", "-r", "main"):
        assert time.monotonic() < deadline, cli("sync", "--status")
        time.sleep(0.1)
    assert "GIT_SSL_CERT=" not in seen.read_text()
