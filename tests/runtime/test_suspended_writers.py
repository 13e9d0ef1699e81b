"""A process that is stopped, as by Ctrl-Z, while it has a lock that others need."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from carnet.store.locks import HomeLocks, Lock
from helpers import eventually, git, refused, seen_as, texts, write_lines

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("keywords_only")]

_STOPPING = """
import importlib, os, signal, sys
from carnet import Carnet

module, owner, name = sys.argv[1].split(":")
owner = getattr(importlib.import_module("carnet.store." + module), owner)
original = getattr(owner, name)

def stop_once(*arguments, **options):
    setattr(owner, name, original)
    result = original(*arguments, **options)
    os.kill(os.getpid(), signal.SIGSTOP)
    return result

with Carnet() as memory:
    memory.list()
    setattr(owner, name, stop_once)
    memory.import_path(sys.argv[2])
"""
BEFORE_INDEXING, WHILE_INDEXING = "vault.files:Vault:write", "index.files:Files:put"


@pytest.fixture
def suspended_import(tmp_path):
    @contextmanager
    def suspended_import(after):
        lines = write_lines(tmp_path / "in.jsonl", [{"text": f"Imported {n}"} for n in range(3)])
        with subprocess.Popen([sys.executable, "-c", _STOPPING, after, lines]) as process:
            try:
                assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
                yield process
            finally:
                process.send_signal(signal.SIGCONT)
        assert process.returncode == 0

    return suspended_import


@pytest.fixture
def agent(memory):
    agent = seen_as(memory, actor="agent/1")
    agent.remember("The port is 80", key="port")
    agent.sync_status()
    return agent


@pytest.mark.parametrize("moment", [BEFORE_INDEXING, WHILE_INDEXING])
def test_an_agent_s_save_is_answered_and_kept(memory, agent, vault, suspended_import, moment):
    with suspended_import(moment):
        saved = agent.remember("The port is 81", key="port")
        assert (saved.status, os.path.exists(saved.path)) == ("superseded", True)
    expected = ["Imported 0", "Imported 1", "Imported 2", "The port is 81"]
    assert sorted(texts(memory.list())) == expected
    memory.sync_status()
    assert git(vault, "status", "--porcelain") == ""
    assert f"Creation {saved.id} by agent/1" in git(vault, "log", "--format=%B")


def test_what_could_be_overwritten_is_refused_and_names_the_process(
    memory, agent, suspended_import
):
    [entry] = memory.list().memories
    with suspended_import(BEFORE_INDEXING) as process:
        for change in (lambda: agent.forget(entry.id), memory.undo):
            with refused("busy", f"kill -CONT {process.pid}"):
                change()
    assert agent.forget(entry.id).status == "forgotten"


def test_a_running_import_lets_a_waiting_save_in_between_its_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("carnet.store.locks._QUEUE_SECONDS", 60)
    monkeypatch.setattr("carnet.store.locks._TURN_SECONDS", 60)
    importing, order = HomeLocks(tmp_path), []

    def save():
        with HomeLocks(tmp_path).saving():
            order.append("save")

    with importing.saving():
        (waiter := threading.Thread(target=save)).start()
        eventually(Lock(tmp_path / "queue.lock").is_taken)
    with importing.saving():
        order.append("next batch")
    waiter.join()
    assert order == ["save", "next batch"]
