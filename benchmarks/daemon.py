"""What hooks, agents and commands cost with the daemon up, as ratios within one run.

Usage: python benchmarks/daemon.py [--work FOLDER] [--sizes SMALL LARGE] [--only PART...]

Needs Linux, whose /proc gives memory, and compiled bytecode.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import corpus
from hooks import hook, run
from speed import borrowed, p95

ROUNDS = 30
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}}


class Agent:
    """By hand, because the SDK's client takes longer to start and to ask than what is measured."""

    def __init__(self, home: Path, **variables: str) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-m", "carnet", "mcp"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"CARNET_HOME": str(home)} | variables,
            cwd=home.parent,
        )
        self._count = 0
        self._ask("initialize", HELLO | {"clientInfo": {"name": "bench", "version": "1"}})
        self._tell({"method": "notifications/initialized"})
        self._ask("tools/list", {})

    def call(self, tool: str, **arguments: str) -> float:
        """Milliseconds."""
        start = time.perf_counter()
        result = self._ask("tools/call", {"name": tool, "arguments": arguments})
        if result.get("isError") or "keywords only" in str(result).lower():
            raise SystemExit(f"{tool} did not work as it should: {result}")
        return (time.perf_counter() - start) * 1000

    def __enter__(self) -> "Agent":
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.communicate()

    def _ask(self, method: str, params: dict) -> dict:
        self._count += 1
        self._tell({"id": self._count, "method": method, "params": params})
        return json.loads(self.process.stdout.readline())["result"]

    def _tell(self, message: dict) -> None:
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
        self.process.stdin.flush()


@contextmanager
def daemon_up(home: Path) -> Iterator[int]:
    os.environ["CARNET_HOME"] = str(home)
    pid = json.loads(run("-m", "carnet", "daemon", "start", "--json")[1])["pid"]
    try:
        with Agent(home) as agent:
            agent.call("recall", query="warm up")
        yield pid
    finally:
        run("-m", "carnet", "daemon", "stop")


def first_recall(home: Path, question: str) -> float:
    start = time.perf_counter()
    with Agent(home) as agent:
        agent.call("recall", query=question)
        return (time.perf_counter() - start) * 1000


def project_with_rules(folder: Path) -> None:
    """A repository of 50,000 files, 1,000 cards, and a memory for each kind of tool call."""
    for n in range(50_000):
        (file := folder / f"part{n % 50}/unit{n}.py").parent.mkdir(exist_ok=True)
        file.write_text(f"def work_on_unit{n}():\n    pass\n")
    code = Path(argparse.__file__).read_text(encoding="utf-8").splitlines()[:1999]
    (folder / "long.py").write_text("\n".join([*code, "seal_ledger()"]), encoding="utf-8")
    author = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com"]
    for step in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Start"]):
        subprocess.run(["git", "-C", folder, *step], check=True)
    verbs = ("parse", "format", "add", "get", "check")
    cards = [
        {"text": fact, "contains": f"{verbs[n % 5]}_unit{n}("}
        for n, fact in enumerate(corpus.facts(1000, seed=8))
    ]
    cards += [
        {"text": "unit7.py is generated, so change its template"},
        {"text": "Sealing the ledger takes a lock", "contains": "seal_ledger("},
        {"text": "Never deploy from a laptop", "command": "make deploy"},
        {"text": 'When it fails with "ledger is sealed", reopen the month'},
    ]
    (file := folder / "cards.jsonl").write_text("\n".join(map(json.dumps, cards)))
    for command in (["import", file], ["context", "--file", "long.py"]):
        carnet = [sys.executable, "-m", "carnet", *command]
        subprocess.run(carnet, cwd=folder, check=True, capture_output=True)


def processes(home: Path) -> None:
    def tool(event: str, is_silent: bool, output: str = "", **arguments: str) -> float:
        call = {"cwd": project, "tool_input": arguments, "tool_response": output}
        call["tool_name"] = "Edit" if "new_string" in arguments else "Read"
        took, said = hook(event, home, **call)
        if bool(said) == is_silent:
            raise SystemExit(f"The hook did not work as it should at {arguments}: {said}")
        return took

    failure = "\n".join([*corpus.facts(100, seed=6), "Error: ledger is sealed"])
    ways = {
        "python -c pass": lambda _: run("-c", "pass")[0],
        "Prompt hook": lambda question: hook("prompt", home, question)[0],
        "Start hook": lambda _: hook("start", home)[0],
        "A hook with nothing to say (stop)": lambda _: hook("stop", home)[0],
        "A hook with nothing to say (a prompt of 'ok')": lambda _: hook("prompt", home, "ok")[0],
        "At a file with a memory": lambda _: tool("tool", False, file_path="part7/unit7.py"),
        "At a file with none": lambda _: tool("tool", True, file_path="part8/unit8.py"),
        "At a file of 2,000 lines": lambda _: tool("tool", False, file_path="long.py"),
        "Before an edit": lambda _: tool("attempt", True, file_path="long.py", new_string="a()"),
        "After it": lambda _: tool("tool", False, file_path="long.py", new_string="seal_ledger()"),
        "Before a command": lambda _: tool("attempt", True, command="make deploy"),
        "After a command that failed": lambda _: tool(
            "tool", False, failure, command="make deploy"
        ),
        "carnet mcp, spawn to first recall": lambda question: first_recall(home, question),
        "carnet recall": lambda question: run("-m", "carnet", "recall", question)[0],
    }
    # Each way has questions of its own, so that none profits from the one before.
    questions = iter(corpus.questions(ROUNDS * len(ways), seed=5))
    with daemon_up(home), tempfile.TemporaryDirectory() as project:
        project_with_rules(Path(project))
        rounds = [[way(next(questions)) for way in ways.values()] for _ in range(ROUNDS)]
    medians = dict(zip(ways, map(median, zip(*rounds, strict=True)), strict=True))
    for label, took in medians.items():
        print(f"{label}: {took:.1f} ms, {took / medians['python -c pass']:.1f} times", flush=True)


