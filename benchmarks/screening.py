"""Secrets missed, and lines flagged, in real documentation: Carnet beside two scanners.

Real docs hold few real secrets, but they show where one goes. So each stand-in that names itself
(`my-secret-pw`, `YOUR_API_KEY`, `changeme`) is replaced by a made-up value, whatever surrounds it.
A miss is such a line that is not flagged. The docs are also screened as they are: a flagged line is
then a false alarm or a realistic example, and `--show` prints them to tell which. A line that is
repeated counts once.

    python benchmarks/screening.py FOLDER [--gitleaks PROGRAM] [--detect-secrets PROGRAM] [--show]
"""

import argparse
import json
import random
import re
import string
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from carnet.domain.secrets import find_secrets

SUFFIXES = {".md", ".mdx", ".mdc", ".rst", ".adoc", ".apt"}
STAND_IN = re.compile(
    r"""(?<![\w${/.#-])(?P<open>[<\[])?(?:
        (?:my(?!sql)|your(?!ls)|some|example|top|super(?!user)|test(?!link))[-_]?(?:[a-z]+[-_]){0,3}?
        (?:(?:secret)?(?:pass(?:word|wd|phrase)?|pwd?)|(?P<key>token|(?:api|secret|access)[-_]?key))
        (?:[-_]here)?
      | your[-_](?:[a-z]+[-_]){0,3}(?P<other>secret|key)(?:[-_]here)?
      | change[-_]?(?:me|it) | (?:top|super)[-_]?secret | s3cre?3?t | hunter2 | p[a@]ssw0rd
      | (?:password|secret|pass)123\d*
    )(?(open)[>\]])(?![\w(/=-]|\.\w|["']?\ ?[:=]\s)""",
    re.IGNORECASE | re.VERBOSE,
)
WORDS = ("Harbour", "Falcon", "Marmalade", "Tundra", "Velvet", "Juniper", "Orbit")


def made_up(stand_in, chance):
    """Keys are generated. Half of the passwords are too, and half are as people choose them."""
    letters = string.ascii_letters + string.digits
    if stand_in["key"] or stand_in["other"]:
        return "".join(chance.choices(chance.choice([letters, "0123456789abcdef"]), k=32))
    if chance.random() < 0.5:
        return "".join(chance.choices(letters, k=16))
    return f"{chance.choice(WORDS)}{chance.randrange(10, 2030)}{chance.choice(['', '!'])}"


def carnet(folder, stored):
    for file in folder.iterdir():
        text = file.read_text(encoding="utf-8")
        for secret in find_secrets(text, stored=stored):
            yield file.name, text.count("\n", 0, secret.start) + 1


def gitleaks(folder, program):
    command = [program, "dir", ".", "--exit-code=0", "--report-format=json", "--report-path=-"]
    for leak in json.loads(output(command, folder)):
        # A finding may span lines, and ends with its value.
        yield leak["File"], leak["EndLine"]


def detect_secrets(folder, program):
    # Without --no-verify it would try what it finds against the providers' servers.
    found = json.loads(output([program, "scan", "--all-files", "--no-verify"], folder))
    for name, leaks in found["results"].items():
        yield from ((name, leak["line_number"]) for leak in leaks)


def output(command, folder):
    return subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout


def flagged(scan, documents):
    """The lines flagged, by the number of the document and of the line."""
    with tempfile.TemporaryDirectory() as folder:
        for number, text in documents.items():
            Path(folder, f"{number}.md").write_text(text, encoding="utf-8")
        return {(int(Path(name).stem), line) for name, line in scan(Path(folder))}


def measure(folder, scanners, show):
    files = sorted(file for file in folder.rglob("*") if file.suffix in SUFFIXES and file.is_file())
    texts = dict(enumerate(file.read_text(encoding="utf-8", errors="replace") for file in files))
    lines = {
        (number, place): line.strip()
        for number, text in texts.items()
        for place, line in enumerate(text.split("\n"), 1)
    }
    # Backwards, so that the first of equal lines is the one kept.
    slots = {line: where for where, line in reversed(lines.items()) if STAND_IN.search(line)}
    plant = partial(made_up, chance=random.Random(0))
    planted = {n: STAND_IN.sub(plant, texts[n]) for n in sorted({n for n, _ in slots.values()})}
    print(f"{len(files):,} files, {len(set(lines.values())):,} lines, {len(slots)} planted")
    for name, scan in scanners.items():
        caught = flagged(scan, planted)
        missed = sorted(line for line, where in slots.items() if where not in caught)
        alarms = sorted({lines[where] for where in flagged(scan, texts)})
        print(
            f"{name}: missed {len(missed)} ({len(missed) / max(len(slots), 1):.0%}); flagged "
            f"{len(alarms)} as they are, {len(slots.keys() & alarms)} of them with a stand-in"
        )
        if show:
            print(*(f"  missed   {line[:200]}" for line in missed), sep="\n")
            print(*(f"  flagged  {line[:200]}" for line in alarms), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gitleaks", metavar="PROGRAM")
    parser.add_argument("--detect-secrets", metavar="PROGRAM")
    parser.add_argument("--show", action="store_true")
    given = parser.parse_args()
    scanners = {
        "Carnet, new text": partial(carnet, stored=False),
        "Carnet, stored files": partial(carnet, stored=True),
    }
    if given.gitleaks:
        scanners["gitleaks"] = partial(gitleaks, program=given.gitleaks)
    if given.detect_secrets:
        scanners["detect-secrets"] = partial(detect_secrets, program=given.detect_secrets)
    measure(given.folder, scanners, given.show)


if __name__ == "__main__":
    main()
