"""Finding a repository's agent rules and lessons among its other files, and what git ignores."""

import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from carnet.errors import CarnetError
from carnet.importers.rule_files import (
    FOLDER_RULES,
    TOOL_FOLDERS,
    folder_ruled_by,
    is_on_demand,
    is_rule_file,
    is_single_rule,
    link_target,
)
from carnet.model.layout import MARKDOWN
from carnet.store.vault.git import run_git

INSTALLED_FOLDERS = ("node_modules", "site-packages", "__pycache__")

# These commands run nothing from the repository, so it is safe if another user owns it.
_SETTINGS = ("-c", "safe.directory=*", "-c", "core.fsmonitor=false")
_IGNORED = ("--others", "--ignored", "--directory")

_LESSON = r"(?:lessons?[-_]learn(?:ed|t)|learnings|gotchas|pitfalls)"
_LESSONS = re.compile(
    rf"/(?:{_LESSON}|lessons)\.md$|^/conventions\.md$"
    rf"|/(?:docs?/solutions|(?:docs?|tasks|\.[\w-]+)/lessons|\.?{_LESSON}|\.jules"
    r"|\.[\w-]+/(?:agent-)?memor(?:y|ies)|\.?memory[-_]bank|\.?agents?[-_](?:docs|rules|notes))/"
)
# A rule file also links to the product's manual, so only a link to one of these is followed.
_GUIDE = re.compile(r"convention|guideline|standards|style[-_]?guide|principles|(?<![a-z])rules")
_MENTION = re.compile(r"(?<![\w./:-])[\w./-]{1,300}\.md\b")
# The rule files inside these are test data, another project's, or for projects yet to be made.
_NOT_OWN = re.compile(
    r"/(?:_*(?:test[-_]?)?fixtures?_*|testdata|vendor|third[-_]party|templates?)/.*/"
    rf"|/(?:{'|'.join(INSTALLED_FOLDERS)})/"
)
_ATTACHMENT = re.compile(
    r"\.(?:png|jpe?g|gif|svg|webp|heic|pdf|mp[34]|m4a|mov|canvas|base|excalidraw|drawio|txt|csv"
    r"|docx|xlsx|pptx)$|(?:^|/)(?:\.|license)"
)
_MANIFEST = re.compile(
    r"(?:package|composer|deno)\.json|(?:pyproject|cargo)\.toml|setup\.py|go\.mod|pom\.xml"
    r"|build\.gradle(?:\.kts)?|cmakelists\.txt|mix\.exs|package\.swift|pubspec\.yaml|.*\.sln"
)
_MOST_NAMED = 5
_MOST_READ = 1024 * 1024


@dataclass(frozen=True)
class Survey:
    """A repository's Markdown and rule files, grouped by whether they are written for agents.

    Paths are relative to the repository's root.
    """

    for_agents: list[str]
    """The agents' rule files (such as AGENTS.md) and files of lessons learned."""
    ignored: list[str]
    """The rule files, and the coding tools' rule folders, that git ignores."""
    others: list[str]
    """The Markdown files that are neither agents' rules nor lessons."""
    is_notes: bool
    """Whether the repository is a collection of notes, as opposed to a project with code."""


def survey(top: Path) -> Survey:
    names = [name for name in _listed(top, "--cached", "--others") if os.path.lexists(top / name)]
    pages = [name for name in names if name.lower().endswith((*MARKDOWN, ".mdc"))]
    skills = tuple(name[: -len("SKILL.md")] for name in pages if name.endswith("/SKILL.md"))
    own = [n for n in [*names, *_behind_links(top, names)] if not n.startswith(skills)]
    manuals = {posixpath.dirname(name) for name in pages if _is_ordinary_page(name)}
    found = [name for name in own if _is_for_agents(name, manuals)]
    found += sorted(_guides(top, found).intersection(own).difference(found))
    ignored = [
        name
        for name in _listed(top, *_IGNORED)
        if _is_for_agents(name, manuals) or _holds_rules(top, name)
    ]
    others = sorted(set(pages).difference(found))
    return Survey(sorted(found), ignored, others, _is_notes(top, names, has_rules=bool(found)))


def sources_for_agents(top: Path) -> list[Path]:
    """The paths to import in order to get a repository's rules and lessons, and nothing else."""
    found = survey(top)
    if found.is_notes:
        return [top / name for name in found.for_agents]
    return [top] if found.for_agents else []


def left_out(others: Iterable[str]) -> str | None:
    """A notice for the user about Markdown files skipped as not agents' rules, or None if none."""
    places = Counter("".join(name.partition("/")[:2]) for name in others)
    if not places:
        return None
    named = [f"{p} ({n:,})" if p.endswith("/") else p for p, n in places.most_common(_MOST_NAMED)]
    more = " and more" if len(places) > _MOST_NAMED else ""
    return (
        f"Markdown files that are no agent rules or lessons were left out: {places.total():,}, in "
        f"{', '.join(named)}{more}. To import a file or folder of them, name it. "
        "`carnet import --all` reads the repository as a folder of notes."
    )


