"""Cursor: the editor, and its `cursor-agent` command."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from carnet.clients.base import (
    AGENTS_MD,
    Client,
    Json,
    RuleForm,
    folder_from,
    http_entry,
    settings_files,
    user_folder,
)
from carnet.model.turns import at, texts_of

if TYPE_CHECKING:
    from carnet.clients.catalog import ClientSettings, SettingsBuilder
    from carnet.clients.transcripts.reading import Reading
    from carnet.model.memory import Memory
    from carnet.projects.caller import Caller

_RULES = r"(?:.*/)?\.cursor/rules/.*"
_TIMESTAMP = r"<timestamp>\w+, ([^()<]{1,40}) \(UTC(?:([+-])(\d\d?)(?::(\d\d))?)?\)"
_QUERY = r"(?s)<user_query>(.*)</user_query>"


def _rule_header(globs: Sequence[str]) -> str:
    # Cursor reads the globs as a plain line, and would take quotes for a part of them.
    lines = f"globs: {','.join(globs)}\nalwaysApply: false" if globs else "alwaysApply: true"
    return f"---\n{lines}\n---\n"


class Cursor(Client):
    is_app = True
    agent_variables = ("CURSOR_AGENT",)
    session_key = "conversation_id"
    roots_key = "workspace_roots"
    one_shot_program = "cursor-agent"
    one_shot_arguments = ("-p", "--print")
    has_session_ids = False
    has_stable_times = False
    rule_files = (AGENTS_MD, r"\.cursorrules", _RULES)
    own_rule_files = rf"\.cursorrules|{_RULES}"
    rule_form = RuleForm(".cursor/rules", ".mdc", _rule_header)
    project_settings = (".cursor/cli.json",)
    hook_events = (
        ("sessionStart", "start", ""),
        ("beforeSubmitPrompt", "prompt", ""),
        ("preToolUse", "attempt", "Write|Shell"),
        ("postToolUse", "tool", "Read|Write|Shell"),
        ("postToolUseFailure", "tool", ""),
        ("stop", "stop", ""),
    )

    def settings(self, build: SettingsBuilder) -> ClientSettings:
        folder = user_folder() / ".cursor"
        return build.settings(
            folder,
            build.registry(folder / "mcp.json", "mcpServers", build.stdio_entry),
            build.hook_file(folder / "hooks.json", version=1),
            build.skill(),
        )

    def http_instructions(self, url: str) -> tuple[str, str, str]:
        return "Cursor", "~/.cursor/mcp.json", http_entry("mcpServers", url, "${env:CARNET_TOKEN}")

    def project_folders(self, environment: Mapping[str, str]) -> list[str]:
        workspace = environment.get("WORKSPACE_FOLDER_PATHS", "").split(",")
        return [environment.get("CURSOR_PROJECT_DIR", ""), *workspace]

    def hook_folder(self, given: Json, environment: Mapping[str, str]) -> str | None:
        return environment.get("CURSOR_PROJECT_DIR") or super().hook_folder(given, environment)

    def is_repeated_stop(self, given: Json) -> bool:
        return bool(given.get("loop_count")) or super().is_repeated_stop(given)

    def stop_reply(self, text: str) -> Json:
        return {"followup_message": text}

    def refusal_reply(self, text: str, given: Json) -> Json:
        return {"permission": "deny", "agent_message": text}

    def context_reply(self, event: str, text: str, given: Json) -> Json:
        return {"additional_context": text} | ({"continue": True} if event == "prompt" else {})

    def transcripts(self) -> Iterable[Path]:
        return user_folder().glob(".cursor/projects/*/agent-transcripts")

    def transcript_cwd(self, transcript: str) -> str:
        """Recover a session's folder from the transcript folder's name, a slug of its path."""
        for folder in Path(transcript).parents:
            if folder.name == "agent-transcripts":
                paths = list(_paths_for(folder.anchor, _slug(folder.parent.name)))
                return next(filter(os.path.isdir, paths), None) or max(paths, key=_depth)
        return ""

    def subagent_transcripts(self, transcript: Path) -> Iterable[Path]:
        folder = transcript.parent
        return folder.glob("subagents/*.jsonl") if folder.name == transcript.stem else ()

    def wrote_row(self, row: Json) -> bool:
        return "message" in row if "type" not in row else row["type"] == "turn_ended"

    def read_row(self, row: Json, reading: Reading) -> None:
        reading.at_row(self.name, row.get("timestamp"))
        if not (reading.bookmark.session or reading.bookmark.cwd):
            reading.in_session(None, self.transcript_cwd(reading.file))
            if reading.bookmark.delegated:
                reading.bookmark.session = _parent_session(Path(reading.file))
        content = at(row, "message", "content")
        if row.get("role") == "assistant":
            reading.assistant_blocks(content)
        elif row.get("role") == "user":
            text = "\n".join(texts_of(content))
            start = max(text.find("<user_query>"), 0)
            reading.bookmark.time = _prompt_time(text[:start]) or reading.bookmark.time
            query = re.compile(_QUERY).match(text, start)
            reading.user(query[1] if query else "" if text.lstrip().startswith("<") else text)

    def loads_rule_file(self, path: str, memory: Memory, caller: Caller) -> bool:
        if re.fullmatch(_RULES, path):
            return bool(memory.paths) or memory.is_on("alwaysApply")
        return super().loads_rule_file(path, memory, caller)

    def user_settings(self, registry: Path) -> list[Path]:
        config = folder_from("XDG_CONFIG_HOME", user_folder() / ".config") / "cursor"
        folders = (folder_from("CURSOR_CONFIG_DIR", registry.parent), config)
        return [file for folder in folders for file in settings_files(folder, "cli-config.json")]

    def denied_tools(self, settings: Json, server: str) -> Iterable[str]:
        from carnet.clients.server_rules import denied_by_permissions

        return denied_by_permissions(settings, server)


def _prompt_time(preamble: str) -> float | None:
    """The time that Cursor puts before a prompt, as in `Sunday, Aug 2, 2026, 3:51 AM (UTC-7)`."""
    from datetime import UTC, datetime

    if found := re.search(_TIMESTAMP, preamble):
        clock, sign, hours, minutes = found.groups("0")
        offset = (int(hours) * 3600 + int(minutes) * 60) * (-1 if sign == "-" else 1)
        with suppress(ValueError):
            local = datetime.strptime(clock, "%b %d, %Y, %I:%M %p").replace(tzinfo=UTC)
            return local.timestamp() - offset
    return None


def _parent_session(subagent: Path) -> str:
    """Return the session that started a subagent, given the subagent's transcript.

    A transcript in `ID/subagents/` belongs to the session in `ID/ID.jsonl`.
    """
    from carnet.clients.transcripts.files import read_file
    from carnet.clients.transcripts.reading import Bookmark

    folder, bookmark = subagent.parent.parent, Bookmark()
    if folder.name != "subagents":
        # A session has no id, and is known by its first turn.
        next(read_file(str(folder / f"{folder.name}.jsonl"), bookmark), None)
    return bookmark.session


def _paths_for(folder: str, slug: str) -> Iterator[str]:
    """Yield the paths under `folder` that Cursor may have turned into this hyphenated name.

    Folders that no longer exist are included.
    """
    with suppress(OSError):
        for name in sorted(os.listdir(folder)):
            own, path = _slug(name), os.path.join(folder, name)
            if own and f"{slug}-".startswith(f"{own}-") and os.path.isdir(path):
                below = [path] if own == slug else _paths_for(path, slug[len(own) + 1 :])
                # A deleted `api-v2` is not the folder `v2` of the repository `api`.
                is_repository = os.path.exists(os.path.join(path, ".git"))
                yield from filter(os.path.isdir, below) if is_repository else below
    yield os.path.join(folder, slug)


def _depth(path: str) -> int:
    return len(Path(path).parts)


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")


CLIENT = Cursor("cursor")
