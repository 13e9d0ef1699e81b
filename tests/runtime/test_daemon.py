"""The daemon, as real processes meet it."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import anyio
import pytest

import carnet
from carnet.store.locks import Lock
from helpers import (
    CARNET,
    TRACKER,
    agent,
    call,
    eventually,
    git,
    made_up_key,
    make_repository,
    write,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("keywords_only"),
    pytest.mark.skipif(sys.platform != "linux", reason="It finds processes in /proc."),
]


def daemons(home):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            words = (process / "cmdline").read_bytes().split(b"\0")
            if b"carnet.daemon" in words and os.fsencode(home) in words:
                found.append(int(process.name))
    return found


def listed(cli):
    return sorted(entry["text"] for entry in cli.json("list", "--all-projects")["memories"])


def hook(cli, prompt, **options):
    sent = json.dumps({"session_id": str(time.time_ns()), "prompt": prompt}).encode()
    return cli("hook", "prompt", "--client", "opencode", input=sent, **options)


@contextmanager
def caught_in_a_write(home, moment):
    """Gives what waits until the daemon is before its file, or between the file and the answer."""
    if moment == "before the file":
        with Lock(home / "state/files.lock").held():
            yield lambda: eventually(Lock(home / "state/queue.lock").is_taken)
        return
    count = len(list(home.glob("vault/**/*-*.md")))
    with closing(sqlite3.connect(next(home.glob("cache/index-*.sqlite")))) as index:
        index.execute("BEGIN IMMEDIATE")
        yield lambda: eventually(lambda: len(list(home.glob("vault/**/*-*.md"))) > count)


class TestLife:
    def test_start_status_and_stop(self, cli, home, vault):
        assert cli.json("daemon", "status")["running"] is False
        cli("remember", "No command starts one")
        assert daemons(home) == []
        started = cli.json("daemon", "start")
        assert daemons(home) == [started["pid"]] == [cli.json("daemon", "start")["pid"]]
        assert f"daemon: Running, as process {started['pid']}" in cli("doctor")
        assert cli("daemon", "stop") == "Stopped the daemon.\n"
        assert daemons(home) == []
        assert cli("daemon", "stop") == "No daemon is running.\n"
        assert not Path(started["socket"]).exists()

    def test_twenty_callers_at_once_leave_one(self, cli, home):
        cli("remember", "Herons nest by the lake")
        with ThreadPoolExecutor(20) as pool:
            said = list(pool.map(lambda _: hook(cli, "herons nest"), range(20)))
        assert all("by the lake" in text for text in said)
        assert len(daemons(home)) == 1

    @pytest.mark.anyio
    async def test_it_leaves_when_idle_but_not_under_an_agent(self, home, monkeypatch):
        monkeypatch.setenv("CARNET_DAEMON_IDLE", "0.1")
        async with agent() as client:
            before = daemons(home)
            await anyio.sleep(1.2)
            await call(client, "remember", text="Kept")
            assert daemons(home) == before != []
        eventually(lambda: not daemons(home))

    def test_it_leaves_with_its_home_and_does_not_make_it_again(self, cli, home):
        cli("daemon", "start")
        cli("remember", "Soon gone")
        shutil.rmtree(home)
        eventually(lambda: not daemons(home))
        assert not home.exists()

    @pytest.mark.anyio
    async def test_an_agent_that_leaves_does_not_make_it_again_either(self, cli, home):
        async with agent() as client:
            await call(client, "remember", text="Soon gone")
            cli("remember", "Committed")
            home.rename(home.with_name("gone"))
        eventually(lambda: not daemons(home))
        assert not home.exists()

    def test_one_that_finds_no_model_makes_room_for_a_caller_who_may(
        self, cli, tmp_path, monkeypatch
    ):
        monkeypatch.delenv("CARNET_EMBEDDING_MODEL")
        blind = {"HF_HUB_CACHE": tmp_path / "empty", "HF_HUB_OFFLINE": 1}
        cli("daemon", "start", env=blind)
        cli("remember", "Giraffes are tall", env=blind)
        assert "Keywords only" in cli("recall", "tall", env=blind)
        assert "Giraffes" in cli("recall", "long necked animal")

    def test_a_dead_one_s_socket_and_lock_are_in_nobody_s_way(self, cli, home):
        os.kill(first := cli.json("daemon", "start")["pid"], signal.SIGKILL)
        eventually(lambda: not daemons(home))
        assert cli.json("daemon")["running"] is False
        cli("remember", "Herons nest by the lake")
        assert "lake" in hook(cli, "herons nest")
        assert cli.json("daemon")["pid"] not in (None, first)

    def test_a_mistake_in_the_settings_is_told_and_can_be_mended(self, cli, home):
        write(home / "config.toml", "machine = [")
        pid = cli.json("daemon", "start")["pid"]
        assert cli.json("list", code=1)["error"]["code"] == "config"
        write(home / "config.toml", "")
        assert (listed(cli), daemons(home)) == ([], [pid])


class TestFailures:
    @pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
    @pytest.mark.parametrize("moment", ["before the file", "after the file"])
    def test_a_command_s_write_is_stored_once(self, cli, home, vault, blow, moment):
        old = cli.json("remember", "The port is 80", "--key", "port")["id"]
        pid = cli.json("daemon", "start")["pid"]
        cli("list")
        with ThreadPoolExecutor(1) as pool:
            with caught_in_a_write(home, moment) as arrival:
                saving = pool.submit(cli.json, "remember", "The port is 81", "--key", "port")
                arrival()
                os.kill(pid, blow)
            assert (saving.result()["status"], saving.result()["superseded"]) == (
                "superseded",
                [old],
            )
        assert (listed(cli), daemons(home)) == (["The port is 81"], [])
        assert len(list(vault.glob("**/the-port-*.md"))) == 2
        assert git(vault, "status", "--porcelain") == ""

    @pytest.mark.anyio
    @pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
    async def test_an_agent_s_handoff_is_stored_once(self, cli, home, blow):
        lesson = {"what": "Use a queue", "why": "Load", "locked": True}
        packet = {"goal": "Ship", "next_step": "Test", "decisions": [lesson]}
        async with agent() as client:
            await call(client, "remember", text="First")
            await call(client, "recall", query="first")
            [pid] = daemons(home)
            async with anyio.create_task_group() as group:
                with caught_in_a_write(home, "after the file") as arrival:
                    group.start_soon(lambda: call(client, "handoff", packet=packet))
                    await anyio.to_thread.run_sync(arrival)
                    os.kill(pid, blow)
            assert "queue" in await call(client, "recall", query="queue")
            assert daemons(home) not in ([], [pid])
        assert len(cli.json("handoffs")["handoffs"]) == 1
        assert len(listed(cli)) == 2

    def test_what_must_not_happen_twice_is_not_repeated(self, cli, home):
        for text in ("One", "Two"):
            cli("remember", text)
        pid = cli.json("daemon", "start")["pid"]
        with ThreadPoolExecutor(1) as pool:
            with Lock(home / "state/lock").held():
                undoing = pool.submit(cli.json, "undo", "--yes", code=1)
                eventually(lambda: waits_for(pid, home / "state/lock"))
                os.kill(pid, signal.SIGKILL)
            assert undoing.result()["error"]["code"] == "interrupted"
        assert listed(cli) == ["One", "Two"]

    def test_a_hook_answers_past_a_stopped_one(self, cli):
        cli("remember", "Herons nest by the lake")
        os.kill(cli.json("daemon", "start")["pid"], signal.SIGSTOP)
        assert "lake" in hook(cli, "herons nest")

    @pytest.mark.anyio
    async def test_an_agent_carries_on_across_a_death_a_stop_and_an_upgrade(
        self, cli, home, tmp_path, monkeypatch
    ):
        installed = tmp_path / "installed/carnet"
        shutil.copytree(Path(carnet.__file__).parent, installed)
        monkeypatch.setenv("PYTHONPATH", str(installed.parent))

        def upgrade():
            start = installed / "__init__.py"
            write(start, start.read_text().replace('"0.', '"99.'))
            cli("list")

        pids = set()
        async with agent(name="steady") as client:
            for step in (
                lambda: os.kill(*daemons(home), 9),
                lambda: cli("daemon", "stop"),
                upgrade,
            ):
                await call(client, "remember", text=f"Note {len(pids)}")
                pids.add(cli.json("daemon")["pid"])
                step()
                eventually(lambda: not daemons(home))
            assert "by steady/1.0" in await call(client, "recall", query="Note 2")
            pids.add(cli.json("daemon")["pid"])
        assert len(pids - {None}) == 4

    @pytest.mark.anyio
    async def test_two_installations_do_not_put_each_other_out_for_ever(self, home, tmp_path):
        shutil.copytree(Path(carnet.__file__).parent, tmp_path / "other/carnet")
        async with agent() as one, agent(env={"PYTHONPATH": str(tmp_path / "other")}) as other:
            for n in range(4):
                eventually(lambda: len(daemons(home)) <= 1)
                before = daemons(home)
                for client in (one, other):
                    await call(client, "remember", text=f"Note {n} of {id(client)}")
            assert daemons(home) == before


def waits_for(pid, lock):
    """It has the file open only for the moment of each try."""
    for link in [f"/proc/{pid}/fd/{n}" for n in range(3, 30)] * 200:
        with suppress(OSError):
            if os.readlink(link) == str(lock):
                return True
    return False


class TestCallers:
    @pytest.mark.anyio
    async def test_each_has_its_own_folder_and_environment(self, cli, home, repository, tmp_path):
        blog = make_repository(tmp_path / "blog", "git@example.com:acme/blog.git")
        first = agent(cwd=repository, env={"CARNET_PROJECT": "named", "USER": "first"})
        async with first as one, agent(cwd=blog) as other:
            assert "project named" in await call(one, "remember", text="One")
            assert "project blog" in await call(other, "remember", text="Other")
            assert cli.json("remember", "Third", cwd=repository)["project"] == "shop"
            assert len(daemons(home)) == 1
        assert cli.json("list", cwd=repository)["memories"][0]["by"] == "human:dev"

    def test_a_passphrase_serves_only_whoever_gave_it(self, cli, vault):
        key = {"CARNET_SECRETS_KEY": "open sesame"}
        write(vault / "_capabilities/tracker.md", TRACKER)
        cli("daemon", "start", env=key)
        cli("approve", "tracker", "--yes")
        cli("secret", "set", "TRACKER_TOKEN", input=b"made up", env=key)
        invoke = ("invoke", "tracker", "search_issues", "--param", "query=x")
        assert cli.json(*invoke, code=1, env=key)["error"]["code"] == "upstream"
        assert cli.json(*invoke, code=1)["error"]["code"] == "secrets_locked"

    def test_a_keyring_serves_only_whoever_has_it(self, cli, vault, tmp_path):
        write(tmp_path / "own/ring.py", RING.format(file=str(tmp_path / "kept")))
        own = {"PYTHONPATH": tmp_path / "own", "PYTHON_KEYRING_BACKEND": "ring.Ring"}
        write(vault / "_capabilities/tracker.md", TRACKER)
        cli("daemon", "start")
        cli("approve", "tracker", "--yes")
        cli("secret", "set", "TRACKER_TOKEN", input=b"made up", env=own)
        invoke = ("invoke", "tracker", "search_issues", "--param", "query=x")
        assert cli.json(*invoke, code=1, env=own)["error"]["code"] == "upstream"
        assert cli.json(*invoke, code=1)["error"]["code"] == "secrets_locked"

    def test_a_command_gives_the_same_with_it_as_without(self, cli, vault, repository):
        id = cli.json("remember", "Héron 🐦 nests", "--date", "2025-01-01", cwd=repository)["id"]
        cli("handoff", "--goal", "Ship", "--next-step", "Test", cwd=repository)
        write(vault / "global/key.md", f"Use {made_up_key()}")
        commands = [["recall", "heron"], ["list"], ["browse", id], ["review"], ["project"]]
        commands += [["handoffs"], ["policy"], ["history", id], ["query", "where do herons nest?"]]
        alone = [cli.json(*command, cwd=repository) for command in commands]
        cli("daemon", "start")
        assert [cli.json(*command, cwd=repository) for command in commands] == alone
        assert cli.json("browse", "nothing", code=1)["error"]["code"] == "not_found"

    def test_a_command_leaves_its_change_committed(self, cli, vault):
        cli("daemon", "start")
        id = cli.json("remember", "Committed")["id"]
        assert id in git(vault, "log", "-1", "--format=%s")

    def test_ctrl_c_ends_a_command_that_waits_for_it(self, cli, home):
        pid = cli.json("daemon", "start")["pid"]
        cli("remember", "First")
        command = [*CARNET, "remember", "Second"]
        # A test run in a shell's background would pass on that it ignores Ctrl-C.
        listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        with (
            Lock(home / "state/files.lock").held(),
            subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=listen) as run,
        ):
            eventually(lambda: waits_for(pid, home / "state/files.lock"))
            run.send_signal(signal.SIGINT)
            assert (run.wait(30), run.stderr.read().strip()) == (1, b"Error: Cancelled.")
        assert daemons(home) == [pid]

    def test_the_relays_import_next_to_nothing(self, cli):
        cli("daemon", "start")
        heavy = {"click", "typing", "dataclasses", "socket", "pathlib", "mcp", "carnet.model"}

        def imported(*arguments):
            env = {"PYTHONPROFILEIMPORTTIME": 1}
            lines = cli.run(*arguments, env=env).stderr.splitlines()
            return {line.rpartition("|")[2].strip() for line in lines}

        bare = subprocess.run(
            [sys.executable, "-X", "importtime", "-c", "pass"], capture_output=True
        )
        heavy -= set(bare.stderr.decode().split())
        assert imported("mcp").isdisjoint(heavy)
        assert imported("hook", "stop", "--client", "codex").isdisjoint({*heavy, "json"})
        assert {"sqlite3", "numpy", "tomlkit", "carnet.projects"}.isdisjoint(
            imported("recall", "x")
        )


RING = """
import pathlib, keyring.backend
class Ring(keyring.backend.KeyringBackend):
    priority = 1
    def get_password(self, service, name): return pathlib.Path({file!r}).read_text()
    def set_password(self, service, name, value): pathlib.Path({file!r}).write_text(value)
