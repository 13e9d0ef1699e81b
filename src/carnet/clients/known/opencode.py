"""opencode 1 and 2, whose hooks are a JavaScript plugin, and whose transcripts are in a database.

That database holds credentials too, and only the tables of its conversations are read.
"""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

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
from carnet.model.turns import Rewind, at, listed, string, unwrapped

if TYPE_CHECKING:
    import sqlite3

    from carnet.clients.catalog import ClientSettings, SettingsBuilder
    from carnet.clients.transcripts.files import Found
    from carnet.clients.transcripts.reading import Bookmark, Reading

# A message's parts are written just after it, so reads overlap. Duplicates are stored once.
_OVERLAP_MILLISECONDS = 60_000
_ABANDONED_MILLISECONDS = 3_600_000
_SESSIONS_OF_1 = (
    "SELECT id, parent_id, directory, {revert} AS revert, NULL AS forked FROM main.session"
)
# A fork starts with copies of its original's messages, which are older than the fork.
_SESSIONS_OF_2 = (
    "SELECT id, parent_id, directory, revert, CASE WHEN fork_session_id IN"
    " (SELECT id FROM session_v2) THEN time_created END AS forked FROM session_v2"
)
_MESSAGES_OF_1 = (
    "SELECT id, session_id, time_created, time_updated, NULL AS type, data FROM message"
)
_MESSAGES_OF_2 = (
    "SELECT id, session_id, time_created, time_updated, type, data FROM session_message"
)
_CHANGED_MESSAGES = (
    # A subagent may start another, so find the session at the top.
    "WITH RECURSIVE subagent (id, top) AS ("
    " SELECT id, parent_id FROM sessions WHERE parent_id IS NOT NULL AND parent_id NOT IN"
    " (SELECT id FROM sessions WHERE parent_id IS NOT NULL)"
    " UNION SELECT sessions.id, top FROM sessions JOIN subagent ON parent_id = subagent.id)"
    " SELECT messages.id, sessions.id, directory, time_created, time_updated, type, data,"
    " coalesce(top, parent_id), time_created < forked"
    " FROM messages JOIN sessions ON sessions.id = session_id"
    " LEFT JOIN subagent ON subagent.id = sessions.id"
    " WHERE time_updated >= ?"
    " ORDER BY sessions.id, time_created, messages.id"
)
_PREVIOUS = (
    "SELECT max(time_created) FROM messages WHERE session_id = ? AND time_created <= ? AND id != ?"
)
_PARTS_OF_1 = "SELECT data FROM part WHERE message_id = ? ORDER BY id"
_PARTS_OF_2 = "SELECT data FROM session_part WHERE message_id = ? ORDER BY ordinal"
_REFUSAL = "rejected permission to use this specific tool call"
_PLUGIN_EVENTS = ("start", "prompt", "attempt", "tool")
_PLUGIN = """\
import { execFile } from "node:child_process"
import { setTimeout as sleep } from "node:timers/promises"

const TOOLS = ["read", "edit", "multiedit", "write", "patch", "apply_patch", "bash", "shell"]
const SERVER_WAIT_MILLISECONDS = 15000

const hook = (event, input) =>
  new Promise((resolve) => {
    const [program, ...rest] = COMMANDS[event]
    const done = (error, text) => resolve(error ? "" : text.trim())
    const child = execFile(program, rest, { timeout: 15000, windowsHide: true }, done)
    child.stdin.on("error", () => {})
    child.stdin.end(JSON.stringify(input))
  }).catch(() => "")

// Carnet's hooks for the sessions in a folder.
const hooksIn = (cwd) => {
  // The system prompt is built anew for every request, so each session's context is kept.
  const contexts = new Map()
  const compacted = new Set()
  const context = (session_id) => {
    const source = compacted.delete(session_id) ? "compact" : "startup"
    if (source === "compact" || !contexts.has(session_id))
      contexts.set(session_id, hook("start", { session_id, cwd, source }))
    return contexts.get(session_id)
  }
  return {
    context,
    compact: (session_id) => void compacted.add(session_id),
    addToPrompt: async (session_id, prompt) => {
      // First, so that the prompt's matches leave out what the context shows.
      await context(session_id)
      const text = await hook("prompt", { session_id, cwd, prompt: prompt.text })
      if (text) prompt.text += "\\n\\n" + text
    },
    beforeTool: async (session_id, tool_name, tool_input) => {
      if (tool_name === "read" || !TOOLS.includes(tool_name)) return
      const text = await hook("attempt", { session_id, cwd, tool_name, tool_input })
      if (text) throw new Error(text)
    },
    afterTool: async (session_id, tool_name, tool_input, outcome) => {
      if (!TOOLS.includes(tool_name)) return ""
      const text = await hook("tool", { session_id, cwd, tool_name, tool_input, ...outcome })
      return text && "\\n\\n" + text
    },
  }
}

// opencode 1 calls this.
const server = async ({ directory }) => {
  const carnet = hooksIn(directory)
  return {
    event: async ({ event }) => {
      if (event.type === "session.compacted") carnet.compact(event.properties.sessionID)
    },
    "experimental.chat.system.transform": async ({ sessionID }, output) => {
      const text = await carnet.context(sessionID)
      if (text) output.system.push(text)
    },
    "chat.message": async ({ sessionID }, output) => {
      const part = output.parts.find((part) => part.type === "text")
      if (part) await carnet.addToPrompt(sessionID, part)
    },
    "tool.execute.before": ({ tool, sessionID }, { args }) =>
      carnet.beforeTool(sessionID, tool, args),
    "tool.execute.after": async ({ tool, sessionID, args }, output) => {
      if (typeof output?.output !== "string") return
      const outcome = { tool_response: output.output }
      output.output += await carnet.afterTool(sessionID, tool, args, outcome)
    },
  }
}

// opencode 2 sends its first request without waiting for an MCP server's tools.
const serverStarted = async ({ mcp, tool }) => {
  for (const end = Date.now() + SERVER_WAIT_MILLISECONDS; Date.now() < end; await sleep(50)) {
    const status = (await mcp.list()).data.find(({ name }) => name === "carnet")?.status.status
    if (status !== "pending" && status !== "connected") return
    if ((await tool.list()).some(({ id }) => id.startsWith("carnet_"))) return
  }
}

// opencode 2 calls this.
const setup = async (opencode) => {
  const { location, session, tool } = opencode
  const carnet = hooksIn(location.directory)
  const addContext = async ({ sessionID, system }) => {
    const text = await carnet.context(sessionID)
    if (text) system.push({ type: "text", text })
  }
  let started
  await session.hook("prompt", async ({ sessionID, prompt }) => {
    started ??= serverStarted(opencode).catch(() => {})
    await Promise.all([started, carnet.addToPrompt(sessionID, prompt)])
  })
  await session.hook("context", addContext)
  await session.hook("compaction", async (request) => {
    // With the same system prompt, the provider's cache serves this request too.
    await addContext(request)
    carnet.compact(request.sessionID)
  })
  await tool.hook("execute.before", (call) =>
    carnet.beforeTool(call.sessionID, call.tool, call.input))
  await tool.hook("execute.after", async (call) => {
    const notes = (outcome) => carnet.afterTool(call.sessionID, call.tool, call.input, outcome)
    if (call.status === "error") {
      call.error.message += await notes({ error: call.error.message })
      return
    }
    const { content = [] } = call.result
    const blocks = typeof content === "string" ? [{ type: "text", text: content }] : content
    const text = await notes({ tool_response: blocks.map((block) => block.text).join("\\n") })
    if (text) call.result = { ...call.result, content: [...blocks, { type: "text", text }] }
  })
}

export default { id: "carnet", server, setup }
"""


