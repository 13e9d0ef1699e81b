"""The first screen of `carnet --help`: the commands grouped by task, everyday ones first."""

import click

SECTIONS = {
    "Everyday": {
        "remember": "Store one memory",
        "recall": "Find the memories that answer a question",
        "list": "List the memories that apply here",
        "browse": "Read one memory in full, or walk the tree",
        "edit": "Change a memory in place",
        "forget": "Stop using memories, or erase them",
        "undo": "Take back the last change",
        "serve": "Run the dashboard",
    },
    "Connect your agents": {
        "setup": "Connect Claude Code, Codex and the rest",
        "doctor": "Check that everything works",
        "context": "Show what an agent is given unasked",
        "project": "Show or set up this folder's project",
    },
    "Keep it true": {
        "review": "Go through what waits for your decision",
        "approve": "Accept what review proposes, or allow a capability",
        "reject": "Turn down what review proposes",
        "confirm": "Vouch that memories still hold",
        "tidy": "Merge repeats and retire what has expired",
        "move": "Give memories another scope, topic or vault",
        "restore": "Bring back forgotten or deleted memories",
        "history": "Show a memory's earlier wordings",
    },
    "Unfinished and past work": {
        "handoff": "Store unfinished work for the next agent",
        "resume": "Show the briefing to continue from",
        "handoffs": "List, show or close handoffs",
        "conversations": "Keep and read what was said to your agents",
        "capture": "Propose memories from past conversations",
    },
    "Other machines, teams and tools": {
        "sync": "Exchange changes with your other machines",
        "vault": "Add, list or remove shared vaults",
        "join": "Accept an invitation to a hub",
        "hub": "Run a server for teams",
        "import": "Bring in notes, rules or another tool's memories",
        "export": "Write a vault or a project to files",
    },
    "Let agents use tools without their keys": {
        "capabilities": "List, add or remove APIs and programs",
        "upstream": "List, add or move MCP servers",
        "secret": "Set, list or remove their secrets",
        "connect": "Sign in to one with OAuth",
        "disconnect": "Sign out of one",
        "query": "Get a cited answer, or a plan of calls",
        "invoke": "Make one call",
        "artifacts": "List the large responses that were kept",
    },
    "Administration": {
        "policy": "Show what is stored, reviewed or refused",
        "audit": "Show who read or wrote which memory",
        "embedding": "Show or change the embedding model",
        "reindex": "Finish or rebuild the index",
        "daemon": "Start, stop or check the background process",
        "completion": "Print the script for shell completion",
        "mcp": "Serve an agent over MCP; setup registers it",
        "hook": "Answer a client's hook; setup registers it",
    },
}


class SectionedGroup(click.Group):
    """A group whose help lists its commands under `SECTIONS`, and any others at the end."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        listed = {name for commands in SECTIONS.values() for name in commands}
        others = {n: c.get_short_help_str(200) for n, c in self.commands.items() if n not in listed}
        width = max(map(len, self.commands))
        for title, commands in (SECTIONS | {"Other commands": others}).items():
            if commands:
                with formatter.section(title):
                    formatter.write_dl([(n.ljust(width), said) for n, said in commands.items()])
