"""A vault on disk: its files, its lock, its git repository and its catalog."""
