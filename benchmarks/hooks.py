"""What the hooks cost against their floors, and what the prompt hook injects.

Usage: python benchmarks/hooks.py DATA_FOLDER [--work FOLDER] [--size N] [--rounds N]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import corpus
from carnet import Carnet

EMBED_ONE = """
import sys, numpy, onnxruntime, tokenizers
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1] + "/tokenizer.json").compile()
ids = tokenizer.encode("A sentence").ids
session = onnxruntime.InferenceSession(sys.argv[1] + "/onnx/model_quantized.onnx")
row = numpy.array([ids])
session.run(None, {"input_ids": row, "attention_mask": row * 0 + 1, "token_type_ids": row * 0})
"""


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


def hook(event: str, home: Path, prompt: str = "") -> tuple[float, str]:
    sent = {"session_id": str(time.time_ns()), "cwd": str(home.parent), "prompt": prompt}
    return run(
        "-m", "carnet", "hook", event, "--client", "opencode", "--home", str(home), sent=sent
    )


def speed(home: Path, rounds: int) -> None:
    with Carnet(home, home.parent) as memory:
        memory.recall("warm up")
    [note] = home.glob("cache/model-*.json")
    model = json.loads(note.read_text())["folder"]
    times = [
        (
            run("-c", "pass")[0],
            hook("start", home)[0],
            run("-c", EMBED_ONE, model)[0],
            hook("prompt", home, question)[0],
        )
        for question in corpus.questions(rounds)
    ]
    bare, start, floor, prompt = map(median, zip(*times, strict=True))
    print(f"Start hook: {start:.0f} ms, {start / bare:.1f} times a bare Python ({bare:.0f} ms)")
    print(
        f"Prompt hook: {prompt:.0f} ms, {prompt / floor:.2f} times one embedding ({floor:.0f} ms)"
    )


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
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--work", type=Path, default=corpus.DEFAULT_WORK)
    parser.add_argument("--size", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    os.environ |= {"CARNET_AUTO_SYNC": "0", "ORT_DISABLE_TELEMETRY": "1"}
    speed(corpus.built_home(options.work, options.size), options.rounds)
    if options.data:
        quality(options.data)


if __name__ == "__main__":
    main()
