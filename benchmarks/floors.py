"""What Carnet adds to the embedding model's own cost: warm, from a cold start, and in bulk.

Usage: python benchmarks/floors.py [--work FOLDER] [--sizes N...] [--imported N]

It alternates Carnet with the bare model, and gives medians of 200 warm calls to the library and of
7 cold processes with no daemon. A cold command also looks at every file for edits by hand.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import corpus
from carnet import Carnet
from carnet.store.index.embedder import load_embedder
from carnet.store.index.model_files import hub_folder
from carnet.store.index.models import DEFAULT_MODEL
from hooks import run

EMBED_ONE = """
import sys, numpy, onnxruntime, tokenizers
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1] + "/tokenizer.json").compile()
ids = tokenizer.encode("A sentence").ids
session = onnxruntime.InferenceSession(sys.argv[1] + "/model.onnx")
session.run(None, {"input_ids": numpy.array([ids])})
"""


def milliseconds(work: Callable[[str], object], text: str) -> float:
    start = time.perf_counter()
    work(text)
    return (time.perf_counter() - start) * 1000


def report(label: str, pairs: list[tuple[float, float]]) -> None:
    whole, floor = map(median, zip(*pairs, strict=True))
    print(f"{label}: {whole:.1f} ms against {floor:.1f} ms, {whole / floor:.2f} times", flush=True)


def model_folder(work: Path) -> Path:
    return hub_folder(DEFAULT_MODEL, work / "model/floors.json", download=True)


def warm(work: Path, size: int, calls: int) -> None:
    embedder = load_embedder(DEFAULT_MODEL, work / "model", download=True)
    with Carnet(corpus.built_home(work, size), work) as memory:
        memory.recall("warm up")
        pairs = [
            (milliseconds(memory.recall, question), milliseconds(embedder.embed_query, question))
            for question in corpus.questions(calls, seed=3)
        ]
    report(f"Warm recall at {size:,}", pairs)


def cold(work: Path, size: int, rounds: int) -> None:
    os.environ["CARNET_HOME"], model = str(corpus.built_home(work, size)), str(model_folder(work))
    pairs = [
        (run("-m", "carnet", "recall", question)[0], run("-c", EMBED_ONE, model)[0])
        for question in corpus.questions(rounds, seed=3)
    ]
    report(f"Cold `carnet recall` at {size:,}", pairs)


def bulk(work: Path, size: int) -> None:
    own = corpus.embedding_rate(work)
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        corpus.built_home(Path(scratch), size)
        rate = size / (time.perf_counter() - start)
    print(f"Import: {rate:.0f} a second, committed")
    print(f"  {rate / own:.0%} of Carnet's embedder alone ({own:.0f} a second)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, default=corpus.DEFAULT_WORK, help="keeps the homes")
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 50_000])
    parser.add_argument("--imported", type=int, default=4000, help="facts; 0 leaves the import out")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    os.environ["CARNET_AUTO_SYNC"] = "0"
    for size in arguments.sizes:
        warm(work, size, calls=200)
        cold(work, size, rounds=7)
    if arguments.imported:
        bulk(work, arguments.imported)


if __name__ == "__main__":
    main()
