"""What a model with no tools needs to know of a repository, and checking a card against it."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import accumulate, islice

from carnet.curator.answer import Card
from carnet.errors import CarnetError
from carnet.model.triggers.code import Code, names_in
from carnet.model.triggers.paths import named_paths
from carnet.projects.caller import Caller
from carnet.projects.survey import Survey
from carnet.projects.surveying import looked_up
from carnet.text import globs
from carnet.text.plain import clip, folded, one_line, size
from carnet.text.terms import terms

_SPAN = re.compile(r"`([^`\n]+)`")
_IN_AN_EXAMPLE = re.compile(r"(?<![\w.])(?:[A-Za-z_]\w*\.)?[A-Za-z_]\w{4,40}(?=\()")
_MOST_TERMS = 60
_LISTED_FILES, _LISTED_FOLDERS = 2, 4
_MOST_FOLDERS = 45


class RepositoryFacts:
    """A project's files, and which of them have some terms. Without a checkout it knows nothing."""

    def __init__(self, caller: Caller, strings: Collection[str]) -> None:
        self._repository, self._strings = caller.project and caller.repository, strings
        self._is_global = not caller.project

    @cached_property
    def _survey(self) -> Survey:
        return looked_up(self._repository, self._strings) if self._repository else Survey()

    def folders(self) -> str:
        """The largest folders near the top, each with its number of files."""
        counts = Counter(
            "/".join(parts[:depth])
            for parts in (path.split("/") for path in self._survey.files)
            for depth in range(1, min(len(parts), 4))
        )
        largest = sorted(counts, key=lambda own: -counts[own] / 4 ** own.count("/"))
        return ", ".join(f"{own}/ {counts[own]}" for own in sorted(largest[:_MOST_FOLDERS]))

    def in_code(self, text: str, most_bytes: int) -> dict[str, str]:
        """Say where the files and the identifiers are that a text names."""
        survey, found = self._survey, {}
        for named in named_paths(text):
            paths = survey.ending_in(named.path)
            if 0 < len(paths) <= _LISTED_FOLDERS and paths != [named.path]:
                found[named.path] = _listed(paths)
        for term in terms_in(text):
            if (holders := survey.holders.get(term, [])) != [] and not survey.ending_in(term):
                defining = survey.definers.get(term, [])
                ordered = sorted(holders or (), key=lambda path: path not in defining)
                found[term] = _listed(ordered) if holders else "over 30 files"
        sizes = accumulate(size(f"{term}{where}") + 6 for term, where in found.items())
        return dict(islice(found.items(), sum(own <= most_bytes for own in sizes)))

    def has(self, name: str) -> bool:
        """Whether a name is a file's, or a string that was looked up and found."""
        return bool(self._survey.ending_in(name)) or self._survey.holders.get(name, []) != []

    def check(self, card: Card, evidence: str, module: str | None = None) -> None:
        """Raise unless each of a card's triggers fits the repository, or else the evidence."""
        said, survey = folded(evidence), self._survey
        for pattern in (own for own in card.paths if not own.startswith("!")):
            self._check_glob(pattern, card, said, module)
        for string in map(one_line, card.contains):
            holders = survey.holders.get(string, [])
            if holders == [] and not Code(evidence).has(string):
                raise _misfit(f"Neither the code nor the text has the string {string!r}.")
            if holders is None and not (card.paths or module):
                raise _misfit(f"Very many files have {string!r}. Leave it out, or give paths.")
        holding = [survey.holders.get(string, []) for string in map(one_line, card.contains)]
        files = [path for holders in holding for path in holders or ()]
        # Any other string may be a mistake to come, which can be made anywhere.
        are_names = all(holding) and all(map(str.isidentifier, card.contains))
        if card.paths and files and are_names and not _has_any(card.paths, files, module):
            raise _misfit(f"The paths leave out all files with those strings: {_listed(files)}.")
        for error in card.errors:
            if folded(error) not in said:
                raise _misfit(f"The text does not quote the error {error!r}.")
        for command in card.commands:
            # A rule on branches matters at `git commit`, but hardly at every `git`.
            if not command.split()[1:] and set(terms(command)).isdisjoint(terms(evidence)):
                raise _misfit(f"The text does not name the command {command!r}.")

    def _check_glob(self, pattern: str, card: Card, said: str, module: str | None) -> None:
        survey = self._survey
        if not survey.files:
            words = re.findall(r"[^\W_]{3,}", folded(pattern))
            if not (self._is_global or (words and all(word in said for word in words))):
                raise _misfit(f"There is no checkout here, and the text does not name {pattern!r}.")
            return
        count = survey.count(pattern) or survey.count(f"{module}/{pattern.lstrip('/')}")
        if not count:
            raise _misfit(f"The path {pattern!r} matches no file.")
        if 2 * count >= len(survey.files) > 10 and not card.contains:
            raise _misfit(f"The path {pattern!r} matches most files. Narrow it, or add contains.")


def terms_in(text: str) -> list[str]:
    """The strings of a text that may be in code, those that it mentions most first."""
    spans = (span.partition("(")[0].strip() for span in _SPAN.findall(text))
    found = dict.fromkeys([*names_in(text), *spans, *_IN_AN_EXAMPLE.findall(text)])
    kept = [term for term in found if 3 < len(term) < 50 and "/" not in term]
    return sorted(kept, key=lambda term: -text.count(term))[:_MOST_TERMS]


def _has_any(patterns: list[str], paths: Iterable[str], module: str | None) -> bool:
    return any(globs.selecting(patterns, own, own.removeprefix(f"{module}/")) for own in paths)


def _listed(paths: list[str]) -> str:
    """Name a few files, or else the first and how many the folders of the others have."""
    if len(paths) <= _LISTED_FILES:
        return ", ".join(paths)
    for depth in (4, 3, 2, 1):
        folders = Counter("/".join(path.split("/")[:-1][:depth]) for path in paths[1:])
        if len(folders) <= _LISTED_FOLDERS:
            break
    counts = (f"{count} in {folder}/" for folder, count in folders.most_common(_LISTED_FOLDERS))
    return ", ".join([paths[0], *counts])


def _misfit(reason: str) -> CarnetError:
    return CarnetError("invalid", clip(reason, 400))
