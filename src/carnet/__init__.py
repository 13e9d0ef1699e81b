"""One long-term memory for all of your coding agents, on all of your machines."""

__version__ = "0.1.0"
