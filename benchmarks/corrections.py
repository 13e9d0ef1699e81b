"""Real edits and real neighbours: does the newer come first, and are true things left alone?

Usage: python benchmarks/corrections.py CLONE... [--misses]

Of the clones that the weights were fitted to, every other case was set aside.

A real edit is a line of 6 to 70 words that one commit replaced by a line at least 55% alike. All
old lines are stored, then all new ones at a later date, and each pair is asked for by the words
that it shares. Real neighbours are the bullets of a list of 15 or more, each remembered singly and
asked for by its own text.

The clones that were not fitted to are EvilBit-Labs/DaemonEye, 0xMiden/wallet, entireio/cli,
getsentry/sentry-mcp, openai/openai-agents-js and kentcdodds/kody.
"""

import argparse
import os
import tempfile
from collections import defaultdict
from pathlib import Path

from carnet import Carnet
from quality import PARTS
from real_text import edits, monorepo_rules, rule_lists, shared_words

Counts = dict[str, list[tuple[str, bool]]]


def real_edits(pairs: list[tuple[str, str]], counts: Counts) -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        Carnet(home=Path(scratch, "home"), cwd=scratch) as memory,
    ):
        olds = [memory.remember(old, date="2026-01-10") for old, _ in pairs]
        news = [memory.remember(new, date="2026-03-10") for _, new in pairs]
        for n, (old, new) in enumerate(zip(olds, news, strict=True)):
            results = memory.recall(shared_words(*pairs[n]), budget=4000).results
            order = [entry.id for entry in results if entry.id in (old.id, new.id)]
            is_flagged = any(e.id == old.id and "maybe-outdated" in e.flags for e in results)
            for label, counted in {
                "newer first": order[:1] == [new.id],
                "older flagged": is_flagged,
                "the agent is asked": any(old.id in note for note in new.notes),
            }.items():
                counts[f"Real edits, {PARTS[n % 2]}: {label}"].append(
                    (" | ".join(pairs[n]), counted)
                )


def real_neighbours(bullets: list[str], part: str, counts: Counts) -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        Carnet(home=Path(scratch, "home"), cwd=scratch) as memory,
    ):
        saved = [memory.remember(bullet) for bullet in bullets]
        for bullet, own in zip(bullets, saved, strict=True):
            first, *_ = results = memory.recall(bullet, limit=3).results
            is_flagged = any(e.id == own.id and "maybe-outdated" in e.flags for e in results)
            is_left = first.id == own.id and not is_flagged
            counts[f"Real neighbours, {part}: first and not flagged"].append(
                (f"{bullet} | {first.text}", is_left)
            )
            is_asked = any("distinct_from" in note for note in own.notes)
            counts[f"Real neighbours, {part}: the agent is not asked"].append(
                (bullet, not is_asked)
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", type=Path, nargs="+")
    parser.add_argument("--misses", action="store_true", help="list them, but for those set aside")
    given = parser.parse_args()
    os.environ["CARNET_AUTO_SYNC"] = "0"
    counts: Counts = defaultdict(list)
    for clone in given.clones:
        real_edits(edits(clone), counts)
        for n, bullets in enumerate(rule_lists(clone)):
            real_neighbours(bullets, PARTS[n % 2], counts)
        if bullets := monorepo_rules(clone):
            real_neighbours(bullets, f"all AGENTS.md files of {clone.name}", counts)
    for label, cases in sorted(counts.items()):
        print(f"{label}: {sum(counted for _, counted in cases)} of {len(cases)}")
        if given.misses and "set aside" not in label and "first" in label:
            print(*(f"    {case[:300]}" for case, counted in cases if not counted), sep="\n")


if __name__ == "__main__":
    main()
