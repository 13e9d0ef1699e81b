"""The memory as MCP tools."""
