"""The archive of what was said to agents: taking it in, searching it, and learning from it."""
