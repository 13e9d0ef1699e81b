"""What is done on a second core for a large vault gives the same results as without."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers import texts, with_store, write, write_lines

AS_IF_LARGE = """
import os, signal, sys
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
from carnet.doors import cli
from carnet.storage import store
store._LARGE_INDEX_BYTES = 0
os.register_at_fork(after_in_parent=lambda: print("forked"), after_in_child=lambda: {child})
cli.main(["recall", "ocelot"])
"""


@pytest.mark.usefixtures("keywords_only")
@pytest.mark.skipif(sys.platform != "linux", reason="left out: only Linux checks files in a fork")
@pytest.mark.parametrize("child", ["None", "os._exit(9)"], ids=["works", "dies"])
def test_a_command_that_checks_files_in_a_fork_sees_edits_by_hand(open_memory, vault, child):
    with open_memory() as memory:
        gone = memory.remember("The ocelot was here.").path
    write(vault / "global/new.md", "An ocelot has come.")
    (vault / gone).unlink()
    command = [sys.executable, "-c", AS_IF_LARGE.format(child=child)]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert (said.count("forked"), said.count("has come"), "was here" in said) == (1, 1, False)


def test_a_large_import_is_embedded_whole_and_no_thread_gets_another_s_answer(memory, home):
    lines = [{"text": f"Port {n} is taken."} for n in range(260)]
    lines[0] = {"text": "Deploys go through staging first."}
    assert memory.import_path(write_lines(home.parent / "facts.jsonl", lines)).created == 260
    count = "SELECT count(*) FROM vectors"
    assert with_store(memory, lambda store: store.database.value(count)) == 260

    asked = ["how do we release to production?", *(f"is port {n} free?" for n in range(1, 12))]
    with ThreadPoolExecutor(4) as pool:
        firsts = [texts(found)[0] for found in pool.map(memory.recall, asked)]
    assert firsts == [line["text"] for line in lines[:12]]


def test_a_thread_can_recall_after_the_main_one_has_ended():
    script = """
import threading, carnet
memory = carnet.Carnet()
memory.remember("Deploys go through staging first.")
def ask():
    threading.main_thread().join()
    print(memory.recall("how do we release?").status)
threading.Thread(target=ask).start()
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stdout == b"ok\n"
