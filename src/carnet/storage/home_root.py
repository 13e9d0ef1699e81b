"""Where this process's home is. A hook needs it, and cannot wait for the settings to load."""

import os


def home_root(given: "str | os.PathLike[str] | None" = None) -> str:
    chosen = given or os.environ.get("CARNET_HOME") or "~/.carnet"  # noqa: TID251
    return os.path.abspath(os.path.expanduser(chosen))  # noqa: TID251
