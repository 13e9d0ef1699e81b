"""Running one action of a command-line capability."""

import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from carnet.domain.actions import Action, spelled
from carnet.domain.upstream import Target
from carnet.errors import CarnetError
from carnet.features.broker.answers import MAX_ANSWER_BYTES, Answer, withdrawn
from carnet.features.broker.process import CHUNK_BYTES, Process
from carnet.features.broker.scrub import scrub
from carnet.storage.leases import Lease

_POLL_SECONDS = 0.1
# For a process that cannot be stopped, such as one that sudo started, and holds the output open.
_DRAINING_SECONDS = 1.0
_SHOWN_ERROR_CHARS = 400


def input_of(action: Action, values: Mapping[str, Any]) -> bytes:
    given = (n for n, p in action.parameters.items() if p.place == "input" and n in values)
    return "".join(spelled(name, values[name]) for name in given).encode(errors="replace")


def run(
    program: Target,
    arguments: list[str],
    given: bytes,
    folder: Path | None,
    secrets: Mapping[str, str],
    lease: Lease,
) -> Answer:
    process, output = Process(program, arguments, secrets, folder, lease), bytearray()

    def write() -> None:
        process.write(given)
        process.close_input()

    def read() -> None:
        with process.output as stream:
            while len(output) <= MAX_ANSWER_BYTES and (chunk := stream.read(CHUNK_BYTES)):
                output.extend(chunk)
        if len(output) > MAX_ANSWER_BYTES:
            process.stop()

    reader = threading.Thread(target=read, daemon=True)
    try:
        threading.Thread(target=write, daemon=True).start()
        reader.start()
        code, deadline = None, time.monotonic() + program.seconds
        while code is None and not lease.is_revoked and (left := deadline - time.monotonic()) > 0:
            code = process.exit_code(min(left, _POLL_SECONDS))
        was_revoked = lease.is_revoked
    finally:
        process.stop()
    reader.join(_DRAINING_SECONDS)
    errors, doubt = process.errors(), "It may have done a part of its work: check first."
    if len(output) > MAX_ANSWER_BYTES:
        raise CarnetError("too_large", f"It wrote over 10 MB, and was stopped. {doubt}")
    if was_revoked:
        raise withdrawn("It", doubt)
    if code is None:
        said = f" It last said: {errors[-_SHOWN_ERROR_CHARS:]}" if errors else ""
        took = f"It took over {program.seconds:g} seconds, and was stopped."
        raise CarnetError("upstream", f"{took} {doubt}{said}")
    data, status = scrub(bytes(output), *secrets.values()), 500 if code else 200
    is_binary = b"\0" in data
    text = "" if is_binary else data.decode(errors="replace").removesuffix("\n")
    # A failure's reason comes first, where the opening of a long answer shows it.
    parts = [text, errors and f"[standard error] {errors}"][:: -1 if code else 1]
    # Text in another charset is shown as far as it can be, and kept as it came.
    is_lossy = is_binary or data.decode(errors="replace").encode() != data
    attachments = [(data, "application/octet-stream")] * is_lossy
    body = "\n".join(filter(None, parts))
    return Answer("command", status, body, exit_code=code, attachments=attachments)
