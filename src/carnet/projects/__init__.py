"""Which project a folder belongs to, and so what a caller there can see."""
