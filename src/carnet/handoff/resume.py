"""`resume`: finding the handoff to continue from, and recording who has resumed it."""

from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

from carnet.clients.registry import all_clients
from carnet.errors import CarnetError
from carnet.handoff.briefing import briefing, local_work_summary
from carnet.handoff.results import HandoffInfo, Handoffs, Resumed
from carnet.model.fields import as_list, as_text
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory, time_of
from carnet.model.results import DEFAULT_BUDGET, counted
from carnet.projects.caller import Caller
from carnet.projects.locate import locate
from carnet.store.store import wait_for_sync
from carnet.text.dates import format_time, now
from carnet.text.frontmatter import Fields
from carnet.text.plain import BYTES_PER_TOKEN, clip, digest, masked, one_line, printable, size

MIN_BUDGET = 60

_MAX_CANDIDATES = 12
_NOT_HERE = "its commit is not in this clone"
_SYNC_SECONDS = 8.0


def record_resumed(caller: Caller, handoff: Memory) -> bool:
    """Record that the caller resumed a handoff, and return whether that was possible."""
    if file := _record_file(caller):
        with suppress(OSError):
            file.parent.mkdir(exist_ok=True)
            with file.open("a", encoding="utf-8") as record:
                record.write(f"{handoff.id}\n")
            return True
    return False


def resumed_ids(caller: Caller) -> set[str]:
    """The ids of the handoffs that the caller has resumed since it last handed off."""
    if file := _record_file(caller):
        with suppress(OSError, ValueError):
            return set(file.read_text(encoding="utf-8").split())
    return set()


def clear_resumed(caller: Caller) -> None:
    if file := _record_file(caller):
        with suppress(OSError):
            file.unlink()


def _record_file(caller: Caller) -> Path | None:
    """Return the path of the file that lists the handoffs which the caller has resumed.

    Return None on a hub, or for an agent whose session is unknown.
    """
    origin = caller.origin
    names = (client.session_variable for client in all_clients() if client.session_variable)
    session = [origin.session, *map(origin.environment.get, names)]
    if not caller.store.is_local or not (caller.is_human or any(session)):
        return None
    author = [caller.actor, str(caller.root), None if caller.is_human else session]
    # The start hook removes this folder's files once they are a week old.
    return caller.store.home.cache / "sessions" / f"{digest(repr(author))}.resumed"


def resume(
    caller: Caller, id: str | None = None, budget: int = DEFAULT_BUDGET, *, only_look: bool = False
) -> Resumed:
    """Return the briefing to continue from: this branch's latest handoff, or the only open one.

    The caller's next handoff follows this one, unless `only_look` is set.
    """
    if budget < MIN_BUDGET:
        raise CarnetError("invalid", f"The budget must be at least {MIN_BUDGET}.")
    found, is_behind = [find_handoff(caller, id)] if id else candidates(caller), False
    if not found:
        # On a machine that has just woken up, a sync is probably about to bring the handoff.
        is_behind = not wait_for_sync(caller.store, _SYNC_SECONDS)
        caller = locate(caller.store, caller.origin) if caller.origin.folder else caller
        found = candidates(caller)
    if id and found[0].state == "draft" and not caller.is_human:
        raise CarnetError("policy", "That handoff awaits review. Ask the user to approve it.")
    room = budget * BYTES_PER_TOKEN - 1
    if len(found) != 1:
        listed = [describe(caller, handoff, "open") for handoff in found[:_MAX_CANDIDATES]]
        text = list_choices(found, room) if found else "There is no open handoff here."
        if is_behind and not found:
            text = "A sync is still running, and may bring a handoff. Ask again in a moment."
        return Resumed(
            status="ambiguous" if found else "none", packet=None, briefing=text, candidates=listed
        )
    [handoff] = found
    caller.store.audit.record(caller.actor, "resume", [handoff.id])
    text = brief(caller, handoff, room)
    if not (only_look or record_resumed(caller, handoff) or caller.is_human):
        advice = printable(f"\nIf you hand this work on, give {packet_id(handoff)} as parent_id.")
        text += advice if size(text + advice) <= room else ""
    return Resumed(status="ok", packet=packet_of(handoff), briefing=text, candidates=[])


def open_handoffs(caller: Caller) -> list[Memory]:
    """The project's open handoffs, newest first."""
    known = _handoffs(caller, all_projects=False)
    states = _states(caller, known)
    return [handoff for handoff in known if states[handoff.id] == "open"]


def candidates(caller: Caller) -> list[Memory]:
    """The open handoffs of this branch, or all of the project's if the branch has none."""
    found = open_handoffs(caller)
    branch = caller.repository.branch() if found and caller.repository else None
    return [h for h in found if branch and h.text("branch") == branch] or found


