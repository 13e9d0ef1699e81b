"""What syncing one change each way costs in a large vault, against bare git in the same run.

Usage: python benchmarks/sync.py [--work FOLDER] [--size N] [--rounds N]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import corpus
from carnet import Carnet
from carnet.store.index.sections import backlog


def git(folder: Path, *arguments: object) -> None:
    identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    command = ["git", "-C", str(folder), *identity, *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)


def commit_note(clone: Path, name: str) -> None:
    note = clone / "global" / "benchmark" / f"{name}-{time.time_ns()}.md"
    note.parent.mkdir(exist_ok=True)
    note.write_text(f"A note called {note.stem}\n")
    git(clone, "add", note)
    git(clone, "commit", "-m", "Add a note")


def measure(home: Path, scratch: Path, rounds: int) -> None:
    remote, sender, plain = (scratch / name for name in ("remote.git", "sender", "plain"))
    git(scratch, "clone", "--bare", home / "vault", remote)
    for clone in (sender, plain):
        git(scratch, "clone", remote, clone)

    def bare_git() -> None:
        git(plain, "pull", "--no-rebase", "--no-edit")
        git(plain, "push")

    def command() -> None:
        subprocess.run([sys.executable, "-m", "carnet", "sync"], check=True, capture_output=True)

    times = defaultdict(list)
    to_embed = []
    with Carnet(home, scratch) as memory:
        memory.sync(remote=str(remote))
        ways = {"git pull and push": bare_git, "Carnet.sync()": memory.sync, "carnet sync": command}
        for n in range(rounds):
            for label, sync in ways.items():
                memory.sync()
                for clone in (sender, plain):
                    git(clone, "pull", "--no-rebase")
                commit_note(sender, "incoming")
                git(sender, "push")
                if sync is bare_git:
                    commit_note(plain, "outgoing")
                else:
                    memory.remember(f"Outgoing note {n} {time.time_ns()}", topic="benchmark")
                    memory.reindex()
                    memory.sync_status(ask_remotes=False)
                time.sleep(2)  # Until the background thread is idle.
                start = time.perf_counter()
                sync()
                times[label].append((time.perf_counter() - start) * 1000)
                if label == "Carnet.sync()":
                    with memory._backend._store() as store:
                        to_embed.append(backlog(store.database))
    floor = median(times["git pull and push"])
    for label, values in times.items():
        print(f"{label}: {median(values):.0f} ms, {median(values) / floor:.2f} times bare git")
    print(f"Sections to embed after each sync: {to_embed}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=corpus.DEFAULT_WORK)
    parser.add_argument("--size", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    home = corpus.built_home(options.work, options.size)
    os.environ |= {"CARNET_HOME": str(home), "CARNET_AUTO_SYNC": "0"}
    head = subprocess.check_output(["git", "-C", home / "vault", "rev-parse", "HEAD"], text=True)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            measure(home, Path(scratch), options.rounds)
    finally:
        git(home / "vault", "reset", "--hard", head.strip())
        git(home / "vault", "remote", "remove", "origin")


if __name__ == "__main__":
    main()
