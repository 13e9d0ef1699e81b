"""OpenAI's Codex. It does not tell its hooks the folder that a command was told to run in."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from carnet.clients.base import (
    AGENTS_MD,
    SESSION_EVENTS,
    UNREADABLE,
    Client,
    Json,
    Managed,
    folder_from,
    settings_files,
    user_folder,
)
from carnet.model.turns import Rewind, at, listed, string, texts_of, unwrapped

if TYPE_CHECKING:
    from carnet.clients.catalog import ClientSettings, SettingsBuilder
    from carnet.clients.headless import HeadlessAnswer, HeadlessRun
    from carnet.clients.transcripts.reading import Reading
    from carnet.model.memory import Memory
    from carnet.projects.caller import Caller

_SHOWN_TO_MODEL: Json = {"omit_tools_from": ["deferred"]}
IN_FIRST_REQUEST: Json = {"required": True} | _SHOWN_TO_MODEL
"""Server settings that make Codex wait for the server, and show its tools without a tool search."""

_SCRIPTED_CALL = "exec-"
"""The id prefix of a tool call that a model's script made. Most Codex models call tools so."""
_OTHER_ROWS = (
    "event_msg",
    "turn_context",
    "compacted",
    "world_state",
    "retained_context",
    "inter_agent_communication_metadata",
    "token_usage_record",
)
_OTHER_ITEMS = (
    *("message", "reasoning", "compaction", "ghost_snapshot", "agent_message", "additional_tools"),
    *("web_search_call", "tool_search_call", "tool_search_output", "image_generation_call"),
)
"""The types of transcript row, and of `response_item`, that hold nothing worth archiving."""

# Not `--ignore-user-config`, which also drops the user's model provider and where the login is
# kept. So everything else that the user's settings can turn on is turned off by name.
_HEADLESS = ("exec", "--json", "--ephemeral", "--ignore-rules", "--skip-git-repo-check")
_FEATURES_OFF = (
    *("hooks", "plugins", "apps", "memories", "goals", "multi_agent", "multi_agent_v2"),
    *("shell_tool", "unified_exec", "shell_snapshot", "code_mode", "code_mode_only", "view_image"),
    *("image_generation", "browser_use", "computer_use", "sleep_tool", "tool_suggest"),
    *("request_permissions_tool", "standalone_web_search", "context_management", "token_budget"),
    *("current_time_reminder", "daemon_auto_start", "unbounded_connection_retries"),
    # With no tools to list, this sends the instructions twice.
    "incremental_tools",
)
_HEADLESS_SETTINGS = (
    *(f"features.{feature}=false" for feature in _FEATURES_OFF),
    *("sandbox_mode=read-only", "approval_policy=never", "notify=[]", "web_search=disabled"),
    *("tools.update_plan.enabled=false", "tools.experimental_request_user_input.enabled=false"),
    *("agents.enabled=false", "skills.include_instructions=false", "project_doc_max_bytes=0"),
    *("include_environment_context=false", "include_permissions_instructions=false"),
    "developer_instructions=''",
)
_NO_MODEL_TOOLS: Json = {
    "tool_mode": None,
    "apply_patch_tool_type": None,
    "experimental_supported_tools": [],
    "multi_agent_version": None,
    "supports_search_tool": False,
}
"""No setting removes the tools that Codex's catalog gives to a model, but another catalog does."""


