"""Print the table of letter pairs in carnet/text/secrets/generated.py.

It is counted from the distinct words in the names, comments and strings of Python's standard
library, which has both English and programmers' abbreviations.
"""

import math
import re
import string
import sysconfig
from collections import Counter
from itertools import pairwise
from pathlib import Path

LETTERS = " " + string.ascii_lowercase
# Words in fewer files are mostly test data, some of it random.
LEAST_FILES = 3


def main():
    files = Counter()
    for file in Path(sysconfig.get_path("stdlib")).rglob("*.py"):
        if "site-packages" not in file.parts:
            words = re.findall(r"[A-Z]?[a-z]{2,}", file.read_text("utf-8", "replace"))
            files.update({word.lower() for word in words})
    pairs = Counter()
    for word, count in files.items():
        for pair in pairwise(f" {word} ") if count >= LEAST_FILES else ():
            pairs[pair] += math.log2(count)
    for first in LETTERS:
        total = sum(pairs[first, second] + 1 for second in LETTERS)
        bits = (round(-math.log2((pairs[first, second] + 1) / total)) for second in LETTERS)
        print(
            f'    "{"".join(f"{min(cost, 15):x}" for cost in bits)}",  # {first.strip() or "start"}'
        )


if __name__ == "__main__":
    main()
