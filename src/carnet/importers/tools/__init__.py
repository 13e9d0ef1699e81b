"""Readers for the databases and exports of other memory tools, with one module for each tool."""
