"""Hooks as each client's documentation or source has them, and clients that run several."""

import codecs
import json
import os
import time
from types import SimpleNamespace

import pytest

from carnet.hooks.answer import answer
from carnet.runtime.local import LocalBackend
from carnet.store.config import Home
from helpers import all_bytes, write, write_lines

pytestmark = pytest.mark.usefixtures("keywords_only")

STANDING, RULE, WARNING = "Never push to main", "Round half up", "Ask before a release"
FIX = "On error QX4410, clear the cache"
QUESTION = "Why does the build fail with QX4410?"
TIME = {"timestamp": "2026-12-30T10:30:00.000Z"}


@pytest.fixture
def memory(open_memory, repository):
    memory = open_memory(repository)
    memory.remember(STANDING, type="convention")
    memory.remember(RULE, path="src/*.py")
    memory.remember(FIX)
    memory.remember(WARNING, command="make deploy", stop=True)
    write(repository / "src/a.py", "")
    return memory


@pytest.fixture
def hook(memory, home, repository):
    """What is printed, decoded if it is on standard output."""
    backend = LocalBackend(Home(), lasting=False)

    def hook(event, client, given, folder=repository, **environment):
        request = {
            "event": event,
            "client": client,
            "home": str(home),
            "input": given if isinstance(given, bytes) else json.dumps(given).encode(),
            "folder": str(folder),
            "environment": dict(os.environ) | environment,
        }
        replies = []
        answer(lambda: backend, request, replies.append)
        (said,) = replies
        return json.loads(said["stdout"]) if "stdout" in said else said

    yield hook
    backend.close()


def known(text):
    return [memory for memory in (STANDING, RULE, FIX, WARNING) if memory in text]


@pytest.mark.parametrize(
    ("prefix", "encoding"), [(codecs.BOM_UTF8 * 2, "utf-8"), (b"", "utf-8-sig"), (b"", "utf-16")]
)
def test_input_may_carry_byte_order_marks(hook, prefix, encoding):
    given = prefix + '{"session_id": "é"}\r\n'.encode(encoding)
    assert hook("start", "codex", given) == hook("start", "codex", {}) != {}


def test_of_a_plugin_s_hook_and_setup_s_the_first_answers(hook, monkeypatch):
    plugin = {"CARNET_PLUGIN": "codex"}
    for session, first, second in [("a", plugin, {}), ("b", {}, plugin)]:
        for _ in ("start", "compaction"):
            assert STANDING in str(hook("start", "codex", {"session_id": session}, **first))
            assert hook("start", "codex", {"session_id": session}, **second) == {}
    # The session is resumed after the one that answered has been removed.
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 120)
    assert STANDING in str(hook("start", "codex", {"session_id": "a"}))


@pytest.mark.parametrize("first", range(3))
def test_vs_code_runs_three_clients_hooks_and_hears_one(hook, first):
    given = TIME | {"sessionId": "s", "hookEventName": "SessionStart"}
    written_for = ["vscode", "copilot", "claude-code"]
    said = [hook("start", name, given) for name in written_for[first:] + written_for[:first]]
    assert STANDING in said[0]["hookSpecificOutput"]["additionalContext"]
    assert said[1:] == [{}, {}]


def test_copilot_cli_runs_vs_code_s_hooks_too_and_hears_one(hook):
    theirs = TIME | {"session_id": "s", "hook_event_name": "SessionStart"}
    said = hook("start", "vscode", theirs, COPILOT_HOOK_DIR="/hooks")
    assert STANDING in said["additionalContext"]
    assert hook("start", "copilot", {"sessionId": "s"}, COPILOT_HOOK_DIR="/hooks") == {}


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read_file", {"filePath": "src/a.py"}),
        ("editFiles", {"files": ["README.md", "src/a.py"]}),
        ("multi_replace_string_in_file", {"replacements": [{"filePath": "src/a.py"}]}),
    ],
)
def test_vs_code_is_given_a_file_s_rule(hook, tool, arguments):
    given = {"hookEventName": "PostToolUse", "tool_name": tool, "tool_input": arguments}
    hook("start", "vscode", {"hookEventName": "SessionStart"})
    said = hook("tool", "vscode", given)["hookSpecificOutput"]
    assert (said["hookEventName"], known(said["additionalContext"])) == ("PostToolUse", [RULE])


def test_vs_code_is_stopped_at_a_command_and_held_at_its_stop(hook):
    deploy = {"tool_name": "run_in_terminal", "tool_input": {"command": "make deploy"}}
    assert hook("attempt", "vscode", deploy)["hookSpecificOutput"]["permissionDecision"] == "deny"
    *_, last = (hook("stop", "vscode", {"hookEventName": "Stop"}) for _ in range(10))
    said = last["hookSpecificOutput"]
    assert (said["hookEventName"], said["decision"]) == ("Stop", "block")
    assert "handoff" in said["reason"]


def test_cline_hears_everything_after_a_tool(hook, repository, home):
    def cline(event, **parts):
        given = {"taskId": "t", "workspaceRoots": [str(repository)]} | parts
        return hook(event, "cline", given, folder=home.parent)

    def used(tool, result="", **arguments):
        parameters = {name: json.dumps(value) for name, value in arguments.items()}
        return {"toolName": tool, "parameters": parameters, "result": result, "success": True}

    assert cline("prompt", userPromptSubmit={"prompt": "Have a look"}) == {}
    said = cline("tool", postToolUse=used("read_files", files=[{"path": "src/a.py"}]))
    assert (said["cancel"], {STANDING, RULE} <= {*known(said["contextModification"])}) == (
        False,
        True,
    )
    result = json.dumps([{"query": "make", "result": "compiling\nQX4410: stale"}])
    said = cline("tool", postToolUse=used("run_commands", result, commands=["ls", "make"]))
    assert known(said["contextModification"]) == [FIX]
    said = cline("attempt", preToolUse=used("run_commands", commands=["ls", "make deploy"]))
    assert (said["cancel"], known(said["errorMessage"])) == (True, [WARNING])


