"""The results of the `carnet hub` administration commands, and the lines that they print."""

from collections.abc import Iterable
from typing import Literal

from carnet.model.record import record
from carnet.model.results import Result, counted
from carnet.sync.results import token_lines


@record
class HubToken(Result):
    user: str
    token: str

    def lines(self) -> Iterable[str]:
        return token_lines(self.user, self.token)


@record
class HubUser:
    id: str
    name: str
    display: str
    teams: dict[str, str]
    """The user's role in each of their teams."""
    email: str | None = None
    """The address by which single sign-on knows the user."""


@record
class HubUsers(Result):
    users: list[HubUser]

    def lines(self) -> Iterable[str]:
        for user in self.users:
            teams = ", ".join(f"{role} of {team}" for team, role in user.teams.items())
            who = ", ".join(filter(None, (user.display, user.email)))
            yield f"{user.name} ({who}): {teams or 'in no team'}"


@record
class Backup(Result):
    status: Literal["saved", "restored"]
    path: str
    vaults: int

    def lines(self) -> Iterable[str]:
        yield f"{self.status.capitalize()} {counted(self.vaults, 'vault')} to {self.path}"
