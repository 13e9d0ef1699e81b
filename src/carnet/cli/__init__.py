"""The `carnet` command, which parses arguments, calls an operation and prints the result."""

from carnet.cli.command import main

__all__ = ["main"]
