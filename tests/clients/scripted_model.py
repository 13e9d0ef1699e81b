"""A stand-in for four model APIs. It makes the tool calls that it is given, then says "Done"."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Own(str):
    """The name of one of the client's own tools, or any that is to be called as it is."""


def _named(tool, prefix):
    return tool if isinstance(tool, Own) else f"{prefix}{tool}"


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self, calls=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = list(calls)
        self.requests = []
        """Only those that offer tools: the others ask for a title and the like."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


def _anthropic(id, tool, arguments):
    if tool:
        block = {"type": "tool_use", "id": id, "name": _named(tool, "mcp__carnet__"), "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done"}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{id}", "role": "assistant", "model": "m", "content": [], "usage": usage}
    stop = {"stop_reason": "tool_use" if tool else "end_turn"}
    return [
        {"type": "message_start", "message": {"type": "message"} | message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses(id, tool, arguments):
    if tool:
        item = {"type": "function_call", "call_id": id, "name": str(tool)}
        item |= {} if isinstance(tool, Own) else {"namespace": "mcp__carnet"}
        item["arguments"] = json.dumps(arguments)
    else:
        content = [{"type": "output_text", "text": "Done"}]
        item = {"type": "message", "role": "assistant", "id": id, "content": content}
    return [
        {"type": "response.created", "response": {"id": id}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": id}},
    ]


def _chat(id, tool, arguments):
    function = {"name": _named(tool, "carnet_"), "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": id, "type": "function", "function": function}
    delta = {"tool_calls": [call]} if tool else {"content": "Done"}
    reason = "tool_calls" if tool else "stop"
    return [{"id": id, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}]


def _gemini(id, tool, arguments):
    call = {"functionCall": {"name": _named(tool, "mcp_carnet_"), "args": arguments}}
    content = {"role": "model", "parts": [call if tool else {"text": "Done"}]}
    return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


_APIS = {
    "/v1/messages": _anthropic,
    "/v1/responses": _responses,
    "/v1/chat/completions": _chat,
    ":streamGenerateContent": _gemini,
}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        api = next((api for ending, api in _APIS.items() if path.endswith(ending)), None)
        if not api:
            self.send_error(404)
            return
        model, call = self.server, (None, None)
        if body.get("tools"):
            model.requests.append(body)
            call = model.calls.pop(0) if model.calls else call
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in api(f"call_{len(model.requests)}", *call):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        if api is _chat:
            self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass
