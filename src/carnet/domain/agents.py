"""Telling a coding agent's shell from a person's, by the variables that its client sets."""

import re
from collections.abc import Mapping

_AGENT_ONLY = {
    "CLAUDE_CODE_CHILD_SESSION": "claude-code",
    "CODEX_THREAD_ID": "codex",
    "CODEX_SANDBOX": "codex",
    "GEMINI_CLI": "gemini",
    "COPILOT_CLI": "copilot",
    "COPILOT_AGENT": "vscode",
    "CURSOR_AGENT": "cursor",
    "CLINE_ACTIVE": "cline",
    "CLINE_CONNECTOR_CLI_LAUNCH": "cline",
    "ANTIGRAVITY_AGENT": "antigravity",
    "WINDSURF_CASCADE_TERMINAL": "windsurf",
}
# An editor may set these in the terminal that a person types in, so they count only without one.
_ALSO_IN_TERMINALS = {"CLAUDECODE": "claude-code", "OPENCODE": "opencode"}
# A convention across clients. Its value is the client's name.
_GENERIC = "AI_AGENT"

MARKERS = (*_AGENT_ONLY, *_ALSO_IN_TERMINALS, _GENERIC)


def client_of(environment: Mapping[str, str], *, has_terminal: bool) -> str | None:
    """The coding client that a process with this environment runs under, if any."""
    markers = dict(_AGENT_ONLY)
    if not has_terminal:
        named = re.sub(r"[^\w.+-]+", "-", environment.get(_GENERIC, ""))[:40]
        markers |= _ALSO_IN_TERMINALS | {_GENERIC: named}
    return next((client for name, client in markers.items() if environment.get(name)), None)
