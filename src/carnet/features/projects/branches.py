"""A memory that holds on one branch, until that branch is merged."""

import re
from functools import lru_cache
from itertools import pairwise

from carnet.domain.frontmatter import Fields
from carnet.domain.memory import Memory
from carnet.errors import CarnetError
from carnet.features.projects.caller import Caller
from carnet.features.projects.repository import Repository

UNTIED: Fields = dict.fromkeys(("on_branch", "branch_has", "branch_from"))

_BRANCHES = ("refs/heads", "refs/remotes")
_MOST_COMPARED = 6


def tie_to_branch(caller: Caller) -> Fields:
    repository = caller.repository
    if not (repository and (branch := repository.branch())):
        raise CarnetError("no_project", "No branch is checked out here, so nothing can be tied.")
    holders = repository.ask("for-each-ref", "--contains=HEAD", "--format=%(refname)", *_BRANCHES)
    is_own = all(name.endswith(f"/{branch}") for name in holders.split())
    # A branch with no commit of its own yet would look merged from the start.
    return {"on_branch": branch, "branch_has" if is_own else "branch_from": repository.commit()}


def is_elsewhere(caller: Caller, memory: Memory) -> bool:
    """Whether its branch is neither the one that is checked out, nor merged into that."""
    if not (branch := memory.text("on_branch")):
        return False
    if not (repository := caller.repository) or not caller.is_at_home(memory.scope):
        return True
    if repository.branch() == branch:
        return False
    names = (f"refs/heads/{branch}", f"refs/remotes/*/{branch}")
    tips = repository.ask("for-each-ref", "--format=%(objectname)", *names).split()
    tips = tips or [_last_left_at(repository, branch) or memory.text("branch_has")]
    own = set(tips) - {memory.text("branch_from")}
    commits = frozenset(commit for commit in own if re.fullmatch(r"[0-9a-f]{40,64}", commit))
    return not _is_merged(repository, repository.commit(), branch, commits)


def _last_left_at(repository: Repository, branch: str) -> str:
    """A branch that was deleted is still in the record of this clone's checkouts."""
    moves = repository.ask("reflog", "-2000", "--format=%H %gs").split("\n")
    left = (old for new, old in pairwise(moves) if f" checkout: moving from {branch} to " in new)
    return next(left, "").partition(" ")[0]


@lru_cache(maxsize=256)
def _is_merged(repository: Repository, head: str | None, branch: str, tips: frozenset[str]) -> bool:
    if tips:
        return any(_has_work_of(repository, tip) for tip in tips)
    # The branch may have been deleted, and then only the merge's message is left of it.
    subjects = repository.ask("log", "-20", "--merges", "--format=%s", "-F", f"--grep={branch}")
    merged = rf"(?:branch '(?:origin/)?|from \S+?/){re.escape(branch)}(?:'|$)"
    return bool(re.search(merged, subjects, re.MULTILINE))


def _has_work_of(repository: Repository, tip: str) -> bool:
    """A squash or a rebase makes other commits, but the same contents of files."""
    if (base := repository.ask("merge-base", tip, "HEAD")) in (tip, ""):
        return base == tip
    changes = repository.ask("diff-tree", "-r", "-z", "--diff-filter=AM", base, tip).split("\0")
    files = list(zip(changes[::2], changes[1::2], strict=False))[:_MOST_COMPARED]
    looking = ("--literal-pathspecs", "log", "-1", "--format=%H", f"{base}..HEAD")
    return bool(files) and all(
        repository.ask(*looking, f"--find-object={about.split()[3]}", "--", path)
        for about, path in files
    )
