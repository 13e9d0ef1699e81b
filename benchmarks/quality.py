"""How well recall finds the right memories, and admits to having none, at default settings.

Usage: python benchmarks/quality.py DATA_FOLDER [--misses]

The folder holds `locomo-dev.json`, `workfacts.json`, `claude-memory/` and `okf/`.

Each of LoCoMo's first five conversations gets a home, with one memory per observation, saved in
order. The questions are those outside category 5 with an evidence turn that some observation cites.
R@5 is the share of a question's evidence turns that the top five memories cite, averaged over
questions. The model and the weights were chosen on two conversations, and on every other question
of the other sets.

These designs did not help, so nobody has to try them again. all-MiniLM-L12-v2 with stored word
vectors gave 0.765 on LoCoMo and 47 fleet facts, but 65 work facts, found fewer bug reports and
actions, and was slower. Aligning words by their vectors gave the same top five, and
granite-embedding-30m-english no gain. The similarity alone gives about 0.64 on LoCoMo: blandness
adds 0.03, and coverage the rest. Sections of 500 characters were worse, and of 2,000 no better.
With MiniLM models, nothing beyond chance came of pseudo-relevance feedback, bonuses for names or
word pairs, fusion by rank or z-score, or reranking by ms-marco-MiniLM-L6-v2, which took 170 ms a
question.
"""

import argparse
import json
import math
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from statistics import mean
from typing import Any

from carnet import Carnet
from carnet.importers.results import Imported
from carnet.memory.results import Recalled
from carnet.model.results import render
from carnet.text import frontmatter

TOP = 5
PARTS = ("tuned", "set aside")
ABSENT_TOPICS = 15
ADVERSARIAL_CATEGORY = 5
TUNED_CONVERSATIONS = 2

# Model-written and model-labelled: each question, and the file that answers it.
FOLDER_QUESTIONS = {
    "claude-memory": {
        "How should I import the schema validation library?": "feedback_zod_mini.md",
        "I need to delete rows and insert new ones, any rules?": "feedback_db_transactions.md",
        "Why does my test still use the old secret key?": "feedback_encryption_cache.md",
        "Which type do I give a form's submit handler?": "feedback_react19_event_types.md",
        "The browser tests fail only in Safari": "feedback_e2e_patterns.md",
        "The linter complains about a hard-coded number": "feedback_lint_patterns.md",
    },
    "okf": {
        "When does a sale count as income?": "revenue-recognition.md",
        "Which costs go into COGS?": "margin-standard.md",
        "What is the grain of the orders table?": "orders.md",
        "How do I find people who bought something?": "purchasers.md",
        "How do I submit a computation to BigQuery?": "run-on-bq.md",
        "Which users have stopped coming back lately?": "n_day_inactive_users.md",
    },
}


class Trial:
    """A scratch home that notes the size of every reply."""

    def __init__(self, memory: Carnet, imported: Imported, sizes: list[int]) -> None:
        self.imported = imported
        self._memory, self._sizes = memory, sizes

    def ask(self, question: str) -> Recalled:
        reply = self._memory.recall(question)
        self._sizes.append(math.ceil(len(render(reply).encode()) / 4))
        return reply


@contextmanager
def holding(source: Path | list[dict[str, str]], sizes: list[int]) -> Iterator[Trial]:
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(source, list):
            lines = "".join(json.dumps(line) + "\n" for line in source)
            source = Path(scratch, "memories.jsonl")
            source.write_text(lines, encoding="utf-8")
        with Carnet(home=Path(scratch, "home"), cwd=scratch) as memory:
            imported = memory.import_path(source)
            if any("keywords only" in note for note in imported.notes):
                raise SystemExit(" ".join(imported.notes))
            yield Trial(memory, imported, sizes)


def turns(cited: str | list[str]) -> set[str]:
    return set(re.findall(r"D\d+:\d+", str(cited)))


def sessions(cited: set[str]) -> set[str]:
    return {turn.partition(":")[0] for turn in cited}


def body(file: Path) -> str:
    return frontmatter.parse(file.read_text(encoding="utf-8")).body.strip()


def is_doubted(reply: Recalled) -> bool:
    return all("weak" in result.flags for result in reply.results)


def doubts(label: str, replies: list[Recalled]) -> str:
    none = sum(reply.status == "none" for reply in replies)
    doubted = sum(map(is_doubted, replies))
    return (
        f"  {label} ({len(replies)}): none {none} ({none / len(replies):.1%}),"
        f" none or all weak {doubted} ({doubted / len(replies):.1%})"
    )


def held_out(values: Sequence[float]) -> str:
    return f"  held out: {mean(values):.3f} of {len(values)}"


