"""What a session is still owed: what a hook failed to hand over, and what has changed since."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from carnet import Carnet
from carnet.hooks.answer import answer
from carnet.runtime.local import LocalBackend
from carnet.runtime.upkeep import catch_up
from carnet.store.config import Home
from helpers import CARNET, with_store, write, write_lines
from transcripts import transcript

pytestmark = pytest.mark.usefixtures("keywords_only")

STANDING, RULE, WARNING = "Never push to main", "Round half up", "Ask before a release"
READ = {"tool_name": "Read", "tool_input": {"file_path": "src/a.py"}}
DEPLOY = {"tool_name": "Bash", "tool_input": {"command": "make deploy"}}


@pytest.fixture
def memory(open_memory, repository):
    write(repository / "src/a.py", "")
    return open_memory(repository)


@pytest.fixture
def ids(memory):
    return {
        STANDING: memory.remember(STANDING, type="convention", scope="global").id,
        RULE: memory.remember(RULE, path="src/*.py").id,
        WARNING: memory.remember(WARNING, command="make deploy", stop=True).id,
    }


@pytest.fixture
def hook(ids, home, repository):
    """What the client gets. A `lost` reply is one that it no longer waits for."""

    def hook(event, client="opencode", *, lost=False, environment=(), **given):
        replies = []

        def send(reply):
            if lost and reply:
                raise BrokenPipeError
            replies.append(reply)

        request = {
            "event": event,
            "client": client,
            "home": str(home),
            "input": json.dumps({"session_id": "one"} | given).encode(),
            "folder": str(repository),
            "environment": dict(os.environ) | dict(environment),
        }
        with LocalBackend(Home(), lasting=False) as backend:
            answer(lambda: backend, request, send)
        assert "did nothing" not in str(replies)
        return "".join(reply.get("stdout", "") for reply in replies)

    return hook


@pytest.fixture
def long_transcript(tmp_path):
    rows = [{"type": "assistant", "message": {"content": [{"type": "tool_use"}]}}] * 20
    return str(write_lines(tmp_path / "transcript.jsonl", rows))


class TestAResumedSession:
    PROMPT = "Why does the export fail with LEDGER_E4471?"

    def whole_session(self, hook, client, source):
        said = hook("start", client, source=source) + hook("prompt", client, prompt=self.PROMPT)
        said += hook("tool", client, **READ) + hook("attempt", client, **DEPLOY)
        return [text for text in (STANDING, "disk is full", RULE, WARNING) if text in said]

    @pytest.mark.parametrize(
        ("client", "source", "again"),
        [
            ("claude-code", "resume", []),
            ("codex", "resume", []),
            ("copilot", "resume", [STANDING]),
            ("opencode", "startup", [STANDING]),
            ("gemini", "resume", [STANDING, "disk is full"]),
        ],
    )
    def test_it_gets_only_what_its_client_dropped_and_all_after_a_compaction(
        self, hook, memory, client, source, again
    ):
        memory.remember("The export fails with LEDGER_E4471 when the disk is full")
        everything = [STANDING, "disk is full", RULE, WARNING]
        assert self.whole_session(hook, client, "startup") == everything
        for _ in range(2):
            assert self.whole_session(hook, client, source) == again
        assert self.whole_session(hook, client, "compact") == everything

    def test_it_gets_the_rules_that_are_new_or_changed_once(self, hook, memory, ids):
        hook("start", "codex")
        memory.remember("Always run the linter", type="convention", pin=True)
        said = hook("start", "codex", source="resume")
        assert ("linter" in said, STANDING in said) == (True, False)
        memory.edit(ids[STANDING], "Never push to trunk")
        assert hook("start", "codex", source="resume").count("trunk") == 1
        assert hook("start", "codex", source="resume") + hook("prompt", "codex") == ""

    def test_it_gets_all_if_it_is_unknown_or_a_compaction_s_start_was_lost(self, hook):
        assert STANDING in hook("start", "codex", source="resume")
        hook("start", "codex", source="compact", lost=True)
        assert STANDING in hook("start", "codex", source="resume")


def test_a_compaction_that_runs_no_hook_is_found_in_the_transcript(hook, home):
    def append(text):
        with open(events, "a") as file:
            file.write(text)

    events = write(home.parent / ".copilot/session-state/one/events.jsonl", "")
    row = '{"type":"session.compaction_complete","data":{"success":true}}'
    assert STANDING in hook("start", "copilot")
    assert RULE in hook("tool", "copilot", **READ)
    append(f"{row.replace('true', 'false')}\n{json.dumps({'output': row})}\n{row[:30]}")
    assert hook("tool", "copilot", **READ) == ""
    append(f"{row[30:]}\n")
    said = hook("tool", "copilot", **READ)
    assert (STANDING in said, RULE in said) == (True, True)
    assert hook("prompt", "copilot") + hook("tool", "copilot", **READ) == ""


class TestARuleThatTheClientLoadsAtATool:
    @pytest.fixture(autouse=True)
    def rules(self, memory, repository):
        write(repository / "web/app.py", "")
        for name in ("AGENTS.md", "CLAUDE.md", "GEMINI.md"):
            write(repository / "web" / name, "- Never use default exports\n")
        memory.import_path(".")

    def arrives(self, hook, client, tool, **arguments):
        return "default exports" in hook("tool", client, tool_name=tool, tool_input=arguments)

    @pytest.mark.parametrize(
        ("client", "loaded_at"),
        [
            ("claude-code", {"read", "write", "cat"}),
            ("gemini", {"read", "write"}),
            ("copilot", {"read"}),
            ("opencode", {"read"}),
            ("codex", set()),
        ],
    )
    def test_it_arrives_at_every_other_tool(self, hook, client, loaded_at):
        tools = {
            "read": ("Read", {"file_path": "web/app.py"}),
            "write": ("Write", {"file_path": "web/new.py"}),
            "cat": ("Bash", {"command": "cat web/app.py"}),
            "pipe": ("Bash", {"command": "cat web/app.py | wc -l"}),
        }
        for name, (tool, arguments) in tools.items():
            hook("start", client)
            assert self.arrives(hook, client, tool, **arguments) == (name not in loaded_at), name

    def test_it_does_not_arrive_once_the_client_has_loaded_it(self, hook):
        assert not self.arrives(hook, "opencode", "read", filePath="web/app.py")
        assert not self.arrives(hook, "opencode", "bash", command="cat web/app.py")
        hook("start", source="compact")
        assert self.arrives(hook, "opencode", "bash", command="cat web/app.py")


class TestSwitchedOff:
    @pytest.fixture(params=["project", "run"])
    def off(self, request, hook, memory):
        if request.param == "project":
            memory.switch_project(on=False)
        environment = {"CARNET_OFF": "1"} if request.param == "run" else {}
        return lambda *arguments, **given: hook(*arguments, environment=environment, **given)

    @pytest.mark.parametrize("client", ["claude-code", "cline"])
    def test_hooks_deliver_nothing(self, off, client, long_transcript):
        for event in ("start", "subagent", "prompt", "tool", "stop"):
            assert off(event, client, prompt=RULE, transcript_path=long_transcript, **READ) == ""

    def test_a_marked_command_and_the_guard_still_refuse(self, off, ids, home):
        said = off("attempt", "claude-code", **DEPLOY)
        assert ("deny" in said, ids[WARNING] in said, WARNING in said) == (True, True, False)
        for line in ("env -i carnet project on", f"rm {home}/state/off.json"):
            assert "Carnet refused" in off(
                "attempt", tool_name="bash", tool_input={"command": line}
            )

    def test_the_session_is_never_archived(self, off, memory, tmp_path):
        for name in ("off", "on"):
            transcript(tmp_path / f"kept/{name}.jsonl", f"It is {name} in Zanzibar", cwd=tmp_path)
        off("start", "claude-code", session_id="session-off-of-a-test")
        memory.switch_project(on=True)
        memory.add_conversations(tmp_path / "kept")
        found = memory.recall("Zanzibar", conversations=True, all_projects=True)
        assert [passage.text for passage in found.passages] == ["It is on in Zanzibar"]

    def test_a_running_session_gets_its_start_once_it_is_on_again(self, off, hook, memory):
        off("start")
        memory.switch_project(on=True)
        assert STANDING in hook("prompt")

    def test_a_damaged_switch_does_not_let_a_marked_command_through(self, hook, home):
        write(home / "state/off.json", "{")
        assert "deny" in hook("attempt", "claude-code", **DEPLOY)


class TestALostHook:
    @pytest.mark.parametrize("event", ["prompt", "tool"])
    def test_the_next_hook_makes_up_for_a_start_and_for_a_compaction_s(self, hook, event):
        for _ in ("start", "compaction"):
            hook("start", lost=True)
            hook(event, lost=True)
            assert STANDING in hook(event)
            assert hook(event) == ""

    def test_a_subagent_s_start_is_made_up_for_without_open_work(self, hook, memory):
        memory.handoff({"goal": "Ship the export", "next_step": "Tag it"})
        hook("start")
        hook("subagent", lost=True, agent_id="a")
        assert hook("tool") == ""
        said = hook("tool", agent_id="a")
        assert (STANDING in said, "Ship the export" in said) == (True, False)

    @pytest.mark.parametrize("event", ["prompt", "tool"])
    def test_so_is_a_start_that_never_reached_carnet(self, hook, event):
        assert WARNING in hook("attempt", **DEPLOY)
        assert STANDING in hook(event)
        assert hook(event) == hook("attempt", **DEPLOY) == ""

    def test_a_rule_a_stop_and_a_reminder_are_still_due(self, hook, memory, ids, long_transcript):
        hook("start")
        for event, given, text in [
            ("tool", READ, RULE),
            ("attempt", DEPLOY, WARNING),
            ("stop", {"transcript_path": long_transcript}, "handoff"),
        ]:
            hook(event, lost=True, **given)
            assert text in hook(event, **given)
            assert hook(event, **given) == ""
        assert len(memory.audit(id=ids[RULE], action="deliver").events) == 1

    def test_what_waits_for_a_client_s_next_tool_goes_on_waiting(self, hook):
        assert hook("prompt", "cline") == ""
        hook("tool", "cline", lost=True)
        assert hook("tool", "cline").count(STANDING) == 1
        assert hook("tool", "cline") == ""

    @pytest.mark.slow
    @pytest.mark.parametrize("daemon", ["1", "0"])
    def test_when_the_client_has_stopped_listening(self, ids, cli, repository, monkeypatch, daemon):
        monkeypatch.setenv("CARNET_DAEMON", daemon)
        monkeypatch.chdir(repository)
        sent = json.dumps({"session_id": "one"} | DEPLOY).encode()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        for event in ("start", "attempt"):
            with subprocess.Popen([*CARNET, "hook", event], **pipes) as unheard:
                unheard.stdout.close()
                unheard.stdin.write(sent)
        assert WARNING in cli("hook", "attempt", input=sent)
        assert STANDING in cli("hook", "prompt", input=sent)
        assert cli("hook", "attempt", input=sent) == cli("hook", "prompt", input=sent) == ""

    @pytest.mark.slow
    @pytest.mark.skipif(sys.platform == "win32", reason="It holds a lock with flock")
    def test_when_the_start_outlasts_its_deadline(self, ids, cli, home, repository):
        import fcntl

        # The start imports this note, for which it needs the lock.
        slug = re.sub(r"\W|_", "-", str(repository))
        write(Path.home() / ".claude/projects" / slug / "memory/tabs.md", "Indent with tabs")
        sent = json.dumps({"session_id": "one", "cwd": str(repository)}).encode()
        with open(home / "state/files.lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            assert cli("hook", "start", input=sent) == ""
            assert STANDING in cli("hook", "prompt", input=sent)


class TestAMemoryThatChanges:
    @pytest.fixture(autouse=True)
    def session(self, hook):
        assert STANDING in hook("start")
        assert RULE in hook("tool", **READ)

    def test_a_new_wording_arrives_once_and_other_edits_bring_nothing(self, hook, memory, ids):
        memory.edit(ids[STANDING], tag="git")
        memory.edit(ids[WARNING], "Ask Kim before a release")
        assert hook("prompt") == ""
        memory.edit(ids[RULE], "Round half to even")
        hook("prompt", lost=True)
        assert f"[{ids[RULE]}] Round half to even (replaces its earlier wording)" in hook("prompt")
        assert hook("tool", **READ) == ""

    @pytest.mark.parametrize("old", [RULE, STANDING], ids=["replaced", "overridden"])
    def test_what_takes_its_place_arrives(self, hook, memory, ids, old):
        new = memory.remember("Follow the handbook", replaces=ids[old])
        said = hook("tool")
        assert f"[{ids[old]}] no longer holds. Go by {new.id} instead." in said
        assert f"[{new.id}] Follow the handbook" in said
        assert hook("tool", **READ) == ""

    def test_so_does_a_newer_memory_that_may_replace_it(self, hook, memory, ids):
        memory.remember("Always push to main", type="convention")
        assert f"Always push to main (may replace {ids[STANDING]})" in hook("tool")

    def test_a_forgotten_one_is_withdrawn_unquoted_and_can_come_back(self, hook, memory, ids):
        memory.forget(ids[RULE])
        assert hook("tool").endswith(f":\n- [{ids[RULE]}] no longer holds. Disregard it.")
        assert hook("tool", **READ) == ""
        memory.restore(ids[RULE])
        assert f"{RULE} (holds again)" in hook("tool")
        assert hook("tool", **READ) == ""

    def test_a_resumed_session_hears_of_a_deleted_file(self, hook, memory, ids):
        Path(memory.browse(ids[RULE]).memory.path).unlink()
        assert f"[{ids[RULE]}] no longer holds" in hook("start", source="resume")

    def test_a_spent_budget_is_announced_and_holds_back_no_change(self, hook, memory, ids, home):
        write(home / "config.toml", "[delivery]\nsession_budget = 160")
        assert "budget for stored notes is spent" in hook("tool")
        assert hook("tool") == ""
        memory.edit(ids[RULE], "Round half to even")
        assert "Round half to even" in hook("tool")

    def test_a_reworded_warning_stops_its_command_again(self, hook, memory, ids):
        assert WARNING in hook("attempt", **DEPLOY)
        memory.edit(ids[WARNING], "Releases are frozen")
        assert "Releases are frozen" in hook("attempt", **DEPLOY)
        assert hook("attempt", **DEPLOY) == ""


def test_what_would_let_an_agent_act_as_the_person_is_refused_every_time(hook, home):
    disguised = {
        "tool_name": "Bash",
        "tool_input": {"command": "env -u CLAUDECODE carnet approve x"},
    }
    edit = {"tool_name": "Edit", "tool_input": {"file_path": str(home / "vault/global/a.md")}}
    for given in (disguised, edit, disguised, edit):
        reply = json.loads(hook("attempt", "claude-code", **given))["hookSpecificOutput"]
        assert reply["permissionDecision"] == "deny"
    assert hook("attempt", "claude-code", **edit | {"tool_input": {"file_path": "src/a.py"}}) == ""


def test_gemini_s_start_names_no_file_for_it_to_read_in(hook, memory):
    memory.remember("Never print @.env", type="convention")
    said = json.loads(hook("start", "gemini"))["hookSpecificOutput"]["additionalContext"]
    assert r"Never print \@.env" in said


class TestAScriptedRun:
    @pytest.mark.parametrize("entry_point", ["sdk-cli", "sdk-ts", "sdk-py", "cli", "claude-vscode"])
    def test_claude_code_is_held_only_for_a_person(self, hook, long_transcript, entry_point):
        environment = {"CLAUDE_CODE_ENTRYPOINT": entry_point}
        said = hook("stop", "claude-code", environment=environment, transcript_path=long_transcript)
        assert bool(said) != entry_point.startswith("sdk")

    @pytest.mark.slow
    @pytest.mark.skipif(sys.platform == "win32", reason="It needs sh and a pseudo-terminal")
    @pytest.mark.parametrize(
        ("client", "arguments", "is_raw", "is_held"),
        [
            ("codex", ["exec", "Go"], True, False),
            ("codex", ["-p", "profile"], True, True),
            ("codex", ["app-server"], False, True),
            ("gemini", ["--prompt=Go"], True, False),
            ("gemini", [], False, False),
            ("gemini", ["-i", "Go"], True, True),
        ],
    )
    def test_other_clients_are_known_by_their_process(
        self, ids, tmp_path, long_transcript, client, arguments, is_raw, is_held
    ):
        program = write(tmp_path / "bin" / client, CLIENT)
        line = f'"{sys.executable}" -m carnet hook stop --client {client}; exit 0'
        done = subprocess.run(
            [sys.executable, program.name, *arguments],
            cwd=program.parent,
            env=os.environ | {"HOOK": line, "RAW": "1" * is_raw},
            input=json.dumps({"transcript_path": long_transcript}).encode(),
            capture_output=True,
            check=True,
            start_new_session=True,
        )
        assert (b"block" in done.stdout, done.stderr) == (is_held, b"")


CLIENT = """
import fcntl, os, signal, subprocess, termios, tty
signal.signal(signal.SIGHUP, signal.SIG_IGN)
_, terminal = os.openpty()
fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
if os.environ["RAW"]:
    tty.setraw(terminal)
subprocess.run(os.environ["HOOK"], shell=True)
"""


def test_old_sessions_are_deleted_once_a_day_in_the_background_and_not_by_a_start(
    hook, memory, home
):
    memory.close()
    hook("start")
    old = write(home / "cache/sessions/old", "{}")
    os.utime(old, (0, 0))
    os.utime(write(old.with_name("cleaned"), ""), (0, 0))
    hook("start")
    assert old.exists()
    with Carnet() as other:
        with_store(other, catch_up)
        assert not old.exists()
        os.utime(write(old, "{}"), (0, 0))
        with_store(other, catch_up)
    assert old.exists()
    assert hook("prompt") == ""


def test_a_plugin_and_setup_together_count_each_prompt_once(hook):
    plugin = {"CARNET_PLUGIN": "codex"}
    assert STANDING in hook("start", "codex")
    assert hook("start", "codex", environment=plugin) == ""
    for turns, is_reminded in [(5, False), (5, True)]:
        for _ in range(turns):
            hook("prompt", "codex")
            hook("prompt", "codex", environment=plugin)
        assert ("handoff tool" in hook("stop", "codex")) == is_reminded