class Codex(Client):
    agent_variables = ("CODEX_THREAD_ID", "CODEX_SANDBOX")
    session_variable = "CODEX_THREAD_ID"
    manual_step = (
        "In Codex, open /hooks and trust Carnet's hooks. Until then it skips them silently."
    )
    one_shot_program = "codex"
    one_shot_arguments = ("exec", "e", "review", "mcp-server")
    transcript_names = r".*\.jsonl|rollout-.*\.jsonl\.zst"
    has_stable_times = False
    shows_notices = True
    rule_files = (AGENTS_MD,)
    own_rule_files = AGENTS_MD
    user_rule_files = r"~/\.codex/AGENTS\.md"
    kept_on_resume = ("start", "prompt", "tool")
    user_instructions = "AGENTS.md"
    expands_variables = False
    merges_server_entries = True
    headless_title = "Codex"
    sign_in_command = "codex login"
    billed_variable = "CODEX_API_KEY"
    inherited_variables = ("CODEX_SESSION_ID", "CODEX_SANDBOX_NETWORK_DISABLED")
    project_settings = (".codex/config.toml", ".codex/hooks.json")
    managed_settings = Managed(
        etc="codex", macos="", windows=("PROGRAMDATA", "OpenAI/Codex"), profile="com.openai.codex"
    )
    hook_events = (
        *SESSION_EVENTS,
        ("PreToolUse", "attempt", "Bash|apply_patch"),
        ("PostToolUse", "tool", "Bash|apply_patch"),
    )

    def settings(self, build: SettingsBuilder) -> ClientSettings:
        from carnet.clients.files import Allowed
        from carnet.clients.variables import needed_names
        from carnet.store.config import Home

        folder, needed = _folder(), needed_names(Home())
        entry = build.entry | IN_FIRST_REQUEST
        forwarded = Allowed(("mcp_servers", "carnet", "env_vars"), needed)
        return build.settings(
            folder,
            build.registry(folder / "config.toml", "mcp_servers", entry, [forwarded]),
            build.hook_file(folder / "hooks.json", strict=True),
            build.skill(),
            withheld=needed,
        )

    def http_instructions(self, url: str) -> tuple[str, str, str]:
        # `codex mcp add` has no option for the key that shows the tools to the model.
        entry = {"url": url, "bearer_token_env_var": "CARNET_TOKEN"} | _SHOWN_TO_MODEL
        lines = (f"{key} = {json.dumps(value)}" for key, value in entry.items())
        return "Codex", "~/.codex/config.toml", "\n".join(["[mcp_servers.carnet]", *lines])

    def groups_hooks(self, tools: str) -> bool:
        return True

    def transcripts(self) -> list[Path]:
        return [_folder() / "sessions", _folder() / "archived_sessions"]

    def subagent_transcripts(self, transcript: Path) -> Iterator[Path]:
        if transcript.name.startswith("rollout-"):
            family = [_header(transcript).get("id")]
            # The names begin with the time, so a subagent's comes after its parent's.
            for file in sorted(_rollouts(transcript), key=lambda file: file.name):
                header = _header(file) if file.name > transcript.name else {}
                if (parent := _parent_of(header)) and parent in family:
                    family.append(header.get("id"))
                    yield file

    def wrote_row(self, row: Json) -> bool:
        return "payload" in row and "message" not in row

    def read_row(self, row: Json, reading: Reading) -> None:
        payload = row["payload"]
        reading.at_row(self.name, row.get("timestamp"), at(payload, "call_id"))
        match row.get("type"), payload:
            case "session_meta", dict():
                # A fork repeats its parent session from the start, so treat both as one session.
                id = (
                    payload.get("forked_from_id")
                    or reading.bookmark.session_id
                    or payload.get("id")
                )
                if _parent_of(payload):
                    id = _first_ancestor(Path(reading.file), payload)
                reading.in_session(id, payload.get("cwd"))
                reading.in_clone_of(at(payload, "git", "repository_url"))
                if at(payload, "source", "subagent") or payload.get("thread_source") == "subagent":
                    reading.bookmark.delegated = True
                elif "history_base" in payload:
                    reading.rewinds += _reverted(Path(reading.file), row, reading.session)
            case "event_msg", {"type": "thread_rolled_back", "num_turns": int(count)}:
                reading.rewind_by(count)
            case "event_msg", {"type": "turn_aborted"}:
                # The same prompt after an interruption is a new turn.
                reading.bookmark.recent = []
            case "turn_context", {"cwd": cwd}:
                if cwd != reading.bookmark.cwd:
                    reading.bookmark.remote = ""
                reading.in_session(None, cwd)
            case "response_item", {"role": "user" | "assistant" as role, "content": content}:
                kinds = at(
                    payload, "internal_chat_message_metadata_passthrough", "content_item_kinds"
                )
                if role == "user" and len(listed(kinds)) == len(listed(content)) > 0:
                    pairs = zip(kinds, content, strict=True)
                    content = [
                        b for kind, b in pairs if string(kind).startswith(("user.", "unknown"))
                    ]
                _read_message(role, content, reading)
            case "event_msg", {
                "type": "user_message" | "agent_message" as kind,
                "message": content,
            }:
                _read_message(kind, content, reading)
            case "event_msg", {"item": {"type": "UserMessage" | "AgentMessage" as kind} as item}:
                _read_message(kind, item.get("content"), reading)
            case "event_msg", {"type": "item_completed", "item": {"id": str(id)} as item} if (
                id.startswith(_SCRIPTED_CALL)
            ):
                # A direct call has such a row too, but is read from its `response_item` rows.
                reading.at_row(self.name, row.get("timestamp"), id)
                _read_scripted_call(id, item, reading)
            case "event_msg", {"item": {"type": "CommandExecution"} as item}:
                command = " ".join(texts_of(item.get("command")))
                reading.output(item.get("id"), item.get("aggregated_output"), command)
            case "response_item", {
                "type": "function_call" | "custom_tool_call" | "local_shell_call"
            }:
                tool = string(payload.get("namespace")) + string(payload.get("name"))
                arguments = (
                    payload.get("arguments") or payload.get("input") or payload.get("action")
                )
                reading.call(payload.get("call_id"), tool, arguments)
                if tool.endswith("request_user_input"):
                    reading.hold(payload.get("call_id"), row)
            case "response_item", {"output": str(output)} if output.startswith('{"answers"'):
                for call in reading.held(payload.get("call_id")):
                    _read_answers(unwrapped(at(call, "payload", "arguments")), output, reading)
            case "response_item", {"output": output}:
                result = unwrapped(output) if string(output).startswith('{"output"') else output
                text = "\n".join(texts_of(at(result, "output") or result))
                reading.output(payload.get("call_id"), text)
                if at(result, "metadata", "exit_code") or reading.exited_with_error(text[:200]):
                    reading.failure(payload.get("call_id"), text)
            case kind, _:
                known = _OTHER_ITEMS if kind == "response_item" else _OTHER_ROWS
                own = at(payload, "type") if kind == "response_item" else kind
                reading.is_known_row = string(own) in known

    def loads_rule_file(self, path: str, memory: Memory, caller: Caller) -> bool:
        folder = path.rpartition("/")[0]
        is_in_reach = not folder or caller.is_inside(folder)
        return is_in_reach and super().loads_rule_file(path, memory, caller)

    def answer(self, run: HeadlessRun) -> HeadlessAnswer:
        from carnet.clients.headless import HeadlessAnswer, count

        settings = [word for setting in _HEADLESS_SETTINGS for word in ("-c", setting)]
        catalog = run.execute(["debug", "models", *settings])
        servers = run.execute(["mcp", "list", "--json", *settings])
        try:
            models = [model | _NO_MODEL_TOOLS for model in json.loads(catalog.output)["models"]]
            names = [server["name"] for server in json.loads(servers.output)]
        except (*UNREADABLE, KeyError):
            return HeadlessAnswer(error=(catalog if catalog.code else servers).complaint)
        off = ",".join(f"'{name}'={{enabled=false}}" for name in names)
        for setting in (
            f"mcp_servers={{{off}}}",
            f"model_catalog_json={run.file('models.json', json.dumps({'models': models}))}",
            f"model_instructions_file={run.file('instructions.md', run.instructions)}",
        ):
            settings += ["-c", setting]
        if run.schema:
            settings += ["--output-schema", run.file("schema.json", json.dumps(run.schema))]
        settings += [f"--model={run.model}"] if run.model else []
        # A `$name` would send the user's skill of that name along. JSON has another spelling of it.
        prompt = re.sub(r"\$(?=\w)", r"\\u0024", run.prompt)
        done = run.execute([*_HEADLESS, *settings, "-"], prompt)
        text, error = "", done.complaint
        for row in done.rows():
            match row:
                case {"item": {"type": "agent_message", "text": str(text)}}:
                    pass
                case {"type": "turn.failed", "error": {"message": str(error)}}:
                    pass
                case {"type": "turn.completed"}:
                    counts = (at(row, "usage", f"{side}_tokens") for side in ("input", "output"))
                    sent, received = map(count, counts)
                    return HeadlessAnswer(text, input_tokens=sent, output_tokens=received)
        return HeadlessAnswer(error=error)

    def own_provider(self) -> str:
        from carnet.clients.server_rules import settings_in

        with suppress(*UNREADABLE):
            provider = string(settings_in(_folder() / "config.toml").get("model_provider"))
            return "" if provider == "openai" else provider
        return ""

    def user_settings(self, registry: Path) -> list[Path]:
        return settings_files(registry.parent, "managed_config.toml", "hooks.json")

    def projects(self, registry: Path) -> Iterator[str]:
        from carnet.clients.server_rules import settings_in

        with suppress(*UNREADABLE, KeyError):
            yield from settings_in(registry)["projects"]

    def switches_off(self, settings: Json, server: str, file: Path) -> bool:
        is_allow_list = file.name == "requirements.toml" and "mcp_servers" in settings
        entry = at(settings, "mcp_servers", server)
        return is_allow_list and not (entry and isinstance(entry, dict))

    def server_environment(self) -> dict[str, str]:
        return {}


