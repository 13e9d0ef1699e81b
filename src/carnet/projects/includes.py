"""The files that an instruction file pulls in with `@path`."""

import os
import re
from contextlib import suppress
from pathlib import Path

from carnet.errors import CarnetError
from carnet.model.layout import MARKDOWN
from carnet.text.plain import decode
from carnet.text.private import without_private
from carnet.text.sections import marked_lines

_MENTION = re.compile(r"(?<!\S)@([\w./-]*\w)")
_MAX_FILES = 50
_MAX_BYTES = 1024 * 1024


def included_by(file: Path, root: Path) -> list[Path]:
    """Return the Markdown files that a file includes with `@path`, directly or indirectly.

    The file is untrusted, so paths outside `root` are ignored.
    """
    found = [file.resolve()]
    for including in found:
        for name in _mentions(including):
            with suppress(OSError, RuntimeError):
                path = (including.parent / name).resolve()
                is_note = path.suffix.lower() in (*MARKDOWN, ".mdc") and path.is_file()
                if is_note and path.is_relative_to(root) and path not in found:
                    found += [path] * (len(found) <= _MAX_FILES)
    return found[1:]


def _mentions(file: Path) -> list[str]:
    with suppress(OSError, CarnetError):
        if os.path.isfile(file) and file.stat().st_size <= _MAX_BYTES:
            lines = marked_lines(without_private(decode(file.read_bytes())))
            prose = (re.sub(r"`[^`]*`", "", line) for line, in_code in lines if not in_code)
            return [name for line in prose for name in _MENTION.findall(line)]
    return []
