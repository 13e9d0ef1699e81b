"""The plugins' files, and the script that they start. `make test-clients` really installs them."""

import hashlib
import json
import os
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

from carnet import __version__
from carnet.clients.registry import is_second_server
from carnet.clients.setup import Setup
from carnet.store.config import Home
from helpers import write

ROOT = Path(__file__).parents[1]
SCRIPT = runpy.run_path(str(ROOT / "scripts/plugins.py"))
START = ("hook", "start", "--client", "codex")


def test_the_generated_files_are_current():
    for path, text in SCRIPT["files"]().items():
        assert (ROOT / path).read_text(encoding="utf-8") == text, "Run `make plugins`."


def test_the_registry_s_entry_takes_its_owner_from_the_repository():
    assert "packages" not in SCRIPT["registry_entry"](None, b"bundle")
    entry = SCRIPT["registry_entry"]("https://github.com/acme/carnet.git", b"bundle")
    assert entry["name"] == "io.github.acme/carnet"
    assert len(entry["description"]) <= 100
    (package,) = entry["packages"]
    assert package["identifier"].startswith("https://github.com/acme/carnet/releases/download/v")
    assert package["fileSha256"] == hashlib.sha256(b"bundle").hexdigest()


def test_a_plugin_s_server_stands_aside_for_a_working_one_of_setup_s(home):
    started = dict(os.environ, CARNET_PLUGIN="claude-code")
    assert not is_second_server(started)
    Setup(Home(), ["claude-code"], remove=False).run(apply=True)
    assert (is_second_server(started), is_second_server(os.environ)) == (True, False)
    write(home.parent / ".claude.json", '{"mcpServers": {"carnet": {"command": "/gone"}}}')
    assert not is_second_server(started)


@pytest.mark.usefixtures("keywords_only")
def test_a_client_that_gave_up_its_probe_during_the_installation_is_served(cli):
    revision = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
    messages = [
        {"id": 0, "method": "server/discover", "params": {"_meta": revision}},
        {
            "id": 1,
            "method": "initialize",
            "params": hello | {"clientInfo": {"name": "a", "version": "1"}},
        },
    ]
    sent = "".join(json.dumps({"jsonrpc": "2.0"} | message) + "\n" for message in messages)
    replies = [json.loads(line) for line in cli("mcp", input=sent.encode()).splitlines()]
    (opened,) = (reply for reply in replies if reply["id"] == 1)
    assert opened["result"]["protocolVersion"] == "2025-11-25"


@pytest.fixture
def launch(tmp_path):
    """On a machine that has nothing but the shell's own tools."""
    if shutil.which("uv", path="/usr/local/bin:/opt/homebrew/bin"):
        pytest.skip("This machine has a uv that the script would find")
    (tmp_path / "bin").mkdir()
    for tool in ("sh", "cat", "cp", "rm", "sed", "sort", "tail"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))

    def launch(*arguments, client="codex"):
        return subprocess.run(
            ["sh", ROOT / "plugins/launch.sh", client, *arguments],
            env=os.environ | {"PATH": str(tmp_path / "bin")},
            input="{}",
            capture_output=True,
            text=True,
        )

    return launch


def test_without_uv_the_user_is_told_once_what_to_install(launch):
    assert "needs uv" in json.loads(launch(*START).stdout)["systemMessage"]
    assert "needs uv" in json.loads(launch(*START, client="copilot").stdout)["additionalContext"]
    server, later = launch("mcp", client="gemini"), launch("hook", "attempt", "--client", "codex")
    assert (server.returncode, server.stdout, "needs uv" in server.stderr) == (1, "", True)
    assert (later.returncode, later.stdout, later.stderr) == (0, "", "")


def test_it_starts_the_carnet_that_setup_registered(launch):
    Setup(Home(), ["zed"], remove=False).run(apply=True)
    assert launch("--version").stdout == f"carnet {__version__}\n"


@pytest.mark.parametrize(
    ("installed", "plugin_receipt", "is_upgraded"),
    [
        ("0.0.9", "from here", True),
        ("0.0.9+plugin", None, True),
        ("0.0.9", None, False),
        ("0.0.9", "from elsewhere", False),
        ("0.100.0", "from here", False),
        (__version__, "from here", False),
    ],
)
def test_it_upgrades_only_an_older_copy_that_a_plugin_installed(
    launch, home, tmp_path, installed, plugin_receipt, is_upgraded
):
    write(tmp_path / "tools/carnet/uv-receipt.toml", "from here")
    copy = tmp_path / "tools/carnet/plugin-receipt.toml"
    if plugin_receipt:
        write(copy, plugin_receipt)
    answers = f'list) echo "carnet v{installed}" ;; dir) echo "{tmp_path}/tools" ;;'
    programs = {
        "uv": f'case $2 in {answers} *) echo "uv $*" >&2 ;; esac',
        "carnet": 'echo "$CARNET_PLUGIN $*"',
    }
    for name, line in programs.items():
        write(home.parent / ".local/bin" / name, f"#!/bin/sh\n{line}\n").chmod(0o700)
    done = launch("mcp")
    assert (done.stdout, "uv tool install" in done.stderr) == ("codex mcp\n", is_upgraded)
    assert not is_upgraded or copy.read_text() == "from here"


def test_the_first_start_hook_warms_up_a_carnet_that_the_server_installed(launch, home, tmp_path):
    (tmp_path / "tools/carnet").mkdir(parents=True)
    programs = {
        "uv": f'[ "$2" = dir ] && echo "{tmp_path}/tools"',
        "carnet": f'echo "$1" >> "{tmp_path}/calls"',
    }
    for name, line in programs.items():
        write(home.parent / ".local/bin" / name, f"#!/bin/sh\n{line}\n").chmod(0o700)
    launch(*START)
    launch(*START)
    assert (tmp_path / "calls").read_text().split() == ["daemon", "context", "hook", "hook"]
