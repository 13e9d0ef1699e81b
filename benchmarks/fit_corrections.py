"""Fits the weights in `text/correction_odds.py`, and prints them.

Usage: python benchmarks/fit_corrections.py DATA_FOLDER CLONE... [--monorepos CLONE...]

It learns from `pairs.txt` and from every other case of each public set. The rest is held out.

The clones are AlexSergey/opensa, epifanovmd/rnapp, elie222/inbox-zero, cloudflare/workers-sdk and
pydantic/pydantic-ai.
"""

import argparse
import json
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np

from carnet.model.sameness import is_same_wording
from carnet.store.index.embedder import load_embedder
from carnet.store.index.models import DEFAULT_MODEL
from carnet.store.index.vectors import similarities
from carnet.text.correction_odds import SURE, features, odds_of_correction
from real_text import edits, monorepo_rules, rule_lists

CLOSE = 0.35
RESTRAINT = 0.05
# Rule lists give thousands of neighbours, and some of them do contradict each other.
LISTED_WEIGHT = 0.2
STEPS = 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("clones", type=Path, nargs="+")
    parser.add_argument("--monorepos", type=Path, nargs="+", default=[], help="learnt whole")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        embedder = load_embedder(DEFAULT_MODEL, Path(scratch), download=True)
    lines = Path(__file__).with_name("pairs.txt").read_text(encoding="utf-8").splitlines()[1:]
    work = json.loads((given.data / "workfacts.json").read_bytes())
    corrections = [tuple(line.split(" => ")) for line in lines if " => " in line]
    corrections += [(case["old"], case["new"]) for case in work["updates"][::2]]
    corrections += [pair for clone in given.clones for pair in edits(clone)[::2]]
    others = [tuple(line.split(" && ")) for line in lines if " && " in line]
    others += [(c["a"], c["b"]) for kind in ("distinct", "duplicates") for c in work[kind][::2]]
    others = [pair for pair in others if not is_same_wording(*pair)]
    lists = [bullets for clone in given.clones for bullets in list(rule_lists(clone))[::2]]
    lists += map(monorepo_rules, given.monorepos)
    texts = list({text for group in [*corrections, *others, *lists] for text in group})
    vectors = dict(zip(texts, embedder.embed(texts), strict=True))

    def similarity(one: str, other: str) -> float:
        return similarities(vectors[one], [vectors[other]])[0]

    written = set(corrections + others)
    pairs = (pair for bullets in lists for pair in combinations(bullets, 2))
    others += dict.fromkeys((a, b) for a, b in pairs if similarity(a, b) >= CLOSE)
    cases = [
        (*pair, pair in corrections)
        for pair in corrections + others
        if odds_of_correction(*pair, None)
    ]
    rows = [features(old, new, similarity(old, new)) for old, new, _ in cases]
    x, y = np.array([list(row.values()) for row in rows], float), np.array([c[2] for c in cases])
    weights, penalty = np.zeros(x.shape[1]), RESTRAINT * np.eye(x.shape[1])
    worth = np.array([1 if case[:2] in written else LISTED_WEIGHT for case in cases])
    for _ in range(STEPS):
        odds = 1 / (1 + np.exp(-x @ weights))
        curvature = (x.T * (worth * odds * (1 - odds))) @ x + penalty
        weights -= np.linalg.solve(curvature, x.T @ (worth * (odds - y)) + penalty @ weights)
    print(json.dumps(dict(zip(rows[0], weights.round(2).tolist(), strict=True)), indent=4))
    for label, own in (("corrections", odds[y]), ("others", odds[~y])):
        print(f"Flagged: {(own >= SURE).sum()} of {len(own)} {label}")
    for (old, new, corrects), chance in zip(cases, odds, strict=True):
        if corrects != (chance >= SURE):
            print(f"{'missed' if corrects else 'false'} {chance:.2f}: {old[:70]} | {new[:70]}")


if __name__ == "__main__":
    main()
