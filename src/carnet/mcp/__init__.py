"""The MCP server, through which agents use Carnet's memory as tools."""
