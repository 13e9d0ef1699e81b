"""How well corrections, look-alikes, duplicates and shared names are told apart.

Usage: python benchmarks/lifecycle.py DATA_FOLDER [--misses]

The folder holds `workfacts.json`, and may hold `locomo-dev.json`. Each kind of case is stored on
top of the facts in a scratch home of its own.

A pair is stored first text then second, with no key. Every other pair was used to fit the weights,
and the rules for shared names were written with their cases in view.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from carnet import Carnet

Case = dict[str, Any]
Figures = Iterator[tuple[str, list[tuple[object, bool]]]]
"""The name of each figure, and whether each case counts towards it."""

TRIVIAL_DUPLICATES = 8


@contextmanager
def holding(texts: Iterable[str]) -> Iterator[Carnet]:
    with tempfile.TemporaryDirectory() as scratch:
        lines = Path(scratch, "facts.jsonl")
        lines.write_text("".join(json.dumps({"text": t}) + "\n" for t in texts), encoding="utf-8")
        with Carnet(home=Path(scratch, "home"), cwd=scratch) as memory:
            memory.import_path(lines)
            yield memory


def first(memory: Carnet, question: str, clue: str | None = None) -> str | None:
    reply = memory.recall(question, clue=clue)
    return reply.results[0].text if reply.status == "ok" else None


def is_flagged(memory: Carnet, text: str) -> bool:
    results = memory.recall(text).results
    return any(r.text == text and "maybe-outdated" in r.flags for r in results)


def updates(memory: Carnet, cases: list[Case], *, keyed: bool) -> Figures:
    stored = []
    for number, case in enumerate(cases):
        key = f"update.{number}" if keyed else None
        stored.append((case, *(memory.remember(case[n], key=key) for n in ("old", "new"))))
    name = "updates with a key" if keyed else "updates"
    yield f"{name}: correction first", [(c, first(memory, c["q"]) == c["new"]) for c in cases]
    if not keyed:
        yield "updates: old one flagged", [(c, is_flagged(memory, c["old"])) for c in cases]
        related = [(c, old.id in [m.id for m in new.related]) for c, old, new in stored]
        yield "updates: old one in related", related
        yield "updates: never merged", [(c, new.status == "created") for c, _, new in stored]


def distinct(memory: Carnet, cases: list[Case]) -> Figures:
    for case in cases:
        memory.remember(case["a"])
        memory.remember(case["b"])
    current = {entry.text for entry in memory.list().memories}
    yield "distinct: both current", [(c, {c["a"], c["b"]} <= current) for c in cases]
    own = [(c, all(first(memory, c[n]) == c[n] for n in "ab")) for c in cases]
    yield "distinct: each first for its own words", own
    clear = [(c, not any(is_flagged(memory, c[n]) for n in "ab")) for c in cases]
    yield "distinct: not flagged", clear


def duplicates(memory: Carnet, cases: list[Case]) -> Figures:
    stored = [(case, memory.remember(case["a"]), memory.remember(case["b"])) for case in cases]
    merged = [(case, b.id == a.id) for case, a, b in stored[:TRIVIAL_DUPLICATES]]
    yield "duplicates: the first ones merged", merged
    noticed = [(c, a.id in [b.id, *(m.id for m in b.related)]) for c, a, b in stored]
    yield "duplicates: merged or related", noticed


def names(memory: Carnet, shared: list[Case], single: list[Case]) -> Figures:
    for case in shared + single:
        for text in case["facts"]:
            memory.remember(text)
    asked = [(case, memory.recall(case["q"]).status == "ambiguous") for case in shared]
    yield "ambiguous: flagged", asked
    settled = [
        (c, flagged and first(memory, c["q"], c["clue"]) == c["facts"][c["answer"]])
        for c, flagged in asked
    ]
    yield "ambiguous: flagged, and settled by the clue", settled
    yield "unambiguous: not flagged", [(c, memory.recall(c["q"]).status == "ok") for c in single]


def ordinary(memory: Carnet, data: dict[str, list[Case]]) -> Figures:
    ids = {fact["text"]: fact["id"] for fact in data["facts"]}
    replies = [(case, memory.recall(case["q"])) for case in data["questions"]]
    yield "questions: not ambiguous", [(c, r.status != "ambiguous") for c, r in replies]
    hits = [(c, any(ids.get(e.text) in c["answer"] for e in r.results[:5])) for c, r in replies]
    yield "questions: hit@5", hits
    yield "facts: not flagged", [(text, not is_flagged(memory, text)) for text in ids]


def work_facts(data: dict[str, list[Case]]) -> Figures:
    facts = [fact["text"] for fact in data["facts"]]
    for keyed in (False, True):
        with holding(facts) as memory:
            yield from updates(memory, data["updates"], keyed=keyed)
    with holding(facts) as memory:
        yield from distinct(memory, data["distinct"])
    with holding(facts) as memory:
        yield from duplicates(memory, data["duplicates"])
    with holding(facts) as memory:
        yield from ordinary(memory, data)
        yield from names(memory, data["ambiguous"], data["unambiguous"])


def locomo(conversations: list[Case]) -> Figures:
    replies = []
    for conversation in conversations:
        sessions = conversation["observation"].values()
        texts = [entry[0] for session in sessions for said in session.values() for entry in said]
        with holding(texts) as memory:
            questions = [case["question"] for case in conversation["qa"]]
            replies += [(question, memory.recall(question, limit=5)) for question in questions]
    yield "LoCoMo: not ambiguous", [(q, reply.status != "ambiguous") for q, reply in replies]
    results = [entry for _, reply in replies for entry in reply.results]
    yield (
        "LoCoMo: results not flagged",
        [(e.text, "maybe-outdated" not in e.flags) for e in results],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--misses", action="store_true", help="print the cases that do not count")
    options = parser.parse_args()
    os.environ["CARNET_AUTO_SYNC"] = "0"
    for name, measure in (("workfacts.json", work_facts), ("locomo-dev.json", locomo)):
        if not (path := options.data / name).exists():
            continue
        for figure, cases in measure(json.loads(path.read_text(encoding="utf-8"))):
            misses = [str(case) for case, counts in cases if not counts]
            print(f"{figure:46}{len(cases) - len(misses):5} of {len(cases)}", flush=True)
            for miss in dict.fromkeys(misses) if options.misses else ():
                print(f"    {miss}")


if __name__ == "__main__":
    main()