class Opencode(Client):
    ambiguous_variables = ("OPENCODE",)
    session_variable = "OPENCODE_SESSION_ID"
    reminds_at_stop = False
    transcript_names = r"opencode\.db"
    rule_files = (AGENTS_MD,)
    user_rule_files = r"~/\.config/opencode/AGENTS\.md"
    loads_rules_at_edit = False
    kept_on_resume = ("prompt", "tool")
    user_instructions = "AGENTS.md"
    merges_server_entries = True
    project_settings = ("opencode.json*", ".opencode/opencode.json*")
    managed_settings = Managed(
        etc="opencode",
        macos="opencode",
        windows=("PROGRAMDATA", "opencode"),
        profile="ai.opencode.managed",
    )

    def resumes(self, given: Json) -> bool:
        # The plugin cannot tell a resumed session from a new one, but a new one has a new id.
        return given.get("source") == "startup"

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
            # Otherwise opencode 2 offers the tools only to scripts, with shortened descriptions.
            "codemode": False,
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
        token = "{env:CARNET_TOKEN}"
        text = http_entry("mcp", url, token, type="remote", oauth=False, codemode=False)
        return "opencode", "opencode.json", text

    def reply(self, event: str, text: str, given: Json) -> Json:
        return {"stdout": text}

    def transcripts(self) -> list[Path]:
        return [
            folder_from("XDG_DATA_HOME", user_folder() / ".local/share") / "opencode/opencode.db"
        ]

    def read_database(self, file: str, bookmark: Bookmark, *, evidence: bool) -> Found:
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
        """Yield patterns for a server's tools that opencode denies or asks about, for any agent.

        Within a table of rules, the last one that matches wins.
        """
        from carnet.clients.server_rules import patterns_after
        from carnet.model.capability import spelled_by_clients

        agents = [*(settings.get("agent") or {}).values(), *(settings.get("agents") or {}).values()]
        for scope in (settings, *agents):
            for rules in _permission_tables(scope):
                denied: list[str] = []
                for rule, says in rules:
                    tools = patterns_after(f"{spelled_by_clients(server)}_", rule)
                    verdicts = says.values() if isinstance(says, dict) else [says]
                    if any(verdict in (False, "deny", "ask") for verdict in verdicts):
                        denied += tools
                    elif "*" in tools:
                        denied = []
                yield from denied


def _permission_tables(scope: Json) -> Iterator[Iterable[tuple[str, object]]]:
    """Each table of (tool pattern, verdict) rules in the settings of opencode or of an agent."""
    for table in (scope.get("tools"), scope.get("permission")):
        yield ({"*": table} if isinstance(table, str) else table or {}).items()
    # In opencode 2's list, an "allow" for only some resources lifts no earlier denial.
    yield [
        (rule["action"], rule["effect"])
        for rule in listed(scope.get("permissions"))
        if rule["effect"] != "allow" or rule.get("resource", "*") == "*"
    ]


def _create_views(database: sqlite3.Connection, tables: set[str]) -> None:
    """Create the temporary views `sessions` and `messages`, over the tables of both versions.

    An upgrade copies opencode 1's rows under the same ids, and keeps them. The copy of a session
    is the current one. A message is read from its original, since the copy's text may differ.
    """
    columns = [column for _, column, *_ in database.execute("PRAGMA table_info(session)")]
    sessions = _SESSIONS_OF_1.format(revert="revert" if "revert" in columns else "NULL")
    messages = _MESSAGES_OF_1
    if {"session_v2", "session", "message"} <= tables:
        sessions += f" WHERE id NOT IN (SELECT id FROM session_v2) UNION ALL {_SESSIONS_OF_2}"
        messages += f" UNION ALL {_MESSAGES_OF_2} WHERE id NOT IN (SELECT id FROM message)"
    elif "session_v2" in tables:
        sessions, messages = _SESSIONS_OF_2, _MESSAGES_OF_2
    database.execute(f"CREATE TEMP VIEW sessions AS {sessions}")
    database.execute(f"CREATE TEMP VIEW messages AS {messages}")


def _turns(file: str, database: sqlite3.Connection, bookmark: Bookmark, evidence: bool) -> Found:
    from carnet.clients.transcripts.reading import Bookmark, Reading, parsed
    from carnet.model.results import Remark

    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    _create_views(database, tables)
    latest, reverts = bookmark.offset, dict(_reverts(database))
    # Where an undo was redone or moved, read again the messages that it had hidden.
    redone = [since for id, since in bookmark.reverts.items() if reverts.get(id) != since]
    rows = database.execute(_CHANGED_MESSAGES, (min([latest - _OVERLAP_MILLISECONDS, *redone]),))
    for session, since in reverts.items():
        if bookmark.reverts.get(session) != since:
            yield _taken_back(session, since, math.inf)
    for id, session, cwd, created, updated, kind, data, parent, is_copy in rows:
        if isinstance(message := parsed(str(data)), str):
            yield Remark(path=f"{file}#{session}", reason=message)
            continue
        role, updated = kind or message.get("role"), updated if isinstance(updated, int) else 0
        is_recent = time.time() * 1000 - updated < _ABANDONED_MILLISECONDS
        is_under_way = at(message, "time", "created") and not at(message, "time", "completed")
        is_summary = message.get("summary") is True
        if role in ("assistant", "shell") and (is_summary or (is_under_way and is_recent)):
            continue
        latest = max(latest, updated)
        is_dated = isinstance(created, int | float)
        is_undone = is_dated and created >= reverts.get(session, math.inf)
        if role == "user" and is_dated and bookmark.offset and parent is None:
            # The next prompt after an undo deletes the undone messages, which leaves only a gap.
            [(previous,)] = database.execute(_PREVIOUS, (session, created, id))
            yield _taken_back(session, (previous or 0) + 0.5, created - 0.5)
        # Like a subagent's messages, undone and copied ones give only secrets and visited folders.
        own = Bookmark(delegated=parent is not None or is_undone or bool(is_copy))
        reading = Reading(file, own, evidence=evidence)
        reading.in_session(f"opencode session {parent or session}", cwd)
        reading.at_row("opencode", created, id)
        reading.locator = f"#{session}"
        query = _PARTS_OF_2 if kind else _PARTS_OF_1
        stored = database.execute(query, (id,)) if not kind or "session_part" in tables else ()
        parts = [parsed(str(text)) for (text,) in stored]
        # opencode 2 keeps a message's parts in a table or in the message.
        for part in parts or (_inline_parts(kind, message) if kind else ()):
            if isinstance(part, str):
                yield Remark(path=f"{file}#{session}", reason=part)
            else:
                _read_part(part, role == "user", reading)
                yield from reading.found_in(part)
    bookmark.offset, bookmark.reverts = latest, reverts


