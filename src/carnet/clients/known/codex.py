"""OpenAI's Codex."""

from __future__ import annotations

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
from carnet.model.turns import at, listed, string, texts_of, unwrapped

if TYPE_CHECKING:
    from carnet.clients.catalog import ClientSettings, SettingsBuilder
    from carnet.clients.transcripts.reading import Reading
    from carnet.model.memory import Memory
    from carnet.projects.caller import Caller


class Codex(Client):
    agent_variables = ("CODEX_THREAD_ID", "CODEX_SANDBOX")
    session_variable = "CODEX_THREAD_ID"
    manual_step = (
        "In Codex, open /hooks and trust Carnet's hooks. Until then it skips them silently."
    )
    one_shot_program = "codex"
    one_shot_arguments = ("exec", "e", "review", "mcp-server")
    has_stable_times = False
    rule_files = (AGENTS_MD,)
    user_rule_files = r"~/\.codex/AGENTS\.md"
    user_instructions = "AGENTS.md"
    expands_variables = False
    merges_server_entries = True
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
        # Unless a server is required, Codex sends its first request without waiting for it.
        entry = build.entry | {"required": True}
        forwarded = Allowed(("mcp_servers", "carnet", "env_vars"), needed)
        return build.settings(
            folder,
            build.registry(folder / "config.toml", "mcp_servers", entry, [forwarded]),
            build.hook_file(folder / "hooks.json", strict=True),
            build.skill(),
            withheld=needed,
        )

    def http_instructions(self, url: str) -> tuple[str, str, str]:
        command = f"codex mcp add carnet --url {url} --bearer-token-env-var CARNET_TOKEN"
        return "Codex", "in a shell", command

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
            case "response_item", {"output": output}:
                result = unwrapped(output) if string(output).startswith('{"output"') else output
                text = "\n".join(texts_of(at(result, "output") or result))
                reading.output(payload.get("call_id"), text)
                if at(result, "metadata", "exit_code") or reading.exited_with_error(text[:200]):
                    reading.failure(payload.get("call_id"), text)

    def loads_rule_file(self, path: str, memory: Memory, caller: Caller) -> bool:
        folder = path.rpartition("/")[0]
        is_in_reach = not folder or caller.is_inside(folder)
        return is_in_reach and super().loads_rule_file(path, memory, caller)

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
    """All the transcripts of the Codex home that `one` is in, or else those beside it."""
    homes = (f.parent for f in one.parents if f.name in ("sessions", "archived_sessions"))
    if home := next(homes, None):
        yield from home.glob("sessions/*/*/*/rollout-*.jsonl")
    yield from (home / "archived_sessions" if home else one.parent).glob("rollout-*.jsonl")


def _header(rollout: Path) -> Json:
    """The payload of a transcript's first row, or nothing if that cannot be read."""
    with suppress(OSError), rollout.open(encoding="utf-8-sig", errors="replace") as lines:
        if isinstance(header := at(unwrapped(lines.readline(1 << 20)), "payload"), dict):
            return header
    return {}


def _read_message(role: str, content: object, reading: Reading) -> None:
    """Add a message once, though Codex records it as an item and then as an event."""
    turns, last = len(reading.turns), reading.bookmark.recent[-1:]
    (reading.user if role.lower().startswith("user") else reading.assistant)(content)
    for turn in reading.turns[turns:]:
        reading.bookmark.recent = last
        if not reading.is_new(f"{turn.kind} {' '.join(turn.text.split())}"):
            reading.turns.pop()


CLIENT = Codex("codex")