"""
FORBID_SOCKETS = """
import sys
def refuse(event, arguments):
    if event in ({event!r},):
        raise PermissionError(1, "Operation not permitted")
sys.addaudithook(refuse)
"""
AS_NOBODY = """
import os, socket, sys
from carnet.runtime.daemon.connection import Connection, Lost
os.chdir(os.path.dirname(sys.argv[1]))
os.setuid(65534)
connection = Connection(socket.socket(socket.AF_UNIX))
try:
    connection.socket.connect("socket")
    connection.send({"door": "status"})
    print(connection.receive())
except (PermissionError, Lost) as error:
    print(type(error).__name__)
"""


class TestPlaces:
    async def works(self, cli):
        async with agent() as client:
            await call(client, "remember", text="Herons nest by the lake")
        assert "lake" in hook(cli, "herons nest")
        assert listed(cli) == ["Herons nest by the lake"]

    @pytest.mark.anyio
    async def test_a_home_too_long_for_a_socket(self, cli, tmp_path, monkeypatch):
        monkeypatch.setenv("CARNET_HOME", str(home := tmp_path / ("long " * 30).strip()))
        await self.works(cli)
        assert daemons(home) == [cli.json("daemon")["pid"]]
        socket = Path(cli.json("daemon")["socket"])
        assert socket.parent.stat().st_mode & 0o777 == 0o700
        cli("daemon", "stop")
        assert not socket.exists()

    @pytest.mark.anyio
    @pytest.mark.parametrize("event", ["socket.bind", "socket.connect"])
    async def test_a_sandbox_that_forbids_the_socket(self, cli, home, tmp_path, monkeypatch, event):
        write(tmp_path / "sandbox/sitecustomize.py", FORBID_SOCKETS.format(event=event))
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "sandbox"))
        await self.works(cli)
        assert cli.json("daemon", "start", code=1)["error"]["code"] == "no_daemon"
        assert daemons(home) == []

    @pytest.mark.skipif(os.geteuid() != 0, reason="Only root can hide a folder.")
    def test_one_in_a_sandbox_serves_nobody_outside_it(self, cli, repository):
        hiding = 'mount -t tmpfs none "$0" && exec "$@" daemon start'
        command = ["unshare", "--mount", "sh", "-c", hiding, repository, *CARNET]
        if subprocess.run(command, capture_output=True).returncode:
            pytest.skip("This system allows no namespaces.")
        try:
            assert cli.json("remember", "Tabs", cwd=repository)["project"] == "shop"
        finally:
            os.kill(*daemons(Path.home() / ".carnet"), signal.SIGKILL)

    @pytest.mark.anyio
    async def test_turned_off(self, cli, home, monkeypatch):
        monkeypatch.setenv("CARNET_DAEMON", "0")
        await self.works(cli)
        assert "CARNET_DAEMON" in cli.json("daemon", "start", code=1)["error"]["message"]
        assert not (home / "state/daemon").exists()

    @pytest.mark.skipif(os.geteuid() != 0, reason="Only root can be another user.")
    def test_another_user_cannot_connect(self, cli):
        shutil.rmtree(short := Path(f"/tmp/carnet-test-{os.getpid()}"), ignore_errors=True)
        socket = Path(cli.json("daemon", "start", env={"CARNET_HOME": short})["socket"])

        def as_nobody():
            command = [sys.executable, "-c", AS_NOBODY, socket]
            return subprocess.run(
                command, capture_output=True, text=True, check=True
            ).stdout.strip()

        try:
            assert as_nobody() == "PermissionError"
            for path in (socket, socket.parent):
                path.chmod(0o777)
            assert as_nobody() == "Lost"
            # And no caller trusts a socket that others could have put there.
            assert cli.json("daemon", env={"CARNET_HOME": short})["running"] is False
        finally:
            shutil.rmtree(short)
