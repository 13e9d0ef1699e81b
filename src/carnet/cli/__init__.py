"""The `carnet` command: parse, call Carnet, print."""

from carnet.cli import housekeeping, memories, projects, servers, transfer
from carnet.cli.command import main

__all__ = ["housekeeping", "main", "memories", "projects", "servers", "transfer"]
