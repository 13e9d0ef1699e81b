"""The archive of conversations with agents: ingesting, searching and learning from them."""
