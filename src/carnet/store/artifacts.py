"""Artifacts: responses of external tools that are too large or too binary for a reply.

They are kept on this machine for a week, within a limit on their total size.
"""

import base64
import json
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from carnet.model.results import Artifact
from carnet.store.config import Home, replace_file
from carnet.text.dates import format_time
from carnet.text.ids import is_id, new_id, typed_id

LIFE_SECONDS = 7 * 86400
MAX_TOTAL_BYTES = 200 * 1024 * 1024


class Artifacts:
    """The stored responses of external tools, each a data file and a JSON file describing it."""

    def __init__(self, home: Home) -> None:
        self._folder = home.artifacts

    def keep(
        self,
        data: bytes,
        content_type: str,
        source: str,
        *,
        is_text: bool,
        params: str = "",
        by: str = "",
    ) -> str:
        """Store a response, delete the expired ones, and return the new artifact's id."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = self._folder / new_id()
        about = {"content_type": content_type, "source": source, "is_text": is_text}
        about |= {"params": params, "by": by}
        replace_file(file.with_suffix(".json"), json.dumps(about).encode(), durable=False)
        replace_file(file, data, durable=False)
        self.all()
        return file.name

    def all(self) -> list[Artifact]:
        """List the artifacts, newest first, deleting any that expired or no longer fit."""
        found = [self._describe(file) for file in self._folder.glob("*") if is_id(file.name)]
        kept, room = [], MAX_TOTAL_BYTES
        for artifact in sorted(filter(None, found), key=lambda a: a.expires, reverse=True):
            if (room := room - artifact.bytes) >= 0:
                kept.append(artifact)
            else:
                _delete(Path(artifact.path))
        return kept

    def find(self, reference: str) -> Artifact | None:
        id = typed_id(reference)
        return self._describe(self._folder / id) if is_id(id) else None

    def text(self, artifact: Artifact) -> str:
        """Return an artifact's contents as text, or as Base64 if they are binary."""
        data = Path(artifact.path).read_bytes()
        return (
            data.decode(errors="replace") if artifact.is_text else base64.b64encode(data).decode()
        )

    def _describe(self, file: Path) -> Artifact | None:
        with suppress(OSError, ValueError, TypeError):
            status = file.stat()
            if (expires := status.st_mtime + LIFE_SECONDS) > time.time():
                return Artifact(
                    id=file.name,
                    path=str(file),
                    bytes=status.st_size,
                    expires=format_time(datetime.fromtimestamp(expires, UTC)),
                    at=format_time(datetime.fromtimestamp(int(status.st_mtime), UTC)),
                    **json.loads(file.with_suffix(".json").read_bytes()),
                )
            _delete(file)
        return None


def _delete(file: Path) -> None:
    for path in (file, file.with_suffix(".json")):
        path.unlink(missing_ok=True)
