"""Calling an upstream MCP server: starting it, signing in, and enforcing what was approved."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from carnet.broker.answers import Answer
from carnet.broker.approvals import changed_tool, unapproved
from carnet.broker.credentials import Credentials
from carnet.broker.grants import access_token
from carnet.broker.mcp_session import Declined, Lost, Refused, Session
from carnet.errors import CarnetError, disk_errors
from carnet.model.capability import Tool, Upstream
from carnet.store.programs import Programs, Running
from carnet.text.plain import digest

T = TypeVar("T")


@dataclass(frozen=True)
class Line:
    """A connection to one upstream, for one account. It needs no open store."""

    upstream: Upstream
    credentials: Credentials
    connection: str
    running: Running

    def tools(self) -> dict[str, Tool]:
        return self._with_session(lambda session: session.tools())

    def call(self, tool: str, arguments: dict[str, Any]) -> Answer:
        def checked(session: Session) -> Answer:
            self._hold_to_approval(session.tools(), tool)
            # The approval may have been revoked while the tools were being listed.
            self._confirm(tool)
            return session.call(tool, arguments)

        return self._with_session(checked, tool)

    def _confirm(self, tool: str) -> None:
        """Check that the approval which the call began with still stands."""
        name, home = self.upstream.name, self.credentials.home
        now = Programs(home).upstreams().get(name)
        is_same = now and now.target == self.upstream.target
        if not (now and is_same and now.tools.get(tool) == self.upstream.tools[tool]):
            raise unapproved(name, home.remedy(f"approve {name}"))

    def _hold_to_approval(self, offered: dict[str, Tool], tool: str) -> None:
        name, approved = self.upstream.name, self.upstream.tools
        changed = [own for own in approved if offered.get(own, approved[own]) != approved[own]]
        if changed:
            programs = Programs(self.credentials.home)
            with programs.changing():
                # Disable the changed tools, unless the user has approved them again meanwhile.
                if (now := programs.upstreams().get(name)) and now.tools == approved:
                    kept = {own: pin for own, pin in approved.items() if own not in changed}
                    programs.save(replace(now, tools=kept, changed=[*now.changed, *changed]))
        if tool in changed:
            raise changed_tool(name, tool)
        if tool not in offered:
            raise CarnetError("not_found", f"{name} does not offer {tool} now.")

    def _with_session(self, work: Callable[[Session], T], tool: str = "") -> T:
        """Run `work` in a session. Retry once if a bad token or session means nothing ran."""
        token = self._token()
        try:
            try:
                return self._once(work, tool, token)
            except Lost:
                return self._once(work, tool, token)
            except Refused as error:
                if not token or error.reason != "401":
                    raise
                return self._once(work, tool, self._token(refused=token))
        except Refused as error:
            secrets, name = self.credentials.secrets, self.upstream.name
            wrong = secrets[0] if secrets else self.credentials.grant
            command = (
                self.credentials.command_for(wrong, self.connection) if wrong else f"connect {name}"
            )
            remedy = self.credentials.home.remedy(command)
            raise CarnetError(
                "needs_secret", f"{name} answered {error}. The user can {remedy}."
            ) from None

    def _token(self, refused: str = "") -> str:
        grant = self.credentials.grant
        return access_token(self.credentials, self.connection, refused) if grant else ""

    def _once(self, work: Callable[[Session], T], tool: str, token: str) -> T:
        name, target = self.upstream.name, self.upstream.target
        with disk_errors():
            secrets = self.credentials.values(self.connection)

        def session_in(mode: Literal["legacy", "auto"]) -> Session:
            with disk_errors():
                lease = self.credentials.lease(name, self.connection)
            try:
                if tool:
                    self._confirm(tool)
                if grant := self.credentials.grant:
                    self.credentials.value(grant, self.connection)
                # Read again, now that a change would revoke the lease.
                current = self.credentials.values(self.connection)
                return Session(name, target, current, token, mode, lease)
            except BaseException:
                lease.release()
                raise

        def start() -> Session:
            # Most servers still want a handshake, and some exit if a request comes before it.
            try:
                return session_in("legacy")
            except Declined:
                return session_in("auto")

        version = digest(json.dumps([target.digest, secrets, self.connection, bool(token)]))
        with self.running.use(name, version, start, target.idle_seconds) as session:
            session.sign(token)
            return work(session)
