"""Terminal input and output: help, colour and progress. Piped output stays plain."""

import importlib
import os
import re
import shutil
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import click

from carnet.errors import CarnetError
from carnet.model.results import Result, render
from carnet.text.ids import PATTERN
from carnet.text.plain import MAX_TEXT_BYTES, decode

_QUIET_SECONDS = 5.0
_STYLES = [
    (rf"(?<=\[){PATTERN}(?=\])", "cyan"),
    (r"(?<=\| )[A-Z][A-Z-]{3,}\b|^(?:warning|Warning|Skipped|Note:|Ambiguous:|Pending)", "yellow"),
    (r"^(?:ok|Remembered|Imported:|Exported)(?= )", "green"),
    (r"^failed", "red"),
]

# Importing a module registers its commands. Those that agents and scripts run most come first.
_COMMAND_MODULES = (
    *("memories", "delivery", "handoffs", "capabilities", "review", "vaults", "projects"),
    *("conversations", "runtime", "upstreams", "setup", "hub", "publish", "tidy"),
)

SECTIONS = {
    "Everyday": {
        "remember": "Store one memory",
        "recall": "Find the memories that answer a question",
        "list": "List the memories that apply here",
        "browse": "Read one memory in full, or walk the tree",
        "edit": "Change a memory in place",
        "forget": "Stop using memories, or erase them",
        "undo": "Take back the last change",
        "serve": "Run the dashboard",
    },
    "Connect your agents": {
        "setup": "Connect Claude Code, Codex and the rest",
        "doctor": "Check that everything works",
        "context": "Show what an agent is given unasked",
        "check": "List the memories that a diff calls up",
        "project": "Show or set up this folder's project",
    },
    "Keep it true": {
        "review": "Go through what waits for your decision",
        "approve": "Accept what review proposes, or allow a capability",
        "reject": "Turn down what review proposes",
        "confirm": "Vouch that memories still hold",
        "feedback": "Say that a memory was wrong or beside the point",
        "tidy": "Have a model write cards, keep lessons and tidy up",
        "move": "Give memories another scope, topic or vault",
        "restore": "Bring back forgotten or deleted memories",
        "history": "Show a memory's earlier wordings",
    },
    "Unfinished and past work": {
        "handoff": "Store unfinished work for the next agent",
        "resume": "Show the briefing to continue from",
        "handoffs": "List, show or close handoffs",
        "conversations": "Keep and read what was said to your agents",
        "capture": "Give the curator past conversations to read",
    },
    "Other machines, teams and tools": {
        "sync": "Exchange changes with your other machines",
        "vault": "Add, list or remove shared vaults",
        "join": "Accept an invitation to a hub",
        "hub": "Run a server for teams",
        "publish": "Write the project's memories as rule files for the team",
        "import": "Bring in notes, rules or another tool's memories",
        "export": "Write a vault or a project to files",
    },
    "Let agents use tools without their keys": {
        "capabilities": "List, add or remove APIs and programs",
        "upstream": "List, add or move MCP servers",
        "secret": "Set, list or remove their secrets",
        "connect": "Sign in to one with OAuth",
        "disconnect": "Sign out of one",
        "query": "Get a cited answer, or a plan of calls",
        "invoke": "Make one call",
        "artifacts": "List the large responses that were kept",
    },
    "Administration": {
        "policy": "Show what is stored, reviewed or refused",
        "audit": "Show who read or wrote which memory",
        "embedding": "Show or change the embedding model",
        "reindex": "Finish or rebuild the index",
        "daemon": "Start, stop or check the background process",
        "completion": "Print the script for shell completion",
        "mcp": "Serve an agent over MCP; setup registers it",
        "hook": "Answer a client's hook; setup registers it",
    },
}


def show(result: Result) -> None:
    text = render(result)
    if sys.stdout.isatty():
        text = "\n".join(map(_styled, text.split("\n")))
    click.echo(text, color=False if os.environ.get("NO_COLOR") else None)


def _styled(line: str) -> str:
    if line.startswith("  "):
        width = min(shutil.get_terminal_size().columns - 1, 110)
        return textwrap.fill(
            line, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
    for pattern, colour in _STYLES:
        line = re.sub(pattern, click.style(r"\g<0>", fg=colour), line)
    return line


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    if not sys.stderr.isatty():
        with _progress_lines() as progress:
            yield progress
        return
    bars, shown = ExitStack(), ("", 0)
    bar: Any = None

    def show(stage: str, done: int, total: int) -> None:
        nonlocal bar, shown
        if (stage, total) != shown:
            bars.close()
            bar = bars.enter_context(
                click.progressbar(length=total, label=stage, show_pos=True, file=sys.stderr)
            )
            shown = stage, total
        bar.update(done - bar.pos)

    with bars:
        click.echo("Reading…\r", nl=False, err=True)
        yield show


@contextmanager
def _progress_lines() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a progress callback, and print its latest state now and then as a plain line.

    This shows an agent or a log that the command has not hung. Quick work prints nothing.
    """
    began, finished, latest = time.monotonic(), threading.Event(), "Reading"

    def note(stage: str, done: int, total: int) -> None:
        nonlocal latest
        latest = f"{stage}: {done:,} of {total:,}"

    def print_lines() -> None:
        # Print less and less often, so that an hour's work does not fill an agent's context.
        with suppress(OSError):
            while not finished.wait(max(_QUIET_SECONDS, (time.monotonic() - began) / 4)):
                click.echo(f"{latest} ({time.monotonic() - began:.0f} s)", err=True)

    printer = threading.Thread(target=print_lines, daemon=True)
    printer.start()
    try:
        yield note
    finally:
        finished.set()
        printer.join()


def text_or_input(text: str) -> str:
    """Return `text`, or standard input if `text` is `-`.

    Input that is too large is refused without being read to its end.
    """
    if text != "-":
        return text
    data = sys.stdin.buffer.read(2 * MAX_TEXT_BYTES + 1)
    if len(data) > 2 * MAX_TEXT_BYTES:
        raise CarnetError(
            "too_large",
            f"The text is over the limit of {MAX_TEXT_BYTES:,} bytes. Shorten it or split it up.",
        )
    return decode(data)


class SectionedGroup(click.Group):
    """The top-level click group, which imports commands lazily and lists them by `SECTIONS`."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module in _COMMAND_MODULES:
            if cmd_name not in self.commands:
                importlib.import_module(f"carnet.cli.{module}")
        return self.commands.get(cmd_name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        self.get_command(ctx, "")
        return sorted(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        listed = {name for commands in SECTIONS.values() for name in commands}
        unlisted = [name for name in self.list_commands(ctx) if name not in listed]
        others = {name: self.commands[name].get_short_help_str(200) for name in unlisted}
        width = max(map(len, self.commands))
        for title, commands in (SECTIONS | {"Other commands": others}).items():
            if commands:
                with formatter.section(title):
                    formatter.write_dl([(n.ljust(width), said) for n, said in commands.items()])
