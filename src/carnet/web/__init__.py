"""`carnet serve`: the dashboard, and the MCP tools over HTTP."""
