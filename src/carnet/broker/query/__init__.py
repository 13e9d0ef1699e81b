"""`query`, which answers questions and proposes actions. It never acts or reads a secret."""
