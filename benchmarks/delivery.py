"""What arrives unasked on real repositories: at files, at failures and at prompts.

Usage: python benchmarks/delivery.py CLONE... [--only PART...] [--misses] [--held-out] [--starts]

Without --held-out, only the labelled lines that may be tuned on are used.

Each clone's rule files are imported into a home of its own. A note should arrive at each file that
it names by path, or by a name that no other file has. Nothing should at up to 300 files that no
note names by path, name, folder or glob. Each error of `failures.txt` stands in 60 lines of output,
and each unrelated failure is a close look-alike.
"""

import argparse
import os
import random
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path

from carnet import Carnet

HERE = Path(__file__).parent
QUIET_FILES = 300
LOG = "\n".join(
    f"[12:0{n % 10}:1{n % 7}] #{n} "
    + ("transforming modules", "resolved 412, reused 398", "step finished", "cache hit")[n % 4]
    + f" in {n * 37 % 900} ms"
    for n in range(60)
)
TRACE = '\nTraceback (most recent call last):\n  File "/srv/app/run.py", line 12, in main\n'


def tracked(clone: Path) -> list[str]:
    listed = subprocess.check_output(["git", "-C", clone, "ls-files", "-z"], text=True)
    return [path for path in listed.split("\0") if (clone / path).is_file()]


def import_rules(memory: Carnet, clone: Path) -> None:
    files = [path for path in tracked(clone) if Path(path).name in ("AGENTS.md", "CLAUDE.md")]
    for path in (".claude/memory", ".claude/rules", ".cursor/rules", *files):
        if (clone / path).exists():
            memory.import_path(clone / path)


def at_files(memory: Carnet, clone: Path, misses: bool) -> str:
    """Who names what is decided here by plain search, not by Carnet's own reading."""
    files, notes = tracked(clone), memory.list().memories
    names = Counter(Path(path).name for path in files)
    words = {note.id: set(re.findall(r"[\w@./\[\]()-]*\w", note.text)) for note in notes}
    plain = {id: {word.lstrip("([") for word in own} for id, own in words.items()}
    pairs = [
        (note, path)
        for path in files
        for note in notes
        if note.source != f"repo:{path}" and (not note.module or path.startswith(f"{note.module}/"))
        if (path in plain[note.id] and ("/" in path or not note.module))
        or (note.module and path.removeprefix(f"{note.module}/") in plain[note.id])
        or ("." in (name := Path(path).name) and names[name] == 1 and name in plain[note.id])
    ]
    everything = "\n".join(note.text for note in notes).lower()
    parts = re.findall(r"[\w.@*/-]*/[\w.@*/-]*", everything)
    folders = {word.rstrip("/*.").removeprefix("./").lstrip("/*@") for word in parts} | {
        n.module for n in notes if n.module
    }
    patterns = [glob for note in notes for glob in note.paths]

    def is_named(path: str) -> bool:
        in_folder = any(f"/{folder}/" in f"/{path.lower()}" for folder in folders if folder)
        return (
            in_folder
            or Path(path).name.lower() in everything
            or any(fnmatch(path, g) for g in patterns)
        )

    unnamed = [path for path in files if not is_named(path)]
    quiet = random.Random(1).sample(unnamed, min(QUIET_FILES, len(unnamed)))
    given = {path: memory.context(file=path) for path in {*quiet, *(path for _, path in pairs)}}
    lost = [(path, note.title) for note, path in pairs if note.id not in given[path].ids]
    noisy = [(path, given[path].why) for path in quiet if given[path].text]
    if misses:
        print(*lost, *noisy, sep="\n")
    largest = max(len(found.text.encode()) for found in given.values()) / 4
    return (
        f"arrives {len(pairs) - len(lost)} of {len(pairs)}, silent {len(quiet) - len(noisy)} of "
        f"{len(quiet)}, at most {largest:.0f} tokens"
    )


def labelled(name: str, held_out: bool) -> Iterator[tuple[str, str]]:
    """Each line with the name of its section."""
    section, parts = "", (HERE / name).read_text(encoding="utf-8").split("\n---\n")
    for line in parts[held_out].splitlines():
        if heading := re.fullmatch(r"\[([\w-]+)\]", line):
            section = heading[1]
        elif not line.startswith("#"):
            yield section, line


def at_failures(memory: Carnet, others: list[Carnet], held_out: bool, misses: bool) -> str:
    rows = [line.split(" || ") for _, line in labelled("failures.txt", held_out)]
    ids = [memory.remember(text).id for text, _, _ in rows]

    def given(error: str, memory: Carnet = memory) -> list[str]:
        output = f"{LOG}{TRACE}{error}\nELIFECYCLE Command failed.".replace("\\n", "\n")
        return memory.context(error=output).ids

    lost = [row[1] for id, row in zip(ids, rows, strict=True) if id not in given(row[1])]
    noisy = [row[2] for row in rows if any(given(row[2], m) for m in [memory, *others])]
    if misses:
        print(*lost, *noisy, sep="\n")
    return f"arrives {len(rows) - len(lost)}, silent {len(rows) - len(noisy)}, of {len(rows)} each"


def at_prompts(memories: dict[str, Carnet], held_out: bool, misses: bool) -> str:
    counts: Counter[tuple[bool, bool]] = Counter()
    for name, line in labelled("prompts.txt", held_out):
        if memory := memories.get(name):
            prompt, _, words = (part.strip() for part in line.partition(" |"))
            found = memory.context(prompt=prompt.replace("{log} ", f"{LOG}\n"))
            texts = [f"{e.title} {e.text}" for e in memory.list().memories if e.id in found.ids]
            has_it = any(word in text for word in words.split(" // ") for text in texts)
            counts[bool(words), is_right := has_it if words else not texts] += 1
            if misses and not is_right:
                print(f"{name}: {line} -> {[text[:60] for text in texts]}")
    totals = [counts[kind, True] + counts[kind, False] for kind in (True, False)]
    return (
        f"arrives {counts[True, True]} of {totals[0]}, silent {counts[False, True]} of {totals[1]}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clones", type=Path, nargs="+")
    parser.add_argument("--only", nargs="+", default=["files", "failures", "prompts"])
    parser.add_argument("--work", type=Path, help="keeps the home for later runs")
    for switch in ("--misses", "--held-out", "--starts"):
        parser.add_argument(switch, action="store_true")
    given = parser.parse_args()
    os.environ["CARNET_AUTO_SYNC"] = "0"
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        work, memories = given.work or scratch, {}
        for clone in map(Path.resolve, given.clones):
            memory = memories[clone.name] = stack.enter_context(Carnet(work / clone.name, clone))
            import_rules(memory, clone)
            if given.starts:
                print(f"{clone.name} starts with:\n{memory.context().text}\n")
            if "files" in given.only:
                print(f"Files of {clone.name}: {at_files(memory, clone, given.misses)}")
        fleet = memories["fleet"] = stack.enter_context(Carnet(work / "fleet", scratch))
        for line in () if fleet.list().memories else fleet_facts():
            fleet.remember(line)
        if "prompts" in given.only:
            print(f"Prompts: {at_prompts(memories, given.held_out, given.misses)}")
        if "failures" in given.only:
            with Carnet(scratch / "failures", scratch) as memory:
                others = list(memories.values())
                print(f"Failures: {at_failures(memory, others, given.held_out, given.misses)}")


def fleet_facts() -> list[str]:
    lines = (HERE / "fleet_facts.txt").read_text(encoding="utf-8").splitlines()
    return [line.partition(" | ")[0] for line in lines if not line.startswith("#")]


if __name__ == "__main__":
    main()
