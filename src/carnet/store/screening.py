"""Checking files for secrets and private text before a write, indexing, a commit or a push.

Only what a file adds is checked in full. Text that was committed before the current rules first
ran, or that the remote has, need pass only the basic rules, so that an upgrade hides nothing.

The fingerprints by which the user's stored secrets are recognised are kept here too.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from carnet.errors import CarnetError
from carnet.model.fields import as_text
from carnet.model.memory import is_title_of
from carnet.store.config import Home, replace_file
from carnet.store.vault.git import TRACKING, Git
from carnet.text import frontmatter
from carnet.text.private import has_tag, private_spans
from carnet.text.secrets import ADVICE, STORED, Secret, described, find_secret, find_secrets
from carnet.text.secrets.known import Fingerprint, Known, fingerprint, is_hard_to_guess
from carnet.text.secrets.redaction import secret_values

PRIVATE = "text marked <private>"

# Rename this when a release adds rules, so that files committed before then stay readable.
_BASELINE = "screened-2"
# In frontmatter, `key:` names a fact and not a credential.
_KEY_FIELD = re.compile(r"(?mi)^key(?=:)")
_TITLE_FIELD = re.compile(r"(?mi)^title:.*(?:\n[ \t].*)*")

_LONGEST_REMEMBERED = 2000
_FILE = "secret-fingerprints.json"


class Finding(NamedTuple):
    """A secret or a piece of private text that was found in a file."""

    kind: str
    value: str
    described: str
    """A description for messages: the kind of secret and its location, never its value."""

    def refusal(self, where: str) -> CarnetError:
        advice = "Move that to a file outside the vault." if self.kind == PRIVATE else ADVICE
        return CarnetError("secret", f"The {where} holds {self.described}. {advice}")


def basic_finding(text: str) -> Finding | None:
    """Find a secret that no file may hold, however long the file has been in the vault."""
    secret = find_secret(text, stored=True)
    return _finding(secret, text) if secret else None


def findings(text: str, known: Known) -> Iterator[Finding]:
    """Yield every secret and private span in a text, none of which a file may add to a vault."""
    yield from private_findings(text)
    header_end = text.find("\n---", 3) if text.startswith("---") else 0
    neutral = _KEY_FIELD.sub("id ", text[: max(header_end, 0)]) + text[max(header_end, 0) :]
    for secret in find_secrets(neutral, known=known):
        yield _finding(secret, text)


def private_findings(text: str) -> Iterator[Finding]:
    if not has_tag(text):
        return
    document = frontmatter.Document({}, text)
    with suppress(CarnetError):
        document = frontmatter.parse(text)
    header = document.header
    # A title that was cut from the text has lost the backticks around a mention of the tag.
    if is_title_of(as_text(document.fields.get("title")), document.body):
        header = _TITLE_FIELD.sub("", header)
    for part in (*header.split("\n"), document.body):
        for start, end in private_spans(part):
            line = text.count("\n", 0, text.find(part) + start) + 1
            yield Finding(PRIVATE, part[start:end], f"{PRIVATE} at line {line}")


def for_the_index(text: str) -> str:
    """Remove `<private>` spans from a file's text, so that agents never get a committed one.

    A tag that was never closed hides nothing here, since it may not have been meant as one.
    """
    for finding in list(private_findings(text)):
        if "</private" in finding.value.lower():
            text = text.replace(finding.value, "")
    return text


def _finding(secret: Secret, text: str) -> Finding:
    return Finding(secret.kind, text[secret.start : secret.end], described(secret, text))


class History:
    """The text of some commits and their ancestors, read on demand to see if a secret is old."""

    def __init__(self, git: Git, tips: Callable[[], Sequence[str | None]]) -> None:
        self._git = git
        self._tips = cache(lambda: [tip for tip in dict.fromkeys(tips()) if tip])
        self._everything: bytes | None = None

    def has(self, finding: Finding, path: str = "") -> bool:
        lines = [line.strip().encode(errors="replace") for line in finding.value.split("\n")]
        return any(all(line in data for line in lines) for data in self._contents(path))

    def _contents(self, path: str) -> Iterator[bytes]:
        for tip in self._tips() if path else ():
            yield self._git.run("cat-file", "blob", f"{tip}:{path}", may_fail=True)
        if self._tips():
            if self._everything is None:
                options = ("--patch", "--text", "--unified=0", "--no-textconv", "--format=%B")
                self._everything = self._git.run("log", *options, *self._tips(), "--")
            yield self._everything


def note_baseline(git: Git, scratch: Path) -> None:
    """Record where a vault's history stood when the current secret-screening rules first ran.

    The record is the latest commit's time, which unlike its hash survives a purge's rewrite.
    """
    if not (scratch / _BASELINE).exists() and git.folder.is_dir():
        with suppress(OSError, CarnetError):
            time = git.run("log", "-1", "--format=%ct", "HEAD", "--", may_fail=True)
            scratch.mkdir(exist_ok=True)
            replace_file(scratch / _BASELINE, time.strip())


def baseline(git: Git, scratch: Path) -> str | None:
    """Return the last commit made before the current screening rules first ran on the vault."""
    try:
        time = (scratch / _BASELINE).read_text(encoding="ascii")
    except (OSError, ValueError):
        return git.resolve("HEAD") if git.folder.is_dir() else None
    return time and git.text("rev-list", "-1", f"--min-age={time}", "HEAD", "--", may_fail=True)


def first_new(git: Git, scratch: Path, path: str, text: str, known: Known) -> Finding | None:
    """Return the first secret or private span that keeps a file out of the index and git.

    `text` is the file's contents or its name. Except under the basic rules, a value passes if the
    remote has it, or if it was committed before the current rules first ran.
    """
    if len(text) <= _LONGEST_REMEMBERED and _is_clean(text, tuple(known)):
        return None
    found = list(findings(text, known))
    if not found or not git.folder.is_dir():
        return next(iter(found), None)
    if basic := basic_finding(text):
        return basic
    old = History(git, lambda: [baseline(git, scratch), git.resolve(TRACKING)])
    # A value that was remembered first and stored as a secret later must stay in reach of a purge.
    committed = History(git, lambda: [git.resolve("HEAD")])
    new = (f for f in found if not (committed if f.kind == STORED else old).has(f, path))
    return next(new, None)


# A file is screened before it is written, and again when it is read for the index and for git.
@lru_cache(maxsize=1024)
def _is_clean(text: str, known: tuple[Fingerprint, ...]) -> bool:
    return next(findings(text, known), None) is None


def fingerprints(home: Home) -> Known:
    return [own for kept in _read(home).values() for own in kept]


def is_fingerprinted(home: Home, label: str, value: str) -> bool:
    """Whether a secret's stored fingerprints seem to match `value`, without a slow hash."""
    kept, parts = _read(home).get(label, []), telling_parts(value)
    return len(kept) == len(parts) and all(map(Fingerprint.is_hinted, kept, parts))


