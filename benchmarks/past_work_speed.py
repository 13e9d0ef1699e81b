"""What episodes cost: how soon real sessions can be searched by meaning, and the prompt's hook.

Usage: python benchmarks/past_work_speed.py SWE_CLONE [--released CHECKOUT] [--work FOLDER]

CHECKOUT has the release to compare with. Shorter texts embed faster, but found less.
"""

import argparse
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import corpus
from archive import embedding_once
from daemon import ROUNDS, daemon_up
from hooks import hook, run
from past_work import PROMPT_CHARS, project_with, transcript

EPISODES, DISTINCT = 20_000, 2_000


def until_searchable(sessions: Path, home: Path, *, released: Path | None = None) -> float:
    """Seconds until every session can be found by meaning: by its episodes, or all its passages."""
    environment = os.environ | {"CARNET_HOME": str(home), "CARNET_DAEMON": "0"}
    environment |= {"PYTHONPATH": str(released / "src")} if released else {}
    start = time.perf_counter()
    for words in [("conversations", "add", sessions), *[("reindex",)] * bool(released)]:
        command = [sys.executable, "-m", "carnet", *words]
        subprocess.run(command, env=environment, cwd=home.parent, check=True, capture_output=True)
    took = time.perf_counter() - start
    with closing(sqlite3.connect(home / "state/conversations/archive.sqlite")) as archive:
        table = "unembedded" if released else "unembedded_episodes"
        if archive.execute(f"SELECT count(*) FROM {table}").fetchone() != (0,):
            raise SystemExit("Not all of it was embedded.")
    return took


def prompt_hook(swe: Path, work: Path) -> None:
    tasks, facts = corpus.questions(DISTINCT, seed=3), corpus.facts(DISTINCT + 4, seed=3)
    chats = [
        [{"role": "user", "text": task}, {"role": "assistant", "text": " ".join(facts[n : n + 4])}]
        for n, task in enumerate(tasks)
    ]
    # The texts repeat, but for one chat that a prompt can be plainly about.
    own = [
        {
            "role": "user",
            "text": "The zeppelin telemetry uploader drops altitude samples in storms",
        },
        {"role": "assistant", "text": "The uploader now buffers altitude samples for a minute."},
    ]
    every = [*(chats[n % DISTINCT] for n in range(EPISODES - 1)), own]
    transcripts = {str(n): transcript(str(n), [chat], n % 90) for n, chat in enumerate(every)}
    with embedding_once(), project_with(work, transcripts) as memory:
        for fact in corpus.facts(500, seed=4) if not memory.list().memories else ():
            memory.remember(fact)
    home, project = work / "home", str(work / "project")
    files = sorted(swe.glob("cases/SWEContextBench Lite/django*"))
    reports = iter([json.loads(file.read_bytes())["problem_statement"] for file in files])
    questions = iter(corpus.questions(ROUNDS, seed=5))

    def at(prompt: str, wanted: str = "") -> float:
        took, said = hook("prompt", home, prompt, cwd=project)
        if wanted not in said:
            raise SystemExit(f"The hook did not give its brief: {said}")
        return took

    ways = {
        "python -c pass": lambda: run("-c", "pass")[0],
        "A prompt of one line": lambda: at(next(questions)),
        "One that gets a brief": lambda: at("zeppelin uploader loses altitude samples", "buffers"),
        "A bug report": lambda: at(next(reports)[:PROMPT_CHARS]),
    }
    with daemon_up(home):
        at("warm up the archive")
        rounds = [[way() for way in ways.values()] for _ in range(ROUNDS)]
    medians = dict(zip(ways, map(median, zip(*rounds, strict=True)), strict=True))
    for label, took in medians.items():
        print(f"{label}: {took:.1f} ms, {took / medians['python -c pass']:.1f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("swe", type=Path)
    parser.add_argument("--released", type=Path)
    parser.add_argument("--work", type=Path, help="keeps the large archive for later runs")
    given = parser.parse_args()
    os.environ["CARNET_AUTO_SYNC"] = "0"
    with tempfile.TemporaryDirectory() as scratch:
        if given.released:
            sessions = given.swe.resolve() / "cases/SWEContextBench Lite Past Experience"
            now = until_searchable(sessions, Path(scratch, "now"))
            then = until_searchable(sessions, Path(scratch, "then"), released=given.released)
            print(f"Searchable by meaning: {now:.0f} s against {then:.0f}, {then / now:.1f} times")
        prompt_hook(given.swe, (given.work or Path(scratch)).resolve() / "episodes")


if __name__ == "__main__":
    main()
