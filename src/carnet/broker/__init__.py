"""Calling APIs, programs and MCP servers with a secret that the caller never sees."""
