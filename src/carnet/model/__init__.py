"""Plain data and pure functions: memories, policy, capabilities and results."""
