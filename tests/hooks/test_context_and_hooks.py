import json
import re
import subprocess
from pathlib import Path

import pytest

from carnet.clients.catalog import known_clients
from carnet.clients.existing import find_existing
from helpers import CARNET, make_repository, texts, write, write_lines


@pytest.fixture
def hook(cli, repository):
    def hook(event, client="claude-code", session="one", **given):
        sent = {"session_id": session, "cwd": str(repository), **given}
        said = cli("hook", event, "--client", client, input=json.dumps(sent).encode())
        return json.loads(said) if said else None

    return hook


def injected(reply):
    return reply["hookSpecificOutput"]["additionalContext"]


@pytest.mark.usefixtures("keywords_only")
class TestContext:
    def test_it_has_current_standing_values_and_the_open_handoff(
        self, open_memory, repository, home, tmp_path
    ):
        write(home / "config.toml", "[vaults.corp]\nbinding = true")
        memory = open_memory(repository)
        memory.remember("I prefer long answers", scope="global", key="length")
        memory.remember("I prefer short answers", scope="global", key="length")
        memory.remember("Always indent by eight", type="convention", scope="global", key="indent")
        memory.remember("Always indent by two", type="convention", key="indent")
        memory.remember("Use tabs", type="convention")
        memory.remember("Never use tabs", type="convention")
        memory.remember("The licence is MIT", vault="corp", binding=True)
        memory.remember("The port is 8000")
        open_memory(make_repository(tmp_path / "other")).remember("Never deploy", type="convention")
        locked = [{"what": "No zip", "why": "", "locked": True}]
        memory.handoff({"goal": "Ship the export", "next_step": "Tag it", "decisions": locked})
        standing = memory.context()
        assert re.sub(r"\[\w{12}\] ", "", standing.text).split("\n")[1:9] == [
            "Binding rules:",
            "- The licence is MIT (corp)",
            "Preferences:",
            "- I prefer short answers",
            "Conventions:",
            "- Never use tabs",
            "- Use tabs (MAYBE-OUTDATED)",
            "- Always indent by two",
        ]
        assert standing.text.endswith(
            "Goal: Ship the export\nNext step: Tag it\nLocked decisions:\n- No zip."
        )
        assert standing.text.count("No zip") == 1
        assert standing.omitted == 0

    def test_it_fits_and_says_what_it_left_out(self, memory, tmp_path):
        lines = ({"text": f"Rule {n}: " + "é " * n, "type": "convention"} for n in range(200))
        memory.import_path(write_lines(tmp_path / "x.jsonl", lines))
        memory.remember("I prefer short answers", date="2020-01-01")
        memory.handoff(
            {"goal": "Go " * 300, "next_step": "On " * 300, "open_questions": ["Why " * 200] * 30}
        )
        standing = memory.context()
        assert 3000 < len(standing.text.encode()) < 3600
        assert "short answers" in standing.text
        assert standing.text.endswith(
            f"{201 - standing.text.count('- [')} more not shown; use recall."
        )

    def test_a_block_in_a_file_is_kept_up_to_date(self, cli, memory):
        file = write(Path("AGENTS.md"), "\ufeff# Ours\r\n")
        memory.remember(
            "Never write <!-- carnet:end --> or @secrets.env", type="convention", key="rule"
        )
        cli("context", "--write", file)
        write(file, file.read_bytes() + b"Also ours\r\n")
        assert b" @secrets" not in file.read_bytes()
        saved = memory.remember("Always be brief", type="convention", key="rule")
        cli("context", "--write", file)
        lines = file.read_bytes().decode().split("\r\n")
        assert lines[:3] == ["\ufeff# Ours", "", "<!-- carnet:begin -->"]
        assert lines[5:] == [
            f"- [{saved.id}] Always be brief",
            "<!-- carnet:end -->",
            "Also ours",
            "",
        ]
        write(file, "<!-- carnet:begin -->\nOurs")
        assert cli.json("context", "--write", file, code=1)["error"]["code"] == "invalid"


