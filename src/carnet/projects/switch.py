"""Switching Carnet off for a project or for one run, on this machine.

The setting is kept under the home's `state/`, which the hooks stop an agent's shell from reaching.
It is not in a vault, so that the name of a project that is off reaches no remote.
"""

import json
import math
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from carnet.errors import CarnetError
from carnet.model.turns import Turn
from carnet.projects.caller import Caller
from carnet.projects.locate import relocate
from carnet.projects.projects import REMOTE, Project
from carnet.projects.repository import display_path
from carnet.store.config import Home
from carnet.text.plain import digest

if TYPE_CHECKING:
    from carnet.store.archive.reading import Place

OFF_VARIABLE = "CARNET_OFF"
OFF_FOR_RUN = f"Carnet is switched off for this run, by {OFF_VARIABLE}."

_PERIODS_FILE = "off.json"
_SESSIONS_FOLDER = "off-sessions"


@dataclass(frozen=True)
class OffPeriod:
    """A period during which Carnet is switched off for a project.

    It is kept after it ends, so that transcripts from that time that are read later are skipped.
    """

    name: str
    folders: list[str]
    aliases: list[str]
    clone: str
    """The path of the project's main work tree, which identifies it if its aliases change."""
    since: float
    until: float | None = None

    def is_for(self, folders: Iterable[str], aliases: Iterable[str], clone: str) -> bool:
        """Whether this is the period of the project with these vault folders, aliases or clone."""
        shared = set(aliases).intersection(self.aliases)
        if all(any(alias.startswith(REMOTE) for alias in own) for own in (aliases, self.aliases)):
            # Two repositories that were made from one template have the same first commit.
            shared = {alias for alias in shared if alias.startswith(REMOTE)}
        return bool(shared or set(folders) & set(self.folders) or (clone and clone == self.clone))


def is_off_for_run(environment: Mapping[str, str]) -> bool:
    # Gemini passes `$NAME` as it is, or an empty value, for a variable that is not set.
    value = environment.get(OFF_VARIABLE, "").strip().lower()
    return value not in ("", "0", "false", "no") and not value.startswith("$")


def off_projects(home: Home) -> list[OffPeriod]:
    return [period for period in _periods(home) if period.until is None]


def why_off(caller: Caller) -> str:
    """A sentence saying that Carnet is off where the caller is, or empty if it is on."""
    if not caller.store.is_local:
        return ""
    if is_off_for_run(caller.origin.environment):
        return OFF_FOR_RUN
    if not (periods := off_projects(caller.store.home)):
        return ""
    callers = [caller]
    if caller.origin.project:
        # Naming another project must not switch Carnet on in a folder where it is off.
        callers.append(relocate(caller, folder=caller.origin.folder, dry_run=True))
    names = (period.name for period in periods for own in callers if covers(period, own))
    return next((f"Carnet is switched off for the project {name}." for name in names), "")


def switch(caller: Caller, *, on: bool) -> None:
    """Switch Carnet on or off for the caller's project. Doing either twice changes nothing."""
    project, home, now = caller.require_project(), caller.store.home, time.time()
    with caller.store.saving():
        periods = _periods(home)
        current = [
            p
            for p in periods
            if p.until is None and (covers(p, caller) or (on and p.name == caller.origin.project))
        ]
        if on:
            periods = [replace(p, until=now) if p in current else p for p in periods]
        elif not current:
            periods.append(_new_period(project, _clone(caller), now))
        home.save_state(_PERIODS_FILE, json.dumps({"periods": list(map(vars, periods))}, indent=2))


def mark_session_off(home: Home, client: str, session_id: str) -> None:
    """Mark a client's session so that it is never added to the conversation archive."""
    # A transcript names its session by the bare id, and opencode's database by the longer form.
    for name in (session_id, f"{client} session {session_id}") if session_id else ():
        if not (mark := _mark(home, _session_key(name))).exists():
            home.create()
            mark.parent.mkdir(mode=0o700, exist_ok=True)
            mark.touch(0o600)


class OffSessions:
    """Detects transcript turns made while Carnet was switched off. It caches: use one per run."""

    def __init__(self, home: Home) -> None:
        self._home, self._periods = home, _periods(home)
        self._is_marked: dict[str, bool] = {}

    def has(self, turn: Turn, places: Iterable["Place"]) -> bool:
        """Whether a conversation turn took place while Carnet was switched off.

        Either a hook marked its session, or a project in `places` was off at the turn's time.
        """
        if turn.session not in self._is_marked:
            # Cursor's transcripts hold no session id, but are named after it.
            keys = (turn.session, _session_key(Path(turn.file).stem))
            self._is_marked[turn.session] = any(os.path.isfile(_mark(self._home, k)) for k in keys)
        when = turn.time.timestamp() if turn.time else time.time()
        return self._is_marked[turn.session] or any(
            period.is_for([place.project], place.aliases, place.root)
            for period in self._periods
            if period.since <= when < (period.until or math.inf)
            for place in places
        )


def _new_period(project: Project, clone: str, now: float) -> OffPeriod:
    return OffPeriod(project.name, list(project.folders), sorted(project.aliases), clone, now)


def _periods(home: Home) -> list[OffPeriod]:
    try:
        return [OffPeriod(**row) for row in home.read_state(_PERIODS_FILE).get("periods", ())]
    except TypeError as error:
        path = home.state / _PERIODS_FILE
        raise CarnetError("config", f"{path} is damaged. Restore it or delete it.") from error


def covers(period: OffPeriod, caller: Caller) -> bool:
    project = caller.project
    return bool(project and period.is_for(project.folders, project.aliases, _clone(caller)))


def _clone(caller: Caller) -> str:
    # With a named project, the caller's folder may be any other project's.
    if caller.origin.project:
        return ""
    return display_path(caller.repository.main if caller.repository else caller.root or "")


def _session_key(session_id: str) -> str:
    """Hash a client's session id into the form that `Turn.session` has."""
    return digest(f"{session_id} ")


def _mark(home: Home, session_key: str) -> Path:
    return home.state / _SESSIONS_FOLDER / digest(session_key)
