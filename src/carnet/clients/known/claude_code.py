"""Claude Code, which also keeps a memory folder of its own."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from carnet.clients.base import (
    APPROVED_TOOLS,
    SESSION_EVENTS,
    UNREADABLE,
    Client,
    Json,
    Managed,
    RuleForm,
    folder_from,
    has_text,
    settings_files,
    user_folder,
)
from carnet.model.turns import at, listed, string, texts_of
from carnet.system.environment import expanded

if TYPE_CHECKING:
    from carnet.clients.catalog import ClientSettings, SettingsBuilder
    from carnet.clients.headless import HeadlessAnswer, HeadlessRun
    from carnet.clients.transcripts.reading import Reading
    from carnet.model.memory import Memory
    from carnet.projects.caller import Caller

_NOT_SAID = ("isMeta", "isCompactSummary", "isApiErrorMessage")
_REFUSAL = "The user doesn't want to"
_CLARIFY = "The user wants to clarify these questions."
_ANSWER = r'(?s)"(.{1,2000}?)"="(.{0,9000}?)"(?=, "|\. (?:You can|Read the)|\.?$)'
_DECIDING_TOOLS = ("AskUserQuestion", "ExitPlanMode")
_MAIN_THREAD = ("repl_main_thread", "sdk")
"""The sources of the requests that answer the user, and are not for a title or a subagent."""
_HOUSEKEEPING = (
    r"system|progress|summary|tag|relocated|tools-used|continued-in|host-row|session-owner"
    r"|(?:api-request|file-history|queue|agent|artifact|call|fork|history|content|bridge).*"
    r"|(?:.*-)?(?:title|mode|latch|link|state|snapshot|prompt|call)"
)
"""The types of the rows that hold nothing to keep."""
_OPENING_LINES = 20
# Claude Code cuts a longer folder name here, and adds a hash of its own.
_SLUG_LENGTH = 200
# Not `--bare`, which ignores a subscription's login.
_HEADLESS = ("-p", "--safe-mode", "--tools=", "--strict-mcp-config", "--no-session-persistence")
_HEADLESS_VARIABLES = {
    # Even with no tools, an `@path` in the prompt would send that file to the model.
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",
    # By default it takes minutes to report a refused key, and pays for five malformed answers.
    "CLAUDE_CODE_MAX_RETRIES": "2",
    "MAX_STRUCTURED_OUTPUT_RETRIES": "2",
}
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def _rule_header(globs: Sequence[str]) -> str:
    listed = "".join(f'  - "{glob}"\n' for glob in globs)
    return f"---\npaths:\n{listed}---\n" if globs else ""


class ClaudeCode(Client):
    agent_variables = ("CLAUDE_CODE_CHILD_SESSION",)
    ambiguous_variables = ("CLAUDECODE",)
    session_variable = "CLAUDE_CODE_SESSION_ID"
    program = "claude"
    starts_duplicate_servers = True
    windows_shell = "bash"
    shows_notices = True
    rule_files = (r"(?:.*/)?CLAUDE(?:\.local)?\.md", r"\.claude/rules/.*")
    own_rule_files = r"(?:.*/)?CLAUDE\.md|\.claude/rules/.*"
    rule_form = RuleForm(".claude/rules", ".md", _rule_header)
    # Not in a pipe or a list of commands. `grep` is left out, as it loads them only if it matches.
    rule_loading_commands = r"(?:cat|head|tail|nl|sed -n) [^|;&<>`$\n]*"
    kept_on_resume = ("start", "prompt", "tool")
    user_rule_files = r"~/\.claude/(?:CLAUDE\.md|rules/.*|projects/[^/]+/memory/MEMORY\.md)"
    including_files = ("CLAUDE.md", ".claude/CLAUDE.md")
    user_instructions = "CLAUDE.md"
    headless_title = "Claude Code"
    sign_in_command = "claude auth login"
    billed_variable = "ANTHROPIC_API_KEY"
    inherited_variables = ("CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SSE_PORT", "CLAUDE_PROJECT_DIR")
    project_settings = (".claude/settings.json", ".claude/settings.local.json")
    managed_settings = Managed(
        etc="claude-code",
        macos="ClaudeCode",
        windows=("PROGRAMFILES", "ClaudeCode"),
        profile="com.anthropic.claudecode",
    )
    hook_events = (
        *SESSION_EVENTS,
        ("PreToolUse", "attempt", "Bash|PowerShell|Monitor|Edit|MultiEdit|Write"),
        ("PostToolUse", "tool", "Read|Edit|MultiEdit|Write|NotebookEdit|Bash|PowerShell"),
        ("PostToolUseFailure", "tool", ""),
    )

    def settings(self, build: SettingsBuilder) -> ClientSettings:
        from carnet.clients.files import Allowed, Hook, SettingsFile

        folder, entry = _folder(), build.stdio_entry | {"alwaysLoad": True}
        tools = [f"mcp__carnet__{tool}" for tool in APPROVED_TOOLS]
        edits: list[Hook | Allowed] = [*build.hooks(), Allowed(("permissions", "allow"), tools)]
        return build.settings(
            folder,
            build.registry(_registry(), "mcpServers", entry, strict=True),
            SettingsFile(folder / "settings.json", "hooks and approved tools", edits, strict=True),
            build.skill(folder),
        )

    def http_instructions(self, url: str) -> tuple[str, str, str]:
        header = "-H 'Authorization: Bearer ${CARNET_TOKEN}'"
        return "Claude Code", "in a shell", f"claude mcp add -s user -t http carnet {url} {header}"

    def project_folders(self, environment: Mapping[str, str]) -> list[str]:
        return [environment.get("CLAUDE_PROJECT_DIR", "")]

    def groups_hooks(self, tools: str) -> bool:
        return True

    def hook_runner(self, given: Json, environment: Mapping[str, str]) -> str:
        from carnet.clients.known.copilot import CLIENT as COPILOT

        # Devin runs these hooks too, and gives them no transcript.
        if "DEVIN_PROJECT_DIR" in environment and "transcript_path" not in given:
            return "devin"
        # Copilot CLI and VS Code run these hooks too. Unlike Claude Code, they send a timestamp.
        if "timestamp" in given and "CLAUDE_CODE_ENTRYPOINT" not in environment:
            return COPILOT.running_client(given, environment) or self.name
        return self.name

    def says_it_is_scripted(self, environment: Mapping[str, str]) -> bool:
        # `claude -p` is sdk-cli, and the Agent SDK is sdk-ts or sdk-py.
        is_sdk = environment.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk")
        return is_sdk or environment.get("CLAUDE_CODE_SESSION_ATTENDED") == "0"

    def transcripts(self) -> list[Path]:
        return [_folder() / "projects"]

    def subagent_transcripts(self, transcript: Path) -> Iterator[Path]:
        return (transcript.parent / transcript.stem).glob("subagents/**/*.jsonl")

    def wrote_row(self, row: Json) -> bool:
        return "type" in row if "message" in row else "attachment" in row or _is_housekeeping(row)

    def read_row(self, row: Json, reading: Reading) -> None:
        is_subagent, kind = bool(row.get("isSidechain")), row.get("type")
        reading.at_row(self.name, row.get("timestamp"), row.get("uuid"), delegated=is_subagent)
        is_prompt = kind == "user" and _is_new_prompt(row, reading)
        is_delegated = is_subagent or reading.bookmark.delegated
        if not (is_delegated or _follow_branches(row, reading, is_prompt=is_prompt)):
            return
        if kind not in ("user", "assistant") and "attachment" not in row:
            reading.is_known_row = _is_housekeeping(row)
            return
        if any(map(row.get, _NOT_SAID)) and not is_subagent:
            return
        reading.in_session(row.get("sessionId"), row.get("cwd"))
        if kind == "assistant":
            reading.bookmark.is_linked |= bool(row.get("parentUuid"))
            reading.assistant_blocks(content := at(row, "message", "content"))
            for block in listed(content):
                if at(block, "name") in _DECIDING_TOOLS:
                    reading.hold(block.get("id"), row)
        elif kind == "user":
            _read_user_row(row, reading)
        elif at(row, "attachment", "type") == "queued_command":
            # A prompt typed while the agent was working. Task notifications look the same.
            queued = row["attachment"]
            if (
                queued.get("commandMode") in ("prompt", None)
                and _is_human(queued)
                and _is_human(row)
            ):
                reading.user(None if queued.get("isMeta") else queued.get("prompt"))

    def loads_rule_file(self, path: str, memory: Memory, caller: Caller) -> bool:
        folder, _, name = path.rpartition("/")
        if name == "AGENTS.md" and (root := caller.root):
            is_linked = (root / folder / "CLAUDE.md").resolve() == root / path
            if is_linked or not (root / "CLAUDE.md").exists():
                return True
        return super().loads_rule_file(path, memory, caller)

    def memory_in_use(self, root: Path) -> tuple[Path, bool] | None:
        own = _project_memory(root)
        if not own and (shared := _shared_memory()):
            return shared, True
        folder = own or _default_memory(root)
        return (folder, False) if folder else None

    def memory_folders(self) -> tuple[list[tuple[Path, Path | None]], list[Path]]:
        from carnet.projects.repository import find_repository

        found: list[tuple[Path, Path | None]] = []
        orphans, projects = [], self.memory_projects()
        if shared := _shared_memory():
            found.append((shared, None))
        for root in projects:
            if (own := _project_memory(root)) and find_repository(root):
                found.append((own, root))
        for folder in sorted(_folder().glob("projects/*/memory")):
            if not any(map(has_text, folder.glob("*.md"))):
                continue
            matches = list(filter(find_repository, _paths_named_by(folder.parent, projects)))
            if len(matches) == 1:
                found.append((folder, matches[0]))
            else:
                orphans.append(folder)
        return found, orphans

    def memory_projects(self) -> list[Path]:
        with suppress(*UNREADABLE, KeyError):
            return [Path(path) for path in json.loads(_registry().read_bytes())["projects"]]
        return []

    def answer(self, run: HeadlessRun) -> HeadlessAnswer:
        from carnet.clients.headless import HeadlessAnswer, count

        arguments = [*_HEADLESS, "--output-format=json"]
        arguments += ["--system-prompt-file", run.file("instructions.md", run.instructions)]
        arguments += ["--json-schema", json.dumps(run.schema)] if run.schema else []
        arguments += [f"--model={run.model}"] if run.model else []
        done = run.execute(arguments, run.prompt, _HEADLESS_VARIABLES)
        # With the user's `verbose` setting it prints a list of all messages, the result last.
        rows = [row for line in done.rows() for row in listed(line) or [line]]
        result = next((row for row in rows[::-1] if at(row, "type") == "result"), None)
        if result is None:
            return HeadlessAnswer(error=done.complaint)
        text, structured = string(at(result, "result")), at(result, "structured_output")
        errors = " ".join([text, *texts_of(at(result, "errors"))]).strip() or done.complaint
        return HeadlessAnswer(
            text=json.dumps(structured) if structured else text,
            error=errors if at(result, "is_error") else "",
            input_tokens=sum(count(at(result, "usage", key)) for key in _INPUT_TOKENS),
            output_tokens=count(at(result, "usage", "output_tokens")),
            dollars=cost if isinstance(cost := at(result, "total_cost_usd"), float) else None,
        )

    def own_provider(self) -> str:
        from urllib.parse import urlsplit

        with suppress(*UNREADABLE):
            environment = self.server_environment()
            for cloud in ("Bedrock", "Vertex", "Foundry"):
                if environment.get(f"CLAUDE_CODE_USE_{cloud.upper()}") in ("1", "true"):
                    return cloud
            return urlsplit(environment.get("ANTHROPIC_BASE_URL", "")).hostname or ""
        return ""

    def user_settings(self, registry: Path) -> list[Path]:
        return settings_files(
            _folder(), "settings.json", "settings.local.json", "remote-settings.json"
        )

    def windows_policies(self) -> Iterator[tuple[Path, str]]:
        if sys.platform == "win32":
            import winreg

            path = r"SOFTWARE\Policies\ClaudeCode"
            for name, root in (
                ("HKLM", winreg.HKEY_LOCAL_MACHINE),
                ("HKCU", winreg.HKEY_CURRENT_USER),
            ):
                with suppress(OSError), winreg.OpenKey(root, path) as key:
                    yield Path(name, path), str(winreg.QueryValueEx(key, "Settings")[0])
        yield from ()

    def denied_tools(self, settings: Json, server: str) -> Iterable[str]:
        from carnet.clients.server_rules import denied_by_permissions

        return denied_by_permissions(settings, server)

    def server_environment(self) -> dict[str, str]:
        from carnet.clients.server_rules import settings_in

        environment = super().server_environment()
        with suppress(FileNotFoundError):
            own = settings_in(_folder() / "settings.json").get("env") or {}
            environment |= {name: str(value) for name, value in own.items()}
        return environment

    def registry_backups(self, registry: Path) -> Iterator[Path]:
        for folder in (registry.parent, _folder() / "backups"):
            yield from folder.glob(f"{registry.name}.backup*")


def _folder() -> Path:
    return folder_from("CLAUDE_CONFIG_DIR", user_folder() / ".claude")


def _registry() -> Path:
    return folder_from("CLAUDE_CONFIG_DIR", user_folder()) / ".claude.json"


def _is_human(row: Json) -> bool:
    return (at(row, "origin", "kind") or "human") == "human"


def _is_housekeeping(row: Json) -> bool:
    return "payload" not in row and _is_housekeeping_type(string(row.get("type")))


@lru_cache(maxsize=256)
def _is_housekeeping_type(kind: str) -> bool:
    return bool(re.fullmatch(_HOUSEKEEPING, kind))


def _read_user_row(row: Json, reading: Reading) -> None:
    content = at(row, "message", "content")
    results = [block for block in listed(content) if at(block, "type") == "tool_result"]
    for result in results:
        reading.output(result.get("tool_use_id"), result.get("content"))
        if result.get("is_error"):
            _read_failure(result, reading)
        else:
            _read_decision(result, row.get("toolUseResult"), reading)
    if results:
        # What the user types when approving a call or a plan follows its result.
        reading.user([text for text in texts_of(content) if text != "Tool loaded."])
    elif _is_human(row) and not row.get("toolUseResult"):
        reading.user(content)


def _is_new_prompt(row: Json, reading: Reading) -> bool:
    content = at(row, "message", "content")
    return (
        _is_human(row)
        and not any(map(row.get, (*_NOT_SAID, "toolUseResult")))
        and not any(at(block, "type") == "tool_result" for block in listed(content))
        # Compaction can write a prompt again, with the same time and perhaps a new id.
        and reading.is_new(f"{row.get('parentUuid')} {row.get('timestamp')} {content}")
    )


def _follow_branches(row: Json, reading: Reading, *, is_prompt: bool) -> bool:
    """Report the rewinds that a row makes or lifts. False if it repeats a rewound row.

    Parallel tool calls, retries and compaction branch too, but never from one prompt to another.
    """
    from carnet.clients.transcripts import branches

    kind = row.get("type")
    if row.get("rewound") is True:
        branches.rewind_for_good(reading, id=row.get("cutUuid"), parent=row.get("leafUuid"))
    elif kind == "last-prompt" and row.get("explicit") is True:
        # This comes between the first prompt after `/rewind` and its reply, in any process.
        reading.bookmark.doubted_rewind = 0
    elif kind == "api-request" and string(row.get("querySource")).startswith(_MAIN_THREAD):
        branches.add_request(reading, row.get("id"), row.get("base"))
    elif "parentUuid" in row and row.get("uuid"):
        if branches.is_rewound(reading, row["uuid"]):
            return False
        if kind == "assistant":
            branches.lift_doubted_rewind(reading)
        branches.add_row(
            reading,
            row["uuid"],
            row["parentUuid"] or row.get("logicalParentUuid"),
            is_message=kind in ("user", "assistant"),
            is_prompt=is_prompt,
            program=f"{row.get('entrypoint')} {row.get('version')}",
        )
    return True


def _read_failure(result: Json, reading: Reading) -> None:
    text = "\n".join(texts_of(result.get("content")))
    said = text.partition("the user said:")[2].partition("\n\nNote: The user")[0].strip()
    if not text.startswith(_REFUSAL):
        reading.failure(result.get("tool_use_id"), text)
    elif said.startswith(_CLARIFY):
        # These are Claude Code's words, around the answers that the user had given so far.
        answers = dict(re.findall(r'(?m)^- "(.*)"\n  Answer: (.*)', said))
        _read_answers({"answers": answers}, _call_of(result, reading), reading)
    else:
        reading.user(said)


def _read_decision(result: Json, details: object, reading: Reading) -> None:
    """Add the user's answers, or the plan that they approved, if a tool's result is one of those.

    Its text alone proves nothing, since any file or web page could have the same.
    """
    call = _call_of(result, reading)
    text = "\n".join(texts_of(result.get("content"))) if call or at(details, "plan") else ""
    if at(details, "questions") and isinstance(at(details, "answers"), dict):
        _read_answers(details, call, reading)
    elif at(call, "name") == "AskUserQuestion":
        _read_answers({"answers": dict(re.findall(_ANSWER, text[:20_000]))}, call, reading)
    elif text.startswith("User has approved your plan"):
        shown = text.partition("\n## Approved Plan")[2].partition("\n")[2]
        reading.approved_plan(at(details, "plan") or shown or at(call, "input", "plan"))


def _call_of(result: Json, reading: Reading) -> object:
    """The call of one of `_DECIDING_TOOLS` that a result answers, or None."""
    id = result.get("tool_use_id")
    blocks = (block for row in reading.held(id) for block in listed(at(row, "message", "content")))
    return next((block for block in blocks if at(block, "id") == id), None)


def _read_answers(details: object, call: object, reading: Reading) -> None:
    from carnet.clients.transcripts.reading import Answer

    questions = listed(at(details, "questions") or at(call, "input", "questions"))
    by_text = {string(at(question, "question")): question for question in questions}
    reading.answers(
        Answer(
            by_text.get(asked, {"question": asked}),
            [*(listed(given) or [given]), at(details, "annotations", asked, "notes")],
        )
        for asked, given in at(details, "answers").items()
    )


def _shared_memory() -> Path | None:
    """The memory folder that the user's settings name. Claude Code reads it in every project."""
    return _chosen_in(_folder() / "settings.json")


