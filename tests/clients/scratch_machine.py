"""A scratch HOME in which the real clients run, with a scripted model and only loopback."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import termios
import time
from contextlib import suppress
from pathlib import Path
from select import select

import psutil
from scripted_model import Own

from helpers import git, write

PACKAGES = Path(os.environ.get("CLIENT_PACKAGES") or Path(__file__).parent / "node_modules")
PROGRAMS = {
    "claude-code": ("@anthropic-ai/claude-code-linux-*/claude", "-p"),
    "codex": (".bin/codex", "exec", "--dangerously-bypass-hook-trust"),
    "opencode": ("opencode-linux-*/bin/opencode", "run"),
    "opencode-2": ("@opencode/cli-linux-*/bin/opencode", "run"),
    "gemini": (".bin/gemini", "-p"),
    "copilot": ("@github/copilot-linux-*/copilot", "--allow-all-tools", "-p"),
}
"""No command names a model, so that each client behaves as it does with its default one."""
INTERACTIVE = {
    "claude-code": [],
    "codex": ["--dangerously-bypass-hook-trust"],
    "gemini": ["-i"],
    "copilot": ["--allow-all-tools", "-i"],
}
UNASKED = {
    "claude-code": ["--allowedTools=Read,Bash,Agent,Task"],
    "codex": ["--dangerously-bypass-approvals-and-sandbox"],
    "copilot": ["--allow-all-paths"],
    "gemini": ["--yolo"],
}
"""So that the scripted model may run the client's own tools, in a scratch clone."""
SWITCHES = [
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_AUTOUPDATER",
    "DISABLE_TELEMETRY",
    "OPENCODE_DISABLE_AUTOUPDATE",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS",
    "OPENCODE_DISABLE_LSP_DOWNLOAD",
    "OPENCODE_DISABLE_MODELS_FETCH",
]
CODEX_SETTINGS = """\
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_KEY"
wire_api = "responses"
"""
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False},
}


class Machine:
    """It has its own clone of the project, and `client` says which client it asks."""

    _copilot_model = None

    def __init__(self, folder, client, model, project):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "Use `make test-clients`."
        self.client = client
        self.clone = folder / "shop"
        folder.mkdir()
        git(folder, "clone", "-q", project, self.clone)
        git(self.clone, "remote", "set-url", "origin", "git@example.com:acme/shop.git")
        self.environment = dict.fromkeys(SWITCHES, "1") | {
            "HOME": str(folder),
            "PATH": f"{Path(shutil.which('node')).parent}:/usr/bin:/bin",
            "HF_HOME": os.environ["HF_HOME"],
            "CARNET_HOME": str(folder / "my memory"),
            "ANTHROPIC_BASE_URL": model.url,
            "GOOGLE_GEMINI_BASE_URL": model.url,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "COPILOT_OFFLINE": "true",
            "COPILOT_PROVIDER_BASE_URL": model.url,
            "COPILOT_PROVIDER_TYPE": "anthropic",
            # It unpacks itself, which would take longer than a test.
            "COPILOT_PKG_CACHE_HOME": str(PACKAGES / ".cache/copilot"),
            "npm_config_offline": "true",
            **dict.fromkeys(("ANTHROPIC_API_KEY", "GEMINI_API_KEY", "SCRIPTED_KEY"), "dummy"),
        }
        self.environment["COPILOT_MODEL"] = Machine._copilot_model or self._find_copilot_model()
        # opencode has no default provider that works offline. It picks the provider's model.
        provider = {"anthropic": {"options": {"baseURL": f"{model.url}/v1"}}}
        opencode = {"enabled_providers": ["anthropic"], "provider": provider}
        write(folder / ".config/opencode/opencode.json", json.dumps(opencode))
        write(folder / ".codex/config.toml", CODEX_SETTINGS.format(url=model.url))
        write(folder / ".gemini/settings.json", json.dumps(GEMINI_SETTINGS))

    def _find_copilot_model(self):
        """Offline, Copilot CLI must be told a model. Take the one that it lists first."""
        listing = self.run(program("copilot"), "help", "config")
        Machine._copilot_model = re.search(r'`model`.*\n\s*- "(.+)"', listing)[1]
        return Machine._copilot_model

    def run(self, *command):
        done = subprocess.run(
            command,
            cwd=self.clone,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=400,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def ask(self, prompt, *switches):
        arguments = list(PROGRAMS[self.client][1:])
        # The prompt is the value of `-p`, so nothing may come between them.
        place = len(arguments) - (arguments[-1] == "-p")
        arguments[place:place] = switches
        try:
            assert "Done" in self.run(program(self.client), *arguments, prompt)
        finally:
            if self.client == "opencode-2":
                self.run(program(self.client), "service", "stop")

    def converse(self, prompt, until):
        """Run the client at a terminal, as a person does, until a condition holds."""
        home, clone = Path(self.environment["HOME"]), str(self.clone)
        settings = json.loads(path.read_text()) if (path := home / ".claude.json").exists() else {}
        settings |= {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": ["dummy"]},
            "projects": {clone: {"hasTrustDialogAccepted": True}},
        }
        write(path, json.dumps(settings))
        with open(home / ".codex/config.toml", "a") as file:
            file.write(f'\n[projects."{clone}"]\ntrust_level = "trusted"\n')
        write(home / ".copilot/config.json", json.dumps({"trustedFolders": [clone]}))
        terminal, theirs = os.openpty()
        termios.tcsetwinsize(terminal, (40, 120))
        client = psutil.Popen(
            ["setsid", "--ctty", program(self.client), *INTERACTIVE[self.client], prompt],
            cwd=self.clone,
            env=self.environment | {"TERM": "xterm"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        )
        deadline = time.monotonic() + 90
        try:
            while not until() and time.monotonic() < deadline:
                shown = os.read(terminal, 65536) if select([terminal], [], [], 0.1)[0] else b""
                # Codex waits to be told where the cursor is.
                if b"\x1b[6n" in shown:
                    os.write(terminal, b"\x1b[1;1R")
        finally:
            for process in [*client.children(recursive=True), client]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            client.wait()
            os.close(terminal)
            os.close(theirs)


def name_in_carnet(client):
    return client.removesuffix("-2")


def program(client):
    return min(PACKAGES.glob(PROGRAMS[client][0]), key=lambda path: len(str(path)))


def shell(client, line):
    if client == "cline":
        return Own("run_commands"), {"commands": [line]}
    name, key = {
        "claude-code": ("Bash", "command"),
        "codex": ("exec_command", "cmd"),
        "gemini": ("run_shell_command", "command"),
        "opencode-2": ("shell", "command"),
    }.get(client, ("bash", "command"))
    return Own(name), {key: line} | ({} if client == "codex" else {"description": "A step"})


def reading(client, file):
    if client == "codex":
        return shell(client, f"sed -n 1,40p {shlex.quote(str(file))}")
    name, key = {
        "claude-code": ("Read", "file_path"),
        "gemini": ("read_file", "file_path"),
        "opencode": ("read", "filePath"),
        "opencode-2": ("read", "path"),
        "copilot": ("view", "path"),
    }[client]
    return Own(name), {key: str(file)}


def server_environments(home):
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if process.joinpath("cwd").resolve().is_relative_to(home) and (
                process.joinpath("cmdline").read_bytes().endswith(b"carnet\0mcp\0")
            ):
                pairs = process.joinpath("environ").read_text().split("\0")
                yield dict(pair.split("=", 1) for pair in pairs if "=" in pair)
