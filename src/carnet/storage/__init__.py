"""What is on disk: the vaults, the index, the settings and the records."""
