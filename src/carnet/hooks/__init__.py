"""What a coding client runs as a session goes on."""

HOOK_EVENTS = ("start", "subagent", "prompt", "attempt", "tool", "stop")