def _project_memory(root: Path) -> Path | None:
    # Ignore the repository's settings.json: its author must not choose what is imported.
    return _chosen_in(root / ".claude/settings.local.json")


def slug(path: Path) -> str:
    """The name of the folder under `projects` that Claude Code gives to a path."""
    return re.sub(r"[^A-Za-z0-9]", "-", str(path))


def _chosen_in(settings: Path) -> Path | None:
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        if settings.is_file():
            given = json.loads(settings.read_bytes())["autoMemoryDirectory"]
            folder = Path(expanded(given))
            # Require Claude Code's MEMORY.md, or this could be any folder of the user's notes.
            if folder.is_absolute() and (folder / "MEMORY.md").is_file():
                return folder
    return None


def _default_memory(root: Path) -> Path | None:
    name = slug(root)
    pattern = name if len(name) <= _SLUG_LENGTH else f"{name[:_SLUG_LENGTH]}*"
    found = list((_folder() / "projects").glob(f"{pattern}/memory"))
    return found[0] if len(found) == 1 else None


def _paths_named_by(project: Path, listed: list[Path]) -> list[Path]:
    """Find the working folders that a folder under `~/.claude/projects` may be named after.

    Its name is a path's slug, which cannot be reversed, so the paths of past sessions are tried.
    """
    started_in = (*listed, *_transcript_folders(project))
    paths = {path for cwd in started_in for path in (cwd, *cwd.parents)}
    name = project.name[:_SLUG_LENGTH]
    return [path for path in paths if slug(path)[:_SLUG_LENGTH] == name and os.path.isdir(path)]


def _transcript_folders(project: Path) -> Iterator[Path]:
    for transcript in project.glob("*.jsonl"):
        with suppress(OSError), transcript.open("rb") as lines:
            for line in islice(lines, _OPENING_LINES):
                with suppress(ValueError, KeyError, TypeError):
                    yield Path(json.loads(line)["cwd"])
                    break


CLIENT = ClaudeCode("claude-code")
