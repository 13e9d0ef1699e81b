"""Fails when ranking, abstention or corrections fall on the project's own small sets.

Usage: python benchmarks/gate.py

The floors are a case or two below what is measured, since processors round differently.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from carnet import Carnet
from quality import TOP, fleet_cases, holding, is_doubted
from real_text import shared_words

ABSENT = (
    "Who caters the summer party?",
    "What is the dress code for the board meeting?",
    "How do I book a parking space?",
    "Which pension provider do we have?",
    "How is the chess bot's opening book made?",
    "What font does the printed brochure use?",
    "Where are the spare keys to the bike shed?",
    "How do I mint a token on Ethereum?",
    "What is the recipe for the office cake?",
    "Which shader draws the water?",
)
FLOORS = {
    "right fact in the top five": 44,
    "answerable and not doubted": 46,
    "absent topics admitted": 8,
    "corrections first": 62,
    "corrections flagged": 64,
    "look-alikes first and not flagged": 73,
}


def ranking() -> Iterator[list[bool]]:
    cases = fleet_cases()
    with holding([{"text": fact} for fact, _ in cases], []) as trial:
        replies = {fact: trial.ask(question) for fact, question in cases if question}
        yield [fact in [r.text for r in reply.results[:TOP]] for fact, reply in replies.items()]
        yield [not is_doubted(reply) for reply in replies.values()]
        yield [is_doubted(trial.ask(question)) for question in ABSENT]


def pairs(mark: str) -> list[tuple[bool, bool]]:
    """For each: whether the older comes first, and whether it is flagged."""
    lines = Path(__file__).with_name("pairs.txt").read_text(encoding="utf-8").splitlines()[1:]
    cases, found = [line.split(mark) for line in lines if mark in line], []
    with (
        tempfile.TemporaryDirectory() as scratch,
        Carnet(home=Path(scratch, "home"), cwd=scratch) as memory,
    ):
        for old, new in cases:
            ids = [memory.remember(old).id, memory.remember(new).id]
            question = (shared_words(old, new) or old) if mark == " => " else old
            results = [entry for entry in memory.recall(question).results if entry.id in ids]
            is_flagged = any("maybe-outdated" in entry.flags for entry in results)
            found.append(([entry.id for entry in results[:1]] != ids[1:], is_flagged))
            memory.forget(ids)
    return found


def main() -> None:
    os.environ["CARNET_AUTO_SYNC"] = "0"
    corrections = pairs(" => ")
    measured = [
        *ranking(),
        [not older_first for older_first, _ in corrections],
        [flagged for _, flagged in corrections],
        [older_first and not flagged for older_first, flagged in pairs(" && ")],
    ]
    fallen = []
    for (figure, floor), cases in zip(FLOORS.items(), measured, strict=True):
        print(f"{figure}: {sum(cases)} of {len(cases)}, at least {floor}")
        fallen += [figure] * (sum(cases) < floor)
    sys.exit(f"Fallen: {', '.join(fallen)}" if fallen else 0)


if __name__ == "__main__":
    main()
