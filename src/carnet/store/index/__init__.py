"""The disposable cache that finds memories by keywords and by meaning."""
