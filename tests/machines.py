"""Several homes that stand for several machines, and a seeded simulation of their lives.

Run this file with a number to play that many schedules.
"""

import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from carnet import Carnet, CarnetError
from carnet.runtime.backend import Requester, origin_at
from carnet.runtime.local import LocalBackend
from carnet.store.config import Home
from carnet.sync.remote import Remote
from helpers import all_bytes, git, write


class _CommittingAtOnce(LocalBackend):
    def call(self, operation, arguments, origin):
        result = super().call(operation, arguments, origin)
        if operation != "doctor":
            with self._store() as store:
                store.commit()
        return result


class Machine(Carnet):
    """Like a series of commands: each change is its own commit, and nothing runs in between."""

    def __init__(self, folder, cwd=None, **options):
        self.home = folder
        self.vault = folder / "vault"
        write(folder / "config.toml", f'machine = "{folder.name}"\n')
        self._backend = _CommittingAtOnce(Home(folder), lasting=False)
        self._asking = Requester(
            self._backend, origin_at(cwd or folder.parent, os.environ, **options)
        )

    def everything(self):
        states = ("current", "outdated", "forgotten")
        return [e for state in states for e in self.list(state=state, all_projects=True).memories]


def bare_remote(path):
    git(path.parent, "init", "-q", "--bare", path)
    return str(path)


def objects(repository, reachable=False):
    """The contents of a repository's objects, names in trees included."""
    command = ["git", "-C", repository, "cat-file", "--batch"]
    if not reachable:
        command.append("--batch-all-objects")
        return subprocess.run(command, capture_output=True, check=True).stdout
    listing = git(repository, "rev-list", "--all", "--objects", "--no-object-names")
    return subprocess.run(command, input=listing.encode(), capture_output=True, check=True).stdout


def converge(*machines):
    for machine in (*machines, *machines):
        machine.sync()
    assert len({git(machine.vault, "rev-parse", "HEAD") for machine in machines}) == 1
    assert not any(git(machine.vault, "status", "--porcelain") for machine in machines)


class Simulation:
    def __init__(self, folder, seed):
        self.random = random.Random(seed)
        self.remote = bare_remote(folder / "remote.git")
        self.machines = [Machine(folder / name, project="shop") for name in "abc"]
        self.joined = set()
        self.offline = set()
        self.count = 0
        self.owed = set()
        """Words that were acknowledged, and that nobody who had seen them edited away."""
        self.family = {}
        """For each word, the first word of the memory that it was written into."""
        self.purged = set()

    def play(self, steps):
        actions = ["add"] * 4 + ["edit"] * 4 + ["sync"] * 5 + ["correct", "key", "race"] * 2
        actions += ["forget", "restore", "move", "move", "purge", "spell", "drop", "settle"]
        try:
            for _ in range(steps):
                getattr(self, self.random.choice(actions))(self.random.choice(self.machines))
            self.check()
        finally:
            for machine in self.machines:
                machine.close()

    def text(self, over=None):
        self.count += 1
        word = f"qz{self.count}xq"
        self.owed.add(word)
        self.family[word] = self.family[self.word(over)] if over else word
        return f"Note {word}"

    def word(self, entry):
        return re.search(r"qz\d+xq", entry.text)[0]

    def pick(self, machine, state="current"):
        entries = sorted(machine.list(state=state).memories, key=lambda e: int(e.text[7:-2]))
        # The oldest few, so that machines often touch the same one.
        return self.random.choice(entries[:3]) if entries else None

    def add(self, machine):
        machine.remember(self.text(), scope=self.random.choice(["global", "project"]))

    def drop(self, machine):
        write(machine.vault / f"global/by hand {self.count}.md", self.text())

    def key(self, machine):
        machine.remember(self.text(), key=self.random.choice("kl"))

    def edit(self, machine):
        if entry := self.pick(machine):
            machine.edit(entry.id, self.text(over=entry))
            self.owed.discard(self.word(entry))

    def correct(self, machine):
        if entry := self.pick(machine):
            machine.remember(self.text(), replaces=entry.id)

    def forget(self, machine):
        if entry := self.pick(machine):
            machine.forget(entry.id)

    def restore(self, machine):
        if entry := self.pick(machine, "forgotten"):
            machine.restore(entry.id)

    def move(self, machine):
        if entry := self.pick(machine):
            scope = self.random.choice(["global", "project"])
            machine.move(entry.id, scope=scope, topic=self.random.choice("xyz"))

    def settle(self, machine):
        if disputed := [e for e in machine.list().memories if "conflict" in e.flags]:
            machine.approve(self.random.choice(sorted(disputed, key=lambda e: e.text)).id)

    def purge(self, machine):
        if entry := self.pick(machine):
            machine.purge(entry.id)
            self.purged.add(self.family[self.word(entry)])

    def spell(self, machine):
        self.offline ^= {machine}

    def sync(self, machine):
        if machine not in self.offline:
            machine.sync(remote=None if machine in self.joined else self.remote)
            self.joined.add(machine)

    def race(self, machine):
        """Another machine pushes between this one's fetch and its push."""
        push = Remote.push

        def overtaken(*arguments):
            Remote.push = push
            rival = self.random.choice([other for other in self.machines if other is not machine])
            self.add(rival)
            self.sync(rival)
            return push(*arguments)

        Remote.push = overtaken
        try:
            self.sync(machine)
        finally:
            Remote.push = push

    def check(self):
        self.offline.clear()
        for machine in self.machines:
            self.sync(machine)
        converge(*self.machines)
        head = git(self.remote, "rev-parse", "main")
        for machine in self.machines:
            assert not machine.sync().vaults[0].pushed
            assert git(machine.vault, "rev-parse", "HEAD") == head
        erased = {word for word, first in self.family.items() if first in self.purged}
        for machine in self.machines:
            entries = machine.everything()
            assert len({entry.id for entry in entries}) == len(entries)
            assert self.owed - erased <= set(map(self.word, entries))
            assert all(re.fullmatch(r"Note qz\d+xq", entry.text) for entry in entries)
            assert not machine.review().files
            stored = objects(machine.vault) + all_bytes(machine.home)
            assert b"<<<<<<<" not in stored
            assert not [word for word in erased if word.encode() in stored]
        reachable = objects(self.remote, reachable=True)
        assert not [word for word in erased if word.encode() in reachable]


def play_many(simulation):
    os.environ |= {"CARNET_EMBEDDING_MODEL": "none", "CARNET_AUTO_SYNC": "0"}
    failed = []
    seeds = range(*map(int, sys.argv[1:]))
    for seed in seeds:
        folder = Path(tempfile.mkdtemp())
        try:
            simulation(folder, seed).play(50)
            shutil.rmtree(folder)
        except (AssertionError, CarnetError) as error:
            failed.append(seed)
            print(f"Schedule {seed} failed, in {folder}: {error!r}", flush=True)
    print(f"{len(seeds) - len(failed)} of {len(seeds)} schedules held")
    sys.exit(bool(failed))


if __name__ == "__main__":
    play_many(Simulation)
