"""Parsing and screening of prose, shell lines and structured text, independent of memories."""
