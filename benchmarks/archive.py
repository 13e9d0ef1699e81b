"""What the archive of conversations costs: taking in a gigabyte, and recall as it grows.

Usage: python benchmarks/archive.py BEAM_CLONE [--work DIR] [--megabytes N] [--calls N...]

Transcripts are made in Claude Code's shape, with BEAM's turns as their prose and Python's library
as the tools' output. The large archive repeats BEAM's 12,000 passages. A second process does two
thirds of the reading, which helps only while the second core is free.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import count, cycle
from pathlib import Path
from statistics import median, quantiles
from unittest.mock import patch

from carnet import Carnet
from carnet.store.index.embedder import Embedder
from carnet.text.sections import cut_into_passages
from conversations import beam_messages, beam_questions, row

SIZES = (2_000, 200_000)
EXCHANGES = 40
"""In one transcript."""
PARSING = """
import json, pathlib, sys
for file in pathlib.Path(sys.argv[1]).glob("*.jsonl"):
    for line in file.open("rb"):
        json.loads(line)
"""


def session(talk: Iterator[dict[str, str]], sources: list[Path], calls: int, seed: int) -> str:
    """Claude Code's rows, which hold each tool's output twice. It is from Python's library."""
    chance, rows = random.Random(seed), []
    session_id, now = str(uuid.UUID(int=chance.getrandbits(128))), datetime.now(UTC)

    def add(role: str, content: object, **more: object) -> None:
        said_at = now - timedelta(hours=seed, seconds=9000 - len(rows))
        fields = {"type": role, "uuid": str(uuid.UUID(int=chance.getrandbits(128)))}
        fields |= {
            "sessionId": session_id,
            "cwd": f"/work/project-{seed % 20}",
            "gitBranch": "main",
        }
        message = {"role": role, "content": content}
        rows.append(
            json.dumps(fields | {"timestamp": said_at.isoformat(), "message": message} | more)
        )

    for _ in range(EXCHANGES):
        add("user", next(talk)["content"])
        for _ in range(calls):
            file, id = chance.choice(sources), f"toolu_{chance.getrandbits(96):x}"
            output = text_of(file)[: int(chance.expovariate(1 / 5000))]
            reading = {"name": "Read", "input": {"file_path": str(file)}}
            line = f"pytest -q {file.parent.name}/{file.name} -k case_{chance.randrange(5000)}"
            call = chance.choice([reading, {"name": "Bash", "input": {"command": line}}])
            add("assistant", [{"type": "tool_use", "id": id} | call])
            result = {"type": "tool_result", "tool_use_id": id, "content": output}
            add(
                "user",
                [result | {"is_error": chance.random() < 0.05}],
                toolUseResult={"stdout": output},
            )
        add("assistant", [{"type": "text", "text": next(talk)["content"]}])
    return "\n".join(rows) + "\n"


