"""Sync as processes live it: over HTTP, in the background, and killed."""

import base64
import os
import random
import signal
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

import pytest

from carnet.runtime import sync_schedule
from carnet.sync.remote import Remote
from helpers import (
    CARNET,
    agent,
    all_bytes,
    call,
    eventually,
    git,
    refused,
    texts,
    with_store,
    write,
    write_lines,
)
from machines import Machine, bare_remote, converge, objects
from small_disk import small_disk

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]

PASSWORD = "open" + "sesame7"
AUTOMATIC = {"CARNET_AUTO_SYNC": "1"}


@pytest.fixture
def remote(tmp_path):
    return bare_remote(tmp_path / "remote.git")


class GitOverHttp(BaseHTTPRequestHandler):
    """Git's own `http-backend`, behind a password."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if (
            self.headers.get("Authorization")
            != "Basic " + base64.b64encode(f"dev:{PASSWORD}".encode()).decode()
        ):
            self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
            return
        path, _, query = self.path.partition("?")
        environment = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": self.server.root,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "dev",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], input=body, env=environment, capture_output=True
        )
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + done.stdout)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def url(remote, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), GitOverHttp) as server:
        server.root = str(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/remote.git"
        server.shutdown()


def test_over_http_with_a_credential_helper_and_hostile_settings(cli, url, tmp_path):
    hooks = tmp_path / "hooks"
    for name in ("pre-push", "reference-transaction", "post-checkout"):
        write(hooks / name, "#!/bin/sh\nexit 1\n").chmod(0o755)
    write(Path.home() / ".git-credentials", url.replace("://", f"://dev:{PASSWORD}@") + "\n")
    write(
        Path.home() / ".gitconfig",
        "[credential]\nhelper = store\n[commit]\ngpgSign = true\n[push]\ngpgSign = true\n"
        f"[gpg]\nprogram = false\n[core]\nautocrlf = true\nhooksPath = {hooks}\n"
        "[user]\nuseConfigOnly = true\n[init]\ndefaultBranch = trunk\n[pull]\nrebase = true\n",
    )
    homes = [{"CARNET_HOME": tmp_path / name, "GIT_DIR": tmp_path / "nowhere"} for name in "ab"]
    for n, env in enumerate(homes):
        cli("remember", f"Fact {n}\nin two lines", env=env)
        assert "in sync" in cli("sync", "--remote", url, env=env)
    cli("sync", env=homes[0])
    assert len(cli.json("list", env=homes[0])["memories"]) == 2
    assert not any(b"\r" in file.read_bytes() for file in (tmp_path / "a/vault").rglob("*.md"))


def test_credentials_in_a_url_are_never_shown_or_committed(cli, url, remote, home, vault):
    cli("remember", "A fact")
    said = cli.run("sync", "--remote", url, code=1).stderr
    said += cli.run("sync", "--remote", url.replace("://", f"://dev:{PASSWORD}x@"), code=1).stderr
    assert said.count("credentials") == 2
    said += cli("sync", "--remote", url.replace("://", f"://dev:{PASSWORD}@"))
    said += cli("sync", "--status", "--json") + cli("vault", "list") + cli("doctor")
    assert url in said
    stored = (
        objects(vault) + objects(remote) + all_bytes(home / "state") + all_bytes(home / "cache")
    )
    assert PASSWORD.encode() not in said.encode() + stored


def test_a_command_s_write_goes_out_by_itself(cli, remote):
    cli("sync", "--remote", remote)
    cli("remember", "Zanzibar", env=AUTOMATIC)
    eventually(lambda: b"Zanzibar" in objects(remote, reachable=True))


@pytest.mark.anyio
async def test_a_server_pulls_as_it_starts_and_pushes_by_itself(cli, remote, tmp_path):
    cli("sync", "--remote", remote)
    with Machine(tmp_path / "other") as other:
        other.remember("Herons nest here")
        other.sync(remote=remote)
    async with agent(env=AUTOMATIC) as client:
        deadline = time.monotonic() + 60
        while "Herons nest" not in await call(client, "recall", query="herons"):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        await call(client, "remember", text="While running")
        eventually(lambda: b"While running" in objects(remote, reachable=True))
        await call(client, "remember", text="At the last moment")
    eventually(lambda: b"At the last moment" in objects(remote, reachable=True))


def test_one_attempt_serves_every_process_that_wrote_before_it(remote, tmp_path, monkeypatch):
    monkeypatch.setenv("CARNET_AUTO_SYNC", "1")
    with Machine(tmp_path / "desk") as desk:
        server = sync_schedule.Schedule()
        server.note_caller(os.environ)

        def starts_one():
            with patch.object(sync_schedule, "start_detached") as start:
                with_store(desk, lambda store: server.tick(store, last_chance=True))
            return start.called

        server.want()
        desk.sync(remote=remote)
        assert not starts_one()
        server.want()
        assert starts_one()
        assert not starts_one()


def test_a_full_disk_loses_nothing_and_is_named_as_the_cause(cli, remote, tmp_path):
    with small_disk(tmp_path / "disk") as disk, Machine(tmp_path / "desk") as desk:
        env = {"CARNET_HOME": disk.path / "home"}
        cli("sync", "--remote", remote, env=env)
        desk.sync(remote=remote)
        noise = random.Random(0).randbytes(50_000).hex(" ")
        write(desk.vault / "noise.md", noise)
        desk.sync()

        cli("remember", "Acknowledged", env=env)
        disk.leave(0)
        assert cli.json("remember", "Refused", env=env, code=1)["error"]["code"] == "storage"
        assert "Acknowledged" in cli("recall", "acknowledged", env=env)
        disk.leave(64)
        error = cli.json("sync", env=env, code=1)["error"]
        assert (error["code"], "free space" in error["message"]) == ("storage", True)
        # Room for the file, and not for all of the index and the commit.
        disk.leave(96)
        cli("remember", "Acknowledged too", env=env)

        disk.empty()
        cli("sync", env=env)
        desk.sync()
        assert sorted(texts(desk.list()), key=len) == ["Acknowledged", "Acknowledged too", noise]


def test_a_remote_that_hangs_holds_up_nothing(cli, remote, vault, tmp_path):
    cli("sync", "--remote", remote)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        git(vault, "config", "remote.origin.url", f"http://127.0.0.1:{silent.getsockname()[1]}/x")
        cli("remember", "First", env=AUTOMATIC)
        silent.settimeout(60)
        with silent.accept()[0] as waiting:
            cli("remember", "Second")
            assert len(cli.json("list")["memories"]) == 2
            # The attempt is still waiting for its answer, so the commands did not wait for it.
            assert waiting.recv(4096).startswith(b"GET")
            waiting.setblocking(False)
            with pytest.raises(BlockingIOError):
                waiting.recv(1)
            with Machine(vault.parent) as here, refused("remote", "did not answer"):
                with_store(here, lambda store: Remote(store.vault("personal"), timeout=0.1).fetch())


def kill_during(command, home, calls, tmp_path):
    """Run a command, and kill it with all of its children in the course of its nth call to git."""
    counter, real = tmp_path / "calls", subprocess.check_output(["which", "git"], text=True).strip()
    write(counter, "")
    script = (
        f'#!/bin/sh\necho >> {counter}\nif [ "$(wc -l < {counter})" = {calls[0]} ]; then\n'
        f'  (sleep {calls[1]}; kill -9 -$PPID $$) >/dev/null 2>&1 &\nfi\nexec {real} "$@"\n'
    )
    write(tmp_path / "bin/git", script).chmod(0o755)
    environment = os.environ | {
        "CARNET_HOME": str(home),
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
    }
    done = subprocess.run(
        [*CARNET, *command], env=environment, start_new_session=True, capture_output=True
    )
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return done.returncode != 0


@pytest.mark.parametrize("purging", [False, True])
def test_a_kill_at_any_point_of_a_sync_loses_nothing(remote, tmp_path, purging):
    rounds, chance = int(os.environ.get("KILL_ROUNDS", 5)), random.Random(purging)
    with Machine(tmp_path / "desk") as desk, Machine(tmp_path / "laptop") as laptop:
        for machine in (desk, laptop):
            machine.sync(remote=remote)
        expected, kills = set(), 0
        for n in range(rounds):
            doomed = desk.remember(f"Zanzibar{n}").id
            converge(desk, laptop)
            (desk.purge if purging else desk.forget)(doomed)
            batch = [f"Desk{n}x{m}" for m in range(40)]
            desk.import_path(write_lines(tmp_path / "batch.jsonl", ({"text": t} for t in batch)))
            desk.sync()
            laptop.remember(f"Laptop{n}")
            expected |= {*batch, f"Laptop{n}"}
            moment = chance.randrange(5, 60 if purging else 45), round(chance.random() * 0.04, 3)
            kills += kill_during(["sync"], laptop.home, moment, tmp_path)
            assert f"Laptop{n}" in texts(laptop.list())
            converge(laptop, desk)
            assert sorted(texts(desk.list())) == sorted(texts(laptop.list())) == sorted(expected)
            assert not purging or b"Zanzibar" not in objects(laptop.vault) + all_bytes(laptop.home)
        git(laptop.vault, "fsck")
    print(f"{kills} kills in {rounds} rounds")
    assert kills
