"""The pre-receive hook, which git runs while a push is still in quarantine.

The arguments are the vault's kind and how many bytes it may hold. CARNET_WRITER names the user who
pushes, unless they own the vault. That user sees whatever the hook prints.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from carnet.errors import CarnetError
from carnet.hub.repository import MAIN, Repository
from carnet.model.layout import PERSONAL, SETTINGS
from carnet.model.policy import Policy
from carnet.store.config import Settings
from carnet.store.vault.git import BRANCH, Git, git_environment
from carnet.sync.checks import is_shared, push_objections
from carnet.sync.rewrite import read_tombstones, rewrite

MOST_FILES = 1_000_000

# How often to print progress, since a client gives up on a silent remote.
_PROGRESS_SECONDS = 3


def objection(git: Git, old: str, new: str, *, shared: bool, room: int, used: int) -> str | None:
    if is_shared(git, new) is not shared:
        kind = "a shared vault's" if shared else "a personal vault's"
        return f"its {SETTINGS} is missing, or is not {kind}"
    # Validate the policy, since a mistake in it would stop every member's writes.
    Settings(f"its {SETTINGS}", git.run("show", f"{new}:{SETTINGS}")).policy(Policy().tightened)
    tombstones, before = read_tombstones(git, new), read_tombstones(git, old)
    if not tombstones.ids >= before.ids:
        return "it would undo a purge"
    if not git.leads_to(old, new):
        git.run("update-ref", MAIN, old)
        if not git.leads_to(rewrite(git, tombstones, [MAIN]).get(old, old), new):
            return "it would drop commits from the history, which only a purge may rewrite"
    # A full vault can still be purged, which is how it shrinks.
    if (used > room and tombstones.ids == before.ids) or not _fits(git, new, room):
        return f"the vault would be over {room // 2**20:,} MB or {MOST_FILES:,} files"
    reported = time.monotonic()
    for count, leak in enumerate(push_objections(git, new, old)):
        if leak:
            return f"{leak}. Take it out of every commit, and rotate it"
        if time.monotonic() - reported > _PROGRESS_SECONDS:
            print(f"Screening objects: {count}", flush=True)
            reported = time.monotonic()
    return None


def _fits(git: Git, commit: str, room: int) -> bool:
    """Whether a commit's files are within `room` bytes and `MOST_FILES`.

    The listing is streamed, since a few small git trees can name a billion files.
    """
    command = ["git", "-C", str(git.root), *git.options(), "ls-tree", "-r", "-l", commit]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=git_environment()) as listing:
        for count, line in enumerate(listing.stdout or ()):
            room -= int(size) if (size := line.split()[3]).isdigit() else 0
            if room < 0 or count >= MOST_FILES:
                listing.kill()
                return False
    return listing.returncode == 0


def _check(kind: str, room: int) -> str | None:
    (old, new, ref), *others = (line.split() for line in sys.stdin)
    if others or ref != MAIN or not int(new, 16):
        return f"a vault has one branch, {BRANCH}, which cannot be deleted"
    real = Repository(Path.cwd().parent)
    # Try the rewrite in a temporary repository that borrows the real one's objects.
    with tempfile.TemporaryDirectory() as folder:
        trial = Repository(Path(folder))
        trial.create_empty()
        sources = (os.path.abspath(os.environ["GIT_QUARANTINE_PATH"]), real.git.folder / "objects")
        (trial.git.folder / "objects/info/alternates").write_bytes(
            b"".join(os.fsencode(source) + b"\n" for source in sources)
        )
        used = real.size() + sum(file.stat().st_size for file in Path(sources[0]).rglob("*"))
        wanted, done = read_tombstones(trial.git, new), read_tombstones(trial.git, old)
        writer = os.environ["CARNET_WRITER"] if wanted != done else ""
        return (writer and real.contributions.objection(writer, old, wanted, done)) or objection(
            trial.git, old, new, shared=kind != PERSONAL, room=room, used=used
        )


def main() -> None:
    try:
        reason = _check(sys.argv[1], int(sys.argv[2]))
    except CarnetError as error:
        reason = "git could not read it" if error.code == "git" else error.message.rstrip(".")
    if reason:
        sys.exit(f"The hub refused the push, because {reason}.")


if __name__ == "__main__":
    main()
