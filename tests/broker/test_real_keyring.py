"""Secrets in GNOME's keyring, on a session bus of the test's own."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack

import pytest

from helpers import TRACKER, all_bytes, eventually, running, unavailable, write
from listeners import recording_server

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]

SECRET = "opens-" + "the-tracker-" + "4711"
# With no folder of services, the bus starts no keyring or prompt by itself.
BUS = """<busconfig>
  <type>session</type>
  <listen>unix:dir={folder}</listen>
  <policy context="default">
    <allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/>
  </policy>
</busconfig>"""


class Desktop:
    def __init__(self, stack, tmp_path):
        # Not under pytest's folder, whose path can be too long for a socket.
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        settings = write(tmp_path / "bus.xml", BUS.format(folder=folder))
        command = ("dbus-daemon", "--nofork", "--print-address", f"--config-file={settings}")
        said = stack.enter_context(running(*command)).stdout
        address = next(line for line in said if line.startswith("unix:")).strip()
        self.env = {"DBUS_SESSION_BUS_ADDRESS": address, "XDG_RUNTIME_DIR": folder}

        command = ("gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets")
        keyring = stack.enter_context(
            running(*command, stdin=subprocess.PIPE, env=os.environ | self.env)
        )
        keyring.stdin.write("made up")
        keyring.stdin.close()
        eventually(lambda: "/login" in self.call("ReadAlias", "string:default"))

    def call(self, method, argument):
        target = ("--dest=org.freedesktop.secrets", "/org/freedesktop/secrets")
        method = f"org.freedesktop.Secret.Service.{method}"
        return self.run("dbus-send", "--print-reply", *target, method, argument)

    def run(self, *command):
        env = os.environ | self.env
        return subprocess.run(command, env=env, capture_output=True, text=True).stdout

    def kept(self):
        return self.run("secret-tool", "lookup", "username", "TRACKER_TOKEN@default")


@pytest.fixture
def desktop(tmp_path, monkeypatch):
    tools = ("gnome-keyring-daemon", "dbus-daemon", "dbus-send", "secret-tool")
    if not all(map(shutil.which, tools)):
        unavailable("KEYRING", "needs gnome-keyring, dbus and libsecret-tools")
    monkeypatch.delenv("PYTHON_KEYRING_BACKEND", raising=False)
    # So that whoever is not given the desktop's bus finds none, and never the developer's.
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", f"unix:path={tmp_path}/none")
    with ExitStack() as stack:
        yield Desktop(stack, tmp_path)


@pytest.mark.parametrize("through_the_daemon", [False, True])
def test_a_secret_is_kept_sent_and_removed(desktop, cli, home, tmp_path, through_the_daemon):
    invoke = ("invoke", "tracker", "search_issues", "--param", "query=crash")
    with recording_server() as tracker:
        text = TRACKER.replace("http://127.0.0.1:1", tracker.url)
        cli("capabilities", "add", write(tmp_path / "tracker.md", text))
        cli("approve", "tracker", "--yes")
        if through_the_daemon:
            # Which has no bus itself, and has to use each caller's.
            cli("daemon", "start")
        cli("secret", "set", "TRACKER_TOKEN", input=SECRET.encode(), env=desktop.env)
        assert desktop.kept() == SECRET
        assert SECRET not in cli(*invoke, env=desktop.env)
        assert cli.json(*invoke, code=1)["error"]["code"] == "secrets_locked"
        assert tracker.heard == [SECRET]
    assert list(home.parent.glob(".local/share/keyrings/*.keyring"))
    assert SECRET.encode() not in all_bytes(home.parent)

    cli("secret", "remove", "TRACKER_TOKEN", env=desktop.env)
    assert desktop.kept() == ""


def test_a_locked_keyring_is_told_and_keeps_nothing_elsewhere(desktop, cli, home):
    assert "login" in desktop.call(
        "Lock", "array:objpath:/org/freedesktop/secrets/collection/login"
    )
    said = cli.json("secret", "set", "A_TOKEN", input=SECRET.encode(), env=desktop.env, code=1)
    assert said["error"]["code"] == "secrets_locked"
    assert "A_TOKEN" not in cli("secret", "list", env=desktop.env)
    assert SECRET.encode() not in all_bytes(home.parent)
