"""Checks on incoming commits (the right kind of vault) and outgoing ones (secrets, conflicts)."""

import os
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator

from carnet.errors import CarnetError
from carnet.model.layout import PERSONAL, SETTINGS, is_generated
from carnet.store.config import Settings
from carnet.store.consent import is_held
from carnet.store.index.files import Files
from carnet.store.screening import (
    PRIVATE,
    Finding,
    History,
    baseline,
    basic_finding,
    findings,
    fingerprints,
)
from carnet.store.vault.catalog import MARK
from carnet.store.vault.files import Vault, check_format, mistakes_ignored
from carnet.store.vault.git import EMAIL, Git
from carnet.store.vault.objects import contents, difference, introduced, new_commit
from carnet.sync.remote import not_a_vault
from carnet.text.concerns import has_conflict_markers
from carnet.text.plain import masked
from carnet.text.secrets import STORED
from carnet.text.secrets.known import Known, known_secrets

# What hosting sites offer to put in a new repository.
_BOILERPLATE = re.compile(r"(?:readme|licen[cs]e|copying)(?:\.\w+)?|\.git\w+", re.IGNORECASE)


def check_incoming(vault: Vault, theirs: str) -> None:
    """Refuse a remote that this vault must not be merged with."""
    if is_shared(vault.git, theirs) and vault.name == PERSONAL:
        raise CarnetError(
            "shared_remote",
            "That remote is a shared vault, and your personal memories must not go there. "
            "Use `carnet vault add NAME URL` for it.",
        )


def is_shared(git: Git, theirs: str) -> bool | None:
    """Whether the remote's commit belongs to a shared vault. None if it has no vault yet.

    Raise if it holds anything but a vault or a new repository's README and licence.
    """
    top = dict(line.split("\t", 1)[::-1] for line in git.paths("ls-tree", "-z", theirs))
    if SETTINGS not in top:
        if foreign := [name for name in top if not _BOILERPLATE.fullmatch(name)]:
            raise not_a_vault(f"it has {masked(foreign[0])!r}, and no {SETTINGS}")
        return None
    mode, _, sha = top[SETTINGS].split()
    data = dict(contents(git, [sha]))[sha] if mode.startswith("100") else None
    if data is None:
        raise not_a_vault(f"its {SETTINGS} is not a small, plain file")
    # Tolerate mistakes in the remote's settings, or no push could ever fix them.
    with mistakes_ignored():
        check_format(Settings(f"The remote's {SETTINGS}", data))
    return bool(re.search(rb"(?mi)^\s*shared\s*=\s*true", data))


def refuse_unmerged(vault: Vault, files: Files, tip: str, theirs: str | None) -> None:
    """Refuse to push committed conflict markers, which other machines would take as fact."""
    for path, (_, blob) in difference(vault.git, theirs, tip).items():
        memory = blob and files.at(vault.name, path)
        if blob and memory and is_held(memory) and has_conflict_markers(memory.body):
            text = (dict(contents(vault.git, [blob.sha]))[blob.sha] or b"").decode(errors="replace")
            if has_conflict_markers(text):
                raise CarnetError(
                    "unmerged",
                    f"Nothing was pushed, because {masked(str(vault.root / path))} holds git's "
                    "conflict markers. Keep one version, and sync again.",
                )


def pushable_commit(vault: Vault, tip: str, theirs: str | None) -> str:
    """Return a commit with `tip`'s files that can be pushed without leaking a secret.

    If a secret is only in unpushed history, that is squashed. Raise if it is in the files.
    """
    if not _first_objection(vault, tip, theirs):
        return tip
    # If the secret is only in unpushed commits, squashing them leaves it behind.
    squashed = new_commit(vault.git, f"{tip}^{{tree}}", [theirs], "Record local changes\n")
    if leak := _first_objection(vault, squashed, theirs, trusts_carnet=False):
        raise CarnetError(
            "secret",
            f"Nothing was pushed, because {leak}. Take it out of the file, commit that if the "
            "file is not Markdown, and sync again. Local commits that hold it will be left behind.",
        )
    return squashed