def list_handoffs(
    caller: Caller, *, all_projects: bool = False, limit: int | None = None
) -> Handoffs:
    """This project's handoffs, newest first."""
    known = _handoffs(caller, all_projects=all_projects)
    states = _states(caller, known)
    shown = [describe(caller, handoff, states[handoff.id]) for handoff in known[:limit]]
    return Handoffs(handoffs=shown, omitted=len(known) - len(shown))


def chain(caller: Caller, id: str) -> Handoffs:
    """Return a handoff and the handoffs that it continues, newest first."""
    return Handoffs(handoffs=chain_around(caller, id)[1], omitted=0)


def chain_around(caller: Caller, id: str) -> tuple[list[HandoffInfo], list[HandoffInfo]]:
    """Return the handoffs that continue this one, and this one with those that it continues.

    Both lists are newest first.
    """
    known, chosen = _handoffs(caller, all_projects=True), find_handoff(caller, id)
    states, earlier = _states(caller, known), _predecessors(caller, known)
    back, handoff = {chosen.id: chosen}, chosen
    while (handoff := earlier.get(handoff.id, chosen)).id not in back:
        back[handoff.id] = handoff
    onward = {chosen.id}
    for handoff in reversed(known):
        if handoff.id not in back and earlier.get(handoff.id, handoff).id in onward:
            onward.add(handoff.id)
    later = [own for own in known if own.id in onward and own.id != chosen.id]
    return (
        [describe(caller, own, states[own.id]) for own in later],
        [describe(caller, own, states[own.id]) for own in back.values()],
    )


def _predecessors(caller: Caller, newest_first: list[Memory]) -> dict[str, Memory]:
    """Map each handoff's id to the handoff that it continues."""
    found = {
        later.id: earlier
        for line in _legacy_chains(caller, newest_first)
        for later, earlier in pairwise(line)
    }
    return found | _parents(newest_first)


def _parents(handoffs: list[Memory]) -> dict[str, Memory]:
    """Map each handoff's id to the parent that it names, or else the one its author resumed."""
    by_packet, by_id = {packet_id(h): h for h in handoffs}, {h.id: h for h in handoffs}
    found = {}
    for handoff in handoffs:
        named = by_packet.get(as_text(packet_of(handoff).get("parent_id")))
        parent = named or by_id.get(next(iter(handoff.ids("follows")), ""))
        if parent and parent.id != handoff.id:
            found[handoff.id] = parent
    return found


def _legacy_chains(caller: Caller, newest_first: list[Memory]) -> list[list[Memory]]:
    """Group the handoffs in the older format, which has no `follows`, by branch, latest first.

    In that format each handoff replaces the one before it on its branch, as its author was
    told. Treating them all as open would offer every step of long finished work again.
    """
    old = [h for h in newest_first if "follows" not in h.fields and h.state != "draft"]
    # `replaces` gives the order where a clock was ahead.
    records = (record for handoff in old for record in handoff.entries("replaces"))
    replaced = {(as_text(record.get("id")), time_of(record.get("at"))) for record in records}
    lines = defaultdict(list)
    for handoff in sorted(old, key=lambda handoff: (handoff.id, handoff.date) in replaced):
        project = handoff.scope.project and caller.project_of(handoff.scope.project).folders
        lines[handoff.vault, project, handoff.text("branch") or handoff.id].append(handoff)
    return list(lines.values())


def find_handoff(caller: Caller, reference: str) -> Memory:
    """Find a handoff by its packet id or file id, or by a unique prefix of either."""
    known = _handoffs(caller, all_projects=not caller.origin.only_project)
    wanted = reference.strip().strip("[]")
    found = [h for h in known if packet_of(h).get("id") in (reference, wanted)] or [
        h
        for h in known
        if any(id.lower().startswith(wanted.lower()) for id in (packet_id(h), h.id))
    ]
    shown = clip(masked(one_line(wanted[:500])), 64)
    if not found or not wanted:
        raise CarnetError("not_found", f"No handoff has the id {shown!r}. See `carnet handoffs`.")
    if len({handoff.id for handoff in found}) > 1:
        raise CarnetError(
            "ambiguous", f"Several handoffs have an id that starts with {shown}. Give more of it."
        )
    return found[0]


def brief(caller: Caller, handoff: Memory, room: int) -> str:
    """Render a handoff as a briefing of about `room` bytes, under a heading with its age."""
    progress = _commits_since(caller, handoff)
    facts = [f"Handoff {one_line(packet_id(handoff))}", _age(handoff), progress]
    facts += [f"branch {clip(branch, 60)}"] if (branch := handoff.text("branch")) else []
    facts += [f"by {clip(handoff.by, 32)}"] if handoff.by else []
    facts += [f"vault {handoff.vault}"] if handoff.vault != PERSONAL else []
    facts[1:1] = ["CLOSED"] if handoff.fields.get("closed") else []
    facts.append(local_work_summary(caller, handoff, has_commit=progress not in (None, _NOT_HERE)))
    heading = " | ".join(filter(None, facts))
    if handoff.text("body_digest") not in ("", digest(handoff.body)):
        # Someone has edited the prose, which is then more recent than the packet.
        return printable(clip(f"{heading}\n{handoff.body}", room))
    return printable(briefing(_with_inherited(caller, handoff), heading, room))


