"""How well recall finds what was said in long conversations, at default settings.

Usage: python benchmarks/conversations.py DATA_FOLDER BEAM_CLONE [--part held-out] [--work DIR]

Each of BEAM's `chats/100K/1` to `10` is written as a Claude Code transcript, and asked its
questions that cite evidence, except those of the kinds `summarization` and `event_ordering`. A hit
is one of the top five passages, within the default budget, from an exchange that holds evidence.
LoCoMo is taken from its raw turns, a transcript for each session, with each turn after its
speaker's name, and asked every question outside category 5 that cites a turn. The weights were
chosen on BEAM 1 to 5 and on two LoCoMo conversations.
"""

import argparse
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import mean
from typing import Any

from carnet import Carnet
from carnet.memory.results import Recalled
from carnet.model.results import render
from quality import ABSENT_TOPICS, ADVERSARIAL_CATEGORY, TOP, session_date

BEAM = {"tuned": range(1, 6), "held-out": range(6, 11)}
LOCOMO = {"tuned": range(2), "held-out": range(2, 5)}
LEFT_OUT = ("summarization", "event_ordering")

Scores = dict[str, list[float]]


def row(role: str, text: str, session: str, time: datetime) -> str:
    """As Claude Code writes it."""
    message = {
        "role": role,
        "content": text if role == "user" else [{"type": "text", "text": text}],
    }
    fields = {"type": role, "sessionId": session, "timestamp": time.isoformat(), "message": message}
    return json.dumps(fields) + "\n"


def beam_messages(beam: Path, chat: int) -> list[dict[str, Any]]:
    batches = json.loads((beam / f"chats/100K/{chat}/chat.json").read_bytes())
    messages = (message for batch in batches for turn in batch["turns"] for message in turn)
    return [m | {"content": m["content"].partition("->->")[0].strip()} for m in messages]


def beam_questions(beam: Path, chat: int) -> dict[str, list[dict[str, Any]]]:
    file = beam / f"chats/100K/{chat}/probing_questions/probing_questions.json"
    return json.loads(file.read_bytes())


@contextmanager
def archive_of(folder: Path, transcripts: dict[str, str]) -> Iterator[Carnet]:
    (folder / "transcripts").mkdir(parents=True, exist_ok=True)
    for name, text in transcripts.items():
        (folder / "transcripts" / f"{name}.jsonl").write_text(text, encoding="utf-8")
    with Carnet(home=folder / "home", cwd=folder) as memory:
        memory.add_conversations(folder / "transcripts")
        memory.reindex()
        yield memory


def serialised(ids: Any) -> list[int]:
    parts = ids.values() if isinstance(ids, dict) else ids
    return [ids] if isinstance(ids, int) else [id for part in parts for id in serialised(part)]


def note_doubt(scores: Scores, label: str, memory: Carnet, question: str, reply: Recalled) -> None:
    scores[f"{label}: nothing"].append(not reply.passages)
    scores[f"{label}: nothing, or all weak"].append(all("weak" in p.flags for p in reply.passages))
    scores[f"{label}: a plain recall adds passages"].append(bool(memory.recall(question).passages))


def beam_chat(beam: Path, chat: int, work: Path, foreign: list[str], scores: Scores) -> None:
    messages, start = beam_messages(beam, chat), datetime(2024, 3, 1, tzinfo=UTC)
    rows, exchanges, by_id = [], [], {}
    for line, message in enumerate(messages):
        rows.append(
            row(
                message["role"], message["content"], f"beam-{chat}", start + timedelta(minutes=line)
            )
        )
        exchanges.append(line if message["role"] == "user" else exchanges[-1])
        by_id[message["id"]] = exchanges[-1]
    with archive_of(work / f"beam-{chat}", {"chat": "".join(rows)}) as memory:
        for kind, questions in beam_questions(beam, chat).items():
            for question in questions if kind not in LEFT_OUT else ():
                reply = memory.recall(question["question"], conversations=True)
                scores["most tokens"].append(len(render(reply).encode()) / 4)
                found = [exchanges[int(p.source.rpartition(":")[2]) - 1] for p in reply.passages][
                    :TOP
                ]
                if kind == "abstention":
                    note_doubt(scores, "BEAM abstention", memory, question["question"], reply)
                elif cited := question.get("source_chat_ids"):
                    evidence = {by_id.get(id) for id in serialised(cited)}
                    for label in ("BEAM, evidence in the top five", f"BEAM, {kind}"):
                        scores[label].append(not evidence.isdisjoint(found))
                    scores["BEAM, evidence first"].append(not evidence.isdisjoint(found[:1]))
                    note_doubt(scores, "BEAM answerable", memory, question["question"], reply)
                    if kind == "knowledge_update":
                        updates = {by_id.get(id) for id in serialised(cited["updated_info"])}
                        first = next((exchange for exchange in found if exchange in evidence), None)
                        scores["BEAM, the update before the original"].append(first in updates)
        for question in foreign:
            note_doubt(
                scores,
                "Absent topics",
                memory,
                question,
                memory.recall(question, conversations=True),
            )


def locomo_talk(talk: dict[str, Any], work: Path, scores: Scores) -> None:
    dialogue, transcripts = talk["conversation"], {}
    for name, turns in dialogue.items():
        if re.fullmatch(r"session_\d+", name):
            start = datetime.fromisoformat(session_date(talk, f"{name}_observation"))
            transcripts[name] = "".join(
                row(
                    "user" if turn["speaker"] == dialogue["speaker_a"] else "assistant",
                    f"{turn['speaker']}: {turn['text']}",
                    name,
                    start + timedelta(seconds=n),
                )
                for n, turn in enumerate(turns)
            )
    with archive_of(work / f"locomo-{talk['sample_id']}", transcripts) as memory:
        for question in talk["qa"]:
            evidence = set(re.findall(r"D(\d+):\d+", str(question.get("evidence"))))
            if evidence and question["category"] != ADVERSARIAL_CATEGORY:
                found = memory.recall(question["question"], conversations=True).passages[:TOP]
                sessions = {re.findall(r"session_(\d+)", passage.source)[-1] for passage in found}
                scores["LoCoMo, any right session in the top five"].append(
                    bool(sessions & evidence)
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("beam", type=Path)
    parser.add_argument("--part", choices=BEAM, action="append")
    parser.add_argument("--work", type=Path, help="Keep the embedded archives here between runs.")
    given = parser.parse_args()
    talks = json.loads((given.data / "locomo-dev.json").read_bytes())
    absent = json.loads((given.data / "workfacts.json").read_bytes())["unanswerable"][
        :ABSENT_TOPICS
    ]
    foreign = [item if isinstance(item, str) else item["q"] for item in absent]
    with tempfile.TemporaryDirectory() as scratch:
        for part in given.part or BEAM:
            scores: Scores = defaultdict(list)
            for chat in BEAM[part]:
                beam_chat(given.beam, chat, given.work or Path(scratch), foreign, scores)
            for number in LOCOMO[part]:
                locomo_talk(talks[number], given.work or Path(scratch), scores)
            print(f"{part}, largest reply {max(scores.pop('most tokens')):.0f} tokens")
            for label, values in sorted(scores.items()):
                print(f"  {label}: {sum(values):.0f} of {len(values)} ({mean(values):.3f})")


if __name__ == "__main__":
    main()
