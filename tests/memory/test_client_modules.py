"""What must hold of every module that describes a client."""

import subprocess
import sys

import pytest

from carnet.clients.registry import all_clients, client_of


def test_a_client_in_an_editor_s_terminal_is_not_taken_for_the_editor():
    for editor in ("ANTIGRAVITY_AGENT", "CLINE_ACTIVE", "CURSOR_AGENT"):
        assert client_of({editor: "1", "GEMINI_CLI": "1"}, has_terminal=True) == "gemini"


@pytest.mark.parametrize(
    ("row", "writer"),
    [
        ({"type": "user", "message": {}, "data": {}}, "claude-code"),
        ({"role": "user", "message": {}}, "cursor"),
        ({"type": "event_msg", "payload": {}}, "codex"),
        ({"type": "user.message", "data": {}}, "copilot"),
        ({"type": "user", "content": "Hello"}, "gemini"),
    ],
)
def test_one_client_claims_each_row(row, writer):
    assert [client.name for client in all_clients() if client.wrote_row(row)] == [writer]


def test_finding_the_clients_imports_nothing_heavy():
    script = "import sys, carnet.clients.registry as r; r.all_clients(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "carnet.clients.known.zed" in loaded
    assert loaded.isdisjoint({"dataclasses", "sqlite3", "tomlkit", "yaml", "urllib.request"})
