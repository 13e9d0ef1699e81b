"""One long-term memory for all of your coding agents, on all of your machines.

The public interface is the names listed here, and the types in `carnet.results`. Every other
submodule is private.
"""

# A hook has no time to import `typing`, or anything else that it does not use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from carnet.api import Carnet
    from carnet.errors import CarnetError

__all__ = ["Carnet", "CarnetError", "__version__"]
__version__ = "0.2.0"


def __getattr__(name: str) -> object:
    if name == "Carnet":
        from carnet.api import Carnet

        return Carnet
    if name == "CarnetError":
        from carnet.errors import CarnetError

        return CarnetError
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