@pytest.mark.parametrize("client", ["devin", "windsurf", "claude-code"])
def test_devin_is_answered_under_each_name_and_again_after_a_compaction(
    hook, repository, home, client
):
    def devin(event, name, **parts):
        given = {"session_id": "s", "hook_event_name": name} | parts
        return hook(event, client, given, folder=home.parent, DEVIN_PROJECT_DIR=str(repository))

    def ran(command, **more):
        return {"tool_name": "exec", "tool_input": {"command": command}} | more

    assert known(str(devin("start", "SessionStart"))) == [STANDING]
    failure = {"success": False, "output": "", "error": "error QX4410"}
    assert known(str(devin("tool", "PostToolUse", **ran("make", tool_response=failure)))) == [FIX]
    said = devin("attempt", "PreToolUse", **ran("make deploy"))
    assert (said["decision"], known(said["reason"])) == ("block", [WARNING])
    assert devin("start", "PostCompaction", summary="So far") == {}
    assert known(str(devin("prompt", "UserPromptSubmit", prompt="Go on"))) == [STANDING]


def test_cursor_gets_context_at_a_prompt_which_goes_ahead(hook):
    hook("start", "cursor", {"conversation_id": "c"})
    said = hook("prompt", "cursor", {"conversation_id": "c", "prompt": QUESTION})
    assert (said["continue"], known(said["additional_context"])) == (True, [FIX])


@pytest.mark.parametrize(
    ("client", "compaction"),
    [
        ("gemini", {"type": "user", "content": [{"text": "<state_snapshot>So far"}]}),
        ("copilot", {"type": "session.compaction_complete", "data": {"success": True}}),
    ],
)
def test_after_a_compaction_that_no_hook_reports_the_start_comes_once_more(
    hook, home, client, compaction
):
    path = home.parent / ".copilot/session-state/s/events.jsonl"
    given = {"sessionId": "s"} | ({"transcript_path": str(path)} if client == "gemini" else {})
    cancelled = {"type": "session.compaction_complete", "data": {"success": False}}
    quoted = {"output": json.dumps(compaction)}

    def told(*rows):
        write_lines(path, rows)
        return known(str(hook("tool", client, given)))

    hook("start", client, given)
    assert told(cancelled, quoted) == []
    assert told(cancelled, quoted, compaction) == [STANDING]
    assert told(cancelled, quoted, compaction, quoted) == []
    assert told(cancelled, quoted, compaction, quoted, compaction) == [STANDING]


@pytest.mark.parametrize(
    ("client", "tool", "platform"),
    [
        ("claude-code", "PowerShell", "linux"),
        ("copilot", "powershell", "linux"),
        ("gemini", "run_shell_command", "win32"),
    ],
)
def test_powershell_reaches_the_triggers_and_the_stop_rules(
    hook, monkeypatch, client, tool, platform
):
    def told(event, command, output=""):
        given = {"tool_name": tool, "tool_input": {"command": command}, "tool_response": output}
        return known(str(hook(event, client, given)))

    monkeypatch.setattr("carnet.clients.base.sys", SimpleNamespace(platform=platform))
    hook("start", client, {})
    assert told("tool", r"Get-Content .\src\a.py | Select-Object -First 9", "error QX4410") == [
        RULE
    ]
    assert told("attempt", r"$env:CI = 1; & 'C:\my tools\make.exe' deploy") == [WARNING]


def test_antigravity_hears_before_each_request_to_its_model(hook, repository, home, tmp_path):
    rows = [
        {"type": "USER_INPUT", "content": f"<USER_REQUEST>\n{QUESTION}\n</USER_REQUEST>"},
        {"type": "PLANNER_RESPONSE", "content": "Let me see"},
    ]
    common = {
        "conversationId": "c",
        "workspacePaths": [str(repository)],
        "transcriptPath": str(write_lines(tmp_path / "transcript.jsonl", rows)),
    }

    def antigravity(event, **parts):
        return hook(event, "antigravity", common | parts, folder=home.parent)

    def told(number):
        steps = antigravity("prompt", invocationNum=number).get("injectSteps", [])
        return known("".join(step["ephemeralMessage"] for step in steps))

    assert told(0) == [STANDING, FIX]
    view = {"name": "view_file", "args": {"AbsolutePath": str(repository / "src/a.py")}}
    assert antigravity("tool", toolCall=view, error="") == {}
    assert (told(1), told(2), told(0)) == ([RULE], [], [STANDING, FIX])
    said = antigravity(
        "attempt", toolCall={"name": "run_command", "args": {"CommandLine": "make deploy"}}
    )
    assert (said["decision"], known(said["reason"])) == ("deny", [WARNING])
    assert "continue" in [antigravity("stop").get("decision") for _ in range(10)]


@pytest.mark.parametrize(("event", "silence"), [("attempt", ""), ("tool", "{}\n")])
def test_antigravity_takes_json_before_a_tool_for_a_refusal(cli, event, silence):
    assert cli("hook", event, "--client", "antigravity", input=b"junk") == silence


def test_a_purge_reaches_a_text_that_waits_for_its_client(hook, memory, home):
    hook("prompt", "cline", {"userPromptSubmit": {"prompt": "Hello"}})
    assert STANDING.encode() in all_bytes(home / "cache/sessions")
    memory.purge(memory.recall(STANDING).results[0].id)
    assert STANDING.encode() not in all_bytes(home / "cache/sessions")
