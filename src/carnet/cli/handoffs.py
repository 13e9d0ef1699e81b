"""Commands that carry work from one agent to the next."""

from pathlib import Path
from typing import Any

import click

from carnet.cli import options
from carnet.cli.command import command, command_group, print_json, wants_json
from carnet.cli.terminal import text_or_input
from carnet.errors import CarnetError
from carnet.model.results import DEFAULT_BUDGET, Result
from carnet.runtime.backend import Requester
from carnet.text.plain import decode, masked

handoffs = command_group("handoffs", "List, show, export, close or remove handoffs.", "list")

_PAGE = 15
_MOST_FILE_BYTES = 256 * 1024
_budget_option = click.option(
    "--budget", type=int, default=DEFAULT_BUDGET, show_default=True, help="The most tokens."
)


@command("handoff")
@click.argument("file", metavar="[FILE|-]", required=False, type=click.Path(readable=False))
@click.option("--goal", help="What the work is for.")
@click.option("--next-step", help="What to do first.")
@click.option("--decision", multiple=True, metavar="'WHAT :: WHY'", help="A locked decision.")
@click.option("--failed", multiple=True, metavar="'TRIED :: LEARNED'", help="A failed attempt.")
@click.option("--question", multiple=True, help="An open question.")
@click.option("--constraint", multiple=True, help="Something that must hold.")
@click.option("--parent", metavar="ID", help="The handoff that this one continues.")
@options.vault_option
@click.option("--allow-unredacted", is_flag=True, help="Accept absolute paths and public keys.")
def handoff(
    asking: Requester, file: str | None, vault: str | None, allow_unredacted: bool, **flags: Any
) -> Result:
    """Store unfinished work for the next agent: a Core Memory Packet in JSON, or these flags."""
    from carnet.text.structured import read_packet

    if not file and not (flags["goal"] and flags["next_step"]):
        raise click.UsageError("Give a packet's file, or --goal and --next-step.")
    packet = read_packet(_text_of(file)) if file else {}
    parent = flags["parent"] and asking.handoff_chain(id=flags["parent"])
    given = {
        "goal": flags["goal"],
        "next_step": flags["next_step"],
        "decisions": [{"what": a, "why": b, "locked": True} for a, b in _pairs(flags["decision"])],
        "attempts": [
            {"tried": a, "outcome": "failed", "learned": b} for a, b in _pairs(flags["failed"])
        ],
        "open_questions": list(flags["question"]),
        "constraints": list(flags["constraint"]),
        "parent_id": parent and parent.handoffs[0].id,
    }
    for name, value in given.items():
        if value:
            adds = isinstance(value, list) and isinstance(packet.get(name), list)
            packet[name] = packet[name] + value if adds else value
    return asking.handoff(packet=packet, vault=vault, allow_unredacted=allow_unredacted)


def _pairs(values: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(a.strip(), b.strip()) for a, _, b in (value.partition(" :: ") for value in values)]


def _text_of(file: str) -> str:
    if file == "-":
        return text_or_input(file)
    if not Path(file).exists():
        raise CarnetError("not_found", f"{masked(file)[:200]} does not exist. Check the path.")
    with open(file, "rb") as stream:
        data = stream.read(_MOST_FILE_BYTES + 1)
    if len(data) > _MOST_FILE_BYTES:
        raise CarnetError("too_large", "The packet is over 32 KB. Shorten it.")
    return decode(data)


@command("resume")
@click.argument("id", required=False)
@_budget_option
def resume(asking: Requester, id: str | None, budget: int) -> Result:
    """Show the briefing to continue from: this branch's open handoff, or the only one."""
    return asking.resume(id=id, budget=budget)


@command("list", handoffs)
@options.all_projects_option
@click.option("--all", "everything", is_flag=True, help="All of them, as --json gives.")
def list_(asking: Requester, all_projects: bool, everything: bool) -> Result:
    """List this project's handoffs, newest first."""
    limit = None if everything or wants_json() else _PAGE
    return asking.handoffs(all_projects=all_projects, limit=limit)


@command("show", handoffs)
@click.argument("id")
@click.option("--chain", is_flag=True, help="List it with those that it continues instead.")
def show(asking: Requester, id: str, chain: bool) -> Result:
    """Show all of one handoff."""
    if chain:
        return asking.handoff_chain(id=id)
    return asking.resume(id=id, budget=_MOST_FILE_BYTES, only_look=True)


@command("export", handoffs)
@click.argument("id")
def export(asking: Requester, id: str) -> None:
    """Print a handoff's packet as JSON."""
    print_json(asking.resume(id=id, only_look=True).packet)


@command("close", handoffs)
@click.argument("id")
def close(asking: Requester, id: str) -> Result:
    """Mark a handoff as finished, so that it is no longer offered."""
    return asking.close_handoff(id=id)


@command("remove", handoffs)
@click.argument("id")
def remove(asking: Requester, id: str) -> Result:
    """Forget a handoff. The dead ends and decisions remembered from it stay."""
    return asking.remove_handoff(id=id)
