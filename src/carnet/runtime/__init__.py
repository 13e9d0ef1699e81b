"""The table of operations, the backends that run them, the daemon, and background work."""
