"""The `Client` base class, which describes a coding client, and helpers for its subclasses.

Every command imports this module and all of `known` at startup, to tell an agent's shell from a
person's. So these modules import lazily whatever a command has not loaded anyway.
"""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from carnet.model.turns import unwrapped
from carnet.system.environment import expanded, variables

if TYPE_CHECKING:
    from carnet.clients.catalog import ClientSettings, SettingsBuilder
    from carnet.clients.headless import HeadlessAnswer, HeadlessRun
    from carnet.clients.transcripts.files import Found
    from carnet.clients.transcripts.reading import Bookmark, Reading
    from carnet.model.memory import Memory
    from carnet.projects.caller import Caller


Json = dict[str, Any]

APPROVED_TOOLS = ("remember", "recall", "forget", "feedback", "browse", "handoff", "resume", "tidy")
"""The MCP tools that `setup` pre-approves. `invoke` is left out, as it reaches other servers."""

SESSION_EVENTS = (
    ("SessionStart", "start", ""),
    ("UserPromptSubmit", "prompt", ""),
    ("Stop", "stop", ""),
    ("SubagentStart", "subagent", ""),
)
"""The `hook_events` that several clients have in common."""

AGENTS_MD = r"(?:.*/)?AGENTS\.md"
UNREADABLE = (OSError, ValueError, TypeError, AttributeError, RecursionError)
"""The errors from reading another program's settings when they are missing or malformed."""

_RESULT_KEYS = ("tool_response", "toolResult", "tool_result", "tool_output")


class RuleForm(NamedTuple):
    """How `publish` writes rules for a client: a file for each set of globs, or one block."""

    place: str
    """The folder of rule files, or else the file in the repository's root that has the block."""
    suffix: str = ""
    header: Callable[[Sequence[str]], str] | None = None
    """Makes the frontmatter that limits a file to some globs, or with none has it always load."""


AGENTS_FORM = RuleForm("AGENTS.md")


