"""The one description of Carnet's hooks. `setup` and the plugins are both made from it."""

from collections.abc import Callable

from carnet.features.clients.files import Hook

APPROVED = ("remember", "recall", "forget", "browse", "handoff", "resume")
"""They touch nothing but the memory. `invoke` reaches other servers, so the user is asked."""

HOOK_SECONDS = 15

# By the client's name for the event: Carnet's own, and the tools that it is for.
Events = dict[str, tuple[str, str]]

_SESSION: Events = {
    "SessionStart": ("start", ""),
    "UserPromptSubmit": ("prompt", ""),
    "Stop": ("stop", ""),
    "SubagentStart": ("subagent", ""),
}
EVENTS: dict[str, Events] = {
    "claude-code": {
        **_SESSION,
        "PreToolUse": ("attempt", "Bash|Edit|MultiEdit|Write"),
        "PostToolUse": ("tool", "Read|Edit|MultiEdit|Write|NotebookEdit|Bash"),
        "PostToolUseFailure": ("tool", ""),
    },
    "codex": {
        **_SESSION,
        "PreToolUse": ("attempt", "Bash|apply_patch"),
        "PostToolUse": ("tool", "Bash|apply_patch"),
    },
    # VS Code applies no matchers.
    "vscode": {**_SESSION, "PreToolUse": ("attempt", ""), "PostToolUse": ("tool", "")},
    "gemini": {
        "SessionStart": ("start", ""),
        "BeforeAgent": ("prompt", ""),
        "BeforeTool": ("attempt", "write_file|replace|run_shell_command"),
        "AfterTool": ("tool", "read_file|write_file|replace|run_shell_command"),
        "AfterAgent": ("stop", ""),
    },
    "copilot": {
        "sessionStart": ("start", ""),
        "subagentStart": ("subagent", ""),
        "userPromptSubmitted": ("prompt", ""),
        "preToolUse": ("attempt", "edit|create|apply_patch|bash|powershell"),
        "postToolUse": ("tool", "view|edit|create|apply_patch|bash|powershell"),
        "postToolUseFailure": ("tool", ""),
        "agentStop": ("stop", ""),
    },
    "cursor": {
        "sessionStart": ("start", ""),
        "preToolUse": ("attempt", "Write|Shell"),
        "postToolUse": ("tool", "Read|Write|Shell"),
        "postToolUseFailure": ("tool", ""),
        "stop": ("stop", ""),
    },
    "cline": {
        "UserPromptSubmit": ("prompt", ""),
        "PreToolUse": ("attempt", ""),
        "PostToolUse": ("tool", ""),
    },
    "windsurf": {
        "pre_user_prompt": ("prompt", ""),
        "pre_run_command": ("attempt", ""),
        "post_read_code": ("tool", ""),
        "post_write_code": ("tool", ""),
        "post_run_command": ("tool", ""),
    },
    "antigravity": {
        "PreInvocation": ("prompt", ""),
        "PreToolUse": (
            "attempt",
            "write_to_file|replace_file_content|multi_replace_file_content|run_command",
        ),
        "PostToolUse": (
            "tool",
            "view_file|write_to_file|replace_file_content|multi_replace_file_content|run_command",
        ),
        "Stop": ("stop", ""),
    },
}
OPENCODE_EVENTS = ("start", "prompt", "attempt", "tool")


def hooks(
    client: str, line_for: Callable[[str], str], start_seconds: int = HOOK_SECONDS
) -> list[Hook]:
    """In the form of the client's settings, given the shell line for each of Carnet's events."""
    found = []
    for name, (event, tools) in EVENTS[client].items():
        seconds = start_seconds if event == "start" else HOOK_SECONDS
        handler: dict[str, object] = {"type": "command", "command": line_for(event)}
        table, grouped = "hooks", False
        match client:
            case "claude-code" | "codex":
                handler["timeout"], grouped = seconds, True
            case "gemini":
                handler["timeout"], grouped = seconds * 1000, True
            case "antigravity":
                handler["timeout"], grouped, table = seconds, bool(tools), "carnet"
            case "copilot":
                handler["timeoutSec"] = seconds
            case "windsurf":
                del handler["type"]
            case _:
                handler["timeout"] = seconds
        found.append(Hook((table, name), handler, grouped, tools))
    return found
