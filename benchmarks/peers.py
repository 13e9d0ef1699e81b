"""Carnet beside basic-memory, mem0 and IHMT, on the same facts and questions.

Usage: python benchmarks/peers.py DATA_FOLDER [--work FOLDER] [--python PYTHON] [--redo WHAT...]

Prints the tables of docs/comparison.md. The work folder keeps the peers' environments, stores,
import rates and quality figures, until `--redo quality stores`. Carnet's figures, and all timings,
are measured in every run. Needs Linux, with `unshare` and `ip`.

Every system has a scratch `HOME`, no network but loopback, and no language model. basic-memory and
mem0 run Carnet's own 8-bit graph of its default model, through fastembed.

- Carnet has its defaults but no daemon, so that one process holds all of its memory and start-up.
  It imports JSON lines, with the git commit.
- basic-memory searches in hybrid mode for 10 results, with no reranker. It imports one file for
  each fact, titled by its first eight words, and then runs `basic-memory reindex`.
- mem0 has `infer=False` and embedded Qdrant, which scans every memory in Python. It searches by
  vector for 10 results. "Hybrid" adds its BM25 with Carnet's stop words, without the optional spaCy
  lemmas and entities. That runs at 1,000 only, and ratios are taken against the faster search.
- IHMT has `beam_width` 8, which finds as many answers as 32, and over twice as many as its default
  of 3. A reply lists at most four memories, and each counts, even under "not found". Its figures
  vary a little between runs. It imports with `ingest_text`, and consolidates once at the end.

What the figures mean:

- A correction is saved after the old fact as plain text, without Carnet's `key` or IHMT's
  `replaces`. "Doubtful" is Carnet's `weak` on every result, or IHMT's "not found".
- The timed text comes from `corpus.py`. It is shorter and more uniform than real notes, so no
  quality figure uses it.
- Servers are timed over MCP stdio, and libraries inside their process. The systems take turns, and
  after a turn of saves the next one waits for background work to end. That work is not counted:
  Carnet's commit, and basic-memory's embedding.
- "Start" runs from spawning the process to its first recall's answer. "Import" times a whole
  process, and is skipped if the rate at 1,000 puts it past `--cap`. "Memory" is the peak resident
  size of the process that served the calls.
- A token is 4 bytes of UTF-8. Replies are in the default format, or for a library the bare texts.
  A tool list is compact JSON.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AsyncExitStack
from hashlib import sha256
from pathlib import Path
from statistics import mean, median
from typing import Any

import anyio

import corpus
import quality
import speed
from peer_systems import (
    BasicMemory,
    CarnetLibrary,
    CarnetServer,
    Found,
    Ihmt,
    Mem0,
    Mem0Hybrid,
    Server,
    System,
    fetch_models,
)

SERVERS = [CarnetServer, BasicMemory, Ihmt]
LIBRARIES = [CarnetLibrary, Mem0, Mem0Hybrid]
PEERS = [kind for kind in SERVERS + LIBRARIES if kind.packages]
RECALLS_A_TURN = 5
SAVES_A_TURN = 10
PAUSE_SECONDS = 0.75
IDLE_TICKS = 3
MOST_PAUSES = 80

Figures = dict[str, Any]
Sized = dict[type[System], dict[int, Figures]]


def say(progress: str) -> None:
    print(time.strftime("%X"), progress, file=sys.stderr, flush=True)


class Kept:
    """A peer's figures from an earlier run with the same version and settings."""

    def __init__(self, work: Path, kind: type[System], label: str, *, redo: bool) -> None:
        self.file = work / "kept" / f"{kind.__name__}-{label}.json"
        self._recipe = [list(kind.packages), kind.settings]
        self.figures: Figures | None = None
        if kind.packages and not redo and self.file.exists():
            recipe, figures = json.loads(self.file.read_bytes())
            self.figures = figures if recipe == self._recipe else None

    def keep(self, figures: Figures) -> Figures:
        self.file.parent.mkdir(exist_ok=True)
        self.file.write_text(json.dumps([self._recipe, figures]), encoding="utf-8")
        return figures


async def settle(system: System) -> None:
    """Wait for what it does in the background, so that no other call pays for that."""
    for _ in range(MOST_PAUSES):
        before = system.cpu_ticks()
        await anyio.sleep(PAUSE_SECONDS)
        if system.cpu_ticks() - before <= IDLE_TICKS:
            return
    say(f"{system.name} is still busy, which may slow the others")


def top(found: list[Found], count: int = quality.TOP) -> set[str]:
    return {entry.text for entry in found[:count]}


def doubted(replies: list[list[Found]]) -> int:
    return sum(all(entry.is_doubted for entry in found) for found in replies)


