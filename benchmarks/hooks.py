"""What the prompt hook injects.

Usage: python benchmarks/hooks.py DATA_FOLDER
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from carnet import Carnet


def run(*arguments: str, sent: object = None) -> tuple[float, str]:
    """Milliseconds, and what was printed."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments],
        input=json.dumps(sent),
        capture_output=True,
        text=True,
        check=True,
    )
    return (time.perf_counter() - start) * 1000, done.stdout


def hook(event: str, home: Path, prompt: str = "", **given: object) -> tuple[float, str]:
    sent = {"session_id": str(time.time_ns()), "cwd": str(home.parent), "prompt": prompt} | given
    options = ["--client", "opencode", "--home", str(home)]
    if event in ("prompt", "tool"):
        # Otherwise this hook would make up for the session's missing start.
        run("-m", "carnet", "hook", "start", *options, sent=sent)
    return run("-m", "carnet", "hook", event, *options, sent=sent)


def quality(data: Path) -> None:
    work = json.loads((data / "workfacts.json").read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch, "home")
        with Carnet(home, scratch) as memory:
            ids = {fact["id"]: memory.remember(fact["text"]).id for fact in work["facts"]}
        said = [(hook("prompt", home, q["q"])[1], q["answer"]) for q in work["questions"]]
        right = sum(any(ids[fact] in text for fact in answer) for text, answer in said)
        silent = sum(not hook("prompt", home, q)[1] for q in work["unanswerable"][:15])
    print(f"The right fact is injected for {right} of {len(said)} questions")
    print(f"Nothing is injected for {silent} of 15 absent topics")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    os.environ["CARNET_AUTO_SYNC"] = "0"
    quality(parser.parse_args().data)


if __name__ == "__main__":
    main()
