"""An import that was killed, or is simply run again, ends where an undisturbed one does."""

import signal
import subprocess
import sys

import pytest

from carnet.importers import lines as store_lines
from helpers import git, texts, write, write_lines

pytestmark = pytest.mark.usefixtures("keywords_only")

# It dies in the middle of a batch: some files are in place, and the index knows none of those.
KILLED_IMPORT = """
import os, signal, sys
from carnet import Carnet
from carnet.importers import run

run._BATCH, placed = 10, []

def die(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(".md"):
        placed.append(arguments[1])
        if len(placed) > 15:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die)
Carnet().import_path(sys.argv[1])
"""


def port(number):
    return {"text": f"Port {number}", "key": "port"}


def json_lines(folder):
    facts = [{"text": f"Fact {n}"} for n in range(26)]
    return write_lines(folder / "x.jsonl", [port(1), port(1), port(2), *facts, facts[0], port(3)])


def notes(folder):
    for n in range(30):
        write(folder / f"notes/{n:02}.md", f"Note {n % 29}")
    return folder / "notes"


def contents(memory):
    states = ("current", "outdated")
    return [sorted((e.id, e.text) for e in memory.list(state=s).memories) for s in states]


def stamps(vault):
    return {file: file.stat().st_ino for file in vault.rglob("*-*.md") if "port" not in file.name}


@pytest.mark.parametrize("source", [json_lines, notes])
def test_a_killed_import_carries_on(open_memory, vault, tmp_path, source):
    path = source(tmp_path)
    killed = subprocess.run([sys.executable, "-c", KILLED_IMPORT, path])
    assert killed.returncode == -signal.SIGKILL
    kept, before = len(list(vault.rglob("*-*.md"))), stamps(vault)

    undisturbed, memory = open_memory(home=tmp_path / "other"), open_memory()
    total = undisturbed.import_path(path).created
    resumed = memory.import_path(path)
    assert 10 < kept < total
    assert (resumed.created, resumed.updated, resumed.skipped) == (total - kept, 0, [])
    assert contents(memory) == contents(undisturbed)
    assert before.items() <= stamps(vault).items()
    memory.close()
    assert git(vault, "status", "--porcelain") == ""


@pytest.mark.parametrize(
    "lines",
    [
        [port(1), port(1), port(2)],
        [port(1), {"text": "Port 1"}, port(2)],
        [{"text": "Port 1"}, port(1), port(2)],
    ],
)
def test_a_repeated_line_does_not_revive_an_old_value(memory, tmp_path, lines):
    file = write_lines(tmp_path / "x.jsonl", lines)
    for created in (2, 0):
        assert memory.import_path(file).created == created
        assert texts(memory.list()) == ["Port 2"]
    memory.import_path(write_lines(file, [*lines, port(1)]))
    assert texts(memory.list()) == ["Port 1"]


def test_a_stored_line_is_only_looked_up(memory, tmp_path, monkeypatch):
    file = write_lines(tmp_path / "x.jsonl", [port(1), port(2), {"text": "A fact"}])
    memory.import_path(file)
    monkeypatch.delattr(store_lines, "compose")
    assert memory.import_path(file).duplicate == 3