def under_load(home: Path) -> None:
    with daemon_up(home), ExitStack() as stack:
        for _ in range(8):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        said = [hook("prompt", home, fact) for fact in corpus.facts(100)]
    answered, slowest = sum(bool(text) for _, text in said), max(took for took, _ in said)
    print(
        f"Beside 8 busy processes: {answered} of 100 hooks answer, the slowest in {slowest:.0f} ms"
    )


def memory(home: Path) -> None:
    def pss(pid: int) -> float:
        return int(re.findall(r"Pss:\s*(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[0])

    for label, variables in {"with the daemon": {}, "without": {"CARNET_DAEMON": "0"}}.items():
        with ExitStack() as stack:
            pids = [] if variables else [stack.enter_context(daemon_up(home))]
            agents = [stack.enter_context(Agent(home, **variables)) for _ in range(5)]
            for agent in agents:
                for question in corpus.questions(20):
                    agent.call("recall", query=question)
            total = sum(map(pss, [*pids, *(agent.process.pid for agent in agents)]))
        print(f"Five agents at {int(home.name):,}, {label}: {total * 1024 / 1e6:.0f} MB of PSS")


@contextmanager
def with_remote(home: Path) -> Iterator[Path]:
    vault = str(home / "vault")
    with tempfile.TemporaryDirectory() as scratch:
        remote = f"{scratch}/remote.git"
        subprocess.run(["git", "clone", "-q", "--bare", vault, remote], check=True)
        os.environ["CARNET_HOME"] = str(home)
        run("-m", "carnet", "sync", "--remote", remote)
        try:
            yield Path(remote)
        finally:
            time.sleep(10)  # For the last attempt in the background.
            subprocess.run(["git", "-C", vault, "remote", "remove", "origin"], check=True)


def saving(small: Path, large: Path, calls: int) -> None:
    facts = corpus.facts(2 * calls, seed=int(time.time()))
    with borrowed(small), daemon_up(small), Agent(small) as agent:
        quiet = median(agent.call("remember", text=fact) for fact in facts[:calls])
    with (
        borrowed(large),
        with_remote(large) as remote,
        daemon_up(large),
        Agent(large, CARNET_AUTO_SYNC="1") as agent,
    ):

        def pushed() -> int:
            return int(
                subprocess.check_output(["git", "-C", remote, "rev-list", "--count", "main"])
            )

        before, saves, reads = pushed(), [], []
        for n, (fact, question) in enumerate(
            zip(facts[calls:], corpus.questions(calls), strict=True)
        ):
            # A lull after every tenth starts a commit, and the commit a sync, which the next meet.
            time.sleep(0.05 if n % 10 else 0.8)
            saves.append(agent.call("remember", text=fact))
            reads.append(agent.call("recall", query=question))
        commits = pushed() - before
    print(f"remember at {int(small.name):,}: median {quiet:.1f} ms")
    print(
        f"remember at {int(large.name):,}, while {commits} commits were made and pushed: median "
        f"{median(saves):.1f} ms, p95 {p95(saves):.1f} ms, {p95(saves) / quiet:.1f} times; "
        f"slowest {max(saves):.0f} ms"
    )
    print(f"recall meanwhile: median {median(reads):.1f} ms, slowest {max(reads):.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, default=corpus.DEFAULT_WORK, help="keeps the homes")
    parser.add_argument("--sizes", type=int, nargs=2, default=[500, 50_000])
    parser.add_argument("--calls", type=int, default=300, help="of remember at each size")
    parser.add_argument("--only", nargs="+", choices=["processes", "load", "memory", "saving"])
    options = parser.parse_args()
    os.environ |= {"CARNET_AUTO_SYNC": "0"}
    small, large = (corpus.built_home(options.work.resolve(), size) for size in options.sizes)
    parts = {
        "processes": lambda: processes(large),
        "load": lambda: under_load(large),
        "memory": lambda: (memory(small), memory(large)),
        "saving": lambda: saving(small, large, options.calls),
    }
    for name in options.only or parts:
        parts[name]()


if __name__ == "__main__":
    main()
