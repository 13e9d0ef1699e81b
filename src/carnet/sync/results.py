"""The results of the operations on vaults and syncing, and how each is printed."""

from collections.abc import Iterable

from carnet.model.layout import PERSONAL
from carnet.model.record import record
from carnet.model.results import MOST_REMARKS, Remark, Result, counted, tail
from carnet.text.plain import one_line


@record
class VaultStatus:
    name: str
    kind: str
    read_only: bool
    binding: bool
    path: str
    remote: str | None
    ahead: int
    behind: int
    last_success: str | None
    last_error: str | None
    received: int
    """How many files this sync brought in or changed."""
    deleted: int = 0
    """How many files this sync deleted because another machine had deleted them."""
    pushed: bool
    skipped: list[Remark]


@record
class Synced(Result):
    vaults: list[VaultStatus]

    def lines(self) -> Iterable[str]:
        for vault in self.vaults:
            options = {"read-only": vault.read_only, "rules accepted": vault.binding}
            traits = [vault.kind, *(name for name, chosen in options.items() if chosen)]
            name = vault.name if vault.name == PERSONAL else f"{vault.name} ({', '.join(traits)})"
            advice = f"no remote; set one with `{remote_command(vault.name)}`"
            yield f"{name}: {vault.remote or advice}"
            if not vault.remote:
                continue
            apart = vault.ahead or vault.behind or vault.last_error
            parts = [f"{vault.ahead} ahead, {vault.behind} behind" if apart else "in sync"]
            parts += [f"received {counted(vault.received, 'file')}"] if vault.received else []
            parts += (
                [f"{counted(vault.deleted, 'file')} deleted elsewhere"] if vault.deleted else []
            )
            parts += ["pushed"] if vault.pushed else []
            yield f"  {'; '.join(parts)}; last success {vault.last_success or 'never'}"
            if vault.deleted:
                yield "  `carnet list --state deleted` shows them, for `carnet restore`."
            if vault.last_error:
                yield f"  last error: {vault.last_error}"
            for skip in vault.skipped[:MOST_REMARKS]:
                yield f"Skipped {tail(one_line(skip.path), 70)}: {skip.reason}"


@record
class Joined(Result):
    ok: bool
    """Whether every vault was synced."""
    hub: str
    user: str
    token: str | None
    """The account token, if the account is new. Carnet does not store it."""
    vaults: list[VaultStatus]
    team: str | None = None
    """The team that the invitation is to, if there was one."""
    role: str | None = None
    invitation_unused: bool = False
    """Whether the user had the invitation's role already, so that someone else can still use it."""

    def lines(self) -> Iterable[str]:
        yield f"Joined {self.hub} as {self.user}."
        if self.invitation_unused:
            yield f"You are already in {self.team}, as {self.role}. The invitation is still unused."
        elif self.team:
            yield f"You are now in the team {self.team}, as {self.role}."
        yield from Synced(vaults=self.vaults).lines()
        if self.token:
            yield from token_lines(self.user, self.token)


def remote_command(vault: str) -> str:
    """Return the command line that sets a vault's remote and leaves its options unchanged."""
    which = "" if vault == PERSONAL else f" --vault {vault}"
    return f"carnet sync{which} --remote URL"


def token_lines(user: str, token: str) -> Iterable[str]:
    yield f"Account token of {user}: {token}"
    yield "It signs in to the hub and joins more machines. It is not shown again, so keep it"
    yield "in a password manager, away from agents."
