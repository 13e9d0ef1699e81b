"""One long-term memory for all of your coding agents, on all of your machines.

The names listed here are the public interface. Every submodule is private.
"""

from typing import TYPE_CHECKING

from carnet.errors import CarnetError

if TYPE_CHECKING:
    from carnet.api import Carnet

__all__ = ["Carnet", "CarnetError", "__version__"]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    # On first use, because a client's hook needs only a small part of the package.
    if name != "Carnet":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from carnet.api import Carnet

    return Carnet
