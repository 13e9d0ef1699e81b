"""Talking to a person: colour, progress and questions. Piped output stays plain."""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from carnet.errors import CarnetError
from carnet.model.ids import PATTERN
from carnet.model.text import MAX_TEXT_BYTES, decode
from carnet.replies import render
from carnet.results import Result

_STYLES = [
    (rf"(?<=\[){PATTERN}(?=\])", "cyan"),
    (r"(?<=\| )[A-Z][A-Z-]{3,}\b|^(?:warning|Warning|Skipped|Note:|Ambiguous:|Pending)", "yellow"),
    (r"^(?:ok|Remembered|Imported:|Exported)(?= )", "green"),
    (r"^failed", "red"),
]


def show(result: Result) -> None:
    text = render(result)
    if sys.stdout.isatty():
        text = "\n".join(map(_dressed, text.split("\n")))
    click.echo(text, color=False if os.environ.get("NO_COLOR") else None)


def _dressed(line: str) -> str:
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
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Reading", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )


def text_or_input(text: str) -> str:
    """The argument, or standard input for `-`. Endless input is refused without reading it all."""
    if text != "-":
        return text
    data = sys.stdin.buffer.read(2 * MAX_TEXT_BYTES + 1)
    if len(data) > 2 * MAX_TEXT_BYTES:
        raise CarnetError(
            "too_large",
            f"The text is over the limit of {MAX_TEXT_BYTES:,} bytes. Shorten it or split it up.",
        )
    return decode(data)
