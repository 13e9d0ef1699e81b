"""What a home keeps on disk: vaults, the index, the archive, settings and records."""
