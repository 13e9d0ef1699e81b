"""The rows of the clients that keep a transcript as JSON lines. No two have a shape in common."""

import re
from typing import Any

from carnet.domain.tool_calls import texts_in, unwrapped
from carnet.features.projects.repository import remote_identity
from carnet.features.transcripts.folders import cursor_folder, gemini_folder
from carnet.features.transcripts.reading import Reading, texts_of
from carnet.features.transcripts.records import at, listed, string

Row = dict[str, Any]

_NOT_SAID = ("isSidechain", "isMeta", "isCompactSummary", "isApiErrorMessage")
_REFUSAL = "The user doesn't want to"
_EXIT = re.compile(r"^(?:Process exited with code|Exit code:|Exit Code:) -?[1-9]", re.MULTILINE)
_QUERY = re.compile(r"<user_query>(.*)</user_query>", re.DOTALL)


def read_row(row: Row, reading: Reading) -> None:
    if "message" in row and "type" not in row:
        _cursor(row, reading)
    elif "message" in row or "attachment" in row:
        _claude_code(row, reading)
    elif "payload" in row:
        _codex(row, reading)
    elif "data" in row:
        _copilot(row, reading)
    elif "projectHash" in row or row.get("type") in ("user", "gemini"):
        gemini(row, reading)


def _claude_code(row: Row, reading: Reading) -> None:
    # A subagent has its own file, whose outputs are evidence for the session that started it.
    if any(map(row.get, _NOT_SAID)) and not reading.bookmark.delegated:
        return
    reading.at_row("claude-code", row.get("timestamp"), row.get("uuid"))
    reading.in_session(row.get("sessionId"), row.get("cwd"))
    kind, content = row.get("type"), at(row, "message", "content")
    if kind == "assistant":
        _reply_in_blocks(content, reading)
    elif kind == "user":
        results = [block for block in listed(content) if at(block, "type") == "tool_result"]
        for result in results:
            reading.output(result.get("tool_use_id"), result.get("content"))
            if result.get("is_error"):
                _claude_code_s_failure(result, reading)
        if not (results or row.get("toolUseResult")) and _is_human(row):
            reading.user(content)
    elif at(row, "attachment", "type") == "queued_command":
        # Typed while the agent was at work. Notices of finished tasks come the same way.
        queued = row["attachment"]
        if queued.get("commandMode") in ("prompt", None) and _is_human(queued) and _is_human(row):
            reading.user(None if queued.get("isMeta") else queued.get("prompt"))


def _is_human(row: Row) -> bool:
    return (at(row, "origin", "kind") or "human") == "human"


def _reply_in_blocks(content: object, reading: Reading) -> None:
    reading.assistant(content)
    for block in listed(content):
        if at(block, "type") == "tool_use":
            reading.call(block.get("id"), block.get("name"), block.get("input"))


def _claude_code_s_failure(result: Row, reading: Reading) -> None:
    text = "\n".join(texts_of(result.get("content")))
    if text.startswith(_REFUSAL):
        reading.user(text.partition("the user said:")[2].partition("\n\nNote: The user")[0])
    else:
        reading.failure(result.get("tool_use_id"), text)


def _cursor(row: Row, reading: Reading) -> None:
    reading.at_row("cursor", row.get("timestamp"))
    if not (reading.bookmark.session or reading.bookmark.cwd):
        reading.in_session(None, cursor_folder(reading.file))
    content = at(row, "message", "content")
    if row.get("role") == "assistant":
        _reply_in_blocks(content, reading)
    elif row.get("role") == "user":
        text = "\n".join(texts_of(content))
        start = max(text.find("<user_query>"), 0)
        query = _QUERY.match(text, start)
        reading.user(query[1] if query else "" if text.lstrip().startswith("<") else text)


