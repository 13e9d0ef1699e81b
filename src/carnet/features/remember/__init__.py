"""Storing a memory: checking it, placing it, and relating it to those already there."""
