"""The hooks that a coding client runs during a session."""

HOOK_EVENTS = ("start", "subagent", "prompt", "attempt", "tool", "stop")
