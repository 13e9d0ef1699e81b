"""Who waits for whom. Git is held up at a chosen command, so nothing here depends on speed."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from carnet.store.home_store import HomeStore
from carnet.store.locks import Lock
from helpers import eventually, git, texts, write, write_lines
from machines import converge

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]

GATE = """#!/bin/sh
case " $* " in *" {command} "*)
    if mkdir '{folder}/reached' 2>/dev/null; then
        while [ ! -e '{folder}/open' ]; do sleep 0.01; done
    fi
esac
exec '{git}' "$@"
"""


@pytest.fixture
def during(tmp_path, monkeypatch):
    """Runs some work in a thread, and holds it at the first git command of this name."""

    @contextmanager
    def during(work, command):
        folder = tmp_path / "gate"
        script = GATE.format(command=command, folder=folder, git=shutil.which("git"))
        write(folder / "git", script).chmod(0o755)
        with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool:
            patch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
            running = pool.submit(work)
            try:
                eventually(lambda: running.done() or (folder / "reached").exists())
                assert not running.done()
                yield
                assert not running.done()
            finally:
                (folder / "open").touch()
            running.result()

    return during


@pytest.fixture(autouse=True)
def no_upkeep(monkeypatch):
    monkeypatch.setattr("carnet.runtime.local._DEBOUNCE_SECONDS", 600)


@pytest.mark.parametrize("command", ["diff-index", "update-index", "write-tree", "update-ref"])
def test_a_commit_holds_up_neither_reads_nor_saves(memory, during, vault, command):
    memory.remember("Start")
    memory.sync_status()
    first = memory.remember("The port is 80", key="port")
    write(vault / "global/early.md", "Typed before")
    with during(memory.sync_status, command):
        memory.remember("The port is 81", key="port")
        memory.edit(memory.remember("A draft").id, "Reworded")
        write(vault / "global/late.md", "Typed meanwhile")
        assert texts(memory.recall("meanwhile")) == ["Typed meanwhile"]
    memory.close()
    assert git(vault, "status", "--porcelain") == ""
    log = git(vault, "log", "--format=%B")
    assert (log.count("Creation"), log.count("Addition"), log.count("Edit")) == (4, 2, 0)
    assert f"Creation {first.id}" in log
    assert "A draft" in git(vault, "log", "-p")


@pytest.mark.parametrize("command", ["fetch", "ls-files", "diff-tree", "push"])
def test_a_sync_holds_up_nothing_and_loses_nothing(machine, remote, open_memory, during, command):
    desk, here = machine("desk", remote), open_memory()
    id = desk.remember("Shared note").id
    desk.sync()
    here.sync(remote=remote)
    desk.edit(id, tag="there")
    desk.sync()
    here.remember("Before")
    with during(here.sync, command):
        here.edit(id, "Shared note, edited")
        here.remember("Meanwhile")
        assert texts(here.recall("meanwhile")) == ["Meanwhile"]
    here.sync()
    converge(desk)
    entries = {entry.text: (entry.tags, entry.flags) for entry in desk.list().memories}
    assert entries == {
        "Before": ([], []),
        "Meanwhile": ([], []),
        "Shared note, edited": (["there"], []),
    }


def test_an_import_holds_up_no_read(memory, tmp_path, monkeypatch):
    memory.remember("Herons nest here")
    lines = write_lines(tmp_path / "x.jsonl", ({"text": f"Fact {n}"} for n in range(80)))
    reached, released = threading.Event(), threading.Event()

    def index(self, vault, paths, embeddings, index=HomeStore._index):
        if len(paths) > 50:
            reached.set()
            assert released.wait(60)
        index(self, vault, paths, embeddings)

    monkeypatch.setattr("carnet.store.home_store.HomeStore._index", index)
    with ThreadPoolExecutor(1) as pool:
        importing = pool.submit(memory.import_path, lines)
        assert reached.wait(60)
        assert texts(memory.recall("herons")) == texts(memory.list()) == ["Herons nest here"]
        released.set()
        assert importing.result().created == 80
    assert len(texts(memory.list())) == 81


def test_the_git_lock_holds_up_neither_a_save_nor_a_read(memory, home):
    path = Path(memory.remember("The port is 80").path)
    with Lock(home / "state/lock").held():
        write(path, path.read_text().replace("\nThe port is 80", "\nThe port is 81"))
        assert texts(memory.recall("port")) == ["The port is 81"]
        assert memory.remember("Later").status == "created"


def test_a_save_waits_for_a_half_written_checkout_to_be_finished(
    machine, remote, open_memory, home, monkeypatch
):
    desk, here = machine("desk", remote), open_memory()
    desk.remember("Shared note")
    desk.sync()
    here.sync(remote=remote)
    old = desk.remember("The port is 80", key="port")
    desk.sync()

    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("carnet.store.vault.checkout._write_files", die)
        with pytest.raises(KeyboardInterrupt):
            here.sync()
    with ThreadPoolExecutor(1) as pool:
        # As a git process that outlived the sync would hold it.
        with Lock(home / "state/lock").held():
            saving = pool.submit(here.remember, "The port is 81", key="port")
            with pytest.raises(TimeoutError):
                saving.result(0.3)
        assert saving.result().superseded == [old.id]


def test_reads_run_beside_each_other(memory, monkeypatch):
    memory.remember("Herons nest here")
    together = threading.Barrier(4, timeout=60)
    monkeypatch.setattr("carnet.store.store.Store.notices", lambda _: [str(together.wait())])
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(memory.recall, ["herons"] * 4))
    assert {reply.notes[-1] for reply in replies} == set("0123")


def test_threads_that_share_the_vectors_each_find_what_they_saved(open_memory, monkeypatch):
    monkeypatch.delenv("CARNET_EMBEDDING_MODEL")
    memory = open_memory()
    pairs = [("dog", "puppy"), ("car", "automobile"), ("doctor", "physician"), ("sofa", "couch")]

    def work(pair):
        for n in range(8):
            made = memory.remember(f"The {pair[0]} is number {n}", key=pair[0])
            assert memory.recall(f"which number is the {pair[1]}").results[0].id == made.id

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, pairs))