def _is_for_agents(name: str, manuals: set[str]) -> bool:
    """Whether a repository path is a file of rules or lessons learned, written for coding agents.

    `manuals` are the folders that hold ordinary documentation pages.
    """
    path, (folder, own) = f"/{name.lower()}", posixpath.split(name)
    if not own or own.startswith("._") or _NOT_OWN.search(path) or is_on_demand(Path(path)):
        return False
    if path.endswith(MARKDOWN) and _LESSONS.search(path):
        return True
    if is_single_rule(Path(path)):
        # Outside a tool's folder, an .mdc file is a sample, or a page of a Nuxt site.
        return folder_ruled_by(Path(path)) is not None
    if own.lower() == "memory.md":
        return own == "MEMORY.md" and (not folder or folder in TOOL_FOLDERS)
    if own.lower() in FOLDER_RULES and folder and not own.partition(".")[0].isupper():
        # docs/agents.md and docs/models/gemini.md are pages of a manual.
        return folder not in manuals and not path.startswith(("/doc/", "/docs/"))
    return is_rule_file(Path(path))


def _is_ordinary_page(name: str) -> bool:
    own = posixpath.basename(name)
    return own.lower() not in (*FOLDER_RULES, "readme.md") and not own.partition(".")[0].isupper()


def _holds_rules(top: Path, name: str) -> bool:
    """Whether a git-ignored path is a folder of agents' rules, or a tool's folder that has one."""
    inside = ("", "rules/", "steering/", "memory/")
    folders = (name + below for below in inside if name.endswith("/"))
    return any(_is_for_agents(f"{f}a.md", set()) and os.path.isdir(top / f) for f in folders)


def _behind_links(top: Path, names: list[str]) -> Iterator[str]:
    """Yield the paths that files have through symlinked hidden folders, such as `.claude`."""
    for name in names:
        is_hidden = "/." in f"/{name}"
        if is_hidden and os.path.islink(top / name) and (target := link_target(top / name)):
            inside = f"{Path(os.path.relpath(target, top.resolve())).as_posix()}/"
            yield from (f"{name}/{n[len(inside) :]}" for n in names if n.startswith(inside))


def _guides(top: Path, found: list[str]) -> set[str]:
    """The Markdown paths that rule files mention, if named like more rules (`conventions.md`)."""
    guides = set()
    for name in (name for name in found if is_rule_file(Path("/", name))):
        with suppress(OSError):
            file = top / name
            is_plain = file.is_file() and not file.is_symlink() and file.stat().st_size < _MOST_READ
            for path in _MENTION.findall(file.read_text("utf-8", "replace") if is_plain else ""):
                if _GUIDE.search(posixpath.basename(path).lower()):
                    starts = ("", posixpath.dirname(name))
                    guides |= {posixpath.normpath(f"./{start}/{path}") for start in starts}
    return {guide for guide in guides if not is_on_demand(Path("/", guide))}


def _is_notes(top: Path, names: list[str], has_rules: bool) -> bool:
    lower = [name.lower() for name in names]
    texts = [name for name in lower if not _ATTACHMENT.search(name)]
    notes = sum(name.endswith(MARKDOWN) for name in texts)
    # Plans and specifications can outnumber the source files of a young project.
    is_project = has_rules and any(map(_MANIFEST.fullmatch, lower))
    return not is_project and (2 * notes > len(texts) or os.path.isdir(top / ".obsidian"))


def is_ignored(path: Path) -> bool:
    folder, name = (path, ".") if path.is_dir() else (path.parent, f"./{path.name}")
    # At the top of a work tree, a pattern such as `*` would match the folder itself.
    is_top = os.path.exists(path / ".git")
    return not is_top and not run_git([*_SETTINGS, "check-ignore", "-q", name], folder).returncode


def ignored_below(folder: Path) -> Callable[[Path], bool]:
    """A predicate for whether git ignores a path below the folder. Git runs only once."""
    listed = {_comparable(folder / name) for name in _listed(folder, *_IGNORED)}
    return lambda path: not listed.isdisjoint(map(_comparable, (path, path.parent)))


def _listed(folder: Path, *which: str) -> list[str]:
    done = run_git([*_SETTINGS, "ls-files", "-z", "--exclude-standard", *which], folder)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[:200]
        raise CarnetError("git", f"Git cannot say which files it ignores here: {said}")
    # A file with a merge conflict is listed once for each side.
    return list(dict.fromkeys(os.fsdecode(name) for name in done.stdout.split(b"\0") if name))


def _comparable(path: Path) -> str:
    # On macOS, git and the disk may spell an accented name differently.
    return unicodedata.normalize("NFC", str(path))
