"""Memories, scopes and their rules: plain data and pure functions."""
