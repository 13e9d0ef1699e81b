"""Most tests share one hub, each with users and teams of its own."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hubs import Folder


class _Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.heard.append(self.headers["Authorization"])
        body = json.dumps(
            {"you_sent": self.headers["Authorization"], "pad": "x" * 3000 * ("big" in self.path)}
        )
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def tracker():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Echo) as server:
        server.heard, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def hub(tmp_path_factory, tracker):
    settings = f"""
        private_origins = ["{tracker.url}"]
        push_megabytes = 2
        vault_megabytes = 3
        requests_per_minute = 100000
        [policy]
        shared_writes = "store"
    """
    with Folder(tmp_path_factory.mktemp("hub")).init(settings).served() as running:
        yield running
    assert " in carnet" not in (log := running.folder.log.read_text())
    assert "ERROR" not in log, log


@pytest.fixture
def owner(hub):
    return hub.stranger("owner")


@pytest.fixture
def team(owner):
    return owner.new_team()