def _with_inherited(caller: Caller, handoff: Memory) -> Fields:
    """Return a handoff's packet with its ancestors' constraints and failed attempts added."""
    packet = dict(packet_of(handoff))
    if not (packet.get("parent_id") or handoff.ids("follows")):
        return packet
    others = [h for h in _handoffs(caller, all_projects=True) if h.state != "draft"]
    parents = _parents([*others, handoff])
    parent: Memory | None = handoff
    while parent := parent and parents.pop(parent.id, None):
        earlier, own = packet_of(parent), as_list(packet.get("constraints"))
        added = [text for text in as_list(earlier.get("constraints")) if text not in own]
        attempts = [a for a in as_list(packet.get("attempts")) if isinstance(a, dict)]
        tried = [attempt.get("tried") for attempt in attempts]
        failed = [
            attempt
            for attempt in as_list(earlier.get("attempts"))
            if isinstance(attempt, dict)
            and attempt.get("outcome") != "succeeded"
            and attempt.get("tried") not in tried
        ]
        packet |= {"constraints": own + added, "attempts": attempts + failed}
    return packet


def list_choices(handoffs: list[Memory], room: int) -> str:
    """List several open handoffs in `room` bytes, for the caller to choose from."""
    lines = [f"Ambiguous: {len(handoffs)} handoffs are open. Resume one by its id."]
    footer = "{} more; `carnet handoffs` lists them."
    room -= size(lines[0]) + size(footer) + 6
    for handoff in handoffs[:_MAX_CANDIDATES]:
        about = f"{clip(handoff.text('branch'), 40) or 'no branch'}, {_age(handoff)}"
        goal = clip(as_text(packet_of(handoff).get("goal")), 120)
        line = f"[{packet_id(handoff)}] {about}: {goal}"
        if (room := room - size(line) - 1) >= 0:
            lines.append(line)
    left_out = len(handoffs) + 1 - len(lines)
    return printable("\n".join([*lines, *([footer.format(left_out)] if left_out else [])]))


def packet_of(handoff: Memory) -> Fields:
    return next(iter(handoff.entries("packet")), {})


def packet_id(handoff: Memory) -> str:
    """A handoff's packet id, or its file's id if the packet has none."""
    return as_text(packet_of(handoff).get("id")) or handoff.id


def describe(caller: Caller, handoff: Memory, state: str) -> HandoffInfo:
    packet, entry = packet_of(handoff), caller.entry(handoff)
    return HandoffInfo(
        id=packet_id(handoff),
        file_id=handoff.id,
        parent_id=as_text(packet.get("parent_id")) or None,
        goal=as_text(packet.get("goal")),
        state=state,
        branch=handoff.text("branch") or None,
        commit=handoff.text("commit") or None,
        date=format_time(handoff.date) if handoff.date else None,
        by=handoff.by,
        project=entry.project,
        vault=handoff.vault,
        path=entry.path,
    )


def _handoffs(caller: Caller, *, all_projects: bool) -> list[Memory]:
    """Return handoffs, most recently stored first, since a packet's own time is not trusted."""
    folders = None if all_projects else caller.project.folders if caller.project else ("",)
    return [h for h in caller.store.files.handoffs(folders) if h.state != "forgotten"]


def _states(caller: Caller, newest_first: list[Memory]) -> dict[str, str]:
    published = [handoff for handoff in newest_first if handoff.state != "draft"]
    continued = {parent.id for parent in _parents(published).values()}
    continued |= {earlier.id for line in _legacy_chains(caller, published) for earlier in line[1:]}
    states = dict.fromkeys((handoff.id for handoff in newest_first), "draft")
    for handoff in published:
        state = "continued" if handoff.id in continued else "open"
        states[handoff.id] = "closed" if handoff.fields.get("closed") else state
    return states


def _age(handoff: Memory) -> str:
    written = min(
        filter(None, [handoff.date, time_of(packet_of(handoff).get("created_at"))]), default=None
    )
    if not written:
        return "undated"
    age = now() - written
    for unit, span in (("day", timedelta(1)), ("hour", timedelta(hours=1))):
        if age >= span:
            return f"{counted(age // span, unit)} old"
    return f"{counted(max(age // timedelta(minutes=1), 0), 'minute')} old"


def _commits_since(caller: Caller, handoff: Memory) -> str | None:
    commit = handoff.text("commit")
    if not (commit and caller.repository and caller.is_own_project(handoff.scope)):
        return None
    count = caller.repository.commits_since(commit)
    return _NOT_HERE if count is None else f"{counted(count, 'commit')} since"
