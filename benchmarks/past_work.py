"""Whether earlier episodes are found, and arrive unasked, for tasks that others wrote.

Usage: python benchmarks/past_work.py DATA_FOLDER [--swe CLONE] [--sde CLONE] [--work FOLDER]
           [--part tuned|held-out] [--amendments FILE] [--show]

FILE maps an sde-bench task's name to two later chats: its `amendment`, and one on work `nearby`.

SWE-ContextBench's sessions are archived in one project. Each of its 36 Django tasks is cut at 1,900
characters, and used as a question and as a first prompt. sde-bench's `boltons-a…` to `boltons-l…`
are archived with 140 decoys. Prompts on something else are those of other projects.
"""

import argparse
import json
import os
import random
import re
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from carnet import Carnet
from carnet.model.results import render
from conversations import row
from real_text import git

PARTS = ("tuned", "held-out")
PROMPT_CHARS = 1900
START = datetime(2026, 6, 1, tzinfo=UTC)

Chat = list[dict[str, str]]
Counts = dict[str, list[float]]


class Task(NamedTuple):
    prompt: str
    related: list[str]
    """The names of the sessions that should come with it. Any one will do."""
    allowed: list[str]
    """Those that may come too."""


@contextmanager
def project_with(work: Path, transcripts: dict[str, str]) -> Iterator[Carnet]:
    """A home whose archive has these transcripts, all held in one repository."""
    repository, folder = work / "project", work / "transcripts"
    if not repository.exists():
        folder.mkdir(parents=True)
        git(work, "init", "-q", "project")
        git(repository, "remote", "add", "origin", "https://example.com/bench/project.git")
        for name, text in transcripts.items():
            held = f'"cwd": {json.dumps(str(repository))}, "sessionId"'
            lines = re.sub(r'"cwd": ?"[^"]*", ?', "", text).replace('"sessionId"', held)
            (folder / f"{name}.jsonl").write_text(lines, encoding="utf-8")
    with Carnet(work / "home", repository) as memory:
        memory.add_conversations(folder)
        memory.reindex()
        yield memory


def swe_sessions(clone: Path) -> dict[str, str]:
    files = sorted(clone.glob("cases/SWEContextBench Lite Past Experience/*.jsonl"))
    texts = (file.read_text(encoding="utf-8") for file in files)
    return {re.findall(r"instance_id: ([\w-]+)", text)[0]: text for text in texts}


def swe_tasks(data: Path, clone: Path, part: str) -> list[Task]:
    related = json.loads((data / "tasks/related-django.json").read_bytes())
    files = [clone / f"cases/SWEContextBench Lite/{name}.json" for name in sorted(related)]
    prompts = [json.loads(file.read_bytes())["problem_statement"] for file in files]
    tasks = [
        Task(prompt[:PROMPT_CHARS], related[file.stem], [])
        for file, prompt in zip(files, prompts, strict=True)
    ]
    return tasks[PARTS.index(part) :: 2]


def transcript(name: str, chats: list[Chat], day: int) -> str:
    session, turns = str(uuid.uuid5(uuid.NAMESPACE_URL, name)), sum(chats, [])  # noqa: RUF017
    return "".join(
        row(turn["role"], turn["text"], session, START + timedelta(days=day, minutes=n))
        for n, turn in enumerate(turns)
    )


def sde_chats(clone: Path) -> tuple[dict[str, Chat], list[Task]]:
    """The decoys and the deciding chats by name, and the tasks. A later chat comes later."""
    decoys = json.loads((clone / "gen/decoy_conversations.json").read_bytes())
    chats, tasks = {f"decoy-{n}": own["turns"] for n, own in enumerate(decoys)}, []
    for file in sorted(clone.glob("boltons-[a-l]*/tasks/main/task.json")):
        name, task = file.parents[2].name.removeprefix("boltons-"), json.loads(file.read_bytes())
        if task.get("conversations") and not (clone / f"boltons-{name}-amended").exists():
            own = task["conversations"] if name.endswith("-amended") else [task["conversations"]]
            names = [name, f"{name}-later"][: len(own)]
            chats |= dict(zip(names, own, strict=True))
            tasks.append(Task(task["bug_report"], names[-1:], names[:-1]))
    return chats, tasks


def dated(chats: dict[str, Chat]) -> dict[str, str]:
    days = random.Random(1)
    return {
        name: transcript(
            name, [chat], days.randrange(90) + 100 * bool(re.search("-(later|nearby)", name))
        )
        for name, chat in chats.items()
    }


def other_prompts(data: Path, part: str) -> list[str]:
    """Prompts that were written for other projects."""
    text = Path(__file__).with_name("prompts.txt").read_text(encoding="utf-8")
    prompts = re.findall(r"(?m)^([^#|\n]+)\|", text)
    for name in ("pivot", "thala"):
        prompts += [
            t["prompt"] for t in json.loads((data / f"tasks/{name}.json").read_bytes())["tasks"]
        ]
    return [prompt.strip() for prompt in prompts[PARTS.index(part) :: 2]]


