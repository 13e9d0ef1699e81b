"""Which notes arrive as real commits are replayed through the hooks, and at what cost.

Usage: python benchmarks/right_rule.py TASKS.json CLONE [--cards FILE] [--show N] [--work FOLDER]

FILE has a JSON line for each note: its `source`, and the options of `edit` that make its card.

Each commit is a new session: the start, a prompt, and for each file a read of it as it was and an
edit for each hunk. Relevance and tokens are of what comes after the start. The writer of the cards
had the skill's text, Carnet's replies and a checkout with no history.

Two other designs were tried on pivot. Matching cards' rare strings at every long read brings 19 of
22 needed notes, but only a third are relevant. Requiring every long note without a card to be close
to the prompt makes half of them relevant, but brings 12 of 22.
"""

import argparse
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from carnet import Carnet
from carnet.hooks.answer import answer
from carnet.runtime.local import LocalBackend
from carnet.store.config import Home
from real_text import git

MOST_AT_START = 8


def tool_calls(clone: Path, commit: str, path: str) -> Iterator[dict]:
    """A read of the file as it was, and an edit for each hunk, in Claude Code's shapes."""
    file = str(clone / path)
    diff = git(clone, "diff", "--no-renames", f"{commit}^", commit, "--", path)
    hunks = [hunk.split("\n")[1:] for hunk in re.split(r"(?m)^@@", diff)[1:]]
    if "\nnew file mode" in diff[:500]:
        content = git(clone, "show", f"{commit}:{path}")
        yield {"tool_name": "Write", "tool_input": {"file_path": file, "content": content}}
        return
    read = {"file": {"content": git(clone, "show", f"{commit}^:{path}")}}
    yield {"tool_name": "Read", "tool_input": {"file_path": file}, "tool_response": read}
    for lines in hunks:
        old, new = ("\n".join(own[1:] for own in lines if own[:1] in f" {sign}") for sign in "-+")
        edit = {"file_path": file, "old_string": old, "new_string": new}
        yield {"tool_name": "Edit", "tool_input": edit}


def replay(backend: LocalBackend, home: Path, clone: Path, task: dict) -> list[str]:
    """The texts that a new session is given: at its start, its prompt, and each tool call."""
    session = {"session_id": os.urandom(8).hex(), "cwd": str(clone)}
    calls = (call for path in task["files"] for call in tool_calls(clone, task["commit"], path))
    events = [("start", {}), ("prompt", {"prompt": task["prompt"]}), *(("tool", c) for c in calls)]
    replies: list[dict] = []
    for event, given in events:
        request = {"event": event, "client": "claude-code", "home": str(home), "folder": str(clone)}
        request |= {"input": json.dumps(session | given).encode(), "environment": dict(os.environ)}
        answer(lambda: backend, request, replies.append)
    if errors := [reply for reply in replies if "stderr" in reply]:
        raise SystemExit(f"A hook failed: {errors[0]}")
    printed = (json.loads(own.get("stdout", "{}")).get("hookSpecificOutput", {}) for own in replies)
    return [own.get("additionalContext", "") for own in printed]


def import_notes(home: Path, clone: Path, notes: str, cards: Path | None) -> dict[str, str]:
    """Fill a home, and return each note's name by its id."""
    with Carnet(home, clone) as memory:
        memory.import_path(clone / notes)
        ids = {str(entry.source): entry.id for entry in memory.list().memories}
        for line in cards.read_text(encoding="utf-8").splitlines() if cards else ():
            card = json.loads(line)
            memory.edit(ids[card.pop("source")], **card)
        memory.reindex()
        return {own.id: Path(str(own.source)).stem for own in memory.list().memories}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", type=Path)
    parser.add_argument("clone", type=Path)
    parser.add_argument("--cards", type=Path)
    parser.add_argument("--show", type=int, default=0, help="print what so many tasks are given")
    parser.add_argument("--work", type=Path, help="the home, which may have been curated")
    given = parser.parse_args()
    os.environ["CARNET_AUTO_SYNC"] = "0"
    labels, clone = json.loads(given.tasks.read_bytes()), given.clone.resolve()
    arrived, relevant, after, before = [], [], 0.0, 0.0
    with tempfile.TemporaryDirectory() as scratch:
        home = given.work or Path(scratch, "home")
        names = import_notes(home, clone, labels["notes"], given.cards)
        with LocalBackend(Home(home), lasting=True) as backend:
            for position, task in enumerate(labels["tasks"]):
                start, *rest = replay(backend, home, clone, task)
                later = "\n".join(filter(None, rest))
                first, then = (
                    {name for id, name in names.items() if f"- [{id}]" in text}
                    for text in (start, later)
                )
                known = then | first if len(first) <= MOST_AT_START else then
                arrived += [name in known for name in task["needed"]]
                helpful = {*task["needed"], *task["useful"], *labels["always"]}
                relevant += [name in helpful for name in then]
                after, before = after + len(later.encode()) / 4, len(start.encode()) / 4
                if position < given.show:
                    print(f"> {task['prompt']}\n{later}\n")
    print(
        f"Needed notes that arrive: {sum(arrived)} of {len(arrived)}. "
        f"Relevant: {sum(relevant)} of {len(relevant)}. "
        f"Tokens a task: {after / len(labels['tasks']):.0f}, and {before:.0f} at the start."
    )


if __name__ == "__main__":
    main()
