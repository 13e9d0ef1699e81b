"""The `carnet` command, which parses arguments, calls an operation and prints the result."""

# Importing a module registers its commands.
from carnet.cli import (  # noqa: F401
    capabilities,
    conversations,
    delivery,
    handoffs,
    hub,
    memories,
    projects,
    review,
    runtime,
    setup,
    upstreams,
    vaults,
)
from carnet.cli.command import main

__all__ = ["main"]
