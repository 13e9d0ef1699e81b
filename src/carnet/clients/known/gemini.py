"""Google's Gemini CLI."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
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
    path_from,
    settings_files,
    user_folder,
)
from carnet.model.turns import HASHED, at, listed, string, texts_in, texts_of, unwrapped

if TYPE_CHECKING:
    from carnet.clients.catalog import ClientSettings, SettingsBuilder
    from carnet.clients.transcripts.reading import Reading

_APPROVAL = '\n[[rule]]\nmcpName = "carnet"\ntoolName = "{}"\ndecision = "allow"\npriority = 100\n'
_ENABLEMENT = "mcp-server-enablement.json"
_ROW_TYPES = ("user", "gemini", "info", "warning", "error")
_UPDATES = ("$set", "$patch", "$rewindTo")
_SUMMARY_REPLY = "Got it. Thanks for the additional context!"
"""The canned reply that Gemini inserts after the summary when it compresses a chat."""


class Gemini(Client):
    agent_variables = ("GEMINI_CLI",)
    manual_step = "Gemini starts servers only in folders that you have told it to trust."
    starts_duplicate_servers = True
    one_shot_program = "gemini"
    one_shot_arguments = ("-p", "--prompt")
    is_one_shot_without_terminal = True
    transcript_names = r".*\.jsonl|session-.*\.json"
    document_key = "projectHash"
    shows_notices = True
    own_rule_files = r"(?:.*/)?GEMINI\.md"
    rule_files = (own_rule_files,)
    rule_form = RuleForm("GEMINI.md")
    kept_on_resume = ("tool",)
    user_rule_files = r"~/\.gemini/GEMINI\.md"
    including_files = ("GEMINI.md",)
    user_instructions = "GEMINI.md"
    expands_bare_variables = True
    project_settings = (".gemini/settings.json", ".gemini/policies/*.toml")
    managed_settings = Managed(
        etc="gemini-cli", macos="GeminiCli", windows=("PROGRAMDATA", "gemini-cli"), profile=""
    )
    # Its only hook for compression runs before every request, whether or not it then compresses.
    compaction_mark = rb'": ?"(?:<state_snapshot>|Got it\. Thanks for the additional context!")'
    hook_events = (
        ("SessionStart", "start", ""),
        ("BeforeAgent", "prompt", ""),
        ("BeforeTool", "attempt", "write_file|replace|run_shell_command"),
        ("AfterTool", "tool", "read_file|write_file|replace|run_shell_command"),
        ("AfterAgent", "stop", ""),
    )

    def settings(self, build: SettingsBuilder) -> ClientSettings:
        from carnet.clients.files import MARK, Default, OwnFile
        from carnet.clients.variables import sensitive_names
        from carnet.store.config import Home

        folder, sensitive = _folder(), sensitive_names(Home())
        forwarded = [
            Default(("mcpServers", "carnet", "env", name), f"${name}") for name in sensitive
        ]
        entry = build.entry | {"type": None}
        # Use a policy file, since `trust` in the server entry would approve `invoke` too.
        policy = f"# {MARK}\n" + "".join(map(_APPROVAL.format, APPROVED_TOOLS))
        return build.settings(
            folder,
            build.registry(
                folder / "settings.json", "mcpServers", entry, [*forwarded, *build.hooks()]
            ),
            OwnFile(folder / "policies/carnet.toml", "approved tools", policy),
            build.skill(),
            withheld=sensitive,
        )

    def http_instructions(self, url: str) -> tuple[str, str, str]:
        header = "-H 'Authorization: Bearer ${CARNET_TOKEN}'"
        return "Gemini CLI", "in a shell", f"gemini mcp add -s user -t http carnet {url} {header}"

    def project_folders(self, environment: Mapping[str, str]) -> list[str]:
        return [environment.get("GEMINI_PROJECT_DIR", "")]

    def repair_environment(self, environment: Mapping[str, str]) -> Mapping[str, str]:
        """Drop the empty variables that Gemini forwards in place of unset ones.

        An empty `GIT_SSL_CERT` fails every request, and an empty `https_proxy` hides `HTTPS_PROXY`.
        """
        from carnet.clients.variables import SENSITIVE

        if not environment.get("GEMINI_CLI"):
            return environment
        return {
            name: value for name, value in environment.items() if value or name not in SENSITIVE
        }

    def hook_handler(self, command: str, seconds: int) -> Json:
        return {"type": "command", "command": command, "timeout": seconds * 1000}

    def groups_hooks(self, tools: str) -> bool:
        return True

    def prompt(self, given: Json, transcript: str | None) -> str:
        # Gemini puts what the start hook said in front of the prompt.
        return str(given.get("prompt") or "").rpartition("</hook_context>")[2].strip()

    def refusal_reply(self, text: str, given: Json) -> Json:
        return {"decision": "deny", "reason": text}

    def context_reply(self, event: str, text: str, given: Json) -> Json:
        if event == "start":
            # `gemini -p` joins this text to the prompt, and then reads every file named with an @.
            text = text.replace("@", r"\@")
        names = {ours: theirs for theirs, ours, _ in (*SESSION_EVENTS, *self.hook_events)}
        return {"hookSpecificOutput": {"hookEventName": names[event], "additionalContext": text}}

    def transcripts(self) -> Iterable[Path]:
        return _folder().glob("tmp/*/chats")

    def transcript_cwd(self, transcript: str) -> str:
        # A subagent's transcript is one folder deeper.
        for folder in Path(transcript).parents[1:3]:
            with suppress(OSError, ValueError):
                return (folder / ".project_root").read_text("utf-8-sig").strip()
        return ""

    def subagent_transcripts(self, transcript: Path) -> Iterable[Path]:
        # A session's file name ends in the first eight characters of its id.
        short_id = transcript.stem[-8:]
        is_session = transcript.parent.name == "chats" and short_id.isalnum()
        return transcript.parent.glob(f"{short_id}*/*.jsonl") if is_session else ()

    def wrote_row(self, row: Json) -> bool:
        is_own = row.get("type") in _ROW_TYPES or not row.keys().isdisjoint(
            (self.document_key, *_UPDATES)
        )
        return is_own and "message" not in row

    def read_row(self, row: Json, reading: Reading) -> None:
        """Pass a transcript row's contents to `reading`, skipping what was read before.

        Gemini writes a message again each time that its tool calls progress.
        """
        id = string(row.get("id"))
        reading.at_row(self.name, row.get("timestamp"), id)
        if "projectHash" in row or not reading.bookmark.session:
            session, cwd = row.get("sessionId"), self.transcript_cwd(reading.file)
            if row.get("kind") == "subagent":
                # Its folder is named after the session that started it.
                session, reading.bookmark.delegated = Path(reading.file).parent.name, True
            reading.in_session(session, cwd or _hashed_cwd(row))
        bookmark, content = reading.bookmark, row.get("content")
        if target := row.get("$rewindTo"):
            reading.rewind_to(target)
        elif "$set" in row or "$patch" in row:
            bookmark.is_replaying = False
        elif row.get("type") == "user":
            if not bookmark.is_replaying and not reading.is_repeated_prompt():
                reading.user(content)
            if any(texts_of(content)):
                reading.prompt()
        elif row.get("type") == "gemini":
            if texts_of(content) == [_SUMMARY_REPLY]:
                # The prompt before was the summary, and the turns that Gemini kept follow again.
                reading.rewind_by(1)
                bookmark.is_replaying = isinstance(content, list) and bool(bookmark.line)
            elif content and reading.is_new(f"{id} {content}") and not bookmark.is_replaying:
                reading.assistant(content)
            for call in listed(row.get("toolCalls")):
                is_done = at(call, "status") in ("success", "error")
                if is_done and reading.is_new(f"{id} {call.get('id')}"):
                    _read_call(call, row, reading)

    def user_settings(self, registry: Path) -> list[Path]:
        own = settings_files(registry.parent, "policies/*.toml", _ENABLEMENT)
        variables = ("GEMINI_CLI_SYSTEM_SETTINGS_PATH", "GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
        named = (Path(path) for path in map(path_from, variables) if path)
        return [*own, *filter(Path.is_file, named)]

    def projects(self, registry: Path) -> Iterator[str]:
        from carnet.clients.server_rules import settings_in

        with suppress(*UNREADABLE, KeyError):
            yield from settings_in(registry.with_name("projects.json"))["projects"]
        with suppress(*UNREADABLE):
            yield from settings_in(registry.with_name("trustedFolders.json"))

    def denied_tools(self, settings: Json, server: str) -> Iterator[str]:
        from carnet.clients.server_rules import patterns_after
        from carnet.model.fields import as_list

        tools = settings.get("tools") or {}
        names = [*tools.get("exclude", ()), *tools.get("confirmationRequired", ())]
        for rule in settings.get("rule", ()):
            if str(rule.get("decision")).lower() in ("deny", "ask_user"):
                own = as_list(rule.get("toolName", "*"))
                if "mcpName" not in rule:
                    names += own
                elif fnmatchcase(server.lower(), rule["mcpName"].lower()):
                    yield from own
        for name in names:
            yield from patterns_after(f"mcp_{server}_", name) or patterns_after(f"{server}__", name)

    def switches_off(self, settings: Json, server: str, file: Path) -> bool:
        name = server.lower()
        if file.name == _ENABLEMENT:
            return settings.get(name, {}).get("enabled") is False
        lists = settings.get("mcp") or {}
        is_allowed = name in map(str.lower, lists.get("allowed", [name]))
        return name in map(str.lower, lists.get("excluded", ())) or not is_allowed


def _read_call(call: Json, row: Json, reading: Reading) -> None:
    from carnet.clients.transcripts.reading import Answer

    id, tool, arguments = call.get("id"), call.get("name"), call.get("args")
    reading.call(id, tool, arguments)
    responses = [at(part, "functionResponse", "response") for part in listed(call.get("result"))]
    output = "\n".join(texts_in(responses))
    reading.output(id, output)
    if call["status"] == "error" or (
        at(arguments, "command") and reading.exited_with_error(output)
    ):
        reading.failure(id, output)
    elif tool == "ask_user":
        start, end = output.find("{"), output.rfind("}")
        given = at(unwrapped(output[start : end + 1]), "answers")
        questions = enumerate(listed(at(arguments, "questions")))
        reading.answers(Answer(question, [at(given, str(n))]) for n, question in questions)
    elif tool == "exit_plan_mode":
        if "Plan approved." in output[:200]:
            name = string(at(arguments, "plan_filename") or at(arguments, "plan_path"))
            reading.approved_plan(_written(_file_name(name), reading))
        feedback = output.partition("Plan rejected. User feedback: ")[2]
        reading.user(feedback.partition("\n\nThe plan is stored at")[0])
    elif tool in ("write_file", "replace") and (
        path := string(at(arguments, "file_path"))
    ).endswith(".md"):
        reading.hold(_file_name(path), row)


def _written(name: str, reading: Reading) -> str:
    """Rebuild the text of a plan file by replaying the tool calls that wrote and edited it.

    The file itself may have been changed or deleted since.
    """
    text = ""
    calls = {
        string(at(c, "id")): c for row in reading.held(name) for c in listed(row.get("toolCalls"))
    }
    for call in calls.values():
        given = at(call, "args")
        if at(call, "status") == "success" and _file_name(string(at(given, "file_path"))) == name:
            if call.get("name") == "write_file":
                text = string(given.get("content"))
            elif old := string(given.get("old_string")):
                text = text.replace(old, string(given.get("new_string")), 1)
    return text


def _file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def _hashed_cwd(row: Json) -> str:
    """The working folder of an old chat, which records only the SHA-256 of its path."""
    hashed = string(row.get("projectHash"))
    return HASHED + hashed if len(hashed) == 64 else ""


def _folder() -> Path:
    return folder_from("GEMINI_CLI_HOME", user_folder()) / ".gemini"


CLIENT = Gemini("gemini")
