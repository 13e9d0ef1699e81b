"""Talking to a person: colour, progress and questions. Piped output stays plain."""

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

from carnet.domain.ids import PATTERN
from carnet.domain.replies import render
from carnet.domain.results import Result
from carnet.domain.text import MAX_TEXT_BYTES, decode
from carnet.errors import CarnetError

_QUIET_SECONDS = 5.0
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
    """For an agent or a log, which would take silence for a hang. Quick work prints nothing."""
    began, finished, latest = time.monotonic(), threading.Event(), "Reading"

    def note(stage: str, done: int, total: int) -> None:
        nonlocal latest
        latest = f"{stage}: {done:,} of {total:,}"

    def tell() -> None:
        # Ever more seldom, so that an hour's work does not fill an agent's context.
        with suppress(OSError):
            while not finished.wait(max(_QUIET_SECONDS, (time.monotonic() - began) / 4)):
                click.echo(f"{latest} ({time.monotonic() - began:.0f} s)", err=True)

    teller = threading.Thread(target=tell, daemon=True)
    teller.start()
    try:
        yield note
    finally:
        finished.set()
        teller.join()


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
