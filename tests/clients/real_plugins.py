"""Carnet installed as each real client's plugin, and in no other way. Run `make test-clients`."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from scratch_machine import PACKAGES, UNASKED, Machine, program, reading
from scripted_model import ScriptedModel

from helpers import CARNET, git, make_repository, write

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")
UV_CACHE = PACKAGES / ".cache/uv"
"""`make test-clients` fills it, while there is a network."""

INSTALLING = {
    "claude-code": ["plugin marketplace add {}", "plugin install carnet@carnet"],
    "codex": ["plugin marketplace add {}", "plugin add carnet@carnet"],
    "copilot": ["plugin marketplace add {}", "plugin install carnet@carnet"],
    "gemini": ["extensions install {} --consent"],
}
APPROVING = UNASKED | {"claude-code": ["--allowedTools=Read,Bash,mcp__plugin_carnet_carnet"]}
RULE, FILE_RULE = "Never push to main without asking", "Amounts are stored as integer cents"


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """The working tree, as a repository of its own."""
    folder = make_repository(tmp_path_factory.mktemp("published") / "carnet")
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).is_symlink():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).symlink_to((ROOT / name).readlink())
        elif (ROOT / name).is_file():
            write(folder / name, (ROOT / name).read_bytes())
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Publish")
    return folder


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def machine(tmp_path, model):
    """It has uv and a Python, and no Carnet."""
    project = make_repository(tmp_path / "project")
    write(project / "ledger.py", "TOTAL = 0\n")
    git(project, "add", ".")
    git(project, "commit", "-qm", "Add the ledger")
    machine = Machine(tmp_path / "my machine", None, model, project)
    # On a busy machine, a plugin takes longer to install Carnet than Claude Code waits.
    machine.environment |= dict.fromkeys(("MCP_TIMEOUT", "MCP_CONNECT_TIMEOUT_MS"), "300000")
    machine.bin = tmp_path / "my machine/.local/bin"
    machine.bin.mkdir(parents=True)
    (machine.bin / "uv").symlink_to(UV)
    (machine.bin / "python3").symlink_to(Path(sys.executable).resolve())
    settings = f"offline = true\ncache-dir = {json.dumps(str(UV_CACHE))}\n"
    write(tmp_path / "my machine/.config/uv/uv.toml", settings)
    return machine


def add_plugin(machine, client, published):
    machine.client = client
    for line in INSTALLING[client]:
        machine.run(program(client), *(word.format(published) for word in line.split()))


def sent(model):
    texts, model.requests = [json.dumps(request) for request in model.requests], []
    return texts


def test_what_is_saved_in_one_client_is_delivered_in_the_others(machine, model, published):
    rules = []
    for client in [*INSTALLING, "claude-code"]:
        if len(rules) < len(INSTALLING):
            add_plugin(machine, client, published)
        machine.client = client
        rule = f"Always sign release {len(rules)} with the {client} key"
        model.calls = [("remember", {"text": rule, "type": "convention"})]
        machine.ask("Have a look", *APPROVING.get(client, ()))
        before, after = sent(model)
        assert [before.count(earlier) for earlier in rules] == [1] * len(rules), client
        assert re.search(r"Remembered \[\w+\].*project shop", after), client
        rules.append(rule)
    listed = json.loads(machine.run(machine.bin / "carnet", "list", "--json"))["memories"]
    assert {memory["text"] for memory in listed} == set(rules)


@pytest.mark.parametrize("client", INSTALLING)
def test_a_first_session_installs_carnet_and_is_served(machine, model, published, client):
    machine.run(*CARNET, "remember", RULE, "--type", "convention")
    machine.run(*CARNET, "remember", FILE_RULE, "--path", "ledger.py")
    add_plugin(machine, client, published)
    model.calls = [reading(client, machine.clone / "ledger.py"), ("recall", {"query": "push"})]
    machine.ask("Have a look", *APPROVING.get(client, ()))
    assert [(t.count(RULE), t.count(FILE_RULE)) for t in sent(model)] == [(1, 0), (1, 1), (2, 1)]


@pytest.mark.parametrize("first", ["plugin", "setup"])
@pytest.mark.parametrize("client", INSTALLING)
def test_a_plugin_and_setup_together_deliver_once(machine, model, published, client, first):
    machine.run(*CARNET, "remember", RULE, "--type", "convention")
    machine.run(*CARNET, "remember", FILE_RULE, "--path", "ledger.py")
    if first == "plugin":
        add_plugin(machine, client, published)
    # Copilot CLI runs VS Code's hooks as well.
    machine.run(*CARNET, "setup", client, *["vscode"] * (client == "copilot"), "--yes")
    if first == "setup":
        add_plugin(machine, client, published)
    model.calls = [reading(client, machine.clone / "ledger.py")]
    machine.ask("Have a look", *APPROVING.get(client, ()))
    texts = sent(model)
    assert [(text.count(RULE), text.count(FILE_RULE)) for text in texts] == [(1, 0), (1, 1)]
    assert texts[-1].count("Store one lasting fact") == 1
    assert texts[-1].count("Recall before you start a task") <= 1
    assert not (machine.bin / "carnet").exists(), "It uses the Carnet that `setup` registered"


@pytest.mark.parametrize("client", INSTALLING)
def test_without_uv_the_client_still_works(machine, model, published, client):
    if shutil.which("uv", path="/usr/bin:/bin:/usr/local/bin"):
        pytest.skip("This machine has a uv that the plugin would find")
    (machine.bin / "uv").unlink()
    add_plugin(machine, client, published)
    model.calls = [reading(client, machine.clone / "ledger.py")]
    machine.ask("Have a look", *APPROVING.get(client, ()))
    assert "TOTAL = 0" in sent(model)[-1]


@pytest.mark.parametrize(
    ("client", "line"),
    [
        ("claude-code", "plugin validate --strict {}/.claude-plugin/marketplace.json"),
        ("claude-code", "plugin validate --strict {}/plugins"),
        ("gemini", "extensions validate {}"),
    ],
)
def test_its_maker_s_validator_accepts_it(machine, published, client, line):
    machine.run(program(client), *(word.format(published) for word in line.split()))


def test_the_bundle_is_valid_and_serves_as_its_manifest_says(machine, published, tmp_path):
    mcpb, packed, folder = PACKAGES / ".bin/mcpb", tmp_path / "carnet.mcpb", tmp_path / "unpacked"
    machine.run(mcpb, "validate", published / "plugins/manifest.json")
    machine.run(mcpb, "pack", published / "plugins", packed)
    with zipfile.ZipFile(packed) as archive:
        archive.extractall(folder)
    start = json.loads((folder / "manifest.json").read_text())["server"]["mcp_config"]
    command = [start["command"], *(w.replace("${__dirname}", str(folder)) for w in start["args"])]
    environment = machine.environment | start["env"]
    environment["PATH"] = f"{machine.bin}:{environment['PATH']}"
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "claude-ai", "version": "1"}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {
            "id": 2,
            "method": "tools/call",
            "params": {"name": "remember", "arguments": {"text": RULE}},
        },
    ]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True) as server:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)
            assert "id" not in message or "result" in json.loads(server.stdout.readline())
    assert RULE in machine.run(*CARNET, "list")
