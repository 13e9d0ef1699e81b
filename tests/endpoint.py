"""An OpenAI-compatible endpoint on loopback that gives scripted replies."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from helpers import write

KEY = "model" + "-key-" + "0123456789"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        server.requests.append((self.path, self.headers["Authorization"], body))
        reply = server.replies.pop(0)
        reply = reply() if callable(reply) else reply
        status, data = (reply, KEY.encode()) if isinstance(reply, int) else (200, reply)
        status, data = reply if isinstance(reply, tuple) else (status, data)
        if not isinstance(data, bytes):
            content = data if isinstance(data, str) else json.dumps(data)
            data = json.dumps({"choices": [{"message": {"content": content}}]}).encode()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def configured_endpoint(home, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.replies = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.settings = f'[model]\nbase_url = "{url}"\nname = "tiny"\napi_key_env = "KEY"\n'
        write(home / "config.toml", server.settings)
        monkeypatch.setenv("KEY", KEY)
        try:
            yield server
        finally:
            server.shutdown()


def answering(server, judge=lambda work: {}):
    """A reply that answers the curator's batch with what `judge` makes of it."""

    def reply():
        work = json.loads(json.loads(server.requests[-1][2])["messages"][-1]["content"])
        return {"batch": work["batch"]} | judge(work)

    return reply