def _codex(row: Row, reading: Reading) -> None:
    payload = row["payload"]
    reading.at_row("codex", row.get("timestamp"), at(payload, "call_id"))
    match row.get("type"), payload:
        case "session_meta", dict():
            # A fork repeats the session that it came from, opening and all, and goes on with it.
            id = payload.get("forked_from_id") or reading.bookmark.session_id or payload.get("id")
            reading.in_session(id, payload.get("cwd"))
            url = string(at(payload, "git", "repository_url"))
            reading.bookmark.remote = remote_identity(url) or ""
            if at(payload, "source", "subagent") or payload.get("thread_source") == "subagent":
                reading.bookmark.delegated = True
        case "turn_context", {"cwd": cwd}:
            if cwd != reading.bookmark.cwd:
                reading.bookmark.remote = ""
            reading.in_session(None, cwd)
        case "response_item", {"role": "user" | "assistant" as role, "content": content}:
            kinds = at(payload, "internal_chat_message_metadata_passthrough", "content_item_kinds")
            if role == "user" and len(listed(kinds)) == len(listed(content)) > 0:
                pairs = zip(kinds, content, strict=True)
                content = [b for kind, b in pairs if string(kind).startswith(("user.", "unknown"))]
            _codex_message(role, content, reading)
        case "event_msg", {"type": "user_message" | "agent_message" as kind, "message": content}:
            _codex_message(kind, content, reading)
        case "event_msg", {"item": {"type": "UserMessage" | "AgentMessage" as kind} as item}:
            _codex_message(kind, item.get("content"), reading)
        case "event_msg", {"item": {"type": "CommandExecution"} as item}:
            command = " ".join(texts_of(item.get("command")))
            reading.output(item.get("id"), item.get("aggregated_output"), command)
        case "response_item", {"type": "function_call" | "custom_tool_call" | "local_shell_call"}:
            tool = string(payload.get("namespace")) + string(payload.get("name"))
            arguments = payload.get("arguments") or payload.get("input") or payload.get("action")
            reading.call(payload.get("call_id"), tool, arguments)
        case "response_item", {"output": output}:
            result = unwrapped(output) if string(output).startswith('{"output"') else output
            text = "\n".join(texts_of(at(result, "output") or result))
            reading.output(payload.get("call_id"), text)
            if at(result, "metadata", "exit_code") or _EXIT.search(text[:200]):
                reading.failure(payload.get("call_id"), text)


def _codex_message(role: str, content: object, reading: Reading) -> None:
    """Each is recorded as an item and as an event, one after the other."""
    turns, last = len(reading.turns), reading.bookmark.recent[-1:]
    (reading.user if role.lower().startswith("user") else reading.assistant)(content)
    for turn in reading.turns[turns:]:
        reading.bookmark.recent = last
        if not reading.is_new(f"{turn.kind} {' '.join(turn.text.split())}"):
            reading.turns.pop()


def _copilot(row: Row, reading: Reading) -> None:
    data = row["data"]
    if row.get("agentId") or at(data, "parentToolCallId") or not isinstance(data, dict):
        return
    reading.at_row("copilot", row.get("timestamp"), row.get("id"))
    match row.get("type"):
        case "session.start":
            reading.in_session(data.get("sessionId"), at(data, "context", "cwd"))
        case "user.message" if not (data.get("source") or data.get("agentId")):
            reading.user(data.get("content"))
        case "assistant.message":
            reading.assistant(data.get("content"))
        case "tool.execution_start":
            reading.call(data.get("toolCallId"), data.get("toolName"), data.get("arguments"))
        case "tool.execution_complete" if data.get("success") is False:
            reading.failure(data.get("toolCallId"), at(data, "error", "message"))
        case "tool.execution_complete":
            reading.output(data.get("toolCallId"), at(data, "result", "content"))
            if at(data, "shellExecution", "exitCode"):
                reading.failure(data.get("toolCallId"), at(data, "result", "content"))


def gemini(row: Row, reading: Reading) -> None:
    """A message is written again, whole, whenever one of its calls moves on."""
    id = string(row.get("id"))
    reading.at_row("gemini", row.get("timestamp"), id)
    if "projectHash" in row or not reading.bookmark.session:
        reading.in_session(row.get("sessionId"), gemini_folder(reading.file))
        reading.bookmark.delegated |= row.get("kind") == "subagent"
    if row.get("type") == "user":
        reading.user(row.get("content"))
    elif row.get("type") == "gemini":
        if (content := row.get("content")) and reading.is_new(f"{id} {content}"):
            reading.assistant(content)
        for call in listed(row.get("toolCalls")):
            status, call_id = at(call, "status"), at(call, "id")
            if status in ("success", "error") and reading.is_new(f"{id} {call_id}"):
                reading.call(call_id, call.get("name"), call.get("args"))
                responses = [
                    at(r, "functionResponse", "response") for r in listed(call.get("result"))
                ]
                output = "\n".join(texts_in(responses))
                reading.output(call_id, output)
                if status == "error" or (at(call, "args", "command") and _EXIT.search(output)):
                    reading.failure(call_id, output)
