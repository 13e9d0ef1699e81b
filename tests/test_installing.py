"""What an installation needs. `.ci/run` installs Carnet for real."""

import ast
import os
import socketserver
import sys
import threading
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def test_every_library_that_is_imported_is_declared():
    required = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["hub"]]
    declared = {canonicalize_name(Requirement(line).name) for line in required}
    imported = set()
    for file in (ROOT / "src/carnet").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    # pywin32 is installed only on Windows.
    providers = {name: ["pywin32"] for name in ("pywintypes", "win32con", "win32job")}
    providers |= packages_distributions()
    for module in imported - sys.stdlib_module_names - {"carnet"}:
        assert declared & set(map(canonicalize_name, providers[module])), module


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "socks"])
def test_the_model_is_asked_for_through_a_socks_proxy(cli, tmp_path, monkeypatch, scheme):
    asked = []

    class Proxy(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(64)
            self.request.sendall(b"\x05\x00")
            asked.append(self.request.recv(512))
            # "Not allowed", so nothing goes any further.
            self.request.sendall(b"\x05\x02\x00\x01" + bytes(6))

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socketserver.TCPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        variables = {
            "ALL_PROXY": f"{scheme}://127.0.0.1:{proxy.server_address[1]}",
            "HF_HOME": tmp_path / "models",
            "HF_ENDPOINT": "https://models.invalid",
        }
        cli("embedding", "small", env=variables, code=1)
        proxy.shutdown()
    assert b"models.invalid" in asked[0]