@cache
def text_of(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace")[:40_000]


def timed(*command: object, **environment: str) -> tuple[float, float, str]:
    """Seconds, the most megabytes of memory, and what it printed."""
    with tempfile.TemporaryFile() as printed:
        start = time.perf_counter()
        # A child of this large process would be charged with its size.
        measuring = (
            "import os,sys; print(os.wait4(os.spawnv(1, sys.argv[1], sys.argv[1:]), 0)[2][2])"
        )
        words = [sys.executable, "-Sc", measuring, sys.executable, *map(str, command)]
        subprocess.run(
            words,
            env=os.environ | environment,
            stdout=printed,
            stderr=subprocess.DEVNULL,
            check=True,
        )
        seconds = time.perf_counter() - start
        printed.seek(0)
        *lines, kilobytes = printed.read().decode().splitlines()
    return seconds, int(kilobytes) / 1024, "".join(lines)


def taking_in(messages: list[dict[str, str]], work: Path, megabytes: int, calls: int) -> None:
    folder, home = work / f"transcripts-{megabytes}-{calls}", work / "taking-in"
    if not folder.exists():
        library = Path(sysconfig.get_path("stdlib"))
        sources = sorted(f for f in library.glob("*/*.py") if f.stat().st_size > 8000)
        folder.mkdir(parents=True)
        talk, size = cycle(messages), 0
        for seed in count():
            size += (folder / f"{seed}.jsonl").write_text(session(talk, sources, calls, seed))
            if size >= megabytes * 1e6:
                break
    shutil.rmtree(home, ignore_errors=True)
    floor = min(timed("-c", PARSING, folder)[0] for _ in range(2))
    adding = ("-m", "carnet", "conversations", "add", folder, "--json")
    seconds, memory, printed = timed(*adding, CARNET_HOME=str(home), CARNET_DAEMON="0")
    again = timed(*adding, CARNET_HOME=str(home), CARNET_DAEMON="0")[0]
    kept = (home / "state/conversations/archive.sqlite").stat().st_size / 1e6
    print(f"{megabytes:,} MB, {calls} calls an exchange: {seconds:.1f} s")
    print(f"  {seconds / floor:.2f} times json.loads ({floor:.1f} s); again {again:.1f} s")
    print(f"  {json.loads(printed)['passages']:,} passages in {kept:.0f} MB")
    print(f"  {memory:.0f} MB of memory in the larger of its two processes")


def hooks_meanwhile(transcripts: Path, work: Path) -> None:
    """A prompt's hook while the daemon has nothing to do, reads past sessions, and embeds them."""
    user = work / "following"
    shutil.rmtree(user, ignore_errors=True)
    (user / ".claude").mkdir(parents=True)
    (user / ".claude/projects").symlink_to(transcripts)
    environment = os.environ | {"CARNET_HOME": str(user / "home"), "HOME": str(user)}
    environment.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    sessions = count()

    def carnet(*words: str, given: str = "") -> str:
        command = [sys.executable, "-m", "carnet", *words]
        return subprocess.check_output(command, env=environment, cwd=user, input=given, text=True)

    def hook_times(hooks: int) -> str:
        times = []
        for _ in range(hooks):
            given = {"session_id": next(sessions), "prompt": "which port does staging listen on?"}
            start = time.perf_counter()
            assert "8443" in carnet("hook", "prompt", "--client", "codex", given=json.dumps(given))
            times.append((time.perf_counter() - start) * 1000)
            time.sleep(0.15)
        return f"{median(times):.0f} ms, 95th percentile {quantiles(times, n=20)[-1]:.0f} ms"

    carnet("remember", "Staging listens on port 8443")
    hook_times(5)
    print(f"A prompt's hook, with the daemon idle: {hook_times(50)}")
    carnet("conversations", "follow")
    print(f"  while it reads past sessions: {hook_times(50)}")
    files = len(list(transcripts.iterdir()))
    while len(json.loads(carnet("conversations", "--json"))["conversations"]) < files:
        time.sleep(2)
    time.sleep(20)
    print(f"  while it embeds them: {hook_times(50)}")
    pid = json.loads(carnet("daemon", "status", "--json"))["pid"]
    peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    print(f"  the daemon's most memory: {int(peak) / 1024:.0f} MB")
    carnet("daemon", "stop")


def embedding_once() -> AbstractContextManager[object]:
    """Have a text that repeats embedded only the first time, to fill a large archive quickly."""
    embed, known = Embedder.embed, {}

    def once(model: Embedder, texts: list[str], *_: object) -> list[bytes]:
        new = list(set(texts) - known.keys())
        known.update(zip(new, embed(model, new), strict=True))
        return [known[text] for text in texts]

    return patch.object(Embedder, "embed", once)


def filled(messages: list[dict[str, str]], home: Path, size: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, Carnet(home=home, cwd=scratch) as memory:
        talk, passages, start = cycle(messages), 0, datetime.now(UTC)
        for number in count():
            rows = []
            while len(rows) < 2 * EXCHANGES and passages < size:
                message = next(talk)
                passages += len(cut_into_passages(message["content"]))
                said_at = start - timedelta(hours=number, seconds=999 - len(rows))
                rows.append(row(message["role"], message["content"], f"talk-{number}", said_at))
            if not rows:
                break
            Path(scratch, f"{number}.jsonl").write_text("".join(rows), encoding="utf-8")
        with embedding_once():
            memory.add_conversations(scratch)
            memory.reindex()


def recalling(messages: list[dict[str, str]], questions: list[str], work: Path) -> None:
    homes = [work / f"passages-{size}" for size in SIZES]
    for home, size in zip(homes, SIZES, strict=True):
        if not home.exists():
            filled(messages, home, size)
    warm: list[list[float]] = [[], []]
    cold: list[list[float]] = [[], []]
    with Carnet(home=homes[0], cwd=work) as small, Carnet(home=homes[1], cwd=work) as large:
        for question in questions:
            for memory, times in zip((small, large), warm, strict=True):
                start = time.perf_counter()
                memory.recall(question, conversations=True)
                times.append(time.perf_counter() - start)
    for question in questions[:9]:
        for home, times in zip(homes, cold, strict=True):
            asking = ("-m", "carnet", "recall", "--conversations", question)
            times.append(timed(*asking, CARNET_HOME=str(home), CARNET_DAEMON="0")[0])
    for label, times in (("warm", warm), ("a command with no daemon", cold)):
        few, many = (median(own) * 1000 for own in times)
        print(f"Recall, {label}: {few:.1f} ms, and {many / few:.2f} times that at {SIZES[1]:,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("beam", type=Path)
    parser.add_argument("--work", type=Path, help="Keep the transcripts and archives here.")
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--calls", type=int, nargs="*", default=[25, 10])
    parser.add_argument("--no-recall", action="store_true")
    given = parser.parse_args()
    messages = [message for chat in range(1, 11) for message in beam_messages(given.beam, chat)]
    kinds = (kind for chat in range(1, 11) for kind in beam_questions(given.beam, chat).values())
    with tempfile.TemporaryDirectory() as scratch:
        work = (given.work or Path(scratch)).resolve()
        work.mkdir(exist_ok=True)
        for calls in given.calls:
            taking_in(messages, work, given.megabytes, calls)
        for calls in given.calls[-1:]:
            hooks_meanwhile(work / f"transcripts-{given.megabytes}-{calls}", work)
        if not given.no_recall:
            recalling(messages, [item["question"] for kind in kinds for item in kind], work)


if __name__ == "__main__":
    main()
