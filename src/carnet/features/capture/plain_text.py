"""The user's words in a text file."""

import re
from collections.abc import Iterable, Iterator

from carnet.domain.own_words import own_lines
from carnet.domain.private import private_spans
from carnet.domain.results import Remark
from carnet.domain.turns import Evidence, Turn

_SPEAKER = re.compile(
    r"[#* ]*(?:(?P<user>user|human|me|you)|assistant|ai|chatgpt|claude|codex|system|tool)"
    r"(?: said)?\**(?::\**\s*|\s*$)",
    re.IGNORECASE,
)


def read_text(name: str, chunks: Iterable[bytes]) -> Iterator[Turn | Evidence | Remark]:
    text = re.sub(r"\r\n?", "\n", b"".join(chunks).decode("utf-8-sig", "surrogateescape"))
    yield Evidence(text, name)
    for number, line in own_lines(_user_lines(text)):
        if re.search("[\0\ud800-\udfff]", line):
            yield Remark(path=f"{name}:{number}", reason="It is not UTF-8. Save it as UTF-8.")
        else:
            yield Turn("user", line, name, f":{number}", session=name)


def _user_lines(text: str) -> Iterator[tuple[int, str]]:
    """All is the user's, but for what follows another speaker's label."""
    speaking, in_code = True, False
    both = zip(text.split("\n"), _blanked(text).split("\n"), strict=True)
    for number, (whole, line) in enumerate(both, 1):
        in_code ^= whole.lstrip().startswith(("```", "~~~"))
        # A label in a code block belongs to a sample.
        if not in_code and (label := _SPEAKER.match(whole)):
            speaking, line = bool(label["user"]), line.removeprefix(label[0])
            yield number, ""
        yield number, line if speaking else ""


def _blanked(text: str) -> str:
    """Without its private parts, but with their line breaks, so that lines keep their numbers."""
    kept, reached = [], 0
    for start, end in private_spans(text):
        kept += [text[reached:start], "\n" * text.count("\n", start, end)]
        reached = end
    return "".join(kept) + text[reached:]
