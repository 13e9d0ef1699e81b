"""What `carnet mcp` costs over real stdio, as ratios within one run, so that load cancels out.

Usage: python benchmarks/speed.py [--work FOLDER] [--sizes SMALL LARGE] [--calls N] [--starts N]

Needs Linux, whose /proc gives the daemon's peak memory.

The official MCP client drives one `carnet mcp` per home, by turns, for 200 recalls and then 200
remembers each. A home of 500,000 takes an hour or two to build. The time to `tools/list` includes a
new daemon, which loads the model meanwhile because the session's first prompt needs it.
"""

import argparse
import json
import math
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from statistics import median, quantiles

import anyio
from mcp import ClientSession, StdioServerParameters, stdio_client

import corpus
from carnet import Carnet, CarnetError
from carnet.runtime.daemon import control

CARNET = [sys.executable, "-m", "carnet", "mcp"]
EMPTY = [
    sys.executable,
    "-c",
    "from mcp.server.mcpserver import MCPServer; MCPServer('empty').run()",
]


def tokens(text: str) -> int:
    return math.ceil(len(text.encode()) / 4)


def p95(values: list[float]) -> float:
    return quantiles(values, n=20, method="inclusive")[-1]


@asynccontextmanager
async def connected(arguments: list[str], home: Path) -> AsyncIterator[ClientSession]:
    server = StdioServerParameters(
        command=arguments[0],
        args=arguments[1:],
        env=os.environ | {"CARNET_HOME": str(home), "CARNET_AUTO_SYNC": "0"},
        cwd=home.parent,
    )
    async with stdio_client(server) as streams, ClientSession(*streams) as client:
        await client.initialize()
        yield client


def peak_megabytes(pid: int) -> float:
    status = Path("/proc", str(pid), "status").read_text()
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", status)
    return int(kibibytes) * 1024 / 1e6


async def call(client: ClientSession, tool: str, **arguments: str) -> tuple[float, str]:
    """Milliseconds, and the reply."""
    start = time.perf_counter()
    result = await client.call_tool(tool, arguments)
    elapsed = (time.perf_counter() - start) * 1000
    text = result.content[0].text
    if result.is_error or "keywords only" in text.lower():
        raise SystemExit(f"{tool} did not work as it should: {text}")
    return elapsed, text


async def measure_calls(homes: dict[int, Path], count: int) -> None:
    times: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    largest = dict.fromkeys(homes, 0)
    async with AsyncExitStack() as stack:
        clients = {}

        async def on_each(label: str, tool: str, **arguments: str) -> None:
            for size, client in clients.items():
                elapsed, text = await call(client, tool, **arguments)
                times[label][size].append(elapsed)
                largest[size] = max(largest[size], tokens(text))

        for size, home in homes.items():
            clients[size] = await stack.enter_async_context(connected(CARNET, home))
            await clients[size].list_tools()
            first = [(await call(clients[size], "recall", query=q))[0] for q in corpus.questions(3)]
            print(f"First recalls at {size:,}: {', '.join(f'{ms:.0f}' for ms in first)} ms")
        for question in corpus.questions(count, seed=3):
            await on_each("recall", "recall", query=question)
        for fact in corpus.facts(count, seed=4):
            await on_each("remember", "remember", text=fact)
        peaks = {
            size: peak_megabytes(control.status(str(home)).pid) for size, home in homes.items()
        }

    small, large = homes
    for label, by_size in times.items():
        figures = ", ".join(
            f"{median(ms):.1f} ms at {size:,} (p95 {p95(ms):.0f})" for size, ms in by_size.items()
        )
        print(f"Median {label}: {figures}; {median(by_size[large]) / median(by_size[small]):.2f}x")
    for size in homes:
        print(
            f"At {size:,}: peak memory {peaks[size]:.0f} MB, largest reply {largest[size]} tokens"
        )


async def measure_starts(home: Path, count: int) -> None:
    times: dict[str, list[float]] = defaultdict(list)
    for _ in range(count):
        for name, arguments in ("empty", EMPTY), ("carnet", CARNET):
            control.stop(str(home))
            start = time.perf_counter()
            async with connected(arguments, home) as client:
                tools = (await client.list_tools()).tools
                times[name].append((time.perf_counter() - start) * 1000)
    own, empty = median(times["carnet"]), median(times["empty"])
    print(f"Spawn to tools/list: {own:.0f} ms, an empty server {empty:.0f} ms; {own / empty:.2f}x")
    listed = [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in tools]
    print(
        f"Tool list: {len(tools)} tools, {tokens(json.dumps(listed, separators=(',', ':')))} tokens"
    )


@contextmanager
def borrowed(home: Path) -> Iterator[Path]:
    """Removes the memories that were added meanwhile. A copy would have to be indexed again."""

    def memories() -> set[Path]:
        return set((home / "vault/global").rglob("*-*.md"))

    def settle() -> None:
        with Carnet(home=home, cwd=home.parent) as memory, suppress(CarnetError):
            memory.forget(deleted=True)

    before = memories()
    settle()
    try:
        yield home
    finally:
        control.stop(str(home))
        for path in memories() - before:
            path.unlink()
        settle()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, default=corpus.DEFAULT_WORK, help="keeps the homes")
    parser.add_argument("--sizes", type=int, nargs=2, default=[500, 50_000])
    parser.add_argument("--calls", type=int, default=200, help="of each tool at each size")
    parser.add_argument("--starts", type=int, default=9, help="of each server")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    built = {size: corpus.built_home(work, size) for size in arguments.sizes}
    with ExitStack() as stack:
        homes = {size: stack.enter_context(borrowed(home)) for size, home in built.items()}
        anyio.run(measure_calls, homes, arguments.calls)
        anyio.run(measure_starts, homes[arguments.sizes[-1]], arguments.starts)


if __name__ == "__main__":
    main()
