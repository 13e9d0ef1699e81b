"""What Carnet needs to know about a coding client, with defaults, and helpers for subclasses.

Every command imports this module and all of `known` as it starts, to tell an agent's shell from a
person's. So they import at the top only what a command has loaded anyway, and the rest on use.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from carnet.model.turns import unwrapped
from carnet.system.environment import expanded, variables

if TYPE_CHECKING:
    from carnet.clients.catalog import ClientSettings, SettingsBuilder
    from carnet.clients.transcripts.reading import Bookmark, Reading
    from carnet.model.memory import Memory
    from carnet.model.results import Remark
    from carnet.model.turns import Evidence, Turn
    from carnet.projects.caller import Caller


Json = dict[str, Any]

APPROVED_TOOLS = ("remember", "recall", "forget", "browse", "handoff", "resume")
"""The tools that touch only the memory. `invoke` reaches other servers, so the user is asked."""

SESSION_EVENTS = (
    ("SessionStart", "start", ""),
    ("UserPromptSubmit", "prompt", ""),
    ("Stop", "stop", ""),
    ("SubagentStart", "subagent", ""),
)
"""The `hook_events` that several clients have in common."""

AGENTS_MD = r"(?:.*/)?AGENTS\.md"
UNREADABLE = (OSError, ValueError, TypeError, AttributeError, RecursionError)
"""What reading another program's settings raises if they are missing or misshapen."""

_RESULT_KEYS = ("tool_response", "toolResult", "tool_result", "tool_output")


