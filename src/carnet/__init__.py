"""One long-term memory for all of your coding agents, on all of your machines.

The names listed here are the public interface. Every submodule is private.
"""

from carnet.api import Carnet
from carnet.errors import CarnetError

__all__ = ["Carnet", "CarnetError", "__version__"]
__version__ = "0.1.0"
