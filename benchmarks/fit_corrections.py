"""Fits the weights in `text/correction_odds.py`, and prints them.

Usage: python benchmarks/fit_corrections.py DATA_FOLDER CLONE...

It learns from `pairs.txt` and from every other case of each public set. The rest is held out.
"""

import argparse
import json
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np

from carnet.model.sameness import is_same_wording
from carnet.store.index.embedder import DEFAULT_MODEL, load_embedder
from carnet.text.correction_odds import LONGEST, SURE, features
from real_text import edits, rule_lists

CLOSE = 0.5
RESTRAINT = 0.15
STEPS = 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("clones", type=Path, nargs="+")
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
    texts = list({text for group in [*corrections, *others, *lists] for text in group})
    vectors = {text: own.vector for text, own in zip(texts, embedder.embed(texts), strict=True)}
    pairs = (pair for bullets in lists for pair in combinations(bullets, 2))
    others += [(a, b) for a, b in pairs if vectors[a] @ vectors[b] >= CLOSE]
    cases = [
        (*pair, pair in corrections)
        for pair in corrections + others
        if max(map(len, pair)) <= LONGEST
    ]
    rows = [features(old, new, float(vectors[old] @ vectors[new])) for old, new, _ in cases]
    x, y = np.array([list(row.values()) for row in rows], float), np.array([c[2] for c in cases])
    weights, penalty = np.zeros(x.shape[1]), RESTRAINT * np.eye(x.shape[1])
    for _ in range(STEPS):
        odds = 1 / (1 + np.exp(-x @ weights))
        curvature = (x.T * (odds * (1 - odds))) @ x + penalty
        weights -= np.linalg.solve(curvature, x.T @ (odds - y) + penalty @ weights)
    print(json.dumps(dict(zip(rows[0], weights.round(2).tolist(), strict=True)), indent=4))
    for label, own in (("corrections", odds[y]), ("others", odds[~y])):
        print(f"Flagged: {(own >= SURE).sum()} of {len(own)} {label}")
    for (old, new, corrects), chance in zip(cases, odds, strict=True):
        if corrects != (chance >= SURE):
            print(f"{'missed' if corrects else 'false'} {chance:.2f}: {old[:70]} | {new[:70]}")


if __name__ == "__main__":
    main()
