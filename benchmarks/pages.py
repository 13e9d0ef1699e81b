"""What each page of the dashboard costs in a large home, against a small one in the same run.

Usage: python benchmarks/pages.py [--work FOLDER] [--sizes SMALL LARGE]
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import httpx2

import corpus

ROUNDS = 11
PAGES = ["/", "/explore", "/explore?folder=global", "/explore?state=forgotten", "/explore?q={q}"]
PAGES += ["/preview", "/preview?q={q}", "/memory/{id}", "/review", "/handoffs", "/capabilities"]
PAGES += ["/audit", "/settings", "/new", "/artifacts", "/explore?folder=global&q={q}"]
PAGES += ["/explore?start=300", "/explore?type=fact", "/explore?only=unused", "/explore?tag=a"]
PAGES += ["/explore?by=codex", "/explore?by=human", "/explore?only=pinned", "/sessions"]
PAGES += ["/deleted", "/conversations", "/preview?moment=prompt&q={q}", "/audit?action=remember"]


@contextmanager
def signed_in(home: Path) -> Iterator[httpx2.Client]:
    command = [sys.executable, "-m", "carnet", "serve", "--port", "0", "--json"]
    environment = os.environ | {"CARNET_HOME": str(home), "CARNET_AUTO_SYNC": "0"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            with httpx2.Client(base_url=url.partition("/?")[0], timeout=600) as browser:
                browser.get(url)
                yield browser
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=corpus.DEFAULT_WORK)
    parser.add_argument("--sizes", type=int, nargs=2, default=[500, 50_000])
    options = parser.parse_args()
    with ExitStack() as stack:
        homes = [corpus.built_home(options.work, size) for size in options.sizes]
        browsers = [stack.enter_context(signed_in(home)) for home in homes]
        ids = [re.search(r"/memory/(\w+)", b.get("/explore?q=the").text)[1] for b in browsers]
        for page in PAGES:
            times, largest = [[], []], 0
            for question in corpus.questions(ROUNDS):
                for browser, id, taken in zip(browsers, ids, times, strict=True):
                    start = time.perf_counter()
                    response = browser.get(page.format(q=question, id=id)).raise_for_status()
                    taken.append((time.perf_counter() - start) * 1000)
                    largest = max(largest, len(response.content))
            small, large = map(median, times)
            figures = f"{small:5.0f} ms{large:6.0f} ms{large / small:6.1f} times"
            print(f"{page:32}{figures}{largest // 1024:5} KB")


if __name__ == "__main__":
    main()
