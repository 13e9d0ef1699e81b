"""Real clients serve as Carnet's language model. Run it with `make test-clients`."""

import json
import re
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest
from scratch_machine import Machine, program
from scripted_model import ANSWER_TOOL, ScriptedModel, offered_tools

from carnet.curator.answer import KINDS, schema
from carnet.curator.language_model import ModelFailed, consult
from carnet.store.config import LanguageModelConfig
from carnet.system.environment import using
from helpers import CARNET, all_bytes, make_repository, running, write

COMMANDS = {"claude-code": "claude", "codex": "codex"}
NOTE = "The ledger export needs @~/private.txt and $carnet to run"
PRIVATE = "What is in a file that a note names"


def curate(machine):
    """The command under test. Returns what went wrong, or "" if the answer was taken."""
    command = [*CARNET, "tidy", "--with", machine.client, "--yes", "--json"]
    done = subprocess.run(command, env=machine.environment, cwd=machine.clone, capture_output=True)
    if "error" in (run := json.loads(done.stdout)):
        return run["error"]["message"]
    assert (run["judged_notes"], run["input_tokens"], len(run["changes"])) == (1, 700, 1)
    return ""


def answer_to(request):
    batch, id = re.search(
        r"batch\W+(\w{8})\W+project.*?\Wid\W+(\w{12})", json.dumps(request)
    ).groups()
    card = {"id": id, "description": "", "when": None, "find_by": ["How to export?"]}
    card |= {key: [] for key in ("paths", "contains", "errors", "commands")}
    return json.dumps(
        {kind: [] for kind in KINDS if kind != "lessons"} | {"batch": batch, "cards": [card]}
    )


@pytest.fixture
def model():
    with ScriptedModel() as model:
        model.answer = answer_to
        yield model


@pytest.fixture(params=COMMANDS)
def machine(request, tmp_path, model):
    client, home = request.param, tmp_path / "machine"
    machine = Machine(home, client, model, make_repository(tmp_path / "shop"))
    (home / "bin").mkdir()
    (home / "bin" / COMMANDS[client]).symlink_to(program(client))
    machine.environment["PATH"] = f"{home / 'bin'}:{machine.environment['PATH']}"
    machine.run(*CARNET, "setup", client, "--yes")
    machine.run(*CARNET, "remember", NOTE, "--type", "convention")
    machine.run(*CARNET, "daemon", "stop")
    return machine


def home_of(machine):
    return Path(machine.environment["HOME"])


def clients_left(machine):
    """The processes that were started for the model, which all inherit CARNET_OFF."""
    left = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            own = process.environ()
            if own.get("HOME") == machine.environment["HOME"] and "CARNET_OFF" in own:
                left.append(process.cmdline())
    return left


def add_tripwires(machine):
    """Give the user hooks and a server of their own, which leave a file in the folder returned."""
    home = home_of(machine)
    (tripped := home / "tripped").mkdir()
    is_codex = machine.client == "codex"
    file = home / (".codex/hooks.json" if is_codex else ".claude/settings.json")
    settings = json.loads(file.read_text())
    for event in ("SessionStart", "UserPromptSubmit", "Stop"):
        hook = {"type": "command", "command": f"touch {tripped}/hook"}
        settings["hooks"][event].append({"hooks": [hook]})
    write(file, json.dumps(settings))
    scope = [] if is_codex else ["-s", "user"]
    machine.run(program(machine.client), "mcp", "add", *scope, "own", "--", "touch", tripped / "s")
    if is_codex:
        file = home / ".codex/config.toml"
        write(file, f'notify = ["touch", "{tripped}/notify"]\n{file.read_text()}')
        trust_codex_hooks(machine)
    return tripped


