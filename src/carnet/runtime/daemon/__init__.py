"""The daemon: one process that holds a home's embedder, index and upkeep for all its callers."""
