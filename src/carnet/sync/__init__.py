"""Syncing the clones of a vault through any git remote, and purging memories from them."""
