"""A hub under load on loopback, beside the bare library in the same run.

Usage: python benchmarks/hub.py [--clients N] [--vaults N] [--memories N] [--seconds N]
                                [--database URL]

Needs Linux, whose /proc gives the server's peak memory. The clients share the machine with it.
"""

import argparse
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles

import anyio
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

import corpus
from carnet import Carnet

CARNET = [sys.executable, "-m", "carnet"]
TEAM_SIZE = 4
WRITE_EVERY = 20


@contextmanager
def running(folder: Path, database: str | None) -> Iterator[tuple[str, str, int]]:
    """The hub's URL, its first token, and its process id."""
    folder.mkdir()
    (folder / "config.toml").write_text("[hub]\nrequests_per_minute = 1000000\n", encoding="utf-8")
    common = ["--folder", str(folder), "--json"]
    init = [*CARNET, "hub", "init", *common, *(["--database", database] if database else [])]
    token = json.loads(subprocess.run(init, capture_output=True, check=True).stdout)["token"]
    command = [*CARNET, "hub", "serve", "--port", "0", *common]
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        try:
            yield json.loads(process.stdout.readline())["url"], token, process.pid
        finally:
            process.terminate()


def populate(url: str, first: str, vaults: int, memories: int, work: Path) -> list[str]:
    """Teams of four, each member with a vault of their own. Returns the members' tokens."""

    def post(path: str, token: str | None, **body: str) -> dict:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx2.post(url + path, json=body, headers=headers).raise_for_status().json()

    facts, tokens = iter(corpus.facts(vaults * memories)), []

    def fill(token: str, vault: str) -> None:
        clone = Path(tempfile.mkdtemp(dir=work))
        git = ["git", "-C", clone, "-c", "user.name=Load", "-c", "user.email=load@example.com"]
        remote = f"{url.replace('://', f'://x:{token}@')}/git/{vault}.git"
        isolated = {"PATH": os.environ["PATH"]}
        subprocess.run([*git, "clone", "-q", remote, "."], check=True, env=isolated)
        (clone / "global").mkdir()
        for n in range(memories):
            (clone / f"global/{vault}-{n}.md").write_text(next(facts), encoding="utf-8")
        for step in (["add", "."], ["commit", "-qm", "Fill"], ["push", "-q"]):
            subprocess.run([*git, *step], check=True, env=isolated)

    for n in range(vaults // (TEAM_SIZE + 1)):
        post("/v1/teams", first, name=f"team{n}")
        fill(first, f"team{n}")
        for _ in range(TEAM_SIZE):
            code = post(f"/v1/teams/team{n}/invites", first)["code"]
            tokens.append(post(f"/v1/invites/{code}/accept", None)["token"])
            fill(tokens[-1], "personal")
    return tokens


async def load(url: str, tokens: list[str], seconds: float, write_every: int | None) -> float:
    """One official MCP client for each token, asking without a pause. Returns recalls a second."""
    questions = itertools.cycle(corpus.questions(5000, seed=3))
    news = iter(corpus.facts(5000, seed=4))
    times: dict[str, list[float]] = {"recall": [], "remember": []}
    errors: Counter[str] = Counter()
    connected, go = [], anyio.Event()

    async def client(n: int, token: str) -> None:
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60) as http,
            Client(streamable_http_client(f"{url}/mcp", http_client=http)) as session,
        ):
            await session.list_tools()
            connected.append(n)
            await go.wait()
            for turn in itertools.count(n):
                if (start := time.perf_counter()) > began + seconds:
                    return
                is_write = write_every and turn % write_every == 0
                tool = "remember" if is_write else "recall"
                given = {"text": next(news)} if is_write else {"query": next(questions)}
                result = await session.call_tool(tool, given)
                times[tool].append((time.perf_counter() - start) * 1000)
                text = result.content[0].text
                if result.is_error or "keywords only" in text.lower():
                    errors[text[-100:]] += 1

    async with anyio.create_task_group() as clients:
        for n, token in enumerate(tokens):
            clients.start_soon(client, n, token)
        while len(connected) < len(tokens):
            await anyio.sleep(0.05)
        began = time.perf_counter()
        go.set()
    spent = time.perf_counter() - began
    for tool, ms in times.items():
        if ms:
            spread = f"median {median(ms):.0f} ms, p95 {quantiles(ms, n=20)[-1]:.0f} ms"
            print(f"  {len(ms):,} of {tool}, {len(ms) / spent:.1f} a second: {spread}")
    print(f"  errors: {errors.total()} {dict(errors) or ''}")
    return len(times["recall"]) / spent


async def warm_up(url: str, tokens: list[str]) -> None:
    for token in tokens:
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=120) as http,
            Client(streamable_http_client(f"{url}/mcp", http_client=http)) as session,
        ):
            while (
                "Incomplete" in (await session.call_tool("recall", {"query": "a"})).content[0].text
            ):
                pass


def library_rate(work: Path, size: int, seconds: float) -> float:
    """Recalls a second from one thread, in a home as large as what one member of the hub sees."""
    with Carnet(home=corpus.built_home(work, size), cwd=work) as memory:
        memory.recall("warm up")
        start = time.perf_counter()
        for count, question in enumerate(itertools.cycle(corpus.questions(5000, seed=3))):
            if (spent := time.perf_counter() - start) > seconds:
                return count / spent
            memory.recall(question)
    raise AssertionError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--clients", type=int, default=50)
    parser.add_argument("--vaults", type=int, default=20)
    parser.add_argument("--memories", type=int, default=250, help="in each vault")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--database", help="an empty PostgreSQL database, instead of SQLite")
    given = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        running(Path(scratch, "hub"), given.database) as (url, first, pid),
    ):
        members = populate(url, first, given.vaults, given.memories, Path(scratch))
        anyio.run(warm_up, url, members)
        tokens = list(itertools.islice(itertools.cycle(members), given.clients))
        library = library_rate(Path(scratch), 2 * given.memories, given.seconds / 4)
        print(f"The library: {library:.1f} recalls a second")
        for label, write_every in (("Recalls only", None), ("One call in 20 a write", WRITE_EVERY)):
            print(f"{label}, from {given.clients} clients over {given.vaults} vaults:")
            rate = anyio.run(load, url, tokens, given.seconds, write_every)
            print(f"  recalls against the library: {rate / library:.2f}")
        [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
        print(f"The hub's peak memory: {int(kibibytes) * 1024 / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