async def work_facts(system: System, data: Figures, cap: float) -> Figures:
    texts = {fact["id"]: fact["text"] for fact in data["facts"]}
    # Carnet was tuned on the other half of each.
    questions, updates = data["questions"][1::2], data["updates"][1::2]
    unanswerable = data["unanswerable"][1 : quality.ABSENT_TOPICS : 2]
    system.prepare(list(texts.values()))
    system.load(cap)
    async with system.running():
        answers = [await system.ranked(case["q"]) for case in questions]
        absent = [await system.ranked(q) for q in unanswerable]
        for case in updates:
            await system.save(case["old"])
            await system.save(case["new"])
        await settle(system)
        corrected = [top(await system.ranked(c["q"]), 1) == {c["new"]} for c in updates]
    hits = [
        any(texts[id] in top(found) for id in case["answer"])
        for case, found in zip(questions, answers, strict=True)
    ]
    return {
        f"Work facts hit@{quality.TOP}": f"{mean(hits):.3f}",
        f"Correction first, of {len(corrected)}": sum(corrected),
        f"Absent topics: nothing returned, of {len(absent)}": absent.count([]),
        f"Absent topics: nothing, or marked as doubtful, of {len(absent)}": doubted(absent),
        f"Answerable: nothing, or marked as doubtful, of {len(answers)}": doubted(answers),
    }


async def locomo(system: System, conversations: list[Figures], cap: float) -> Figures:
    shares = []
    for conversation in conversations[quality.TUNED_CONVERSATIONS :]:
        cites = defaultdict(set)
        for speakers in conversation["observation"].values():
            for text, cited in (entry for said in speakers.values() for entry in said):
                cites[text.strip()] |= quality.turns(cited)
        observed = set().union(*cites.values())
        system.prepare(list(cites))
        system.load(cap)
        cites.default_factory = None
        async with system.running():
            for case in conversation["qa"]:
                evidence = quality.turns(case["evidence"]) & observed
                if evidence and case["category"] != quality.ADVERSARIAL_CATEGORY:
                    found = top(await system.ranked(case["question"]))
                    cited = set().union(*(cites[text] for text in found))
                    shares.append(len(evidence & cited) / len(evidence))
    return {f"LoCoMo R@{quality.TOP}": f"{mean(shares):.3f}"}


async def measure_quality(kind: type[System], options: argparse.Namespace) -> Figures:
    figures: Figures = {}
    for name, measure in ("locomo-dev", locomo), ("workfacts", work_facts):
        data = (options.data / f"{name}.json").read_bytes()
        label = f"{name}-{sha256(data).hexdigest()[:8]}"
        kept = Kept(options.work, kind, label, redo="quality" in options.redo)
        if kept.figures is None:
            say(f"{kind.name}: {name}")
            system = kind(options.work, "quality")
            kept.figures = kept.keep(await measure(system, json.loads(data), options.cap))
        figures |= kept.figures
    return figures


def children_cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def fill(system: System, size: int, options: argparse.Namespace) -> Figures:
    """Import so many facts, or restore a peer's store. Empty if that passes the cap."""
    kept = Kept(options.work, type(system), str(size), redo="stores" in options.redo)
    copy = kept.file.with_suffix("")
    system.prepare(corpus.facts(size))
    if kept.figures:
        shutil.rmtree(system.folder)
        shutil.copytree(copy, system.folder, symlinks=True)
        return kept.figures
    say(f"{system.name}: importing {size:,}")
    start, cpu = time.perf_counter(), children_cpu()
    try:
        system.load(options.cap)
    except subprocess.TimeoutExpired:
        return {}
    figures = {"import": time.perf_counter() - start, "import_cpu": children_cpu() - cpu}
    if system.packages:
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(system.folder, copy, symlinks=True)
        kept.keep(figures)
    return figures


def fill_all(options: argparse.Namespace) -> Sized:
    small, large = options.sizes
    sized: Sized = {}
    for kind in (*PEERS, CarnetLibrary):
        first = fill(kind(options.work, str(small)), small, options)
        expected = first.get("import", options.cap) * (large / small) ** kind.import_growth
        # The target is set against mem0's faster search, so the slower is not worth the wait.
        is_tried = kind is not Mem0Hybrid and (expected <= options.cap or not kind.packages)
        second = fill(kind(options.work, str(large)), large, options) if is_tried else {}
        sized[kind] = {small: first, large: second}
    sized[CarnetServer] = {size: dict(found) for size, found in sized[CarnetLibrary].items()}
    return sized