def keep_fingerprints(home: Home, label: str, value: str | None) -> None:
    """Replace a secret's fingerprints, or with None remove them. Hold the secret store's lock."""
    kept = _read(home) | {label: [fingerprint(part) for part in telling_parts(value or "")]}
    home.save_state(_FILE, json.dumps({name: own for name, own in kept.items() if own}))


def telling_parts(value: str) -> list[str]:
    """Return the parts of a secret's value that are hard enough to guess to be fingerprinted.

    In a URL, a header or JSON only the credentials count. The rest is easy to guess, and would
    make a weak password seem strong.
    """
    value = value.strip()
    is_composite = "://" in value or any(sign in value for sign in ' ;"')
    parts = (is_composite and secret_values(value)) or [value]
    return [part for part in dict.fromkeys(parts) if is_hard_to_guess(part)]


def _read(home: Home) -> dict[str, list[Fingerprint]]:
    file = home.state / _FILE
    try:
        return _parsed(file, file.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}


@lru_cache(maxsize=16)
def _parsed(file: Path, data: bytes) -> dict[str, list[Fingerprint]]:
    try:
        return {
            name: [Fingerprint(*own) for own in kept] for name, kept in json.loads(data).items()
        }
    except (ValueError, TypeError, AttributeError) as error:
        raise CarnetError("config", f"{file} is damaged. Delete it.") from error