class Client:
    """A coding client. A subclass overrides `settings`, and whatever else differs for it."""

    is_app = False
    """Whether it is an editor or a desktop app, rather than a program in a terminal."""

    def __init__(self, name: str) -> None:
        self.name = name

    # Its shell

    agent_variables: tuple[str, ...] = ()
    """Environment variables that it sets only for an agent's commands."""
    ambiguous_variables: tuple[str, ...] = ()
    """Variables that a person's terminal may have too, so they count only without a terminal."""
    session_variable = ""
    """The variable in which an agent's commands get the session's id."""

    # Its settings

    program = ""
    """The command by which `setup` sees that it is installed, if that is not its name."""
    manual_step = ""
    """What the user must still do after `setup`."""
    starts_duplicate_servers = False
    """Whether it starts both a plugin's MCP server and the one that `setup` registered."""

    def settings(self, build: SettingsBuilder) -> ClientSettings:
        """Where its settings are, and what `setup` puts in them."""
        raise NotImplementedError

    def http_instructions(self, url: str) -> tuple[str, str, str] | None:
        """How to connect it over HTTP: its title, where the text goes, and the text."""
        return None

    def project_folders(self, environment: Mapping[str, str]) -> list[str]:
        """The project's folders, as it names them in the environment of an MCP server."""
        return []

    def repair_environment(self, environment: Mapping[str, str]) -> Mapping[str, str]:
        """An MCP server's environment, corrected if this client started it and garbled it."""
        return environment

    # Registering its hooks

    hook_events: tuple[tuple[str, str, str], ...] = ()
    """For each hook: the client's event, Carnet's event, and a pattern for the tools, if any."""
    hook_table = "hooks"
    """The key under which its settings list the hooks."""
    windows_shell = "powershell"
    refuses_tool_if_hook_fails = False
    listens_by_exit_status = False

    def hook_handler(self, command: str, seconds: int) -> Json:
        """The entry in its settings that runs a shell command with a time limit."""
        return {"type": "command", "command": command, "timeout": seconds}

    def groups_hooks(self, tools: str) -> bool:
        """Whether the handler for these tools is wrapped in a group, as `{"hooks": [handler]}`."""
        return False

    # Reading a hook's input, which is called `given`

    session_key = "session_id"
    roots_key = ""
    """The key under which a hook is given the workspace's folders."""
    argument_names: tuple[tuple[str, str], ...] = ()
    """Its own names for a tool's arguments, each with `path` or `command`."""
    one_shot_program = ""
    one_shot_arguments: tuple[str, ...] = ()
    """With one of these, a process that matches `one_shot_program` runs one prompt and exits."""
    is_one_shot_without_terminal = False

    def hook_runner(self, given: Json, environment: Mapping[str, str]) -> str:
        """The name of the client that is running a hook that was registered for this one."""
        return self.name

    def hook_folder(self, given: Json, environment: Mapping[str, str]) -> str | None:
        roots = given.get(self.roots_key) or [None]
        return roots[0] or given.get("cwd")

    def subagent_id(self, given: Json) -> str:
        return given.get("agent_id") or given.get("agentId") or ""

    def prompt(self, given: Json, transcript: str | None) -> str | None:
        """What the user typed, or None if this call of the prompt hook follows no prompt."""
        return str(given.get("prompt") or "").strip()

    def tool_call(self, given: Json) -> tuple[str, object, object]:
        """The tool's name, its arguments and its result."""
        name = given.get("tool_name") or given.get("toolName") or ""
        result = next((given[key] for key in _RESULT_KEYS if key in given), None)
        return str(name), given.get("tool_input") or given.get("toolArgs"), unwrapped(result)

    def has_lost_context(self, given: Json) -> bool:
        """Whether the model no longer has what earlier hooks of the session told it."""
        return False

    def is_repeated_stop(self, given: Json) -> bool:
        """Whether a stop hook has already made the agent go on in this turn."""
        return bool(given.get("stop_hook_active"))

    def says_it_is_scripted(self, environment: Mapping[str, str]) -> bool:
        """Whether a hook's environment shows that a script runs the client."""
        return False

    # Answering a hook

    listens_only_at = ""
    """For a client with no start hook: the one event at which it passes on what a hook says."""
    reminds_at_stop = True
    """False if its stop cannot be held, or comes without a transcript that has the prompt."""

    def reply(self, event: str, text: str, given: Json) -> Json:
        """What the hook prints (`stdout`, `stderr`) and exits with (`status`) to deliver a text."""
        if event == "stop":
            body = self.stop_reply(text)
        elif event == "attempt":
            body = self.refusal_reply(text, given)
        else:
            body = self.context_reply(event, text, given)
        return {"stdout": json.dumps(body)}

    def stop_reply(self, text: str) -> Json:
        return {"decision": "block", "reason": text}

    def refusal_reply(self, text: str, given: Json) -> Json:
        denial = {"permissionDecision": "deny", "permissionDecisionReason": text}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **denial}}

    def context_reply(self, event: str, text: str, given: Json) -> Json:
        names = {ours: theirs for theirs, ours, _ in SESSION_EVENTS}
        name = names.get(event) or given.get("hook_event_name") or "PostToolUse"
        return {"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}}

    # Its transcripts

    transcript_names = r".*\.jsonl"
    """A pattern for the names of its transcripts."""
    document_key = ""
    """If it has saved sessions as whole JSON documents: a key by which those are recognised."""
    has_session_ids = True
    has_stable_times = True
    """Whether a message keeps its time when a session is resumed or forked."""

    def transcripts(self) -> Iterable[Path]:
        """The files and folders that hold its transcripts. They need not exist."""
        return ()

    def transcript_cwd(self, transcript: str) -> str:
        """The folder that a session worked in, if only the transcript's location tells."""
        return ""

    def wrote_row(self, row: Json) -> bool:
        """Whether a row of JSON lines has this client's shape. No two may claim the same row."""
        return False

    def read_row(self, row: Json, reading: Reading) -> None:
        """Tell `reading` what one of this client's rows holds."""

    def read_database(
        self, file: str, bookmark: Bookmark, *, evidence: bool
    ) -> Iterator[Turn | Evidence | Remark] | None:
        """The turns in an SQLite file, or None if this client keeps none in a database."""
        return None

    # The rule files that it loads, and its own memory

    rule_files: tuple[str, ...] = ()
    """Patterns for the paths in a repository that it loads by itself."""
    user_rule_files = ""
    """A pattern for the paths under `~` that it loads by itself."""
    including_files: tuple[str, ...] = ()
    """The rule files whose `@path` references it follows."""
    user_instructions = ""
    """The file in its settings' folder that `setup` offers to import."""

    def loads_rule_file(self, path: str, memory: Memory, caller: Caller) -> bool:
        """Whether it loads the repository's file from which a memory was imported."""
        return any(re.fullmatch(pattern, path) for pattern in self.rule_files)

    def memory_in_use(self, root: Path) -> tuple[Path, bool] | None:
        """The memory folder that it writes while in `root`, and whether all projects share it."""
        return None

    def memory_folders(self) -> tuple[list[tuple[Path, Path | None]], list[Path]]:
        """Its memory folders with their repositories (None for all), and those that lost theirs."""
        return [], []

    def memory_projects(self) -> list[Path]:
        """The folders for which it may have kept a memory."""
        return []

    # Its other MCP servers, and its rules for them. `registry` is the file that lists them.

    expands_variables = True
    """Whether it fills in `${NAME}` in a server's entry."""
    expands_bare_variables = False
    """Whether it fills in `$NAME` too."""
    merges_server_entries = False
    """Whether one settings file can add to a server's entry in another."""
    project_settings: tuple[str, ...] = ()
    """Globs for its settings in a project."""
    managed_settings: Managed | None = None

    def user_settings(self, registry: Path) -> list[Path]:
        """The user's files, besides the registry, that may have rules for a server."""
        return []

    def windows_policies(self) -> Iterable[tuple[Path, str]]:
        """Its managed settings in the Windows registry: each one's key, and its JSON."""
        return ()

    def projects(self, registry: Path) -> Iterable[str | Path]:
        """The folders that it says it has worked in."""
        return self.memory_projects()

    def denied_tools(self, settings: Json, server: str) -> Iterable[str]:
        """Patterns for the tools of a server that these settings forbid, or ask about each time."""
        return ()

    def switches_off(self, settings: Json, server: str, file: Path) -> bool:
        """Whether these settings turn a server off in a way that only this client has."""
        return False

    def server_environment(self) -> dict[str, str]:
        """The variables that its servers inherit, if it is started from the caller's shell."""
        return dict(variables())

    def registry_backups(self, registry: Path) -> Iterable[Path]:
        """The copies that it has made of the registry."""
        return ()


class Managed:
    """Where an administrator puts a client's settings on each system."""

    def __init__(self, *, etc: str, macos: str, windows: tuple[str, str], profile: str) -> None:
        self.etc = etc
        """The folder under /etc."""
        self.macos = macos
        """The folder under /Library/Application Support, or empty if macOS uses /etc too."""
        self.windows = windows
        """The variable that names the folder's parent, and the folder."""
        self.profile = profile
        """The domain in a macOS configuration profile."""


def user_folder() -> Path:
    return Path(expanded("~"))


def folder_from(variable: str, default: Path) -> Path:
    return Path(path_from(variable) or default)


def path_from(variable: str) -> str | None:
    """The absolute path in one of the caller's environment variables, if that is set."""
    value = variables().get(variable)
    return os.path.abspath(expanded(value)) if value else None


def settings_files(folder: Path, *patterns: str) -> list[Path]:
    """The settings files in a folder that have these names, or match these globs."""
    found: list[Path] = []
    for pattern in patterns:
        with suppress(OSError):
            files = sorted(folder.glob(pattern)) if "*" in pattern else [folder / pattern]
            found += filter(Path.is_file, files)
    return [file for file in found if file.suffix in (".json", ".jsonc", ".toml", ".plist")]


def has_text(file: Path) -> bool:
    with suppress(OSError):
        return file.is_file() and bool(file.read_bytes().strip())
    return False


def http_entry(key: str, url: str, token: str, **server: object) -> str:
    """Settings, as JSON, that list Carnet under `key` as a server at a URL."""
    server |= {"url": url, "headers": {"Authorization": f"Bearer {token}"}}
    return json.dumps({key: {"carnet": server}}, indent=2)
