"""How well recall does on text that developers wrote: bug reports and repositories' notes.

Usage: python benchmarks/developer_text.py [--gitbugs CLONE] [--notes CLONE...] [--work FOLDER]

Every other case was used for tuning, and the rest was set aside first.

Each of gitbugs' reports is a memory, and its first 1,000 characters ask for its duplicate. Each
repository's memory, rule, `AGENTS.md` and solution files get a home of their own, and the questions
of `note_questions.txt`.
"""

import argparse
import csv
import json
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from carnet import Carnet
from quality import PARTS, TOP, is_doubted
from real_text import git

TRACKERS = ("hadoop/hadoop_bugs", "seamonkey/SeaMonkey_bugs")
QUESTION_CHARS = 1000
NOTES = {
    "opensa": ".claude/memory/*.md",
    "inbox-zero": ".cursor/rules/*.mdc",
    "workers-sdk": "*AGENTS.md",
    "pivot": "docs/solutions/*.md",
    "thala": "docs/solutions/*.md",
}

Counts = dict[str, list[bool]]


class Duplicate(NamedTuple):
    report: str
    others: set[str]
    part: str


def rows(file: Path) -> list[dict[str, str]]:
    csv.field_size_limit(10**8)
    with file.open(encoding="utf-8", newline="") as lines:
        return list(csv.DictReader(lines))


def reports(clone: Path, tracker: str) -> dict[str, str]:
    """Each report's summary and description, by its id."""
    return {
        row["Issue id"]: f"{row['Summary']}\n\n{row['Description']}".strip()
        for row in rows(clone / f"{tracker}.csv")
    }


def duplicates(clone: Path, tracker: str, known: dict[str, str]) -> list[Duplicate]:
    """The reports that have a duplicate among the known ones. A group stays in one part."""
    marked = {
        row["Issue id"]: set(re.findall(r"\d+", row["Duplicate id"])) & known.keys()
        for row in rows(clone / f"{tracker}-combined.csv")
    }
    marked = {id: others for id, others in marked.items() if others and id in known}
    first = {id: min(id, *others) for id, others in marked.items()}
    groups = sorted(set(first.values()))
    return [Duplicate(id, marked[id], PARTS[groups.index(first[id]) % 2]) for id in marked]


def filled(home: Path, texts: dict[str, str]) -> Carnet:
    """A home with each text as a memory, whose source is `case:` and its name."""
    memory = Carnet(home=home, cwd=home.parent)
    if not memory.list().memories:
        lines = (
            json.dumps({"text": text, "source": f"case:{name}"}) for name, text in texts.items()
        )
        (file := home.with_suffix(".jsonl")).write_text("\n".join(lines), encoding="utf-8")
        memory.import_path(file)
    memory.reindex()
    return memory


def bug_reports(clone: Path, work: Path, counts: Counts) -> None:
    for tracker in TRACKERS:
        texts = reports(clone, tracker)
        with filled(work / Path(tracker).name, texts) as memory:
            for report, others, part in duplicates(clone, tracker, texts):
                whole = texts[report][:QUESTION_CHARS]
                for label, question in ("report", whole), ("summary", whole.partition("\n")[0]):
                    results = memory.recall(question, limit=TOP + 1, budget=8000).results
                    found = [str(result.source).removeprefix("case:") for result in results]
                    found = [id for id in found if id != report][:TOP]
                    figure = f"gitbugs, asked with the {label}: the duplicate in the top five"
                    counts[f"{figure}, {part}"].append(not others.isdisjoint(found))


def notes(clone: Path) -> dict[str, str]:
    """The text of each note, without its frontmatter, by its path."""
    paths = filter(None, git(clone, "ls-files", "-z", "--", NOTES[clone.name]).split("\0"))
    texts = {path: (clone / path).read_text(encoding="utf-8") for path in paths}
    return {path: re.sub(r"(?s)\A---\n.*?\n---\n", "", text) for path, text in texts.items()}


def note_questions(repository: str) -> Iterator[tuple[str, set[str], str]]:
    """Each question, with the files that answer it and its part."""
    text = Path(__file__).with_name("note_questions.txt").read_text(encoding="utf-8")
    lines = text.partition(f"\n# {repository}\n")[2].partition("\n#")[0].strip().splitlines()
    cases = [line.split(" | ") for line in lines]
    for is_absent in (False, True):
        own = [case for case in cases if (case[1] == "-") == is_absent]
        for n, (question, files) in enumerate(own):
            yield question, set(files.split(", ")) - {"-"}, PARTS[n % 2]


def real_notes(clone: Path, work: Path, counts: Counts) -> None:
    with filled(work / clone.name, notes(clone)) as memory:
        for question, files, part in note_questions(clone.name):
            reply = memory.recall(question, budget=8000)
            found = [str(result.source).removeprefix("case:") for result in reply.results]
            if files:
                counts[f"Real notes: first, {part}"].append(not files.isdisjoint(found[:1]))
                counts[f"Real notes: top five, {part}"].append(not files.isdisjoint(found[:TOP]))
            kind = "answerable questions doubted" if files else "absent topics admitted"
            counts[f"Real notes: {kind}, {part}"].append(is_doubted(reply))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gitbugs", type=Path, help="a clone of av9ash/gitbugs")
    parser.add_argument("--notes", type=Path, nargs="+", default=[], help=", ".join(NOTES))
    parser.add_argument("--work", type=Path, help="keeps the homes for later runs")
    given = parser.parse_args()
    os.environ["CARNET_AUTO_SYNC"] = "0"
    counts: Counts = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        (work := given.work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        if given.gitbugs:
            bug_reports(given.gitbugs, work, counts)
        for clone in given.notes:
            if clone.name in NOTES:
                real_notes(clone, work, counts)
    for figure, cases in sorted(counts.items()):
        print(f"{figure}: {sum(cases)} of {len(cases)}")


if __name__ == "__main__":
    main()
