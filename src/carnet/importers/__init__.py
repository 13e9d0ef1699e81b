"""Bringing in memories from other tools' files."""
