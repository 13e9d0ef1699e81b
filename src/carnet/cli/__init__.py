"""The `carnet` command: parse, call Carnet, print."""

from carnet.cli import (
    housekeeping,
    memories,
    projects,
    reviewing,
    servers,
    setup,
    syncing,
    transfer,
)
from carnet.cli.command import main

__all__ = [
    "housekeeping",
    "main",
    "memories",
    "projects",
    "reviewing",
    "servers",
    "setup",
    "syncing",
    "transfer",
]
