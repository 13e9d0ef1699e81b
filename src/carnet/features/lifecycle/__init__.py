"""Changing a memory after it was stored."""
