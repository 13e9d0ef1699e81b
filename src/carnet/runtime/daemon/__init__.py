"""One process that holds a home's embedder, index and upkeep for all of its callers."""