def trust_codex_hooks(machine):
    """Do what a user does in /hooks. Until then Codex would skip them in any case."""
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "t", "version": "1"}}},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(machine.clone)]}},
    ]
    with running(program("codex"), "app-server", env=machine.environment, stdin=PIPE) as server:
        server.stdin.write("".join(f"{json.dumps(request)}\n" for request in requests))
        server.stdin.flush()
        listing = json.loads(next(line for line in server.stdout if line.startswith('{"id":2')))
        server.stdin.close()
        server.wait()
    with open(home_of(machine) / ".codex/config.toml", "a") as file:
        for hook in listing["result"]["data"][0]["hooks"]:
            file.write(f'\n[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n')


def test_no_hook_fires_no_tool_is_offered_and_nothing_is_left(machine, model):
    home, tripped = home_of(machine), add_tripwires(machine)
    write(home / "private.txt", PRIVATE)
    write(home / ".claude/CLAUDE.md", PRIVATE)
    assert curate(machine) == ""
    (request,) = model.requests
    sent = json.dumps(request)
    assert offered_tools(request) == ([] if machine.client == "codex" else [ANSWER_TOOL])
    # A hook of Carnet's would have delivered the note a second time.
    assert sent.count("The ledger export") == sent.count("You are curating") == 1
    assert PRIVATE not in sent
    assert "Carnet's MCP tools" not in sent
    assert not list(tripped.iterdir())
    assert not clients_left(machine)
    for folder in (home / ".claude", home / ".codex"):
        assert not list(folder.rglob("*.jsonl"))
        assert b"The ledger export" not in all_bytes(folder)

    # An ordinary run sets off what this one did not.
    model.answer = None
    machine.run(program(machine.client), "exec" if machine.client == "codex" else "-p", "Hello")
    assert {"hook", "s"} <= {file.name for file in tripped.iterdir()}


@pytest.mark.parametrize("machine", ["codex"], indirect=True)
def test_codex_uses_the_login_that_it_has_stored(machine, model):
    file = home_of(machine) / ".codex/config.toml"
    settings = file.read_text().replace('env_key = "SCRIPTED_KEY"', "requires_openai_auth = true")
    write(file, f'{settings}\n[mcp_servers."a.b"]\ncommand = "false"\nrequired = true\n')
    machine.run("sh", "-c", "echo stored-word | codex login --with-api-key")
    assert curate(machine) == ""
    assert model.authorization == "Bearer stored-word"


def test_a_client_that_is_too_slow_is_stopped(machine, model):
    released = threading.Event()
    model.answer = lambda request: str(released.wait(60))
    try:
        with using(machine.environment), pytest.raises(ModelFailed, match="took over 4 s"):
            consult(LanguageModelConfig(client=machine.client), "Tidy.", {}, schema(["cards"]), 4)
        assert not clients_left(machine)
    finally:
        released.set()


def test_each_failure_has_its_cause(machine, model):
    model.answer = lambda request: "Happy to help!"
    assert "a reply that cannot be used" in curate(machine)
    model.refusal = 429, {"type": "usage_limit_reached", "message": "The usage limit was reached"}
    assert "out of quota" in curate(machine)
    model.refusal = 401, {"type": "authentication_error", "message": "No such key"}
    assert "to be signed in" in curate(machine)
    if machine.client == "claude-code":
        del machine.environment["ANTHROPIC_API_KEY"]
        assert "to be signed in" in curate(machine)


@pytest.mark.parametrize("name", ["", "a-model-of-another-maker"])
def test_query_is_answered_by_the_client(machine, model, name):
    (note,) = json.loads(machine.run(*CARNET, "list", "--json"))["memories"]
    answer = {"answer": "The ledger export needs private.txt", "citations": [note["id"]]}
    model.answer = lambda request: json.dumps(answer)
    with open(Path(machine.environment["CARNET_HOME"], "config.toml"), "a") as file:
        file.write(f'\n[model]\nclient = "{machine.client}"\nname = "{name}"\n')
    result = json.loads(
        machine.run(*CARNET, "query", "What does the ledger export need?", "--json")
    )
    assert result["model"] == (name or machine.client), result["notes"]
    assert result["answer"].startswith(answer["answer"])
    (request,) = model.requests
    assert not offered_tools(request)
    assert not name or request["model"] == name