def _folder() -> Path:
    return folder_from("CODEX_HOME", user_folder() / ".codex")


def _parent_of(header: Json) -> str:
    """The id of the session that started a subagent, from the subagent's `session_meta`."""
    spawned_by = at(header, "source", "subagent", "thread_spawn", "parent_thread_id")
    return string(spawned_by or header.get("parent_thread_id"))


def _first_ancestor(rollout: Path, header: Json) -> str:
    """The id of the session from which a subagent descends, through other subagents and forks."""
    ids: list[str] = []
    while (id := _parent_of(header) or string(header.get("forked_from_id"))) and id not in ids:
        ids.append(id)
        files = (file for file in _rollouts(rollout) if file.stem.endswith(id))
        header = next(map(_header, files), {})
    return ids[-1]


def _rollouts(one: Path) -> Iterator[Path]:
    """Yield every transcript in the same Codex home as the transcript `one`.

    If `one` is not in a Codex home, yield the transcripts in its folder.
    """
    homes = (f.parent for f in one.parents if f.name in ("sessions", "archived_sessions"))
    if home := next(homes, None):
        yield from home.glob("sessions/*/*/*/rollout-*.jsonl")
    yield from (home / "archived_sessions" if home else one.parent).glob("rollout-*.jsonl")


def _header(rollout: Path) -> Json:
    """The payload of a transcript's first row, or an empty dict if that cannot be read."""
    with suppress(OSError), rollout.open(encoding="utf-8-sig", errors="replace") as lines:
        if isinstance(header := at(unwrapped(lines.readline(1 << 20)), "payload"), dict):
            return header
    return {}


