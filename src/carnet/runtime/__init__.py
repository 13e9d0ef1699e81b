"""The table of operations, the backends that carry them out, and every thread."""
