"""`CarnetError`, the exception that Carnet's callers see, and its conversion from `OSError`."""

from collections.abc import Iterator
from contextlib import contextmanager


class CarnetError(Exception):
    """An operation was refused or failed.

    `code` is stable and meant for programs; `message` names the cause and the remedy.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


@contextmanager
def disk_errors() -> Iterator[None]:
    """Turn an `OSError` into a `CarnetError` that a person can act on."""
    try:
        yield
    except OSError as error:
        where = error.filename2 or error.filename or "the disk"
        raise CarnetError(
            "storage",
            f"Cannot use {where}: {error.strerror or error}. "
            "Check the path, its permissions and the free space, then try again.",
        ) from error
