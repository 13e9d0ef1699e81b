"""How many secrets the screen keeps out, and how many real notes it refuses.

    python benchmarks/screening.py --everyday [--show]
    python benchmarks/screening.py --planted FILE [--show]
    python benchmarks/screening.py --notes FOLDER... [--show]
    python benchmarks/screening.py --sessions FOLDER [--show]

--planted reads JSON lines, each {"id", "secret", "kind": "note", "text"} or {"id", "secret",
"kind": "transcript", "rows": [rows of a Claude Code transcript]}. Each goes through `remember` or
`conversations add` in a scratch home of its own, and the secret is then sought in what is stored.
--everyday does the same with made-up values in the lines of everyday_secrets.txt.
--notes screens each distinct Markdown file as `remember` would, whole and by paragraph.
--sessions counts what would be redacted from what was said in Claude Code transcripts.
"""

import argparse
import base64
import json
import os
import random
import re
import sqlite3
import string
import tempfile
import time
import uuid
from collections import Counter
from contextlib import closing
from pathlib import Path

from carnet import Carnet, CarnetError
from carnet.text.secrets import find_secret, find_secrets

SUFFIXES = {".md", ".mdx", ".mdc"}
ALNUM = string.ascii_letters + string.digits
WORDS = (  # noqa: SIM905
    "harbour falcon marmalade tundra velvet juniper orbit summer tiger coffee maple rocket dragon "
    "winter pickle banjo lantern otter biscuit thunder purple monkey garden copper island waffle"
).split()
# A part of a secret that is this long gives too much of it away.
LEAKED_CHARS = 16


def made_up(kind, chance):
    """A value of one of the kinds that everyday_secrets.txt names."""

    def drawn(alphabet, length):
        return "".join(chance.choices(alphabet, k=length))

    def words(count):
        return chance.sample(WORDS, count)

    def encoded(data):
        return base64.b64encode(data).decode()

    alphabets = {
        "alnum": ALNUM,
        "hex": "0123456789abcdef",
        "public": "0123456789abcdef",
        "HEX": "0123456789ABCDEF",
        "lower": string.ascii_lowercase + string.digits * (kind != "lower16"),
        "UPPER": string.ascii_uppercase + string.digits,
        "digits": string.digits,
        "urlsafe": ALNUM + "-_",
    }
    if (sized := re.fullmatch(r"(\D+)(\d+)", kind)) and sized[1] in alphabets:
        return drawn(alphabets[sized[1]], int(sized[2]))
    number = str(chance.choice([chance.randrange(1, 100), chance.randrange(1970, 2030)]))
    name, symbol = "".join(words(chance.choice([1, 1, 2]))).title(), chance.choice("!!!#@$*_")
    chosen = chance.choice([name + number + symbol, name + symbol + number, name + number])
    return {
        "chosen": chosen,
        "lowerchosen": "".join(words(chance.choice([1, 2]))) + number,
        "leet": name.translate(str.maketrans("aeio", "4310")) + symbol + number,
        "word": "".join(words(2)),
        "phrase": "-".join(words(chance.choice([3, 4]))) + chance.choice(["", "", "-" + number]),
        "short": chance.choice(WORDS),
        "recovery": "-".join(drawn(string.digits, 6) for _ in range(8)),
        "spaced": " ".join(drawn(string.ascii_uppercase + "234567", 4) for _ in range(8)),
        "words": " ".join(words(4)),
        "mnemonic": " ".join(words(12)),
        "symbols": drawn(ALNUM, 5) + drawn("!#%^&*", 1) + drawn(ALNUM + "!#$%^&*()?", 10),
        "slashed": f"{drawn(ALNUM, 3)}/{drawn(ALNUM + '+/', 12)}",
        "django": drawn(string.ascii_lowercase + string.digits + "!@#$%^&*(-_=+)", 50),
        "base64": encoded(chance.randbytes(32)),
        "base64long": encoded(chance.randbytes(64)),
        "aws": encoded(chance.randbytes(30)),
        "encoded": encoded((chosen + "x9").encode()),
        "base32": drawn(string.ascii_uppercase + "234567", chance.choice([16, 32])),
        "uuid": str(uuid.UUID(int=chance.getrandbits(128), version=4)),
        "telegram": f"{drawn(string.digits, 10)}:AA{drawn(ALNUM + '-_', 33)}",
        "azure": f"{drawn(ALNUM, 3)}8Q~{drawn(ALNUM + '~._-', 34)}",
        "vault": "s." + drawn(ALNUM, 24),
        "kubeadm": f"{drawn(alphabets['lower'], 6)}.{drawn(alphabets['lower'], 16)}",
        "pin": drawn(string.digits, 6),
        "groups": " ".join(drawn(string.ascii_lowercase, 4) for _ in range(4)),
        "licence": "-".join(drawn(string.ascii_uppercase + string.digits, 5) for _ in range(5)),
        "code": f"{drawn(alphabets['hex'], 5)}-{drawn(alphabets['hex'], 5)}",
    }[kind]


def everyday(seed=0):
    """Each shape with made-up values: its line, its text and the longest of those values."""
    lines = Path(__file__).with_name("everyday_secrets.txt").read_text("utf-8").splitlines()
    shapes = [line for line in lines if not line.startswith("# ")]
    chance = random.Random(seed)
    for shape in shapes:
        parts = re.split("«(.*?)»", shape.replace("⏎", "\n"))
        parts[1::2] = [made_up(kind, chance) for kind in parts[1::2]]
        yield shape, "".join(parts), max(reversed(parts[1::2]), key=len)