def session_date(conversation: dict[str, Any], session: str) -> str:
    spelled = conversation["conversation"][session.replace("observation", "date_time")]
    return datetime.strptime(spelled, "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC).isoformat()


def locomo(conversations: list[dict[str, Any]], sizes: list[int], *, dated: bool) -> Iterator[str]:
    shares, right_session, replies, tuned = [], [], [], 0
    for number, conversation in enumerate(conversations):
        tuned = len(shares) if number == TUNED_CONVERSATIONS else tuned
        cites: dict[str, set[str]] = {}
        lines: dict[str, dict[str, str]] = {}
        for session, speakers in conversation["observation"].items():
            date = {"date": session_date(conversation, session)} if dated else {}
            for observations in speakers.values():
                for text, cited in observations:
                    cites.setdefault(text.strip(), set()).update(turns(cited))
                    lines.setdefault(text.strip(), {"text": text.strip(), **date})
        observed = set().union(*cites.values())
        with holding(list(lines.values()), sizes) as trial:
            for case in conversation["qa"]:
                evidence = turns(case["evidence"]) & observed
                if case["category"] == ADVERSARIAL_CATEGORY or not evidence:
                    continue
                replies.append(reply := trial.ask(case["question"]))
                found = set().union(*(cites[result.text] for result in reply.results[:TOP]))
                shares.append(len(evidence & found) / len(evidence))
                right_session.append(bool(sessions(evidence) & sessions(found)))
    yield f"LoCoMo R@{TOP}{', with dates' * dated}: {mean(shares):.3f}"
    yield held_out(shares[tuned:])
    yield f"  any right session in the top {TOP}: {mean(right_session):.3f}"
    yield doubts("answerable", replies)


def work_facts(data: dict[str, Any], sizes: list[int], *, misses: bool) -> Iterator[str]:
    texts = {fact["id"]: fact["text"] for fact in data["facts"]}
    with holding([{"text": text} for text in texts.values()], sizes) as trial:
        replies = [trial.ask(case["q"]) for case in data["questions"]]
        unanswerable = [trial.ask(question) for question in data["unanswerable"]]
    missed = [
        case["q"]
        for case, reply in zip(data["questions"], replies, strict=True)
        if not {texts[id] for id in case["answer"]} & {r.text for r in reply.results[:TOP]}
    ]
    hits = len(replies) - len(missed)
    yield f"Work facts hit@{TOP}: {hits / len(replies):.3f} ({hits} of {len(replies)})"
    yield held_out([case["q"] not in missed for case in data["questions"]][1::2])
    yield doubts("answerable", replies)
    yield doubts("absent topics", unanswerable[:ABSENT_TOPICS])
    yield doubts("near misses", unanswerable[ABSENT_TOPICS:])
    if misses:
        yield from (f"  missed: {question}" for question in missed)


def fleet_cases() -> list[tuple[str, str]]:
    """Each fact, and a question that it answers if it has one."""
    lines = Path(__file__).with_name("fleet_facts.txt").read_text(encoding="utf-8").splitlines()
    return [line.partition(" | ")[::2] for line in lines if not line.startswith("#")]


def fleet_facts(sizes: list[int]) -> Iterator[str]:
    cases = fleet_cases()
    with holding([{"text": fact} for fact, _ in cases], sizes) as trial:
        replies = {fact: trial.ask(question) for fact, question in cases if question}
    found = [fact in [r.text for r in reply.results[:TOP]] for fact, reply in replies.items()]
    hits = sum(found)
    yield f"Fleet facts hit@{TOP}: {hits / len(replies):.3f} ({hits} of {len(replies)})"
    yield held_out(found[1::2])
    yield doubts("answerable", list(replies.values()))


def folder(path: Path, sizes: list[int], *, misses: bool) -> Iterator[str]:
    questions = FOLDER_QUESTIONS[path.name]
    with holding(path, sizes) as trial:
        replies = {question: trial.ask(question) for question in questions}
        # A note's `source` may be one that it cites, so its file is told by its text.
        origins = {body(file): file.name for file in path.rglob("*.md")}
        found = {
            question: [origins.get(body(Path(result.path))) for result in reply.results]
            for question, reply in replies.items()
        }
    imported = trial.imported
    yield (
        f"{path.name}: {len(list(path.rglob('*.md')))} Markdown files, {imported.created} created,"
        f" {len(imported.skipped)} skipped, {len(imported.warnings)} warnings"
    )
    for reason in dict.fromkeys(skip.reason for skip in imported.skipped):
        names = {Path(skip.path).name for skip in imported.skipped if skip.reason == reason}
        yield f"  skipped {', '.join(sorted(names))}: {reason}"
    places = []
    for question, files in found.items():
        wanted = questions[question]
        places.append(files.index(wanted) + 1 if wanted in files else math.inf)
        if misses and places[-1] > 1:
            yield f"  not first: {question} {files}"
    yield (
        f"  of {len(places)} questions, answered first {places.count(1)},"
        f" in the top {TOP} {sum(place <= TOP for place in places)},"
        f" none or all weak {sum(map(is_doubted, replies.values()))}"
    )


def report(data: Path, *, misses: bool) -> Iterator[str]:
    sizes: list[int] = []
    yield from work_facts(json.loads((data / "workfacts.json").read_bytes()), sizes, misses=misses)
    yield from fleet_facts(sizes)
    for name in FOLDER_QUESTIONS:
        yield from folder(data / name, sizes, misses=misses)
    for dated in (False, True):
        yield from locomo(json.loads((data / "locomo-dev.json").read_bytes()), sizes, dated=dated)
    yield f"Largest of {len(sizes)} replies: {max(sizes)} tokens"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--misses", action="store_true", help="list the questions that missed")
    arguments = parser.parse_args()
    for line in report(arguments.data.resolve(), misses=arguments.misses):
        print(line, flush=True)


if __name__ == "__main__":
    main()