def test_a_prompt_gets_only_strong_matches_and_each_once(hook, open_memory, repository):
    memory = open_memory(repository)
    memory.remember("Passwords are hashed with argon2id before they are saved")
    memory.remember("Always run the database migrations before a deploy", type="convention")
    assert "migrations" in injected(hook("start"))
    assert hook("prompt", prompt="run the database migrations") is None
    assert hook("prompt", prompt="Write a haiku about the sea") is None
    assert hook("prompt", prompt="ok, continue") is None
    reply = hook("prompt", prompt="How do we hash passwords?")
    assert reply["hookSpecificOutput"]["hookEventName"] == "UserPromptSubmit"
    assert "argon2id" in injected(reply)
    assert hook("prompt", prompt="How do we hash passwords?") is None
    hook("start", source="compact")
    assert "argon2id" in injected(hook("prompt", prompt="How do we hash passwords?"))


@pytest.mark.usefixtures("keywords_only")
class TestHooks:
    def test_the_reminder_comes_though_the_client_has_not_written_its_transcript_yet(self, hook):
        for _ in range(14):
            hook("tool", tool_name="Bash", tool_input={"command": "echo"})
        assert hook("stop") is None
        hook("tool", tool_name="Bash", tool_input={"command": "echo"})
        assert hook("stop")["decision"] == "block"

    def test_the_reminder_comes_once_after_real_work(self, hook, open_memory, repository, tmp_path):
        def transcript(calls):
            rows = [{"type": "assistant", "message": {"content": [{"type": "tool_use"}]}}] * calls
            return str(write_lines(tmp_path / "transcript.jsonl", rows))

        assert hook("stop", transcript_path=transcript(2)) is None
        assert hook("stop", transcript_path=transcript(20), stop_hook_active=True) is None
        assert hook("stop", transcript_path=transcript(20))["decision"] == "block"
        assert hook("stop", transcript_path=transcript(40)) is None
        hook("start", session="two")
        open_memory(repository).handoff({"goal": "Ship", "next_step": "Tag"})
        assert (
            "handoff" not in hook("stop", session="two", transcript_path=transcript(40))["reason"]
        )

    def test_claude_code_s_own_notes_are_picked_up(self, hook, open_memory, repository):
        slug = re.sub(r"\W|_", "-", str(repository))
        note = Path.home() / ".claude/projects" / slug / "memory/indent.md"
        for rule in ("Indent with tabs", "Indent with spaces"):
            write(note, f"---\nname: indent\ntype: feedback\n---\n{rule}")
            assert rule in hook("start", "cursor")["additional_context"]
        assert texts(open_memory(repository).list()) == ["Indent with spaces"]
        note.unlink()
        note.with_name("dangling.md").symlink_to("nowhere")
        assert "Indent with spaces (STALE)" in injected(hook("start"))

    def test_so_is_a_folder_that_the_user_chose_for_them(self, open_memory, repository):
        def scopes_with(settings, name, index="MEMORY.md"):
            write(Path.home() / name / index, f"- The {name} nests here\n")
            write(settings, json.dumps({"autoMemoryDirectory": f"~/{name}"}))
            memory._asking.session_start()
            return [entry.scope for entry in memory.list().memories if name in entry.text]

        memory, local = open_memory(repository), repository / ".claude/settings.local.json"
        assert scopes_with(repository / ".claude/settings.json", "stork") == []
        assert scopes_with(local, "egret", index="diary.md") == []
        assert scopes_with(Path.home() / ".claude/settings.json", "heron") == ["global"]
        assert scopes_with(local, "crane") == ["project"]
        write(Path.home() / ".claude.json", json.dumps({"projects": {str(repository): {}}}))
        found = {e.path.name: e.repository for e in find_existing(known_clients())[0]}
        assert found == {"heron": None, "crane": repository}

    @pytest.mark.parametrize("sent", [b"not json", b"[]", b'{"cwd": 7}', b'{"cwd": "/no/such"}'])
    def test_a_hook_that_fails_says_nothing(self, cli, sent):
        assert cli("hook", "prompt", input=sent) == ""

    def test_a_hook_that_is_stuck_ends_by_itself(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*CARNET, "hook", "start"], **pipes) as stuck:
            assert (stuck.stdout.read(), stuck.wait(60)) == (b"", 0)
