"""Whether a person's own git commands have taken a vault off its branch."""

import os
import shlex

from carnet.errors import CarnetError
from carnet.storage.vault.git import BRANCH, Git

_UNDERWAY = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


def detour(git: Git) -> str | None:
    """Where the vault is instead, and the way back. Usually found out without starting git."""
    try:
        names, head = os.listdir(git.folder), (git.folder / "HEAD").read_bytes()
    except OSError:
        return None
    underway = next((command for name, command in _UNDERWAY.items() if name in names), None)
    if not underway and head.strip() == f"ref: refs/heads/{BRANCH}".encode():
        return None
    run = f"git -C {shlex.quote(str(git.root))}"
    if underway:
        return f"A git {underway} is under way. Finish it, or run `{run} {underway} --abort`."
    listing = git.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads", may_fail=True)
    branches = set(listing.split())
    current = git.text("symbolic-ref", "--quiet", "--short", "HEAD", may_fail=True)
    # A repository that someone made by hand may call its only branch something else.
    if current == BRANCH or branches <= {current}:
        return None
    place = f"on the branch {current}" if current else "on a detached HEAD"
    way_back = f"switch {BRANCH}" if BRANCH in branches else f"switch -c {BRANCH}"
    return f"Git is {place}, not on {BRANCH}. Run `{run} {way_back}`."


def refuse_detour(git: Git, what: str) -> None:
    if where := detour(git):
        raise CarnetError("off_branch", f"{what} {where}")