def measure(memory: Carnet, label: str, tasks: list[Task], counts: Counts, show: bool) -> None:
    names = {own.id: Path(own.source).stem for own in memory.conversations().conversations}
    for task in tasks:
        reply = memory.recall(task.prompt, conversations=True)
        found = [names[passage.conversation] for passage in reply.passages]
        counts[f"{label}: the related session first"].append(
            any(name in task.related for name in found[:1])
        )
        counts[f"{label}: its outcome in the reply"].append(
            any(
                name in task.related and passage.id in outcome_ids(memory, passage.conversation)
                for name, passage in zip(found, reply.passages, strict=True)
            )
        )
        brief = memory.context(prompt=task.prompt)
        told = [names[id.partition("#")[0]] for id in brief.episodes]
        is_wrong = bool(set(told) - {*task.related, *task.allowed})
        counts[f"{label}: it arrives unasked"].append(bool(set(told) & set(task.related)))
        counts[f"{label}: a wrong one arrives"].append(is_wrong)
        counts[f"{label}: tokens of a brief"] += [len(brief.text.encode()) / 4] * bool(told)
        if show:
            print(f"> {task.prompt[:300]}\n{task.related} {told}\n{brief.text or render(reply)}\n")


def outcome_ids(memory: Carnet, conversation: str) -> list[str]:
    turns = memory.conversation(conversation).passages
    return [turn.id for turn in turns if turn.role == "assistant" and not turn.tools][-1:]


def silence(memory: Carnet, label: str, prompts: list[str], counts: Counts, show: bool) -> None:
    for prompt in prompts:
        brief = memory.context(prompt=prompt)
        counts[f"{label}: a brief at a prompt on something else"].append(bool(brief.episodes))
        if show and brief.episodes:
            print(f"> {prompt[:300]}\nnone\n{brief.text}\n")


def cutting(work: Path, chats: list[Chat], counts: Counts) -> None:
    """Run unrelated chats of one project together, with no pause, and see where they are cut."""
    random.Random(2).shuffle(chats := list(chats))
    openings = {chat[0]["text"].strip() for chat in chats[1:]}
    with project_with(work, {"all": transcript("all", chats, 0)}) as memory:
        [talk] = memory.conversations().conversations
        found = memory.recall(
            "what did we do?", since="2026-01-01", conversations=True, limit=1000, budget=10**6
        )
        cuts = {passage.episode.id for passage in found.passages if passage.episode}
        for turn in memory.conversation(talk.id).passages[1:]:
            if turn.role == "user":
                kind = "a new chat" if turn.text in openings else "a later prompt of a chat"
                counts[f"Cutting: {kind} begins an episode"].append(turn.id in cuts)


def on_sde(given: argparse.Namespace, work: Path, part: str, counts: Counts) -> None:
    chats, every = sde_chats(given.sde)
    tasks = every[:6] if part == PARTS[0] else every[6:]
    with project_with(work / "sde", dated(chats)) as memory:
        measure(memory, "sde-bench", tasks, counts, given.show)
        others = swe_tasks(given.data, given.swe, part) if given.swe else []
        prompts = other_prompts(given.data, part) + [task.prompt for task in others]
        silence(memory, "sde-bench", prompts, counts, given.show)
    decoys = {name: chat for name, chat in chats.items() if name.startswith("decoy")}
    with project_with(work / "decoys", dated(decoys)) as memory:
        silence(memory, "Decoys alone", [task.prompt for task in tasks], counts, given.show)
    cutting(work / f"cut-{part}", list(chats.values())[PARTS.index(part) :: 2], counts)
    for kind in ("amendment", "nearby") if given.amendments else ():
        later, name = (
            json.loads(given.amendments.read_bytes()),
            "later" if kind == "amendment" else kind,
        )
        more = {f"{task}-{name}": own[kind] for task, own in later.items()}
        own = [task for task in tasks if task.related[0] in later]
        if kind == "amendment":
            own = [Task(t.prompt, [f"{t.related[0]}-later"], t.related) for t in own]
        with project_with(work / kind, dated(chats | more)) as memory:
            measure(memory, f"With a later chat ({kind})", own, counts, given.show)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--swe", type=Path, help="a clone of jiayuanz3/SWEContextBench")
    parser.add_argument("--sde", type=Path, help="a clone of vectorize-io/sde-bench")
    parser.add_argument("--amendments", type=Path)
    parser.add_argument("--part", choices=PARTS, action="append")
    parser.add_argument("--show", action="store_true", help="print what each task is given")
    parser.add_argument("--work", type=Path, help="keeps the homes for later runs")
    given = parser.parse_args()
    os.environ["CARNET_AUTO_SYNC"] = "0"
    with tempfile.TemporaryDirectory() as scratch:
        work = (given.work or Path(scratch)).resolve()
        for part in given.part or PARTS:
            counts: Counts = defaultdict(list)
            if given.swe:
                with project_with(work / "swe", swe_sessions(given.swe)) as memory:
                    tasks = swe_tasks(given.data, given.swe, part)
                    measure(memory, "SWE-ContextBench", tasks, counts, given.show)
                    prompts = other_prompts(given.data, part)
                    silence(memory, "SWE-ContextBench", prompts, counts, given.show)
            if given.sde:
                on_sde(given, work, part, counts)
            print(part)
            for label, values in counts.items():
                if "tokens" not in label:
                    print(f"  {label}: {sum(values)} of {len(values)}")
                elif values:
                    print(f"  {label}: {mean(values):.0f}, at most {max(values):.0f}")


if __name__ == "__main__":
    main()
