"""GitHub's Copilot CLI."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from carnet.clients.base import (
    AGENTS_MD,
    Client,
    Json,
    Managed,
    RuleForm,
    folder_from,
    settings_files,
    user_folder,
)
from carnet.model.turns import at, string

if TYPE_CHECKING:
    from carnet.clients.catalog import ClientSettings, SettingsBuilder
    from carnet.clients.transcripts.reading import Reading

_EVENT_TYPE = (
    r"abort|(?:session|user|assistant|tool|hook|permission|subagent|system|skill|model|sandbox"
    r"|external_tool|mcp|workflow)\..*"
)
_REFUSAL = "The user rejected this tool call."


def _rule_header(globs: Sequence[str]) -> str:
    return f'---\napplyTo: "{",".join(globs) or "**"}"\n---\n'


INSTRUCTIONS_FORM = RuleForm(".github/instructions", ".instructions.md", _rule_header)


class Copilot(Client):
    agent_variables = ("COPILOT_CLI",)
    session_variable = "COPILOT_AGENT_SESSION_ID"
    refuses_tool_if_hook_fails = True
    one_shot_program = "copilot"
    one_shot_arguments = ("-p", "--prompt", "--headless")
    is_one_shot_without_terminal = True
    reminds_at_stop = False
    own_rule_files = r"\.github/copilot-instructions\.md|\.github/instructions/.*"
    rule_form = INSTRUCTIONS_FORM
    rule_files = (
        AGENTS_MD,
        r"(?:.*/)?(?:CLAUDE(?:\.local)?|GEMINI)\.md",
        r"\.claude/rules/.*",
        own_rule_files,
    )
    loads_rules_at_edit = False
    kept_on_resume = ("prompt", "tool")
    compaction_mark = rb'"type": ?"session\.compaction_complete".*"success": ?true'
    including_files = ("CLAUDE.md", "AGENTS.md", "GEMINI.md")
    expands_bare_variables = True
    project_settings = (".github/copilot/settings.json", ".github/copilot/settings.local.json")
    managed_settings = Managed(
        etc="github-copilot",
        macos="GitHubCopilot",
        windows=("PROGRAMFILES", "GitHubCopilot"),
        profile="com.github.copilot",
    )
    hook_events = (
        ("sessionStart", "start", ""),
        ("subagentStart", "subagent", ""),
        ("userPromptSubmitted", "prompt", ""),
        ("preToolUse", "attempt", "edit|create|apply_patch|bash|powershell"),
        ("postToolUse", "tool", "view|edit|create|apply_patch|bash|powershell"),
        ("postToolUseFailure", "tool", ""),
        ("agentStop", "stop", ""),
    )

    def settings(self, build: SettingsBuilder) -> ClientSettings:
        folder, entry = _folder(), build.stdio_entry | {"tools": ["*"]}
        return build.settings(
            # Detect by this subfolder, since VS Code also has files in its parent.
            folder / "session-state",
            build.registry(folder / "mcp-config.json", "mcpServers", entry),
            build.hook_file(folder / "hooks/carnet-cli.json", version=1),
            build.skill(),
        )

    def hook_handler(self, command: str, seconds: int) -> Json:
        return {"type": "command", "command": command, "timeoutSec": seconds}

    def hook_runner(self, given: Json, environment: Mapping[str, str]) -> str:
        return self.running_client(given, environment) or self.name

    def running_client(self, given: Json, environment: Mapping[str, str]) -> str | None:
        """Which of Copilot CLI and VS Code is running a hook. Both run other clients' hooks."""
        if "COPILOT_HOOK_DIR" in environment:
            return self.name
        return "vscode" if "hook_event_name" in given or "hookEventName" in given else None

    def resumes(self, given: Json) -> bool:
        # A new session's first prompt hook runs concurrently, and may have sent the start text.
        return given.get("source") in ("new", "resume")

    def live_transcript(self, given: Json) -> Path | None:
        session = given.get("sessionId") or given.get("session_id")
        return _folder() / f"session-state/{session}/events.jsonl" if session else None

    def refusal_reply(self, text: str, given: Json) -> Json:
        return {"permissionDecision": "deny", "permissionDecisionReason": text}

    def context_reply(self, event: str, text: str, given: Json) -> Json:
        return {"additionalContext": text}

    def transcripts(self) -> Iterable[Path]:
        return _folder().glob("session-state/*/events.jsonl")

    def wrote_row(self, row: Json) -> bool:
        return "data" in row and "message" not in row and row.get("type") != "progress"

    def read_row(self, row: Json, reading: Reading) -> None:
        data = row["data"]
        if not isinstance(data, dict):
            return
        is_subagent = bool(row.get("agentId") or data.get("parentToolCallId"))
        reading.at_row(self.name, row.get("timestamp"), row.get("id"), delegated=is_subagent)
        # A rewind leaves no event: Copilot cuts the later ones off the file.
        reading.bookmark.rewinds_by_truncation = True
        match row.get("type"):
            case "session.start" if not is_subagent:
                reading.in_session(data.get("sessionId"), at(data, "context", "cwd"))
            case "user.message" if not (data.get("source") or data.get("agentId")):
                reading.user(data.get("content"))
                reading.prompt()
            case "assistant.message":
                reading.assistant(data.get("content"))
            case "tool.execution_start":
                reading.call(data.get("toolCallId"), data.get("toolName"), data.get("arguments"))
                if data.get("toolName") in ("ask_user", "exit_plan_mode"):
                    reading.hold(data.get("toolCallId"), row)
            case "tool.execution_complete" if data.get("success") is False:
                if (error := string(at(data, "error", "message"))).startswith(_REFUSAL):
                    reading.user(error.partition("User feedback:")[2])
                else:
                    reading.failure(data.get("toolCallId"), error)
            case "tool.execution_complete":
                reading.output(data.get("toolCallId"), at(data, "result", "content"))
                if at(data, "shellExecution", "exitCode"):
                    reading.failure(data.get("toolCallId"), at(data, "result", "content"))
                for call in reading.held(data.get("toolCallId")):
                    result = string(at(data, "result", "content"))
                    _read_decision(at(call, "data", "arguments"), result, reading)
            case kind:
                reading.is_known_row = bool(re.fullmatch(_EVENT_TYPE, string(kind)))

    def user_settings(self, registry: Path) -> list[Path]:
        return settings_files(registry.parent, "settings.json")

    def denied_tools(self, settings: Json, server: str) -> Iterable[str]:
        from carnet.clients.server_rules import denied_by_permissions

        return denied_by_permissions(settings, server)


def _read_decision(arguments: object, result: str, reading: Reading) -> None:
    """Add to `reading` the user's reply to an `ask_user` or `exit_plan_mode` tool call."""
    from carnet.clients.transcripts.reading import Answer

    if result.startswith(("User selected:", "User responded:")):
        asked = at(arguments, "question") or at(arguments, "message")
        question = {"question": asked, "options": at(arguments, "choices")}
        reading.answers([Answer(question, [result.partition(":")[2]])])
    elif result.startswith("Plan approved"):
        reading.approved_plan(at(arguments, "summary"))
    elif result.startswith("Plan not approved"):
        feedback = result.partition("User feedback:")[2]
        reading.user(feedback.partition("\n\nPlease update the plan")[0])


def _folder() -> Path:
    return folder_from("COPILOT_HOME", user_folder() / ".copilot")


CLIENT = Copilot("copilot")