def _inline_parts(kind: str, message: Json) -> list[Json]:
    """Convert an opencode 2 message with inline content to a list of text and tool-call parts."""
    match kind:
        case "assistant":
            return [part for part in listed(message.get("content")) if isinstance(part, dict)]
        case "user":
            return [message | {"type": "text"}]
        case "shell":
            state = {"input": message, "output": at(message, "output", "output")}
            return [{"type": "tool", "name": kind, "state": state | {"metadata": message}}]
        case "location-switched":
            # The session has only its last folder, and an earlier one may be excluded.
            state = {"input": at(message, "previous", "location")}
            return [{"type": "tool", "name": "move", "state": state}]
    return [message]


def _reverts(database: sqlite3.Connection) -> Iterator[tuple[str, int]]:
    """Yield (session id, time of the first undone message) for each undo that can be redone."""
    for session, text in database.execute("SELECT id, revert FROM sessions WHERE revert NOTNULL"):
        revert = unwrapped(text)
        first = (string(at(revert, "messageID")),)
        for (created,) in database.execute("SELECT time_created FROM messages WHERE id = ?", first):
            if isinstance(created, int):
                # An undo that begins at one of a message's parts keeps the message.
                yield session, created + bool(at(revert, "partID"))


def _taken_back(session: str, since: float, until: float) -> Rewind:
    """Build a `Rewind` that discards a session's messages between two times, in milliseconds."""
    from carnet.clients.transcripts.reading import Bookmark, Reading

    reading = Reading("", Bookmark())
    reading.in_session(f"opencode session {session}")
    return Rewind(reading.session, 0, 0, since / 1000, until / 1000, is_recorded=False)


def _read_part(part: Json, is_from_user: bool, reading: Reading) -> None:
    if part.get("type") == "text" and not (part.get("synthetic") or part.get("ignored")):
        (reading.user if is_from_user else reading.assistant)(part.get("text"))
    elif part.get("type") == "tool":
        id, tool = part.get("callID") or part.get("id"), part.get("tool") or part.get("name")
        _read_call(id, tool, part.get("state"), reading)


def _read_call(id: object, tool: object, state: object, reading: Reading) -> None:
    from carnet.clients.transcripts.reading import Answer

    output = at(state, "output") or at(state, "content")
    error = string(at(state, "error", "message") or at(state, "error"))
    reading.call(id, tool, at(state, "input"))
    reading.output(id, output)
    # The tools that one of opencode 2's scripts called.
    for call in listed(at(state, "metadata", "toolCalls")):
        reading.call(None, at(call, "tool"), at(call, "input"))
    if tool == "question":
        questions, given = at(state, "input", "questions"), at(state, "metadata", "answers")
        reading.answers(map(Answer, listed(questions), map(listed, listed(given))))
    elif _REFUSAL in error[:100]:
        reading.user(error.partition("with the following feedback: ")[2])
    elif at(state, "error", "type") == "permission.rejected":
        # In opencode 2 the message is the user's feedback, unless a rule denied the call.
        reading.user("" if error.startswith("Permission denied") else error)
    elif at(state, "status") == "error" or at(state, "metadata", "exit"):
        reading.failure(id, error or output)


CLIENT = Opencode("opencode")