def _read_message(role: str, content: object, reading: Reading) -> None:
    """Add a message to `reading` only once, though Codex logs it as an item and as an event."""
    turns, last = len(reading.turns), reading.bookmark.recent[-1:]
    (reading.user if role.lower().startswith("user") else reading.assistant)(content)
    for turn in reading.turns[turns:]:
        reading.bookmark.recent = last
        if not reading.is_new(f"{turn.kind} {' '.join(turn.text.split())}"):
            reading.turns.pop()
        elif turn.kind == "user":
            reading.prompt()
    # A rollback counts a message that is only a picture too.
    has_picture = any(at(block, "type") == "input_image" for block in listed(content))
    if role == "user" and has_picture and len(reading.turns) == turns:
        reading.prompt()


def _read_scripted_call(id: str, item: Json, reading: Reading) -> None:
    """Add to `reading` a tool call that the model made from a script.

    The script's own transcript rows say only that it completed.
    """
    from urllib.parse import unquote

    match item:
        case {"type": "CommandExecution", "command": command}:
            words = listed(command)
            is_wrapped = len(words) > 2 and words[-2] in ("-lc", "-c", "-Command", "/c")
            # The folder is a URL, in which a Windows drive follows a slash.
            folder = unquote(re.sub(r"^file://(?:/(?=\w:))?", "", string(item.get("cwd"))))
            arguments = {"cmd": words[-1] if is_wrapped else command, "workdir": folder}
            tool, output = "exec_command", item.get("aggregated_output")
        case {"type": "FileChange", "changes": dict(changes)}:
            moved = filter(None, (at(change, "move_path") for change in changes.values()))
            arguments = {"input": "".join(f"*** Update File: {p}\n" for p in [*changes, *moved])}
            tool, output = "apply_patch", item.get("stderr")
        case {"type": "McpToolCall", "server": server, "tool": name, "arguments": arguments}:
            tool = f"mcp__{server}__{name}"
            output = at(item, "result", "content") or at(item, "error", "message")
        case _:
            tool, arguments, output = string(item.get("type")), item, None
    reading.call(id, tool, arguments)
    reading.output(id, output, " ".join(texts_of(item.get("command"))))
    if item.get("status") == "failed" or item.get("exit_code"):
        reading.failure(id, output)


