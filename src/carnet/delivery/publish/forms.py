"""Choosing the forms of rule file to write, so that each client gets every rule once."""

import re
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from carnet.clients.base import AGENTS_FORM, RuleForm
from carnet.clients.registry import all_clients, client_named
from carnet.delivery.client_files import CLIENTS, LoadedRules
from carnet.delivery.publish.files import all_forms, path_for
from carnet.errors import CarnetError
from carnet.projects.caller import Caller

_REMEDY = (
    f"Have the other instruction files include `@{AGENTS_FORM.place}`, which then serves all, "
    "or name fewer clients with --client."
)


class Forms:
    """Which clients load each form in one repository."""

    def __init__(self, caller: Caller, root: Path) -> None:
        self._root = root
        loaded = {name: LoadedRules(caller, name) for name in CLIENTS}
        self._readers = {
            form: {name for name in CLIENTS if loaded[name].loads_published(path_for(root, form))}
            for form in all_forms()
        }

    def readers(self, forms: Sequence[RuleForm]) -> list[str]:
        return [name for name in CLIENTS if self._loaded_by(name, forms)]

    def choose(self, named: Sequence[str], rule_files: Sequence[str]) -> list[RuleForm]:
        """The forms for the named clients, or else for those whose `rule_files` are in use."""
        wanted = [client_named(name.lower()).name for name in named]
        if not set(wanted) <= set(CLIENTS):
            raise CarnetError("invalid", f"The client must be one of {', '.join(CLIENTS)}.")
        wanted = wanted or [
            client.name
            for client in all_clients()
            if any(re.fullmatch(client.own_rule_files, path) for path in rule_files)
        ]
        if not wanted:
            return [AGENTS_FORM]
        own = [client_named(name).rule_form for name in wanted]
        candidates = [form for form in all_forms() if form in (*own, AGENTS_FORM)]
        options = [
            some
            for size in range(1, len(candidates) + 1)
            for some in combinations(candidates, size)
            if all(self._loaded_by(name, some) for name in wanted)
        ]
        # Of those that repeat the least, take the one that gives most clients their own form.
        best = min(
            options,
            key=lambda some: (len(self.repeats(some, wanted)), -sum(map(some.count, own))),
            default=tuple(dict.fromkeys(own)),
        )
        if repeats := self.repeats(best, wanted):
            raise CarnetError("invalid", f"{' '.join(repeats)} {_REMEDY}")
        return list(best)

    def repeats(self, forms: Sequence[RuleForm], clients: Sequence[str] = CLIENTS) -> list[str]:
        """A sentence for each of the clients that would load more than one of the forms."""
        places = {name: self._loaded_by(name, forms) for name in clients}
        return [
            f"{name} would get each rule twice, from {' and '.join(own)}."
            for name, own in places.items()
            if len(own) > 1
        ]

    def _loaded_by(self, client: str, forms: Sequence[RuleForm]) -> list[str]:
        # By path, since two forms are one file if one is a link to the other.
        loaded = (form for form in forms if client in self._readers[form])
        return list({path_for(self._root, form): form.place for form in loaded}.values())
