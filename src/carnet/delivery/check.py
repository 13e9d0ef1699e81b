"""`check`: the memories that a diff calls up, for a pre-commit hook or CI. It needs no model."""

import os
from contextlib import suppress
from dataclasses import replace

from carnet.delivery.at_files import FileInHand, at_file, stopped_edit
from carnet.delivery.context import withheld
from carnet.delivery.message import Line, Match, MatchKind
from carnet.delivery.results import CalledUp, Checked
from carnet.errors import CarnetError
from carnet.model.edits import FileUse, in_patch
from carnet.projects.caller import WITHHELD, Caller
from carnet.projects.repository import READ_ONLY, Repository
from carnet.projects.switch import why_off
from carnet.store.vault.git import run_git
from carnet.system.environment import variables
from carnet.text.plain import Several, masked

_DIFF = (
    *("diff", "--no-color", "--no-ext-diff", "--no-textconv", "--no-relative", "-M", "-U3"),
    *("--text", "--src-prefix=a/", "--dst-prefix=b/"),
)
_MOST_NEW_BYTES = 1024 * 1024


def check(caller: Caller, revisions: Several = None, *, staged: bool = False) -> Checked:
    """List the memories that a diff calls up. `ok` is false if it writes what one of them stops.

    `revisions` are as for `git diff`. By default the diff is of all that is not committed.
    """
    if not (repository := caller.repository):
        raise CarnetError("no_project", "This is not a git repository. Run it in one.")
    named = [revisions] if isinstance(revisions, str) else list(revisions or ())
    found: dict[str, tuple[Match, list[str], bool]] = {}
    for use in (uses := _changes(repository, named, staged=staged)):
        whole = os.path.relpath(repository.root / use.path, caller.root or repository.root)
        path = whole.replace(os.sep, "/")
        hand = FileInHand(replace(caller, folder=path.rpartition("/")[0]), path, use)
        for match in stopped_edit(hand):
            _add(found, match, stops=True)
        for match in at_file(hand):
            if match.kind < MatchKind.MODULE and not withheld(hand.caller, match):
                _add(found, match, stops=False)
    # An agent's commit is checked even where Carnet is off, but it is shown no memory.
    is_off = not caller.is_human and bool(why_off(caller))
    called_up = [
        CalledUp(
            id=id,
            text=WITHHELD if is_off else Line.of(caller, match.memory).text(),
            why="" if is_off else match.why,
            files=files,
            stops=stops,
        )
        for id, (match, files, stops) in sorted(found.items(), key=lambda own: not own[1][2])
        if stops or not is_off
    ]
    caller.store.audit.mention(caller.actor, (own.id for own in called_up))
    is_empty = not caller.store.files.count_seen(caller.visibility())
    return Checked(
        ok=not any(own.stops for own in called_up),
        memories=called_up,
        files=len(uses),
        notes=["This home has no memory for this project. Is its vault there?"] * is_empty,
    )


def _add(found: dict[str, tuple[Match, list[str], bool]], match: Match, *, stops: bool) -> None:
    """Note a match's file under its memory. For one that stops, only the offending files count."""
    if match.memory.state != "current":
        return
    if match.memory.id not in found or (stops and not found[match.memory.id][2]):
        found[match.memory.id] = match, [], stops
    _, files, was_stop = found[match.memory.id]
    if stops == was_stop and match.place not in files:
        files.append(match.place)


def _changes(repository: Repository, revisions: list[str], *, staged: bool) -> list[FileUse]:
    if any(not own or own.startswith("-") or "\0" in own for own in revisions):
        raise CarnetError("invalid", "A revision is a commit or a range, such as main...HEAD.")
    is_uncommitted = not (revisions or staged)
    if is_uncommitted:
        # Before the first commit, compare with an empty tree.
        revisions = [repository.commit() or repository.ask("hash-object", "-t", "tree", "--stdin")]
    # During `git commit -a`, what is staged is in an index of its own.
    index = {name: value for name, value in variables().items() if name == "GIT_INDEX_FILE"}
    arguments = [*READ_ONLY, *_DIFF, *["--cached"] * staged, *revisions, "--"]
    if (done := run_git(arguments, repository.root, environment=index)).returncode:
        said = masked(done.stderr.decode(errors="replace").strip().partition("\n")[0][:200])
        hint = " A shallow clone may lack that commit." * repository.shallow
        raise CarnetError("git", f"Git cannot make that diff: {said.rstrip('.')}.{hint}")
    # Attributes can make git call any file binary, so go by the content.
    uses = [
        u for u in in_patch(done.stdout.decode(errors="replace")) if "\0" not in (u.shown or "")
    ]
    return uses + _untracked(repository) if is_uncommitted else uses


def _untracked(repository: Repository) -> list[FileUse]:
    uses = []
    for path in repository.ask("ls-files", "-z", "--others", "--exclude-standard").split("\0"):
        with suppress(OSError):
            if (file := repository.root / path).is_file() and not file.is_symlink():
                with file.open(encoding="utf-8-sig", errors="replace") as opened:
                    text = opened.read(_MOST_NEW_BYTES)
                uses += [] if "\0" in text else [FileUse(path, "edit", text, [text])]
    return uses