async def measure_speed(
    systems: dict[System, Figures], options: argparse.Namespace, seed: int
) -> None:
    """The systems take short turns, so that a change in the machine's speed meets them all."""
    for figures in systems.values():
        figures |= {"start": [], "recall": [], "save": [], "reply": []}
    first, *warming = corpus.questions(4)
    async with AsyncExitStack() as stack:
        for _ in range(options.starts):
            await stack.aclose()
            for system, figures in systems.items():
                start = time.perf_counter()
                await stack.enter_async_context(system.running())
                await system.recall(first)
                figures["start"].append(time.perf_counter() - start)
                await settle(system)
        for system in systems:
            for question in warming:
                await system.recall(question)
        questions = corpus.questions(options.recalls, seed=3)
        for turn in range(0, len(questions), RECALLS_A_TURN):
            for system, figures in systems.items():
                for question in questions[turn : turn + RECALLS_A_TURN]:
                    elapsed, reply = await system.recall(question)
                    figures["recall"].append(elapsed)
                    figures["reply"].append(speed.tokens(reply))
        facts = corpus.facts(options.saves, seed=seed)
        for turn in range(0, len(facts), SAVES_A_TURN):
            for system, figures in systems.items():
                figures["save"] += [await system.save(f) for f in facts[turn : turn + SAVES_A_TURN]]
                await settle(system)
        for system, figures in systems.items():
            figures["memory"] = speed.peak_megabytes(system.pid)
            if isinstance(system, Server):
                listed = [
                    tool.model_dump(mode="json", by_alias=True, exclude_none=True)
                    for tool in system.tools
                ]
                figures["tools"] = speed.tokens(json.dumps(listed, separators=(",", ":")))


def spread(values: list[float], decimals: int = 1) -> str:
    return f"{median(values):,.{decimals}f} ({speed.p95(values):,.0f})"


def cells(figures: Figures, size: int) -> dict[str, str]:
    return {
        "Recall, ms": spread(figures["recall"]),
        "Save, ms": spread(figures["save"]),
        "Start to first answer, s": f"{median(figures['start']):.1f}",
        "Import, a second": f"{size / figures['import']:,.0f}",
        "Import, a CPU second": f"{size / figures['import_cpu']:,.0f}",
        "Peak memory, MB": f"{figures['memory']:,.0f}",
        "Reply, tokens": spread(figures["reply"], 0),
    }


def table(head: list[str], rows: list[list[Any]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:], ""])


def report(qualities: dict[type[System], Figures], sized: Sized, sizes: list[int]) -> Iterator[str]:
    names = ["Carnet", *(kind.name for kind in PEERS)]
    rows = [[row, *(found[row] for found in qualities.values())] for row in qualities[Mem0]]
    yield table(["Quality", *names], rows)

    kinds, (small, large) = SERVERS + LIBRARIES, sizes
    for size in sizes:
        columns = [cells(found, size) if (found := sized[kind][size]) else {} for kind in kinds]
        labels = next(filter(None, columns), {})
        rows = [[row, *(column.get(row, "not run") for column in columns)] for row in labels]
        if size == small:
            tools = [sized[kind][size].get("tools") for kind in kinds]
            rows.append(["Tool list, tokens", *(f"{n:,}" if n else "none" for n in tools)])
        yield table([f"{size:,} memories", *(kind.name for kind in kinds)], rows)

    rows = []
    own = CarnetServer
    for call, size, peer, target in (
        ("recall", small, Mem0, 1.5),
        ("recall", large, Mem0, 10),
        ("save", small, Mem0, 0.77),
        ("recall", small, BasicMemory, 10),
        ("save", small, BasicMemory, 20),
    ):
        row = [f"{call.title()} at {size:,}, against {peer.name}", "not run", target]
        if sized[own][size] and sized[peer][size]:
            ratio = median(sized[peer][size][call]) / median(sized[own][size][call])
            row[1:] = f"{ratio:.2f}", f"{target}{'' if ratio >= target else ': **missed**'}"
        rows.append(row)
    yield table(["Medians, over MCP", "Times as fast", "Target"], rows)


async def compare(options: argparse.Namespace) -> None:
    qualities = {kind: await measure_quality(kind, options) for kind in (CarnetLibrary, *PEERS)}
    sized = fill_all(options)
    # Carnet's two ways in share a store, so each group saves facts of its own.
    for seed, kinds in enumerate(([*SERVERS, Mem0], [CarnetLibrary, Mem0Hybrid]), start=4):
        say(f"Timing {'; '.join(kind.name for kind in kinds)}")
        systems = {}
        for size in options.sizes:
            for kind in kinds:
                if figures := sized[kind][size]:
                    system = kind(options.work, str(size))
                    systems[system] = figures
        await measure_speed(systems, options, seed)
    print(*report(qualities, sized, options.sizes), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("data", type=Path, help="the folder of data sets")
    add("--work", type=Path, default=corpus.DEFAULT_WORK / "peers", help="keeps the peers")
    add("--python", default="python3.12", help="the Python 3.12 to install the peers with")
    add("--redo", nargs="+", choices=["quality", "stores"], default=[], help="for the peers")
    add("--sizes", type=int, nargs=2, default=[1000, 10_000])
    add("--recalls", type=int, default=60, help="of each system at each size")
    add("--saves", type=int, default=30, help="of each system at each size")
    add("--starts", type=int, default=3, help="of each system at each size")
    add("--cap", type=float, default=600, help="the most seconds that an import may take")
    options = parser.parse_args()
    options.work = options.work.resolve()
    if min(options.recalls, options.saves) < 2 or options.starts < 1:
        parser.error("it takes at least two recalls, two saves and one start")
    for kind in PEERS:
        kind.install(options.work, options.python)
    fetch_models(options.work)
    anyio.run(compare, options)


if __name__ == "__main__":
    main()
