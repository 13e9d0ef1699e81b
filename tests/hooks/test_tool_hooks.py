"""Each client's tool events, in the shapes that it sends and takes."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import types

from helpers import agent, call, write

pytestmark = pytest.mark.usefixtures("keywords_only")

RULE, FIX = "Round half up", "On error QX4410, clear the cache"
FAILURE = "compiling\nQX4410: stale\n"


@pytest.fixture
def memory(open_memory, repository):
    memory = open_memory(repository)
    memory.remember(RULE, path="src/*.py")
    memory.remember(FIX)
    write(repository / "src/a.py", "")
    return memory


@pytest.fixture
def hook(cli, memory, repository):
    def hook(event, given=None, client="claude-code"):
        sent = {"session_id": "one", "cwd": str(repository)} | (given or {})
        return cli("hook", event, "--client", client, input=json.dumps(sent).encode())

    return hook


def used(name, arguments, **rest):
    return {"tool_name": name, "tool_input": arguments, **rest}


READ = used("Read", {"file_path": "src/a.py"})
MAKE = {"command": "make"}
PATCH = {"command": "*** Begin Patch\n*** Update File: src/a.py\n@@\n*** End Patch"}
EVENTS = {
    "claude-code": (READ, used("Bash", MAKE, error=FAILURE, hook_event_name="PostToolUseFailure")),
    "codex": (used("apply_patch", PATCH), used("Bash", MAKE, tool_response=FAILURE)),
    "gemini": (
        used("read_file", {"file_path": "src/a.py"}),
        used("run_shell_command", MAKE, tool_response={"llmContent": FAILURE}),
    ),
    "copilot": (
        {"toolName": "view", "toolArgs": json.dumps({"path": "src/a.py"})},
        {"toolName": "bash", "toolArgs": MAKE, "toolResult": {"textResultForLlm": FAILURE}},
    ),
    "cursor": (READ, used("Shell", MAKE, error_message=FAILURE)),
    "opencode": (used("read", {"filePath": "src/a.py"}), used("bash", MAKE, tool_response=FAILURE)),
}


def shaped(client, event, text):
    name = "AfterTool" if client == "gemini" else event.get("hook_event_name", "PostToolUse")
    usual = {"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}}
    shapes = {"copilot": {"additionalContext": text}, "cursor": {"additional_context": text}}
    return (text if client == "opencode" else json.dumps(shapes.get(client, usual))) + "\n"


@pytest.mark.parametrize("client", EVENTS)
def test_a_hook_gives_what_context_shows_and_only_once(hook, memory, client):
    shown = memory.context(file="src/a.py").text, memory.context(error=FAILURE).text
    assert (RULE in shown[0], FIX in shown[1]) == (True, True)
    hook("start", client=client)
    for event, text in zip(EVENTS[client], shown, strict=True):
        assert hook("tool", event, client) == shaped(client, event, text)
        assert hook("tool", event, client) == ""
    deliveries = [entry for entry in memory.audit().events if entry.action == "deliver"]
    assert [entry.by for entry in deliveries] == [f"{client}/hook"] * 2


def test_each_context_gets_it_once(hook, memory):
    with ThreadPoolExecutor(4) as pool:
        assert sum(RULE in said for said in pool.map(hook, ["tool"] * 4, [READ] * 4)) == 1
    memory.remember("Never push to main", type="convention")
    assert "Never push" in hook("subagent", {"agent_id": "helper"})
    assert RULE in hook("tool", READ | {"agent_id": "helper"})
    assert hook("tool", READ) == ""
    hook("start", {"source": "compact"})
    assert RULE in hook("tool", READ)


def test_an_error_that_was_only_read_is_no_failure(hook):
    hook("start")
    assert (
        hook("tool", used("Bash", {"command": "grep -r QX . | head"}, tool_response=FAILURE)) == ""
    )
    assert hook("tool", used("Read", {"file_path": "log"}, tool_response=FAILURE)) == ""
    assert FIX in hook("tool", used("Bash", {"command": "make | tail"}, tool_response=FAILURE))


def test_a_title_at_the_start_does_not_count_as_seen(hook, memory):
    memory.remember("It was a long day. " * 40 + "Never edit tax.py by hand.")
    assert "long day" not in hook("start")
    assert "long day" in hook("tool", used("Edit", {"file_path": "tax.py"}))


def test_a_session_s_budget_ends_deliveries_but_not_stops(hook, memory, home):
    hook("start")
    write(home / "config.toml", "[delivery]\nsession_budget = 0")
    memory.remember("Ask first", command="make", stop=True)
    assert hook("tool", READ) == ""
    assert "Ask first" in hook("attempt", used("Bash", MAKE))


@pytest.mark.parametrize(
    ("client", "denial", "silence"),
    [
        ("claude-code", '"hookEventName": "PreToolUse", "permissionDecision": "deny"', ""),
        ("gemini", '{"decision": "deny"', ""),
        ("cursor", '{"permission": "deny"', "{}\n"),
    ],
)
def test_a_marked_command_is_stopped_once(hook, memory, client, denial, silence):
    hook("start", client=client)
    memory.remember("Ask first", command="make deploy", stop=True)
    assert hook("attempt", used("Bash", MAKE), client) == silence
    deploy = used("Bash", {"command": "cd a && make deploy"})
    said = hook("attempt", deploy, client)
    assert (denial in said, "Ask first" in said) == (True, True)
    assert hook("attempt", deploy, client) == hook("attempt", {"cwd": 7}, client) == silence
    assert hook("tool", deploy, client) == ""


def test_what_a_late_sync_brings_arrives_with_the_next_hook(
    hook, memory, machine, remote, repository
):
    desk = machine("desk", remote, cwd=repository)
    desk.remember("Never deploy on Fridays", type="convention")
    desk.handoff({"goal": "Ship the export", "next_step": "Go"})
    desk.sync()
    hook("start")
    memory.remember("Never guess", type="convention")
    other = used("Read", {"file_path": "b.txt"})
    assert hook("tool", other) == ""
    memory.sync(remote=remote)
    said = hook("tool", other)
    assert ("Fridays" in said, "Ship the export" in said) == (True, True)
    assert hook("tool", other) == ""


@pytest.mark.parametrize(
    "given",
    [used("Read", None), used("Bash", {"command": 7}), used("Read", {"file_path": "/\0/" * 9000})],
)
def test_odd_input_is_no_failure(hook, given):
    hook("start")
    assert hook("tool", given) == hook("attempt", given) == ""


@pytest.mark.anyio
@pytest.mark.filterwarnings("ignore:The roots capability")
@pytest.mark.parametrize("way", ["roots", "variable", "neither"])
async def test_a_server_started_at_home_finds_the_workspace(repository, way):
    async def roots(_):
        return types.ListRootsResult(roots=[types.Root(uri=repository.as_uri())])

    options = {
        "roots": {"list_roots_callback": roots, "mode": "legacy"},
        "variable": {"env": {"WORKSPACE_FOLDER_PATHS": f"{repository},/no/such"}},
    }
    async with agent(**options.get(way, {})) as client:
        said = await call(client, "remember", text="Use tabs", paths=["*.go"])
    assert ("pass its cwd" if way == "neither" else "project shop") in said
    assert "at *.go" in said
