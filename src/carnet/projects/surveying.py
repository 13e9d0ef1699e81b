"""Taking a survey: reading a work tree's files and git's log, only as far as they have changed."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from carnet.model.triggers.code import Code, is_document
from carnet.projects.repository import Repository
from carnet.projects.survey import UNCOMMITTED, Removal, Survey

_HISTORY_COMMITS = 1000
"""How many commits back to look for what was removed."""
_MOST_LOG_BYTES = 64 * 1024 * 1024
_MOST_FILE_BYTES = 512 * 1024
_MOST_HOLDERS = 30
# For up to this many terms, git finds the files sooner than reading all of them would.
_FEW_TERMS = 16
_REMOVALS = ("-z", "--name-status", "--diff-filter=DR", "-M", "-l100", "--no-ext-diff")
_MAIN_LINE = ("log", "--first-parent", "-m", "--format=%x01%ct %h")
_COMMIT = re.compile(r"\x01(\d+) (\w+)")


def renewed(repository: Repository, old: Survey, terms: dict[str, float]) -> Survey:
    """Survey a work tree, reusing what still holds of an `old` survey.

    `terms` has the strings to look for, each with the Unix time from which its removal matters.
    """
    ask, head = repository.ask, repository.commit() or ""
    base = old.head and (head if old.head == head else ask("merge-base", old.head, head))
    new_commits = f"{base}..{head}" if base else head
    survey = Survey(head=head, files=_names(ask("ls-files", "-z")), terms=terms)
    # What another branch removed does no harm, since only what is absent here counts as gone.
    if base:
        survey.removed_by_commits = dict(old.removed_by_commits)
        survey.undefined = {name: own for name, own in old.undefined.items() if name in terms}
    if head and head != old.head:
        log = ask(*_MAIN_LINE, "--reverse", *_REMOVALS, *_recent(new_commits), "--")
        survey.removed_by_commits |= _removals(log)
    survey.staged = _differing(repository, head)
    if survey.staged:
        survey.removed_in_index = _removals(ask("diff-index", "--cached", *_REMOVALS, head, "--"))

    known = terms.keys() & old.holders.keys() if base else set()
    if known and head != old.head:
        survey.undefined |= (undefined := _undefined(repository, known, [new_commits]))
        # The files of a common term are not listed, so only a new search shows that it is gone.
        known -= {name for name in undefined if old.holders[name] is None}
    if known:
        since = survey.staged if head == old.head else _differing(repository, old.head)
        _carry_over(repository.root, old, survey, known, {*old.staged, *since})
    _find_terms(repository, survey, terms.keys() - known)
    absent = {term for term in terms.keys() - known if survey.holders[term] == []}
    if head and (absent := absent - survey.undefined.keys()):
        earliest = f"--max-age={int(min(terms[term] for term in absent))}"
        survey.undefined |= _undefined(repository, absent, [earliest, *_recent(head)])
    return survey


def looked_up(repository: Repository, terms: Collection[str]) -> Survey:
    """List a work tree's files, and find those that have each of some terms. Nothing is kept."""
    survey = Survey(files=_names(repository.ask("ls-files", "-z")))
    _find_terms(repository, survey, set(terms))
    return survey


def _names(listing: str) -> list[str]:
    return list(filter(None, listing.split("\0")))


def _recent(commits: str) -> list[str]:
    """Return git's arguments for the last of these commits. A first commit removes nothing."""
    return [f"-{_HISTORY_COMMITS}", "--min-parents=1", commits]


def _differing(repository: Repository, commit: str) -> list[str]:
    options = ("diff-index", "--cached", "-z", "--name-only")
    return _names(repository.ask(*options, commit, "--")) if commit else []


def _removals(changes: str) -> dict[str, Removal]:
    removed, last = {}, UNCOMMITTED
    fields = iter(changes.split("\0"))
    for field in map(str.strip, fields):
        if commit := _COMMIT.fullmatch(field):
            last = Removal(int(commit[1]), commit[2])
        elif field[:1] in ("D", "R"):
            path = next(fields, "")
            removed[path] = last._replace(successor=next(fields, "") if field[0] == "R" else "")
    return removed


def _undefined(repository: Repository, names: set[str], commits: list[str]) -> dict[str, Removal]:
    """Find the last of these commits that removed a definition of each name."""
    found: dict[str, Removal] = {}
    options = ("-p", "-U0", "--no-color", "--no-ext-diff", "--no-textconv", "--diff-filter=DMR")
    last, is_code, left = Removal(0, ""), True, _MOST_LOG_BYTES
    with closing(repository.lines(*_MAIN_LINE, *options, *commits, "--")) as lines:
        for line in lines:
            if (left := left - len(line)) < 0 or len(found) == len(names):
                break
            if line.startswith("--- a/"):
                is_code = not is_document(line.rstrip())
            elif line[:1] == "-" and is_code:
                code = Code(line[1:500])
                defined = filter(code.defines, (names & code.words) - found.keys())
                found |= dict.fromkeys(defined, last)
            elif commit := _COMMIT.match(line):
                last = Removal(int(commit[1]), commit[2])
    return found


def _carry_over(root: Path, old: Survey, new: Survey, terms: set[str], changed: set[str]) -> None:
    """Fill in what is known of these terms, and read only the files that have changed."""
    for term in terms:
        holders = old.holders[term]
        new.holders[term] = None if holders is None else [p for p in holders if p not in changed]
        if definers := [path for path in old.definers.get(term, ()) if path not in changed]:
            new.definers[term] = definers
    _scan(root, new, terms, sorted(changed.intersection(new.files)))


def _find_terms(repository: Repository, survey: Survey, terms: set[str]) -> None:
    survey.holders |= {term: [] for term in terms}
    files = survey.files if terms else []
    if 0 < len(terms) <= _FEW_TERMS:
        patterns = (part for term in terms for part in ("-e", max(term.split(" "), key=len)))
        files = _names(repository.ask("grep", "-z", "-l", "-I", "-F", "--no-color", *patterns))
    _scan(repository.root, survey, terms, files)


def _scan(root: Path, survey: Survey, terms: Collection[str], files: Iterable[str]) -> None:
    by_word = defaultdict(list)
    for term in terms:
        by_word[max(Code(term).words, key=len, default="")].append(term)
    for path, code in _code_of(root, files):
        for word in [*(code.words & by_word.keys()), ""]:
            for term in by_word.get(word, ()):
                holders = survey.holders[term]
                if holders is not None and (term == word or code.has(term)):
                    is_common = len(holders) >= _MOST_HOLDERS
                    survey.holders[term] = None if is_common else [*holders, path]
                    if term == word and code.defines(term):
                        survey.definers.setdefault(term, []).append(path)


def _code_of(root: Path, files: Iterable[str]) -> Iterator[tuple[str, Code]]:
    for path in files:
        with suppress(OSError):
            status = os.lstat(file := f"{root}/{path}")
            is_small = stat.S_ISREG(status.st_mode) and 0 < status.st_size <= _MOST_FILE_BYTES
            if is_small and not is_document(path):
                data = Path(file).read_bytes()
                if b"\0" not in data:
                    yield path, Code(data.decode(errors="replace"))
