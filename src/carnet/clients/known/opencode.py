"""opencode, whose hooks are a JavaScript plugin, and whose transcripts are in a database.

That database holds credentials too, and only the tables of its conversations are read.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from carnet.clients.base import (
    AGENTS_MD,
    Client,
    Json,
    Managed,
    folder_from,
    http_entry,
    path_from,
    settings_files,
    user_folder,
)
from carnet.model.turns import at

if TYPE_CHECKING:
    import sqlite3

    from carnet.clients.catalog import ClientSettings, SettingsBuilder
    from carnet.clients.transcripts.reading import Bookmark, Reading
    from carnet.model.results import Remark
    from carnet.model.turns import Evidence, Turn

# A message's parts are written just after it, so reads overlap. Duplicates are stored once.
_OVERLAP_MILLISECONDS = 60_000
_ABANDONED_MILLISECONDS = 3_600_000
_MESSAGES = (
    # A subagent may start another, so find the session at the top.
    "WITH RECURSIVE subagent (id, top) AS ("
    " SELECT id, parent_id FROM session WHERE parent_id IS NOT NULL AND parent_id NOT IN"
    " (SELECT id FROM session WHERE parent_id IS NOT NULL)"
    " UNION SELECT session.id, top FROM session JOIN subagent ON parent_id = subagent.id)"
    " SELECT message.id, session.id, directory, message.time_created, message.time_updated, data,"
    " coalesce(top, parent_id)"
    " FROM message JOIN session ON session.id = session_id"
    " LEFT JOIN subagent ON subagent.id = session.id"
    " WHERE message.time_updated >= ?"
    " ORDER BY session.id, message.time_created, message.id"
)
_PLUGIN_EVENTS = ("start", "prompt", "attempt", "tool")
_PLUGIN = """\
import { execFile } from "node:child_process"

const TOOLS = ["read", "edit", "multiedit", "write", "patch", "apply_patch", "bash"]

const hook = (event, input) =>
  new Promise((resolve) => {
    const [program, ...rest] = COMMANDS[event]
    const done = (error, text) => resolve(error ? "" : text.trim())
    const child = execFile(program, rest, { timeout: 15000, windowsHide: true }, done)
    child.stdin.on("error", () => {})
    child.stdin.end(JSON.stringify(input))
  }).catch(() => "")

