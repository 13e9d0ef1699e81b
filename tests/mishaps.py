"""Three machines whose owners also edit files by hand, run git, and undo.

Run this file with a number to play that many schedules.
"""

import re
import shutil
from contextlib import contextmanager, suppress

from carnet import CarnetError
from helpers import git, write
from machines import Simulation, converge, objects, play_many

WORD = r"qz\d+xq"
COMMANDS = ["add", "add", "key", "edit", "correct", "forget", "restore", "move"]
BY_HAND = ["drop", "drop", "retype", "retype", "delete", "delete_folder", "own_log"]
GIT = [
    ["rm", "-rq", "--cached", "."],
    ["add", "-A"],
    ["commit", "-qam", "By hand"],
    ["commit", "-q", "--amend", "-m", "Amended"],
    ["stash", "-q"],
    ["stash", "-qu"],
    ["stash", "pop", "-q"],
    ["switch", "-q", "--detach"],
    ["switch", "-q", "--detach", "HEAD~2"],
    ["switch", "-qC", "experiment"],
    ["rebase", "-q", "experiment"],
    ["merge", "-q", "experiment"],
    ["revert", "--no-edit", "HEAD"],
    ["reset", "-q", "HEAD~1"],
    ["reset", "-q", "--hard"],
    ["reset", "-q", "--hard", "HEAD~2"],
    ["pull", "-q", "--rebase", "origin", "main"],
    ["gc", "-q"],
]
# What a command may answer in a vault that git has left in some state.
REFUSALS = ("off_branch", "unmerged", "changed", "not_found", "purged", "outdated")


def words(data):
    return set(re.findall(WORD, data if isinstance(data, str) else data.decode("latin-1")))


def listing(machine):
    states = ("current", "outdated", "draft", "forgotten")
    return [machine.list(state=state, all_projects=True).memories for state in states]


class Mishaps(Simulation):
    def __init__(self, folder, seed):
        super().__init__(folder, seed)
        self.typed = set()
        self.discarded = set()
        """Typed words that their own author threw away before anything had recorded them."""
        self.undos_checked = 0

    def play(self, steps):
        actions = [*COMMANDS * 2, *BY_HAND, *["run_git"] * 8, *["come_back"] * 3, *["sync"] * 7]
        actions += ["undo", "undo", "there_and_back", "there_and_back", "there_and_back"]
        actions += ["purge", "revive", "lose_index"]
        try:
            for machine in self.machines:
                self.add(machine)
                self.sync(machine)
            for _ in range(steps):
                self.attempt(self.random.choice(actions), self.random.choice(self.machines))
            self.check()
        finally:
            for machine in self.machines:
                machine.close()

    def attempt(self, action, machine):
        count = self.count
        try:
            getattr(self, action)(machine)
        except CarnetError as error:
            if error.code not in REFUSALS:
                raise
            self.discarded |= {f"qz{n + 1}xq" for n in range(count, self.count)}

    def pick(self, machine, state="current"):
        entries = [e for e in machine.list(state=state).memories if words(e.text)]
        entries.sort(key=lambda entry: int(self.word(entry)[2:-2]))
        return self.random.choice(entries[:4]) if entries else None

    def typing(self, over=()):
        text = self.text()
        for word in sorted(over)[:1]:
            self.family[text.split()[1]] = self.family[word]
        self.typed |= words(text)
        return text

    def files(self, machine):
        found = [path for path in machine.vault.glob("[gp]*/**/*.md") if words(path.read_bytes())]
        found = [path for path in found if path.name != "index.md"]
        return sorted(found, key=lambda path: sorted(words(path.read_bytes())))

    @contextmanager
    def own_doing(self, machine):
        """Nothing can keep what its author types and destroys before git or Carnet has seen it."""

        def on_disk():
            return {word for path in self.files(machine) for word in words(path.read_bytes())}

        unrecorded = (on_disk() & self.typed) - words(objects(machine.vault, reachable=True))
        yield
        self.discarded |= unrecorded - on_disk() - words(objects(machine.vault, reachable=True))

    def drop(self, machine):
        write(machine.vault / f"global/by hand {self.count}.md", self.typing())

    def retype(self, machine):
        with self.own_doing(machine):
            if files := self.files(machine)[:4]:
                text = (path := self.random.choice(files)).read_text()
                write(path, re.sub(f"Note {WORD}", self.typing(over=words(text)), text))

    def delete(self, machine):
        with self.own_doing(machine):
            if files := self.files(machine):
                self.random.choice(files).unlink()

    def delete_folder(self, machine):
        with self.own_doing(machine):
            shutil.rmtree(machine.vault / self.random.choice(["global", "projects"]), True)

    def own_log(self, machine):
        write(machine.vault / "log.md", "My own log\n")

    def lose_index(self, machine):
        with self.own_doing(machine):
            (machine.vault / ".git/index").unlink(missing_ok=True)

    def run_git(self, machine):
        with self.own_doing(machine), suppress(AssertionError):
            git(machine.vault, *self.random.choice(GIT))

    def come_back(self, machine):
        with self.own_doing(machine):
            for command in ("rebase", "merge", "revert"):
                for way in ("--abort", "--quit"):
                    with suppress(AssertionError):
                        git(machine.vault, command, way)
            if git(machine.vault, "branch", "--show-current") != "main":
                git(machine.vault, "checkout", "-qf", "main")
            for path in self.files(machine):
                if "<<<<<<<" in (text := path.read_text()):
                    write(path, "\n".join(f"Note {word}" for word in sorted(words(text))))

    def undo(self, machine):
        machine.undo()

    def revive(self, machine):
        if entry := self.pick(machine, "deleted"):
            machine.restore(entry.id)

    def there_and_back(self, machine):
        self.come_back(machine)
        machine.doctor()
        before = listing(machine)
        getattr(self, self.random.choice([*COMMANDS, "revive"]))(machine)
        if listing(machine) != before:
            machine.undo()
            assert listing(machine) == before
            self.undos_checked += 1

    def purge(self, machine):
        if entry := self.pick(machine):
            machine.purge(entry.id)
            self.purged.update(self.family[word] for word in words(entry.text))

    def reachable(self, machine):
        states = ("current", "outdated", "draft", "forgotten", "deleted")
        entries = [e for s in states for e in machine.list(state=s, all_projects=True).memories]
        found = {word for entry in entries for word in words(entry.text)}
        for entry in entries:
            found.update(*(words(version.text) for version in machine.history(entry.id).versions))
        return found

    def check(self):
        for machine in self.machines:
            self.come_back(machine)
            with suppress(CarnetError):
                machine.restore(deleted=True)
        converge(*self.machines)
        reachable = set().union(*map(self.reachable, self.machines))
        purged = {word for word, first in self.family.items() if first in self.purged}
        lost = self.family.keys() - reachable - purged - self.discarded
        assert not lost, f"Lost: {lost}"
        assert len({str(sorted(e.id for e in m.list().memories)) for m in self.machines}) == 1
        for machine in self.machines:
            assert not any("<<<<<<<" in entry.text for entry in machine.list().memories)


if __name__ == "__main__":
    play_many(Mishaps)
