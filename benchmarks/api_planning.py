"""How often `query` offers the right action, among all those of published OpenAPI files.

    python benchmarks/api_planning.py [--apis FOLDER] [--restbench CLONE] [--work FOLDER]

FOLDER has github.json, stripe.json and twilio.json, and CLONE is of Yifan-Song793/RestGPT.

The requests are in a user's words, such as "Squash and merge #482", and were written before any
tuning.
"""

import argparse
import json
import os
import re
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

from carnet import Carnet
from quality import PARTS, TOP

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
    first, among = sum(any(own[:1]) for own in found), sum(any(own[:3]) for own in found)
    print(
        f"{PARTS[is_held_out]}, of {len(found)} requests: first {first}, in the top three {among}"
    )
    print(f"{plans} got a plan, which none should: this vault has no procedure")
    print(f"median {statistics.median(seconds):.2f} s")


def published(folder, home):
    with Carnet(home, home.parent) as memory:
        for name in APIS:
            memory.add_capability(folder / f"{name}.json", operation=["*"], user="me", replace=True)
        start = time.perf_counter()
        memory.query("list the open issues")
        print(f"first query {time.perf_counter() - start:.0f} s")
        memory.reindex()
        print(f"embedded in {time.perf_counter() - start:.0f} s")
        for is_held_out in (False, True):
            measure(memory, is_held_out)


def restbench_cases(clone, api):
    """Each request, with the ids of the operations that it needs and its part."""
    paths = json.loads((clone / f"specs/{api}_oas.json").read_bytes())["paths"]
    for n, case in enumerate(json.loads((clone / f"datasets/{api}.json").read_bytes())):
        steps = (step.split() for step in case["solution"])
        found = (paths.get(path, {}).get(method.lower()) for method, path in steps)
        yield case["query"], {plain(own["operationId"]) for own in found if own}, PARTS[n % 2]


def offered_for(memory, request):
    """The reply's candidates, filled up to five with those that would come next."""
    candidates = memory.query(request).candidates
    with mock.patch("carnet.broker.query.planner._CANDIDATES", TOP):
        candidates += memory.query(request).candidates
    return list(dict.fromkeys(plain(own.action.name) for own in candidates))[:TOP]


def restbench(clone, work):
    offered = {part: [] for part in PARTS}
    for api in ("tmdb", "spotify"):
        with Carnet(work / api, work) as memory:
            memory.add_capability(clone / f"specs/{api}_oas.json", operation=["*"], replace=True)
            memory.query("list everything")
            memory.reindex()
            for request, needed, part in restbench_cases(clone, api):
                found = offered_for(memory, request)
                offered[part] += [name in found for name in needed]
    for part, found in offered.items():
        print(f"RestBench, {part}: {sum(found)} of {len(found)} operations in the top five")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--apis", type=Path)
    parser.add_argument("--restbench", type=Path)
    parser.add_argument("--work", type=Path, help="keeps the homes for later runs")
    given = parser.parse_args()
    os.environ["CARNET_MODEL_URL"], os.environ["CARNET_AUTO_SYNC"] = "none", "0"
    with tempfile.TemporaryDirectory() as scratch:
        (work := given.work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        if given.apis:
            published(given.apis.resolve(), work / "published")
        if given.restbench:
            restbench(given.restbench.resolve(), work)


if __name__ == "__main__":
    main()
