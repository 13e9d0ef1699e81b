"""The daemon: one process per Carnet home that keeps the embedding model and index loaded.

It answers hooks, MCP sessions and commands, and runs the background work.
"""