class Client:
    """A coding client. A subclass overrides `settings`, and whatever else differs for it."""

    is_app = False
    """Whether the client is an editor or a desktop app, rather than a terminal program."""

    former_name = ""
    """The name by which an earlier release knew the client. It is still accepted."""

    mcp_name = ""
    """Words of the name that it gives an MCP server, if that does not contain `name`."""

    def __init__(self, name: str) -> None:
        self.name = name

    # The client's shell

    agent_variables: tuple[str, ...] = ()
    """Environment variables that the client sets only for an agent's commands."""
    ambiguous_variables: tuple[str, ...] = ()
    """Environment variables that indicate an agent only if no terminal is attached.

    A person's shell may have them too.
    """
    session_variable = ""
    """The variable in which an agent's commands get the session's id."""

    # The client's settings

    program = ""
    """The command that `setup` looks for to detect the client, if it differs from `name`."""
    manual_step = ""
    """What the user must still do after `setup`."""
    starts_duplicate_servers = False
    """Whether the client starts both a plugin's MCP server and the one from `setup`."""

    def settings(self, build: SettingsBuilder) -> ClientSettings:
        """The client's settings files, and what `setup` puts in them."""
        raise NotImplementedError

    def http_instructions(self, url: str) -> tuple[str, str, str] | None:
        """How to connect the client over HTTP: (title, where the text goes, text)."""
        return None

    def project_folders(self, environment: Mapping[str, str]) -> list[str]:
        """The project's folders, as the client names them in an MCP server's environment."""
        return []

    def repair_environment(self, environment: Mapping[str, str]) -> Mapping[str, str]:
        """An MCP server's environment, corrected if this client started it and garbled it."""
        return environment

    # Registering hooks

    hook_events: tuple[tuple[str, str, str], ...] = ()
    """For each hook: the client's event, Carnet's event, and a pattern for the tools, if any."""
    hook_table = "hooks"
    """The key under which the client's settings list the hooks."""
    windows_shell = "powershell"
    refuses_tool_if_hook_fails = False

    def hook_handler(self, command: str, seconds: int) -> Json:
        """The settings entry for a hook that runs a shell command with a time limit."""
        return {"type": "command", "command": command, "timeout": seconds}

    def groups_hooks(self, tools: str) -> bool:
        """Whether the handler for these tools is wrapped in a group, as `{"hooks": [handler]}`."""
        return False

    # Reading a hook's input, which is called `given`

    session_key = "session_id"
    roots_key = ""
    """The key under which a hook is given the workspace's folders."""
    argument_names: tuple[tuple[str, str], ...] = ()
    """Pairs of a tool argument's name in this client and what it holds: `path` or `command`."""
    one_shot_program = ""
    one_shot_arguments: tuple[str, ...] = ()
    """The arguments with which `one_shot_program` runs a single prompt and exits."""
    is_one_shot_without_terminal = False

    def hook_runner(self, given: Json, environment: Mapping[str, str]) -> str:
        """The name of the client that is really running a hook registered for this client."""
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

    kept_on_resume: tuple[str, ...] = ()
    """The hook events (`start`, `prompt`, `tool`) whose output the client keeps on a resume."""

    def resumes(self, given: Json) -> bool:
        """Whether a start hook may be for a session that has run before, and was not compacted."""
        return given.get("source") == "resume"

    compaction_mark = b""
    """A pattern for the transcript row that marks a compaction, if no start hook follows one."""

    def compaction_time(self, given: Json) -> int:
        """The time of the session's last compaction, if recorded outside the transcript, or 0."""
        return 0

    def live_transcript(self, given: Json) -> Path | None:
        """The session's transcript, for a client that does not tell its hooks where that is."""
        return None

    def uses_powershell(self, tool: str) -> bool:
        """Whether a shell tool's commands are PowerShell, as most clients' are on Windows."""
        is_default = sys.platform == "win32" and self.windows_shell != "bash"
        return is_default or tool.lower() == "powershell"

    def has_lost_context(self, given: Json) -> bool:
        """Whether the model has lost the text that the session's earlier hooks delivered."""
        return False

    def is_repeated_stop(self, given: Json) -> bool:
        """Whether a stop hook has already made the agent go on in this turn."""
        return bool(given.get("stop_hook_active"))

    def says_it_is_scripted(self, environment: Mapping[str, str]) -> bool:
        """Whether a hook's environment shows that a script runs the client."""
        return False

    # Answering a hook

    only_context_event = ""
    """The only hook event whose output reaches the model, for a client with no start hook."""
    reminds_at_stop = True
    """Whether the reminder to save memories can be sent by the stop hook.

    That hook must be able to keep the agent going, and get a transcript that has the prompt.
    """

    def reply(self, event: str, text: str, given: Json) -> Json:
        """What the hook prints, as `stdout` or `stderr`, to deliver a text."""
        if event == "stop":
            body = self.stop_reply(text)
        elif event == "attempt":
            body = self.refusal_reply(text, given)
        else:
            body = self.context_reply(event, text, given)
        return {"stdout": json.dumps(body)}

    shows_notices = False
    """Whether the client shows a hook's `systemMessage` to the user."""

    def start_reply(self, text: str, notice: str, given: Json) -> Json:
        """What the start hook prints to deliver any text, and to give the user a notice."""
        if not self.shows_notices:
            return self.reply("start", f"{text}\nTell the user: {notice}".lstrip(), given)
        body = self.context_reply("start", text, given) if text else {}
        return {"stdout": json.dumps(body | {"systemMessage": notice})}

    def stop_reply(self, text: str) -> Json:
        return {"decision": "block", "reason": text}

    def refusal_reply(self, text: str, given: Json) -> Json:
        denial = {"permissionDecision": "deny", "permissionDecisionReason": text}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **denial}}

    def context_reply(self, event: str, text: str, given: Json) -> Json:
        names = {ours: theirs for theirs, ours, _ in SESSION_EVENTS}
        name = names.get(event) or given.get("hook_event_name") or "PostToolUse"
        return {"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}}

    # Transcripts

    transcript_names = r".*\.jsonl"
    """A pattern for the file names of the client's transcripts."""
    document_key = ""
    """A key that identifies the client's sessions, if it saves them as whole JSON documents."""
    has_session_ids = True
    has_stable_times = True
    """Whether a message keeps its time when a session is resumed or forked."""

    def transcripts(self) -> Iterable[Path]:
        """The files and folders that hold the client's transcripts. They need not exist."""
        return ()

    def transcript_cwd(self, transcript: str) -> str:
        """A session's working folder, for clients that record it only by transcript location."""
        return ""

    def subagent_transcripts(self, transcript: Path) -> Iterable[Path]:
        """The transcripts of a session's subagents. `transcript` may belong to another client."""
        return ()

    def wrote_row(self, row: Json) -> bool:
        """Whether a JSONL row has this client's format. No two clients may claim a row."""
        return False

    def read_row(self, row: Json, reading: Reading) -> None:
        """Pass the contents of one of this client's transcript rows to `reading`."""

    def read_database(self, file: str, bookmark: Bookmark, *, evidence: bool) -> Found | None:
        """Read conversation turns from an SQLite file, or return None if the client uses none."""
        return None

    # The client's rule files and its own memory

    rule_files: tuple[str, ...] = ()
    """Patterns for the rule files in a repository that the client loads by itself."""
    own_rule_files = ""
    """A pattern for the rule files which show that a repository's authors use this very client."""
    rule_form = AGENTS_FORM
    loads_rules_at_edit = True
    """Whether editing or creating a file loads the rule files that cover it, as reading does."""
    rule_loading_commands = ""
    """A pattern for shell commands that make the client load the rules for the file they name."""
    user_rule_files = ""
    """A pattern for the rule files under `~` that the client loads by itself."""
    including_files: tuple[str, ...] = ()
    """The rule files whose `@path` references the client follows."""
    user_instructions = ""
    """The instructions file in the client's settings folder that `setup` offers to import."""

    def loads_rule_file(self, path: str, memory: Memory, caller: Caller) -> bool:
        """Whether the client loads the repository file from which a memory was imported."""
        return any(re.fullmatch(pattern, path) for pattern in self.rule_files)

    def memory_in_use(self, root: Path) -> tuple[Path, bool] | None:
        """Find the folder in which the client keeps its own notes on the project at `root`.

        Return the folder and whether all projects share it, or None if there is none.
        """
        return None

    def memory_folders(self) -> tuple[list[tuple[Path, Path | None]], list[Path]]:
        """Find the folders in which the client keeps its own notes, and return two lists.

        The first has (folder, repository) pairs, with None for global notes. The second has the
        folders whose repository is not on this machine.
        """
        return [], []

    def memory_projects(self) -> list[Path]:
        """The project folders for which the client may have kept its own memory."""
        return []

    # Running the client as a language model

    headless_title = ""
    """The client's name in prose. Only a client that implements `answer` has one."""
    sign_in_command = ""
    billed_variable = ""
    """The variable with an API key that the client uses in place of its signed-in account."""
    inherited_variables: tuple[str, ...] = ()
    """Further variables that tie a process to the client's session that started it."""

    def answer(self, run: HeadlessRun) -> HeadlessAnswer:
        """Have the client answer once, with no tools, hooks, MCP servers or saved session."""
        raise NotImplementedError

    def own_provider(self) -> str:
        """The model provider that the user has chosen in place of the client's maker, if any."""
        return ""

    # The client's other MCP servers, and its rules for them. `registry` is the file listing them.

    expands_variables = True
    """Whether the client expands `${NAME}` in a server's entry."""
    expands_bare_variables = False
    """Whether the client expands `$NAME`, without braces, in a server's entry."""
    merges_server_entries = False
    """Whether one settings file can add to a server's entry in another."""
    project_settings: tuple[str, ...] = ()
    """Globs for the client's settings files in a project."""
    managed_settings: Managed | None = None

    def user_settings(self, registry: Path) -> list[Path]:
        """The user's other settings files, besides `registry`, that may restrict an MCP server."""
        return []

    def windows_policies(self) -> Iterable[tuple[Path, str]]:
        """The client's managed settings in the Windows registry, as (key, JSON) pairs."""
        return ()

    def projects(self, registry: Path) -> Iterable[str | Path]:
        """The project folders that the client has recorded working in."""
        return self.memory_projects()

    def denied_tools(self, settings: Json, server: str) -> Iterable[str]:
        """Patterns for the tools of a server that these settings forbid, or ask about each time."""
        return ()

    def switches_off(self, settings: Json, server: str, file: Path) -> bool:
        """Whether these settings turn a server off in a way that only this client has."""
        return False

    def server_environment(self) -> dict[str, str]:
        """The environment that the client's MCP servers would inherit from the caller's shell."""
        return dict(variables())

    def registry_backups(self, registry: Path) -> Iterable[Path]:
        """The backups that the client has made of the file that lists its MCP servers."""
        return ()


class Managed:
    """Where each operating system keeps the client settings that an administrator enforces."""

    def __init__(self, *, etc: str, macos: str, windows: tuple[str, str], profile: str) -> None:
        self.etc = etc
        """The settings folder's name under /etc."""
        self.macos = macos
        """The folder under /Library/Application Support, or empty if macOS uses /etc too."""
        self.windows = windows
        """The environment variable that names the parent folder on Windows, and the subfolder."""
        self.profile = profile
        """The client's preference domain in a macOS configuration profile."""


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