def _read_answers(arguments: object, output: str, reading: Reading) -> None:
    from carnet.clients.transcripts.reading import Answer

    given, answers = at(unwrapped(output), "answers"), []
    for question in listed(at(arguments, "questions")):
        texts = map(string, listed(at(given, string(at(question, "id")), "answers")))
        answers.append(Answer(question, [text.removeprefix("user_note: ") for text in texts]))
    reading.answers(answers)


def _reverted(rollout: Path, header: Json, session: str) -> Iterator[Rewind]:
    """Yield a `Rewind` for each turn that the user discarded by reverting a Codex thread.

    After a revert the thread goes on in a new file, `rollout`, whose first row is `header`. The
    files of a thread number their rows in one sequence, which a revert sets back.
    """
    from carnet.clients.transcripts.reading import seconds_of

    id, now = string(at(header, "payload", "id")), seconds_of(header.get("timestamp"))
    end = at(header, "payload", "history_base", "end_ordinal_exclusive")
    if not (id and now and isinstance(end, int)):
        return
    for file in (file for file in _rollouts(rollout) if id in file.name and file != rollout):
        # One range for each turn, since a fork's turns may lie between them in time.
        turns: list[list[tuple[int, float]]] = [[]]
        with suppress(OSError), file.open(encoding="utf-8-sig", errors="replace") as lines:
            for number, row in enumerate(map(unwrapped, lines), 1):
                ordinal, time = at(row, "ordinal"), seconds_of(at(row, "timestamp"))
                if at(row, "payload", "type") == "task_started":
                    turns.append([])
                if isinstance(ordinal, int) and ordinal >= end and time and time <= now:
                    turns[-1].append((number, time))
        for rows in filter(None, turns):
            yield Rewind(session, rows[0][0], rows[-1][0], rows[0][1], rows[-1][1])


CLIENT = Codex("codex")
