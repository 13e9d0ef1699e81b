"""A vault's remote URL, and the outcome of its latest syncs on this machine."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass

from carnet.store.config import replace_file
from carnet.store.vault.files import Vault
from carnet.text.plain import masked

# A failure or two may be a brief outage. An error that is not transient is reported at once.
_FAILURES_WORTH_MENTIONING = 3
_TRANSIENT_ERRORS = ("remote", "busy", "off_branch")
CREDENTIALS = re.compile(r"(?<=://)[^\s'\"]*@|(?<=[?&])[^\s'\"=&]*=[^\s'\"&]*")


@dataclass(frozen=True)
class SyncRecord:
    """The outcome of a vault's latest syncs on this machine."""

    last_attempt: float = 0.0
    last_success: str | None = None
    last_error: str | None = None
    error_code: str | None = None
    failures: int = 0

    @property
    def keeps_failing(self) -> bool:
        lasting = self.error_code not in (None, *_TRANSIENT_ERRORS)
        return lasting or self.failures >= _FAILURES_WORTH_MENTIONING

    def save(self, vault: Vault) -> None:
        with suppress(OSError):
            replace_file(vault.scratch / "sync.json", json.dumps(asdict(self)).encode())


def sync_record(vault: Vault) -> SyncRecord:
    with suppress(OSError, ValueError, TypeError):
        return SyncRecord(**json.loads((vault.scratch / "sync.json").read_bytes()))
    return SyncRecord()


def has_remote(vault: Vault) -> bool:
    """Whether a vault has a remote. Every command asks, so this does not start git."""
    with suppress(OSError):
        return b'[remote "origin"]' in (vault.git.folder / "config").read_bytes()
    return False


def remote_url(vault: Vault) -> str | None:
    """Return the remote's URL with its credentials. Pass it through `shown` before display."""
    if not vault.git.folder.is_dir():
        return None
    return vault.git.text("config", "remote.origin.url", may_fail=True) or None


def shown(text: str | None) -> str:
    """Return a URL, or a text that quotes one, with its credentials removed for display."""
    return masked(CREDENTIALS.sub("", text or "the remote"))
