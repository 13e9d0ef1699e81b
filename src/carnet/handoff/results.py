"""The results of the operations on handoffs, and how each is printed."""

from collections.abc import Iterable
from typing import Any, Literal

from carnet.model.record import record
from carnet.model.results import Result, counted
from carnet.text.plain import clip, one_line


@record
class HandedOff(Result):
    id: str
    status: Literal["stored", "pending"]
    path: str
    project: str | None
    memories: list[str]
    """The ids of the dead ends and decisions that were remembered from the handoff."""

    def lines(self) -> Iterable[str]:
        kept = f"; remembered {counted(len(self.memories), 'lesson')}" if self.memories else ""
        done = (
            "Handed off"
            if self.status == "stored"
            else "Pending review, and not offered until then:"
        )
        place = f"project {clip(self.project, 48)}" if self.project else "global"
        yield f"{done} {one_line(self.id)} | {place}{kept}"


@record
class HandoffInfo:
    id: str
    file_id: str
    parent_id: str | None
    goal: str
    state: str
    """`open`, `continued`, `closed` or `draft`."""
    branch: str | None
    commit: str | None
    date: str | None
    by: str | None
    project: str | None
    vault: str
    path: str


@record
class Handoffs(Result):
    handoffs: list[HandoffInfo]
    omitted: int

    def lines(self) -> Iterable[str]:
        for handoff in self.handoffs:
            facts = [handoff.state, (handoff.date or "")[:10], clip(handoff.branch or "", 40)]
            yield f"[{handoff.id}] {' | '.join(filter(None, facts))}: {clip(handoff.goal, 90)}"
        if self.omitted:
            yield f"{self.omitted:,} more; use --all to see them."
        elif not self.handoffs:
            yield "No handoffs here yet."


@record
class Resumed(Result):
    status: Literal["ok", "ambiguous", "none"]
    packet: dict[str, Any] | None
    briefing: str
    candidates: list[HandoffInfo]

    def lines(self) -> Iterable[str]:
        yield self.briefing


@record
class PacketList:
    packets: list[dict[str, str | None]]
