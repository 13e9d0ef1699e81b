"""A home that is moved while in use, or that is not on a local disk."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from carnet.runtime.daemon import control
from carnet.system.locality import disk_of
from helpers import agent, call, eventually, refused, texts, write

pytestmark = pytest.mark.usefixtures("keywords_only")


class TestMoved:
    @pytest.mark.parametrize("is_replaced", [False, True])
    def test_a_program_is_refused_until_it_is_back(self, memory, open_memory, home, is_replaced):
        memory.remember("Before")
        moved = home.rename(home.with_name("moved"))
        if is_replaced:
            with open_memory() as other:
                other.remember("In a new home")
        for use in (memory.list, lambda: memory.remember("Meanwhile")):
            with refused("home_moved", "put it back"):
                use()
        assert home.exists() == is_replaced
        shutil.rmtree(home, ignore_errors=True)
        moved.rename(home)
        assert texts(memory.list()) == ["Before"]

    @pytest.mark.slow
    @pytest.mark.anyio
    @pytest.mark.parametrize("daemon", ["1", "0"])
    async def test_so_is_an_agent_and_no_hook_or_command_makes_a_new_one(self, cli, home, daemon):
        async with agent(env={"CARNET_DAEMON": daemon}) as client:
            await call(client, "remember", text="Before")
            pid = control.status(str(home)).pid
            moved = home.rename(home.with_name("moved"))
            assert "moved" in await call(client, "remember", text="At once", failing=True)
            eventually(lambda: not (pid and _is_running(pid)))
            assert "moved" in await call(client, "recall", query="before", failing=True)
            cli("hook", "start", "--client", "claude-code", input=b'{"session_id": "one"}')
            assert cli.json("remember", "By command", code=1)["error"]["code"] == "home_moved"
            assert not home.exists()
            moved.rename(home)
            assert "Before" in await call(client, "recall", query="before")


def _is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def mount(monkeypatch):
    """Have the system report a folder as a mount of some type."""
    mounts = psutil.disk_partitions(all=True)
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    return lambda folder, kind: mounts.append(SimpleNamespace(mountpoint=str(folder), fstype=kind))


@pytest.mark.parametrize(
    ("folder", "mark", "kind"),
    [
        ("Dropbox (Acme)/carnet", "", "synced"),
        ("OneDrive - Acme/carnet", "", "synced"),
        ("Library/CloudStorage/GoogleDrive-dev/carnet", "", "synced"),
        ("Documents/carnet", "Library/Mobile Documents/com~apple~CloudDocs/Documents", "synced"),
        ("shared/carnet", "shared/.stfolder", "synced"),
        ("Documents/carnet", "", "local"),
        ("dropbox-sdk/carnet", ".dropbox/info.json", "local"),
    ],
)
def test_a_synced_folder_is_known_by_its_name_or_its_marks(tmp_path, folder, mark, kind):
    write(tmp_path / (mark or "other"), "")
    assert disk_of(tmp_path / folder) == kind


def unsafe_files(home):
    return [p.name for p in home.rglob("*") if p.name.endswith(("-wal", "-shm", "socket"))]


@pytest.fixture
def used_home(tmp_path, open_memory):
    """A home with a memory and a conversation, from when it was on a local disk."""
    turn = {"role": "user", "content": "The giraffe exporter needs a larger heap than the others"}
    row = {"type": "user", "sessionId": "one", "cwd": str(Path.cwd()), "message": turn}
    with open_memory(home=tmp_path / "disk/home") as memory:
        memory.remember("Stored before")
        memory.add_conversations(write(tmp_path / "one.jsonl", json.dumps(row) + "\n"))
    return tmp_path / "disk/home"


@pytest.mark.parametrize("kind", ["nfs4", "cifs", "fuse.sshfs", "9p", "Syncthing"])
def test_no_write_ahead_log_is_opened_off_a_local_disk(used_home, open_memory, mount, kind):
    if kind == "Syncthing":
        (used_home.parent / ".stfolder").mkdir()
    else:
        mount(used_home.parent, kind)
    memory = open_memory(home=used_home)
    memory.remember("Stored after")
    assert sorted(texts(memory.list())) == ["Stored after", "Stored before"]
    assert len(memory.conversations().conversations) == 1
    assert unsafe_files(used_home) == []
    assert not (used_home / "cache").exists()
    archive = used_home / "state/conversations/archive.sqlite"
    assert archive.exists() == (kind != "Syncthing")
    if kind in ("nfs4", "cifs"):
        with closing(sqlite3.connect(archive)) as database:
            assert database.execute("PRAGMA journal_mode").fetchone() == ("delete",)


def test_the_archive_follows_a_home_out_of_a_synced_folder(used_home, open_memory, tmp_path):
    (used_home.parent / ".stfolder").mkdir()
    open_memory(home=used_home).close()
    memory = open_memory(home=used_home.rename(tmp_path / "local"))
    assert len(memory.conversations().conversations) == 1


@pytest.mark.slow
def test_the_daemon_of_a_synced_home_listens_on_a_local_disk(cli, home, tmp_path):
    (synced := tmp_path / "Dropbox/carnet").mkdir(parents=True)
    home.symlink_to(synced)
    try:
        cli("daemon", "start")
        cli("remember", "Synced")
        assert control.status(str(home)).running
        assert "Synced" in cli("list")
        assert unsafe_files(synced) == []
    finally:
        control.stop(str(home))
