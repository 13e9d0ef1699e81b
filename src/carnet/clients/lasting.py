"""Installing Carnet permanently, which `setup` does first if it runs from `uvx`'s cache."""

import json
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

from carnet.errors import CarnetError
from carnet.system.environment import variables


def is_in_a_cache() -> bool:
    """Whether Carnet runs from a uv or pipx cache. Check only parents: uv tags every venv too."""
    return any((folder / "CACHEDIR.TAG").is_file() for folder in Path(sys.prefix).resolve().parents)


def own_source() -> str:
    """What this copy was installed from, as the installer recorded it."""
    origin = json.loads(distribution("carnet").read_text("direct_url.json") or "{}")
    if "url" not in origin:
        raise _install_it("does not say where it came from")
    if not (control := origin.get("vcs_info")):
        return str(origin["url"])
    revision = control.get("requested_revision")
    return f"{control['vcs']}+{origin['url']}" + (f"@{revision}" if revision else "")


def install(source: str) -> Path:
    """Install Carnet from `source` with `uv tool install`, and return its command's path."""
    if not (uv := variables().get("UV") or shutil.which("uv")):
        raise _install_it("uv is not there to install it")
    # Without --reinstall-package, uv would keep an older copy from the same source.
    _run(uv, "tool", "install", "--reinstall-package", "carnet", f"carnet @ {source}")
    return Path(_run(uv, "tool", "dir", "--bin"), "carnet")


def _run(*command: str) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", env=variables())
    if done.returncode:
        raise _install_it("uv could not install it, for the reason above")
    return done.stdout.strip()


def _install_it(reason: str) -> CarnetError:
    return CarnetError(
        "config",
        f"This Carnet runs from a cache that may be emptied, and {reason}. "
        "Install it with `uv tool install` or `pipx install`, then run `carnet setup`.",
    )
