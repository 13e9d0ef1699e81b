"""Tidying up and proposing memories, with the user's own language model if there is one."""
