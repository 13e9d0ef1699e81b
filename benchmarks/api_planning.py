"""How often `query` offers the right action, among all those of three published OpenAPI files.

    python benchmarks/api_planning.py FOLDER [--held-out]

FOLDER has github.json, stripe.json and twilio.json. docs/benchmarks.md names the files.
"""

import argparse
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

from carnet import Carnet

APIS = ("github", "stripe", "twilio")


def plain(label):
    """An action's name is its operation's id in another spelling."""
    return re.sub(r"[\W_]", "", label.lower())


def cases(is_held_out):
    file = Path(__file__).with_name("requests_held_out.txt" if is_held_out else "requests.txt")
    for line in file.read_text(encoding="utf-8").splitlines():
        if line and not line.startswith("#"):
            request, _, labels = line.rpartition(" | ")
            yield request, set(map(plain, labels.split(", ")))


def measure(memory, is_held_out):
    found, seconds, plans = [], [], 0
    for request, right in cases(is_held_out):
        start = time.perf_counter()
        result = memory.query(request)
        seconds.append(time.perf_counter() - start)
        plans += bool(result.steps)
        found.append(
            [plain(own.capability + own.action.name) in right for own in result.candidates]
        )
    first, among = sum(any(own[:1]) for own in found), sum(map(any, found))
    print(f"of {len(found)} requests: first {first}, in the top three {among}")
    print(f"{plans} got a plan, which none should: this vault has no procedure")
    print(f"median {statistics.median(seconds):.2f} s")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--work", help="a home to keep between runs")
    given = parser.parse_args()
    os.environ["CARNET_MODEL_URL"] = "none"
    with tempfile.TemporaryDirectory() as scratch, Carnet(given.work or scratch, scratch) as memory:
        for name in APIS:
            file = given.folder.resolve() / f"{name}.json"
            memory.add_capability(file, operation=["*"], user="me", replace=True)
        start = time.perf_counter()
        memory.query("list the open issues")
        print(f"first query {time.perf_counter() - start:.0f} s")
        memory.reindex()
        print(f"embedded in {time.perf_counter() - start:.0f} s")
        measure(memory, given.held_out)


if __name__ == "__main__":
    main()
