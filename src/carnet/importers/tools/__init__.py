"""Readers of what other memory tools have stored, one module a tool."""
