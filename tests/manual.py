"""Runs the examples of a page of the manual, and compares what they print with what it shows.

Usage: python tests/manual.py PAGE PYTHON, for the Carnet that is installed beside that Python.

A `console` block has commands after `$ `, or after a machine's name as in `laptop$ `. Each machine
has a home and a clone of the project shop, and the desk one past session of Claude Code. Where a
command is followed by lines, those are all that it prints, except that ids and dates may differ and
`...` stands for any text. A `python` block has to print what its comments show after `# prints: `.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

_ID = r"\b(?=[a-z]*\d)[0-9a-hjkmnp-tv-z]{12}\b"
_VARYING = rf"({_ID}|\d{{4}}-\d\d-\d\d(?:[T ][\d:]+Z?)?|\.\.\.)"
_FILES = ("src/billing/invoice.py", "src/web/app.py", "Makefile")
_REMOTES = ("you/memory.git", "acme/memory.git")
_PEOPLE = ("ana", "ben")
"""Machines of these names are other people's."""
_SESSION = (
    "The payment provider blocks us when charges are retried",
    "Their limit is 7 attempts an hour, so backing off did not help. The client now stops at 7.",
)


def blocks(page):
    text = Path(page).read_text(encoding="utf-8")
    return re.findall(r"^```(console|python)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


class Reader:
    """Someone who follows one page from its top."""

    def __init__(self, folder, python):
        self._folder, self._python, self._ids = Path(folder), python, {}
        for remote in _REMOTES:
            self._git(self._folder, "init", "-q", "--bare", "-b", "main", f"remotes/{remote}")
        self._git(self._folder, "init", "-q", "-b", "main", "first")
        first = self._folder / "first"
        for file in _FILES:
            (first / file).parent.mkdir(parents=True, exist_ok=True)
            (first / file).write_text(f"# {file}\n")
        self._git(first, "add", ".")
        self._git(first, "commit", "-qm", "Begin")

    def follow(self, page):
        for language, block in blocks(page):
            if language == "python":
                shown = re.findall(r"# prints: (.*)", block)
                self._compare(block, "\n".join(shown), self._run("", "-c", block))
                continue
            for machine, line, shown in re.findall(
                r"^(\w*)\$ (.*)\n((?:(?!\w*\$ ).*\n)*)", block, re.M
            ):
                program, *words = shlex.split(re.sub(_ID, self._real, line), comments=True)
                assert program == "carnet", line
                said = self._run(machine, "-m", "carnet", *words)
                if shown.strip():
                    self._compare(line, shown, said)

    def _real(self, shown):
        return self._ids.get(shown[0], shown[0])

    def _compare(self, example, shown, said):
        pattern, new = "", []
        for part in re.split(_VARYING, shown.strip()):
            if part == "...":
                pattern += ".*?"
            elif re.fullmatch(_ID, part) and part not in self._ids:
                pattern += f"(?P=_{part})" if part in new else rf"(?P<_{part}>\w{{12}})"
                new.append(part)
            elif re.match(r"\d{4}-\d\d-\d\d", part) and re.fullmatch(_VARYING, part):
                pattern += re.sub(r"\d", r"\\d", part)
            else:
                pattern += re.escape(self._ids.get(part, part))
        found = re.fullmatch(pattern, said.strip(), re.DOTALL)
        assert found, f"{example}\nis shown to print:\n{shown}\nbut printed:\n{said}"
        self._ids |= {name[1:]: id for name, id in found.groupdict().items()}

    def _run(self, machine, *arguments):
        user = self._folder / (machine or "desk")
        if not user.exists():
            self._set_up(user)
        own = {"HOME": str(user), "USER": machine if machine in _PEOPLE else "dev"}
        own |= {"CARNET_HOME": str(user / ".carnet"), "CARNET_AUTO_SYNC": "0", "CARNET_DAEMON": "0"}
        done = subprocess.run(
            [self._python, *arguments],
            cwd=user / "shop",
            env=os.environ | own,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=600,
        )
        assert done.returncode == 0, f"{arguments}\n{done.stdout}{done.stderr}"
        return done.stdout

    def _set_up(self, user):
        self._git(self._folder, "clone", "-q", "first", user / "shop")
        self._git(user / "shop", "remote", "set-url", "origin", "https://example.com/acme/shop.git")
        remotes = (self._folder / "remotes").as_posix()
        (user / ".gitconfig").write_text(f'[url "{remotes}/"]\ninsteadOf = git@example.com:\n')
        (user / ".carnet").mkdir()
        (user / ".carnet/config.toml").write_text(f'machine = "{user.name}"\n')
        if user.name == "desk":
            self._add_session(user)

    def _add_session(self, user):
        folder, start = user / ".claude/projects/shop", datetime.now(UTC) - timedelta(days=9)
        folder.mkdir(parents=True)
        with (folder / "last-week.jsonl").open("w") as file:
            for n, text in enumerate(_SESSION):
                role, at = "assistant" if n % 2 else "user", start + timedelta(minutes=n)
                message = {"role": role, "content": [{"type": "text", "text": text}]}
                row = {"type": role, "message": message, "timestamp": at.isoformat()}
                print(
                    json.dumps(row | {"sessionId": "last-week", "cwd": str(user / "shop")}),
                    file=file,
                )

    def _git(self, folder, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        isolated = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, env=isolated)


if __name__ == "__main__":
    page, python = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        Reader(scratch, os.path.abspath(python)).follow(page)
    print(f"The {len(blocks(page))} examples of {page} print what it shows.")
