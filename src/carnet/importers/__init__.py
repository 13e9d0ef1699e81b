"""Importing memories from notes, rule files and other tools, and exporting a vault."""
