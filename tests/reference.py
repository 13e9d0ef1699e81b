"""The pages of the manual that are generated from the code. Run this file to write them."""

import inspect
import textwrap
from pathlib import Path

import click

from carnet import Carnet
from carnet.cli.command import carnet as root
from carnet.mcp.tools import INSTRUCTIONS, TOOLS


def commands(group=root, path="carnet"):
    for name in group.list_commands(None):
        command = group.commands[name]
        yield f"{path} {name}", command
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")


def command_page():
    blocks = [
        "# Commands",
        "Generated from `--help`. Every command also takes `--json`, and `--project NAME` if a "
        "project bears on it.",
    ]
    for path, command in commands():
        context = click.Context(command, info_name=path)
        usage = " ".join([path, *command.collect_usage_pieces(context)[1:]])
        records = [
            p.get_help_record(context) for p in command.params if isinstance(p, click.Option)
        ]
        rows = [
            f"- `{flags}`: {' '.join(text.split())}"
            for flags, text in filter(None, records)
            if flags.split()[0] not in ("--json", "--project")
        ]
        blocks += [f"## `{usage}`", inspect.cleandoc(command.help)]
        blocks += ["\n".join(rows)] if rows else []
    return _page(blocks)


def tool_page():
    blocks = [
        "# MCP tools",
        "Generated from the server. [Interfaces](interfaces.md#mcp) says how calls are answered.",
        "## What an agent is told",
        textwrap.indent(INSTRUCTIONS, "> ", lambda line: True).replace("> \n", ">\n"),
    ]
    for tool in TOOLS:
        rows = ["| Argument | Type | Description |", "|---|---|---|"]
        for name, schema in tool.properties.items():
            said = schema.get("description") or ", ".join(schema.get("enum", ()))
            kind = schema["type"] + ", required" * (name in tool.required)
            rows.append(f"| `{name}` | {kind} | {said.replace('|', ', ')} |")
        blocks += [f"## `{tool.name}`", tool.description, "\n".join(rows)]
        if unlisted := [name for name in tool.arguments if name not in tool.properties]:
            names = ", ".join(f"`{name}`" for name in unlisted)
            blocks.append(f"Also accepted, though not listed to agents: {names}.")
    return _page(blocks)


def python_page():
    blocks = [
        "# Python methods",
        "Generated from `carnet.Carnet`. [Interfaces](interfaces.md#python) has an example.",
    ]
    methods = {"Carnet": Carnet} | {
        name: getattr(Carnet, name) for name in sorted(dir(Carnet)) if not name.startswith("_")
    }
    for name, method in methods.items():
        parameters = inspect.signature(method).parameters.values()
        plain = [own.replace(annotation=own.empty) for own in parameters if own.name != "self"]
        signature = textwrap.fill(f"{name}{inspect.Signature(plain)}", 96, subsequent_indent="    ")
        blocks += [f"## `{name}`", f"```\n{signature}\n```", inspect.getdoc(method)]
    return _page(blocks)


def _page(blocks):
    return "\n\n".join(blocks) + "\n"


PAGES = {"commands.md": command_page, "tools.md": tool_page, "python.md": python_page}


if __name__ == "__main__":
    for name, page in PAGES.items():
        (Path(__file__).parents[1] / "docs" / name).write_text(page(), encoding="utf-8")
