"""The hub's HTTP routes: git, JSON, MCP, OAuth and pages."""
