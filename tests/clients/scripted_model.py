"""A stand-in for four model APIs. It makes the tool calls that it is given, then says "Done".

Like a real model, it can call only the tools that a request offers.
"""

import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SUMMARY = "What the earlier turns came to"
ANSWER_TOOL = "StructuredOutput"
"""The tool through which Claude Code takes an answer that has a schema."""
FULL = object()
"""In a list of calls: the model reports a full context with the next, so the client compacts."""

_FULL_TOKENS = 2_000_000
# Gemini compresses at half of its window, and gives up beyond the whole.
_FULL_GEMINI_TOKENS = 700_000


class Own(str):
    """The name of one of the client's own tools. A plain string names one of Carnet's."""


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self, calls=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = list(calls)
        self.requests = []
        """Only those that offer tools: the others ask for a title, a summary and the like."""
        self.answer = None
        """A function from a request to the text of its reply, in place of calls and "Done"."""
        self.refusal = None
        """An HTTP status and an error, with which to answer every request."""
        self.authorization = None
        """That header of the latest request."""
        self._is_full = False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def reply_to(self, request):
        tools = offered_tools(request)
        if self.answer:
            self.requests.append(request)
            reply = _Reply(f"answer_{len(self.requests)}", self.answer(request), tokens=700)
            if ANSWER_TOOL in tools and reply.text.startswith("{"):
                reply.tool, reply.arguments = ANSWER_TOOL, json.loads(reply.text)
            return reply
        if self._is_full and (not tools or _asks_for_summary(request)):
            # opencode 2 insists on one of its template's headings.
            return _Reply("summary", f"## Objective\n- {SUMMARY}")
        if "complexity_score" in json.dumps(request.get("generationConfig")):
            # Gemini's default is to ask a model which model should answer.
            return _Reply("route", json.dumps({"complexity_reasoning": "", "complexity_score": 90}))
        # At a terminal, Codex offers a tool even when it asks for a title.
        if not tools or "Do not answer the request" in json.dumps(request.get("input", [])[-1:]):
            return _Reply("aside")
        self.requests.append(request)
        reply = _Reply(f"call_{len(self.requests)}")
        if self.calls and self.calls[0] is FULL:
            self.calls.pop(0)
            self._is_full, reply.tokens = True, _FULL_TOKENS
        if self.calls:
            tool, reply.arguments = self.calls.pop(0)
            reply.tool = tool if isinstance(tool, Own) else carnet_tools(request).get(tool)
            reply.is_script = "exec" in tools
        return reply


def _asks_for_summary(request):
    messages = request.get("messages") or request.get("input") or request["contents"]
    return SUMMARY not in json.dumps(messages) and "summar" in json.dumps(messages[-1])


def offered_tools(request):
    """The names of the tools that a model sees in a request, without searching for more."""
    # For most of its models, Codex lists the tools in the input.
    lists = [item for item in request.get("input", []) if item.get("type") == "additional_tools"]
    return [name for part in [request, *lists] for name in _names(part.get("tools") or [])]


def carnet_tools(request):
    """The client's name for each of Carnet's tools that a request offers, by Carnet's name."""
    found = (re.fullmatch(r".*carnet(?:-memory)?[-_]+(\w+)", n) for n in offered_tools(request))
    return {name[1]: name[0] for name in found if name}


def _names(tools, prefix=""):
    for tool in tools:
        name = tool.get("function", tool).get("name", "")
        if members := tool.get("tools") or tool.get("functionDeclarations"):
            yield from _names(members, f"{name}__" if name.startswith("mcp__") else "")
        elif name and not tool.get("defer_loading"):
            yield prefix + name
        if name == "exec":
            # Codex declares here the tools that a script can call.
            yield from re.findall(r"declare const tools: \{ (\w+)", tool["description"])


@dataclass
class _Reply:
    id: str
    text: str = "Done"
    tool: str | None = None
    arguments: object = None
    is_script: bool = False
    """Whether the tool is called from JavaScript, as in Codex's code mode."""
    tokens: int = 1


def _anthropic(reply):
    if reply.tool:
        block = {"type": "tool_use", "id": reply.id, "name": reply.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text}
    usage = {"input_tokens": reply.tokens, "output_tokens": 1}
    message = {"id": f"msg_{reply.id}", "role": "assistant", "model": "m", "content": []}
    stop = {"stop_reason": "tool_use" if reply.tool else "end_turn"}
    return [
        {"type": "message_start", "message": {"type": "message", "usage": usage} | message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses(reply):
    arguments = json.dumps(reply.arguments)
    if not reply.tool:
        content = [{"type": "output_text", "text": reply.text}]
        item = {"type": "message", "role": "assistant", "id": reply.id, "content": content}
    elif reply.is_script:
        script = f"text(await tools.{reply.tool}({arguments}))"
        item = {"type": "custom_tool_call", "call_id": reply.id, "name": "exec", "input": script}
    else:
        namespace, _, name = reply.tool.rpartition("__")
        item = {"type": "function_call", "call_id": reply.id, "name": name, "arguments": arguments}
        item |= {"namespace": namespace} if namespace else {}
    usage = {"input_tokens": reply.tokens, "output_tokens": 1, "total_tokens": reply.tokens + 1}
    return [
        {"type": "response.created", "response": {"id": reply.id}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": reply.id, "usage": usage}},
    ]


def _chat(reply):
    function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
    call = {"index": 0, "id": reply.id, "type": "function", "function": function}
    delta = {"tool_calls": [call]} if reply.tool else {"content": reply.text}
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if reply.tool else "stop"}
    usage = {"prompt_tokens": reply.tokens, "completion_tokens": 1}
    usage["total_tokens"] = reply.tokens + 1
    return [{"id": reply.id, "choices": [choice], "usage": usage}]


def _gemini(reply):
    call = {"functionCall": {"name": reply.tool, "args": reply.arguments}}
    content = {"role": "model", "parts": [call if reply.tool else {"text": reply.text}]}
    tokens = min(reply.tokens, _FULL_GEMINI_TOKENS)
    usage = {"promptTokenCount": tokens, "totalTokenCount": tokens + 1}
    return [{"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage}]


_APIS = {
    "/v1/messages": _anthropic,
    "/v1/responses": _responses,
    "/v1/chat/completions": _chat,
    ":streamGenerateContent": _gemini,
}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        self.server.authorization = self.headers["Authorization"]
        if self.server.refusal:
            status, error = self.server.refusal
            self._send("application/json", json.dumps({"error": error}), status)
        elif path.endswith(":generateContent"):
            self._send("application/json", json.dumps(*_gemini(self.server.reply_to(request))))
        elif api := next((api for ending, api in _APIS.items() if path.endswith(ending)), None):
            events = "".join(map(_event, api(self.server.reply_to(request))))
            self._send("text/event-stream", events + ("data: [DONE]\n\n" if api is _chat else ""))
        else:
            self.send_error(404)

    def _send(self, kind, body, status=200):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def _event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"
