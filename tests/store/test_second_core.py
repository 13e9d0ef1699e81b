"""What is done on a second core for a large vault gives the same results as without."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from helpers import texts, with_store, write_lines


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
