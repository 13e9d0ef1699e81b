"""Running Carnet's operations: their table, the backends, the daemon and background work."""
