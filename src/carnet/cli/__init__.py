"""The `carnet` command: parse, call Carnet, print."""

# Importing a module registers its commands.
from carnet.cli import (  # noqa: F401
    capabilities,
    capture,
    handoffs,
    housekeeping,
    hub,
    memories,
    projects,
    query,
    reviewing,
    servers,
    setup,
    syncing,
    transfer,
    undoing,
)
from carnet.cli.command import main

__all__ = ["main"]
