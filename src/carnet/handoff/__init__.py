"""Passing unfinished work to the next agent, as Core Memory Packets."""