def _first_objection(
    vault: Vault, tip: str, theirs: str | None, trusts_carnet: bool = True
) -> str | None:
    reasons = push_objections(
        vault.git,
        tip,
        theirs,
        f"{vault.root}/",
        unscreened=baseline(vault.git, vault.scratch) or "",
        known=fingerprints(vault.home),
        trusts_carnet=trusts_carnet,
    )
    return next(filter(None, reasons), None)


def push_objections(
    git: Git,
    tip: str,
    theirs: str | None,
    root: str = "",
    *,
    unscreened: str | None = None,
    known: Known = (),
    trusts_carnet: bool = True,
) -> Iterator[str | None]:
    """Yield, for each git object that a push would send, why it must not be sent, or None.

    Carnet's own commits have passed the full secret scan, so they get only the basic rules. A
    person's commits get the full scan, and so does everything up to the commit `unscreened`. A hub
    cannot know that commit and passes None, which trusts a merged-in unrelated history.
    """
    paths = introduced(git, tip, theirs)
    by_hand = _committed_by_hand(git, tip, theirs) if trusts_carnet else paths.keys()
    if unscreened:
        by_hand = by_hand | introduced(git, unscreened, theirs).keys()
    old = History(
        git, lambda: [theirs, *(_unrelated_tips(git, tip, theirs) if unscreened is None else ())]
    )
    # Trees are read too, for the names in them, and commits for their messages.
    for sha, data in contents(git, paths):
        path, text = paths[sha], _decode(data or b"")
        if sha in by_hand and "\0" not in text and not (is_generated(path) and MARK in text):
            # Skip a commit's header, which is hashes and perhaps a signature.
            suspects = findings(text if path else text.partition("\n\n")[2], known)
        else:
            suspects = (Finding(STORED, text[a:b], "") for a, b in known_secrets(text, known))
        found = basic_finding(text) or next((f for f in suspects if not old.has(f, path)), None)
        if data is not None and not found:
            yield None
            continue
        where = masked(os.fsencode(root + path).decode(errors="replace"))
        where = where if path else "a commit's message or a file's name"
        if not found:
            yield f"{where} is over 10 MB, too large to check for secrets"
        else:
            yield f"{where} holds {'' if found.kind == PRIVATE else 'what looks like '}{found.kind}"


def _decode(data: bytes) -> str:
    """Decode a file as UTF-8, or as UTF-16 if it has that BOM, as PowerShell's output does."""
    encoding = "utf-16" if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig"
    return data.decode(encoding, "replace").replace("\r\n", "\n")


def _committed_by_hand(git: Git, tip: str, theirs: str | None) -> set[str]:
    """Return the hashes of the new commits that Carnet did not make, and of their changed blobs."""
    between = [tip, *(["--not", theirs] if theirs else []), "--"]
    commits = (
        line.partition(" ") for line in git.text("log", "--format=%H %ce", *between).split("\n")
    )
    found = {sha for sha, _, email in commits if sha and email != EMAIL}
    if not found:
        return found
    options = ("--stdin", "-r", "--root", "-c", "--raw", "--no-renames", "--no-commit-id")
    changes = git.text("diff-tree", *options, input="\n".join([*found, ""]).encode())
    return found | {line.partition("\t")[0].split()[-2] for line in changes.split("\n") if line}


def _unrelated_tips(git: Git, tip: str, theirs: str | None) -> list[str]:
    """Return the tips of unrelated histories merged into `tip`: those with no remote ancestor."""
    between = [tip, *(["--not", theirs] if theirs else []), "--"]
    listing = git.text("rev-list", "--parents", "--topo-order", "--reverse", *between)
    apart: dict[str, list[str]] = {}
    for sha, *parents in map(str.split, listing.splitlines()):
        if all(parent in apart for parent in parents):
            apart[sha] = parents
    return list(apart.keys() - {parent for parents in apart.values() for parent in parents})
