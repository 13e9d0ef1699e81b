"""Keeping the clones of a vault alike, through any git remote."""
