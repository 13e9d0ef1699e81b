"""The part of a store that says which vaults there are, and what may be done in each."""

from abc import ABC, abstractmethod
from typing import Literal

from carnet.errors import CarnetError
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory
from carnet.model.policy import Policy
from carnet.store.changes import Change
from carnet.store.config import Config, Home
from carnet.store.vault.files import Vault, mistakes_ignored
from carnet.text.plain import folded

Purpose = Literal["look", "invoke", "change"]
"""What a caller wants to do with a vault's capabilities."""


class VaultAccess(ABC):
    """Access checks and policies. A home has one user, who owns everything; a hub has many."""

    config: Config

    @abstractmethod
    def open_vault(self, name: str) -> Vault:
        """The vault of exactly this name, whether or not the settings list it yet."""

    @property
    @abstractmethod
    def default_vault(self) -> str:
        """The name of the vault that a write goes to when the caller names none."""

    @abstractmethod
    def writable(self, name: str) -> str:
        """Check that a vault exists and may be written to, and return its canonical name."""

    @abstractmethod
    def custodian(self, vault: str, purpose: Purpose = "look") -> Home:
        """The home that keeps the approvals and secrets of a vault's capabilities.

        Raises if the caller may not use the capabilities for this purpose.
        """

    @abstractmethod
    def is_own(self, handoff: Memory) -> bool:
        """Whether the calling user wrote this handoff."""

    @abstractmethod
    def may_administer(self, vault: str) -> bool:
        """Whether the calling user has an owner's rights in this vault."""

    @abstractmethod
    def check_destination(self, origin: str) -> None:
        """Raise if capabilities may not call this origin. Safe after the store is released."""

    @property
    def vaults(self) -> dict[str, Vault]:
        """The vaults that the settings list, by name, with the personal vault first."""
        return {name: self.open_vault(name) for name in self.config.vaults}

    def vault(self, name: str) -> Vault:
        """Find a vault by a name that a user typed, in any letter case."""
        if (found := folded(name)) not in self.vaults:
            raise CarnetError(
                "not_found",
                f"No vault is called {name[:40]!r}. There is: {', '.join(self.vaults)}.",
            )
        return self.vaults[found]

    def policy(self, vault: str) -> Policy:
        """A vault's memory policy, tightened by the user's own settings."""
        return self.vaults[vault].settings().policy(self.config.policy.tightened)

    def arrival_policy(self, vault: str) -> Policy | None:
        """The policy for files that others add to a shared vault. None for the personal vault."""
        if vault == PERSONAL:
            return None
        with mistakes_ignored():
            return self.policy(vault)
        # A mistake in the vault's settings must not switch the checks off.
        return self.config.policy

    def screen(self, change: Change, where: str = "file to be written") -> None:
        """Refuse a change that would add a secret or private text to its vault."""
        if change.text is not None:
            custodian = self.custodian(change.vault)
            self.vaults[change.vault].screen(change.path, change.text, where, custodian)
