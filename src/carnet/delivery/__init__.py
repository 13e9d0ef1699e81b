"""Delivering memories to an agent automatically, through its client's hooks."""
