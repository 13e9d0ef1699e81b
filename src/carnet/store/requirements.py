"""The oldest SQLite and git that Carnet works with."""

import re
import sqlite3
from contextlib import closing

from carnet.errors import CarnetError

SQLITE = (3, 35)
"""The oldest SQLite with `RETURNING`, and with `ON CONFLICT` without a column."""
GIT = (2, 32)
"""The oldest git with `GIT_CONFIG_GLOBAL`. Older ones apply the user's settings to a vault."""

_OTHER_PYTHON = "Install Carnet with a Python that has one, such as a current release."


def require_sqlite() -> None:
    if sqlite3.sqlite_version_info < SQLITE:
        raise CarnetError(
            "storage",
            f"Carnet needs SQLite {_dotted(SQLITE)} or newer, and this Python has "
            f"{sqlite3.sqlite_version}. {_OTHER_PYTHON}",
        )


def require_sqlite_features() -> None:
    """Raise if SQLite lacks FTS5 or JSON. The check is slow, so call it only after a failure."""
    trials = {"FTS5": "CREATE VIRTUAL TABLE t USING fts5 (a)", "JSON": "SELECT json('1')"}
    with closing(sqlite3.connect(":memory:")) as connection:
        for feature, sql in trials.items():
            try:
                connection.execute(sql)
            except sqlite3.DatabaseError as error:
                raise CarnetError(
                    "storage",
                    f"Carnet needs an SQLite with {feature}, and this Python's "
                    f"{sqlite3.sqlite_version} was built without it. {_OTHER_PYTHON}",
                ) from error


def require_git(said: str) -> None:
    """Raise if the output of `git --version` shows too old a git. Output with no version passes."""
    found = re.search(r"git version ((\d+)\.(\d+)\S*)", said)
    if found and (int(found[2]), int(found[3])) < GIT:
        raise CarnetError(
            "git",
            f"Carnet needs git {_dotted(GIT)} or newer, and the one on the PATH is {found[1]}. "
            "Upgrade git.",
        )


def _dotted(version: tuple[int, int]) -> str:
    return ".".join(map(str, version))
