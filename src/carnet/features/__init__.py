"""What Carnet does. Each operation is a function here that takes a `Caller`."""
