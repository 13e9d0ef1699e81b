"""What Carnet keeps on disk: vaults, the index, archived conversations, settings and logs."""