export const Carnet = async ({ directory }) => {
  // The system prompt is built anew for every request, so each session's context is kept.
  const contexts = new Map()
  const context = (session_id, source = "startup") => {
    if (source === "compact" || !contexts.has(session_id))
      contexts.set(session_id, hook("start", { session_id, cwd: directory, source }))
    return contexts.get(session_id)
  }
  return {
    event: async ({ event }) => {
      if (event.type === "session.compacted") await context(event.properties.sessionID, "compact")
    },
    "experimental.chat.system.transform": async ({ sessionID }, output) => {
      const text = await context(sessionID)
      if (text) output.system.push(text)
    },
    "chat.message": async ({ sessionID }, output) => {
      const part = output.parts.find((part) => part.type === "text")
      if (!part) return
      // First, so that the prompt's matches leave out what the context shows.
      await context(sessionID)
      const input = { session_id: sessionID, cwd: directory, prompt: part.text }
      const text = await hook("prompt", input)
      if (text) part.text += "\\n\\n" + text
    },
    "tool.execute.before": async ({ tool, sessionID }, { args }) => {
      if (tool === "read" || !TOOLS.includes(tool)) return
      const call = { session_id: sessionID, cwd: directory, tool_name: tool, tool_input: args }
      const text = await hook("attempt", call)
      if (text) throw new Error(text)
    },
    "tool.execute.after": async ({ tool, sessionID, args }, output) => {
      if (!TOOLS.includes(tool) || typeof output?.output !== "string") return
      const call = { session_id: sessionID, cwd: directory, tool_name: tool, tool_input: args }
      const text = await hook("tool", { ...call, tool_response: output.output })
      if (text) output.output += "\\n\\n" + text
    },
  }
}
"""


class Opencode(Client):
    ambiguous_variables = ("OPENCODE",)
    reminds_at_stop = False
    transcript_names = r"opencode\.db"
    rule_files = (AGENTS_MD,)
    user_rule_files = r"~/\.config/opencode/AGENTS\.md"
    user_instructions = "AGENTS.md"
    merges_server_entries = True
    project_settings = ("opencode.json*", ".opencode/opencode.json*")
    managed_settings = Managed(
        etc="opencode",
        macos="opencode",
        windows=("PROGRAMDATA", "opencode"),
        profile="ai.opencode.managed",
    )

    def settings(self, build: SettingsBuilder) -> ClientSettings:
        from carnet.clients.catalog import carnet_command, hook_command
        from carnet.clients.files import MARK, Default, OwnFile

        folder = build.config_folder / "opencode"
        if not os.path.exists(file := folder / "opencode.jsonc"):
            file = file.with_suffix(".json")
        entry = {
            "type": "local",
            "command": carnet_command("mcp"),
            "environment": build.environment,
        }
        # By default opencode runs every tool without asking.
        asking = Default(("permission", "carnet_invoke"), "ask")
        commands = {event: hook_command(event, self.name) for event in _PLUGIN_EVENTS}
        plugin = f"// {MARK}\nconst COMMANDS = {json.dumps(commands)}\n\n{_PLUGIN}"
        return build.settings(
            folder,
            build.registry(file, "mcp", entry | build.not_remote, [asking]),
            OwnFile(folder / "plugins/carnet.js", "hooks", plugin),
            build.skill(),
        )

    def http_instructions(self, url: str) -> tuple[str, str, str]:
        text = http_entry("mcp", url, "{env:CARNET_TOKEN}", type="remote", oauth=False)
        return "opencode", "opencode.json", text

    def reply(self, event: str, text: str, given: Json) -> Json:
        return {"stdout": text}

    def transcripts(self) -> list[Path]:
        return [
            folder_from("XDG_DATA_HOME", user_folder() / ".local/share") / "opencode/opencode.db"
        ]

    def read_database(
        self, file: str, bookmark: Bookmark, *, evidence: bool
    ) -> Iterator[Turn | Evidence | Remark]:
        """Yield the turns changed since `bookmark.offset`, the time of the last change read."""
        import sqlite3

        from carnet.model.results import Remark

        try:
            with closing(sqlite3.connect(f"{Path(file).as_uri()}?mode=ro", uri=True)) as database:
                yield from _turns(file, database, bookmark, evidence)
        except sqlite3.Error as error:
            yield Remark(path=file, reason=f"It cannot be read as opencode's database: {error}.")

    def user_settings(self, registry: Path) -> list[Path]:
        own, named = (
            settings_files(registry.parent, "opencode.json*", "config.json"),
            path_from("OPENCODE_CONFIG"),
        )
        return [*own, Path(named)] if named and Path(named).is_file() else own

    def denied_tools(self, settings: Json, server: str) -> Iterator[str]:
        """Yield the denied tools, globally and per agent. A table's last matching rule wins."""
        from carnet.clients.server_rules import patterns_after
        from carnet.model.capability import spelled_by_clients

        for scope in (settings, *(settings.get("agent") or {}).values()):
            for table in (scope.get("tools"), scope.get("permission")):
                denied: list[str] = []
                for rule, says in ({"*": table} if isinstance(table, str) else table or {}).items():
                    tools = patterns_after(f"{spelled_by_clients(server)}_", rule)
                    verdicts = says.values() if isinstance(says, dict) else [says]
                    if any(verdict in (False, "deny", "ask") for verdict in verdicts):
                        denied += tools
                    elif "*" in tools:
                        denied = []
                yield from denied


def _turns(
    file: str, database: sqlite3.Connection, bookmark: Bookmark, evidence: bool
) -> Iterator[Turn | Evidence | Remark]:
    from carnet.clients.transcripts.reading import Bookmark, Reading, parsed
    from carnet.model.results import Remark

    latest = bookmark.offset
    rows = database.execute(_MESSAGES, (latest - _OVERLAP_MILLISECONDS,))
    for id, session, cwd, created, updated, data, parent in rows:
        if isinstance(message := parsed(str(data)), str):
            yield Remark(path=f"{file}#{session}", reason=message)
            continue
        role, updated = message.get("role"), updated if isinstance(updated, int) else 0
        is_recent = time.time() * 1000 - updated < _ABANDONED_MILLISECONDS
        is_under_way = at(message, "time", "created") and not at(message, "time", "completed")
        if role != "user" and (message.get("summary") is True or (is_under_way and is_recent)):
            continue
        latest = max(latest, updated)
        reading = Reading(file, Bookmark(delegated=parent is not None), evidence=evidence)
        reading.in_session(f"opencode session {parent or session}", cwd)
        reading.at_row("opencode", created, id)
        reading.locator = f"#{session}"
        for (text,) in database.execute(
            "SELECT data FROM part WHERE message_id = ? ORDER BY id", (id,)
        ):
            if isinstance(part := parsed(str(text)), str):
                yield Remark(path=f"{file}#{session}", reason=part)
            else:
                _read_part(part, role == "user", reading)
                yield from reading.found_in(part)
    bookmark.offset = latest


def _read_part(part: dict[str, Any], is_from_user: bool, reading: Reading) -> None:
    if part.get("type") == "text" and not (part.get("synthetic") or part.get("ignored")):
        (reading.user if is_from_user else reading.assistant)(part.get("text"))
    elif part.get("type") == "tool":
        id, state = part.get("callID"), part.get("state")
        reading.call(id, part.get("tool"), at(state, "input"))
        reading.output(id, at(state, "output"))
        if at(state, "status") == "error" or at(state, "metadata", "exit"):
            reading.failure(id, at(state, "error") or at(state, "output"))


CLIENT = Opencode("opencode")