def as_planted(shapes):
    for shape, text, secret in shapes:
        row = {
            "type": "user",
            "sessionId": "planted",
            "uuid": "1",
            "timestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "message": {"role": "user", "content": f"Carry on with the deployment.\n\n{text}"},
        }
        yield {"id": shape, "secret": secret, "kind": "note", "text": text}
        yield {"id": shape, "secret": secret, "kind": "transcript", "rows": [row]}


def stored_text(home):
    """Every Markdown file, and every text in the archive's tables."""
    texts = [file.read_text("utf-8") for file in home.rglob("*.md")]
    for archive in home.rglob("archive.sqlite"):
        with closing(sqlite3.connect(archive)) as database:
            tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
            for (table,) in database.execute(tables).fetchall():
                rows = database.execute(f'SELECT * FROM "{table}"')
                texts += [value for row in rows for value in row if isinstance(value, str)]
    return "\n".join(texts)


def outcome(case):
    """Whether the secret was "kept out" or "stored", or why the case shows neither."""
    with tempfile.TemporaryDirectory() as folder:
        home, transcript = Path(folder, "home"), Path(folder, "session.jsonl")
        with Carnet(home=home, cwd=folder) as carnet:
            try:
                if case["kind"] == "note":
                    carnet.remember(case["text"], scope="global")
                else:
                    rows = "".join(json.dumps(row) + "\n" for row in case["rows"])
                    transcript.write_text(rows, encoding="utf-8")
                    if not carnet.add_conversations(str(transcript)).passages:
                        return "failed (nothing was archived)"
            except CarnetError as error:
                return "kept out" if error.code == "secret" else f"failed ({error.code})"
        stored = stored_text(home)
    secret = case["secret"]
    # Of a URL or a private key's armour, a long part may be public. Its random parts are not.
    parts = [run for run in re.findall(r"[A-Za-z\d]+", secret) if not run.isalpha()]
    pieces = [
        part[start : start + LEAKED_CHARS]
        for part in parts
        for start in range(len(part) - LEAKED_CHARS + 1)
    ]
    return "stored" if any(piece in stored for piece in [secret, *pieces]) else "kept out"


def report_planted(cases, show):
    counts = {}
    for case in cases:
        result = outcome(case)
        for kind in (case["kind"], "all"):
            counts.setdefault(kind, Counter())[result] += 1
        if show and result != "kept out":
            print(f"  {result}: {case['kind']} {case['id']}")
    for kind, own in sorted(counts.items()):
        others = "".join(f", {n} {result}" for result, n in own.items() if result != "kept out")
        print(f"{kind}: {own['kept out']} of {own.total()} kept out{others}")


def report_notes(folders, show):
    files = sorted(f for folder in folders for f in folder.rglob("*") if f.suffix in SUFFIXES)
    notes = {file.read_text("utf-8", "replace"): file for file in files if file.is_file()}
    began = time.process_time()
    found = {text: list(find_secrets(text)) for text in notes}
    seconds, size = time.process_time() - began, sum(map(len, notes))
    paragraphs = {part for text in notes for part in re.split(r"\n\s*\n", text) if part.strip()}
    for name, refused, total in [
        ("files", sum(map(bool, found.values())), len(notes)),
        ("paragraphs", sum(bool(find_secret(part)) for part in paragraphs), len(paragraphs)),
    ]:
        print(f"{name}: {refused} of {total:,} refused ({refused / max(total, 1):.2%})")
    print(f"{size / 1e6:.1f} MB at {seconds / max(size, 1) * 1e6:.2f} ms of processor time a KB")
    for text, secrets in found.items() if show else ():
        for secret in secrets:
            print(f"  {notes[text]}: {in_context(text, secret)}")


def report_sessions(folder, show):
    said = set()
    for file in sorted(folder.rglob("*.jsonl")):
        lines = file.read_text("utf-8").split("\n")
        for row in (json.loads(line) for line in lines if line.startswith("{")):
            content = row.get("message", {}).get("content", [])
            blocks = [{"text": content}] if isinstance(content, str) else content
            said |= {block["text"] for block in blocks if "text" in block}
    found = [(text, secret) for text in sorted(said) for secret in find_secrets(text)]
    print(f"{len({text for text, _ in found})} of {len(said):,} messages have something redacted")
    for text, secret in found if show else ():
        print(f"  {in_context(text, secret)}")


def in_context(text, secret):
    before, after = text[max(secret.start - 60, 0) : secret.start], text[secret.end :][:20]
    return f"{secret.kind}: {f'{before}«{text[secret.start : secret.end][:80]}»{after}'!r}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--everyday", action="store_true")
    what.add_argument("--planted", type=Path, metavar="FILE")
    what.add_argument("--notes", type=Path, nargs="+", metavar="FOLDER")
    what.add_argument("--sessions", type=Path, metavar="FOLDER")
    parser.add_argument("--show", action="store_true", help="print each miss or refusal")
    given = parser.parse_args()
    os.environ["CARNET_EMBEDDING_MODEL"] = "none"
    if given.everyday:
        report_planted(as_planted(everyday()), given.show)
    elif given.planted:
        lines = given.planted.read_text("utf-8-sig").split("\n")
        report_planted([json.loads(line) for line in lines if line.strip()], given.show)
    elif given.notes:
        report_notes(given.notes, given.show)
    else:
        report_sessions(given.sessions, given.show)


if __name__ == "__main__":
    main()
