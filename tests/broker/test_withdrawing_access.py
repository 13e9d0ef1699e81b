"""Nothing keeps running with a secret once its approval or that secret is gone."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from carnet.system import process_groups
from helpers import CARNET, agent, call, eventually, refused, write
from upstreams import SECRET, UNRULY, all_have_ended, approve, is_running

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]

COMMAND = '---\nactions: {hang: {args: [mute]}, finish: {args: ["--"]}}\n---\n'


@pytest.fixture(autouse=True)
def secret(memory, monkeypatch):
    monkeypatch.setenv("CARNET_SECRETS_KEY", "a passphrase")
    memory.set_secret("TOKEN", SECRET)


@pytest.fixture
def add(memory, vault):
    def add(kind, *words):
        if kind == "server":
            memory.add_upstream("tool", [*UNRULY, *words], secret=["KEY=TOKEN"])
        else:
            write(vault / "_capabilities/tool.md", COMMAND)
            memory.name_program("tool", [*UNRULY, *words], secret=["KEY=TOKEN"])
        approve(memory, "tool")

    return add


def running():
    return [pid for pid in Path("started").read_text().split() if is_running(pid)]


def await_the_hang():
    eventually(Path("hanging").exists)


@pytest.mark.parametrize(
    "change",
    [
        ["capabilities", "revoke", "tool"],
        ["upstream", "remove", "tool"],
        ["upstream", "add", "tool", "--replace", "--", "sh"],
        ["secret", "remove", "TOKEN", "--connection", "Default"],
        ["secret", "set", "TOKEN"],
    ],
    ids=" ".join,
)
def test_a_command_stops_the_server_that_another_process_holds(add, cli, change):
    add("server", "escape")
    assert len(running()) == 4
    cli(*change, input=b"another-value")
    assert running() == []


@pytest.mark.anyio
async def test_a_library_user_stops_the_server_that_the_daemon_holds(add, memory, open_memory):
    add("server")
    memory.close()
    async with agent() as client:
        await call(client, "invoke", capability="tool", action="echo")
        assert running()
        open_memory().revoke_capability("tool")
        assert running() == []
        assert "approve" in await call(client, "invoke", True, capability="tool", action="echo")


def test_other_secrets_and_accounts_leave_a_server_alone(add, memory):
    add("server")
    before = running()
    memory.set_secret("OTHER", "another-value")
    memory.set_secret("TOKEN", "another-value", connection="work")
    assert running() == before != []


@pytest.mark.parametrize("kind", ["server", "program"])
@pytest.mark.parametrize("change", [("revoke_capability", "tool"), ("remove_secret", "TOKEN")])
def test_a_call_that_is_under_way_is_stopped(add, memory, open_memory, kind, change):
    add(kind, "escape")
    with ThreadPoolExecutor(1) as pool:
        under_way = pool.submit(memory.invoke, "tool", "hang")
        await_the_hang()
        getattr(open_memory(), change[0])(change[1])
        assert running() == []
        with refused("upstream", "was withdrawn.*check first"):
            under_way.result()


@pytest.mark.parametrize("kind", ["server", "program"])
def test_a_killed_carnet_leaves_no_descendant(add, memory, kind):
    add(kind, "escape")
    memory.close()
    with subprocess.Popen([*CARNET, "invoke", "tool", "hang"]) as carnet:
        await_the_hang()
        assert len(running()) == 4
        carnet.kill()
    all_have_ended()


def test_a_suspended_carnet_does_not_keep_its_server(add, memory, open_memory, monkeypatch):
    monkeypatch.setattr("carnet.store.programs._STOPPING_SECONDS", 0)
    add("server")
    memory.close()
    with subprocess.Popen([*CARNET, "invoke", "tool", "hang"]) as carnet:
        try:
            await_the_hang()
            carnet.send_signal(signal.SIGSTOP)
            open_memory().revoke_capability("tool")
            all_have_ended()
        finally:
            carnet.kill()


def test_a_program_that_has_finished_leaves_no_descendant(add, memory, home):
    add("program", "escape")
    assert memory.invoke("tool", "finish").exit_code == 0
    assert running() == list((home / "state/leases").iterdir()) == []


def test_a_system_that_cannot_adopt_orphans_finds_them_by_their_environment(
    add, memory, monkeypatch
):
    monkeypatch.setattr(process_groups, "_CAN_ADOPT_ORPHANS", False)
    add("program", "escape", "keep-environment")
    assert memory.invoke("tool", "finish").exit_code == 0
    assert running() == []


def test_a_program_that_is_gone_says_so(memory, vault, tmp_path):
    write(vault / "_capabilities/tool.md", COMMAND)
    program = write(tmp_path / "tool", "#!/bin/sh\nkill -TERM $$\n")
    program.chmod(0o755)
    memory.name_program("tool", [str(program)])
    approve(memory, "tool")
    assert memory.invoke("tool", "finish").exit_code == -signal.SIGTERM
    program.unlink()
    with refused("upstream", "could not be started.*tool: No such file"):
        memory.invoke("tool", "finish")
