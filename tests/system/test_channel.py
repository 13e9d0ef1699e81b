"""The daemon and its relays, with nothing that only one system has."""

import json
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from carnet.runtime.daemon import connection, control
from carnet.runtime.daemon.connection import Address, Connection, Lost
from carnet.system import channel
from helpers import agent, call, eventually, git, write

KILL = getattr(signal, "SIGKILL", signal.SIGTERM)
HUNG = """
import sys, time
from carnet.system import channel
listener = channel.Listener(sys.argv[1], *map(int, sys.argv[2:]))
time.sleep(90)
"""


class TestStream:
    def test_a_large_message_crosses_and_a_closed_half_leaves_the_other_open(self):
        near, far = channel.pair()
        message = {"data": os.urandom(1_000_000)}

        def echo():
            with closing(Connection(far)) as other:
                received = other.receive()
                other.send(received | {"rest": far.recv(1)})

        with ThreadPoolExecutor(1) as pool, closing(Connection(near)) as own:
            pool.submit(echo)
            own.send(message)
            near.shutdown(1)
            assert own.receive() == message | {"rest": b""}
            with pytest.raises(Lost):
                own.receive()

    def test_a_wait_that_runs_out_loses_nothing(self):
        near, far = channel.pair()
        with closing(near), closing(far):
            near.settimeout(0.01)
            with pytest.raises(TimeoutError):
                near.recv(9)
            assert not channel.is_readable(near, 0)
            far.send(b"late")
            assert channel.is_readable(near, 60)
            assert (near.recv(3), near.recv(3)) == (b"lat", b"e")


@pytest.mark.skipif(sys.platform == "win32", reason="A pipe has no path.")
def test_a_socket_s_path_fits_macos_in_bytes(tmp_path):
    fitting = "/" + "é" * 47 + "a/"
    assert channel.endpoint(fitting + "lock") == fitting + "socket"
    assert len(os.fsencode(fitting + "socket")) == 103
    lock = write(tmp_path / ("é" * 48) / "lock", "")
    assert len(os.fsencode(channel.endpoint(str(lock)))) < 60


@pytest.mark.skipif(sys.platform != "win32", reason="Only pipes share their names.")
def test_a_pipe_with_a_dead_daemon_s_name_is_not_trusted(home):
    address = Address(str(home))
    write(home / "state/daemon/lock", f"{os.urandom(16).hex()}\n1")
    with closing(
        channel.Stream(channel._create_pipe(channel.endpoint(address.lock), is_first=True))
    ):
        assert connection.connect(address) is None


def hook(cli, prompt, **options):
    sent = json.dumps({"session_id": str(time.time_ns()), "prompt": prompt}).encode()
    return cli.run("hook", "prompt", "--client", "opencode", input=sent, **options)


@pytest.mark.slow
@pytest.mark.usefixtures("keywords_only")
class TestDaemon:
    def test_it_serves_commands_and_hooks_and_stops(self, cli, home, vault):
        pid = cli.json("daemon", "start")["pid"]
        id = cli.json("remember", "Hérons nest by the lake")["id"]
        assert id in git(vault, "log", "-1", "--format=%s")
        eventually(lambda: "Hérons nest" in hook(cli, "hérons nest").stdout)
        imported = hook(cli, "lake", env={"PYTHONPROFILEIMPORTTIME": 1}).stderr.split()
        assert {"carnet.system", "sqlite3", "subprocess"} & set(imported) == {"carnet.system"}
        assert control.status(str(home)).pid == pid
        assert cli.json("daemon", "stop")["running"] is False
        assert not control.status(str(home)).running
        assert (home / "state/daemon/log").read_bytes() == b""

    def test_a_hook_starts_one_and_does_not_wait_for_its_end(self, cli, home):
        cli("remember", "Herons nest by the lake")
        eventually(lambda: "lake" in hook(cli, "herons nest").stdout)
        assert control.status(str(home)).running

    def test_callers_at_once_get_one_and_a_dead_one_is_replaced(self, home):
        together = threading.Barrier(6)

        def start(_):
            together.wait()
            return control.start(str(home)).pid

        with ThreadPoolExecutor(6) as pool:
            [first] = set(pool.map(start, range(6)))
        os.kill(first, KILL)
        eventually(lambda: not control.status(str(home)).running)
        assert control.start(str(home)).pid not in (None, first)

    def test_one_that_has_hung_is_killed(self, home, monkeypatch):
        address = Address(str(home))
        (home / "state/daemon").mkdir(mode=0o700, parents=True)
        assert channel.start(address.lock, address.log, ["-c", HUNG, address.lock], os.environ)
        eventually(address.holder)
        hung = address.holder()
        connection.connect(address).close()
        with monkeypatch.context() as patch:
            patch.setattr(connection, "_HUNG_SECONDS", 0.5)
            assert not control.status(str(home)).running
        assert control.start(str(home)).pid not in (None, hung)

    @pytest.mark.anyio
    async def test_an_agent_carries_on_when_it_dies(self, home, vault):
        async with agent() as client:
            await call(client, "remember", text="Herons nest by the lake. " * 2000)
            os.kill(first := control.status(str(home)).pid, KILL)
            assert "lake" in await call(client, "recall", query="herons")
            assert control.status(str(home)).pid not in (None, first)

    @pytest.mark.anyio
    async def test_an_agent_and_a_hook_do_without(self, cli, home, monkeypatch):
        monkeypatch.setenv("CARNET_DAEMON", "0")
        async with agent() as client:
            await call(client, "remember", text="Herons nest by the lake")
        eventually(lambda: "lake" in hook(cli, "herons nest").stdout)
        assert not (home / "state/daemon").exists()


@pytest.mark.slow
def test_the_daemon_recalls_by_meaning(cli):
    cli("daemon", "start")
    cli("remember", "Deploys go through staging first")
    assert "staging" in cli("recall", "how do we release to production?")
