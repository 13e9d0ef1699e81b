"""The actions that a plan can name."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from carnet.domain.actions import Action, info_of
from carnet.domain.capability import read_capability
from carnet.domain.layout import PERSONAL
from carnet.domain.results import Candidate, Step
from carnet.domain.text import one_line
from carnet.errors import CarnetError
from carnet.features.query.matching import Target
from carnet.storage.consent import is_held
from carnet.storage.store import Store

_NAME_WEIGHT = 0.15
_OPTIONS_WEIGHT = 0.04
_READING_WEIGHT = 0.2
_LEAST_COMMON = 10
_NAME = r"`?[\w/-]+(?:\.[\w-]+)?`?"
_FORBIDDING = re.compile(
    r"\b(?:never|(?:do|must|should)(?: not|n['\u2019]t)|avoid|instead of|rather than|without)"
    r"(?: (?:ever|use|using|call|calling|run|running|invoke|invoking|the))* "
    rf"({_NAME}(?:(?:, {_NAME}){{0,20}},? n?or {_NAME})?)",
    re.IGNORECASE,
)
_MENTION = re.compile(r"(`?)(?:([\w/-]{1,110})\.)?([\w-]+)")


@dataclass(frozen=True)
class Offer:
    """One action of one capability."""

    name: str
    """The capability's, as `invoke` knows it."""
    setting: str
    """What the capability says of itself."""
    action: Action
    vault: str = PERSONAL

    @property
    def label(self) -> str:
        return f"{self.name}.{self.action.name}"

    @property
    def words(self) -> str:
        """The action's name, with spaces between its words."""
        return _spaced(self.action.name)

    def target(self, common: Collection[str]) -> Target:
        """`common` are parameters that say nothing of it, since most of its fellows have them."""
        action, name = self.action, self.words
        own = [p for p in action.parameters.values() if p.name not in common]
        about = one_line(action.description)
        names = _spaced(" ".join(p.name for p in own))[:200]
        said = (f"{p.description[:80]} {' '.join(map(str, p.choices[:8]))}" for p in own)
        summary = re.split(r"\n|\. ", action.description)[0][:120] or name
        return Target(
            f"{self.name}: {name}. {about[:300]} {names}",
            f"{summary}. {one_line(' '.join(said))[:400]} {self.setting}",
        )

    def prior(self, asks: bool) -> float:
        """Of many that fit, people mostly mean the API's main ones: short names, many options."""
        words, options = len(self.words.split()), len(self.action.parameters)
        kind = _READING_WEIGHT * (self.action.reads - 0.5) if asks else 0
        return (
            _OPTIONS_WEIGHT * math.log1p(options) - _NAME_WEIGHT * math.log(words / 2 or 1) + kind
        )

    def candidate(self) -> Candidate:
        return Candidate(capability=self.name, action=info_of(self.action))

    def step(self, params: dict[str, Any], procedure: str | None) -> Step:
        required = (name for name, p in self.action.parameters.items() if p.required)
        return Step(
            capability=self.name,
            action=self.action.name,
            params=params,
            missing=[name for name in required if name not in params],
            procedure=procedure,
        )


def offers_in(store: Store) -> list[Offer]:
    found = [
        Offer(name, "", action)
        for name, upstream in store.upstreams().items()
        for action in upstream.actions.values()
    ]
    for name, file in store.capabilities().items():
        if is_held(file):
            continue
        with suppress(CarnetError, OSError):
            read = read_capability(file.vault, file.path, store.vaults[file.vault].read(file.path))
            # Among many actions it tells none from another.
            is_small = len(read.actions) < _LEAST_COMMON
            setting = one_line(f"{read.title[:100]}. {read.prose[:200]}") * is_small
            found += [Offer(name, setting, action, file.vault) for action in read.actions.values()]
    return found


def targets_of(offers: list[Offer]) -> list[Target]:
    sizes = Counter(offer.name for offer in offers)
    takers = Counter((offer.name, name) for offer in offers for name in offer.action.parameters)
    common = defaultdict(set)
    for (capability, name), count in takers.items():
        if count >= max(_LEAST_COMMON, sizes[capability] / 10):
            common[capability].add(name)
    return [offer.target(common[offer.name]) for offer in offers]


def named_in(text: str, offers: list[Offer]) -> list[Offer]:
    """The actions that a text names, in its order, and not in order to forbid them."""
    return _mentioned(_FORBIDDING.sub(" ", text), offers)


def forbidden_in(text: str, offers: list[Offer]) -> set[str]:
    """Their labels."""
    names = " ".join(_FORBIDDING.findall(text))
    return {offer.label for offer in _mentioned(names, offers)} if names else set()


def _mentioned(text: str, offers: list[Offer]) -> list[Offer]:
    by_action = defaultdict(list)
    for offer in offers:
        by_action[offer.action.name.lower()].append(offer)
    words = set(re.findall(r"[\w/-]+", text.lower()))
    found: dict[str, Offer] = {}
    for tick, capability, name in _MENTION.findall(text):
        fitting = by_action.get(name.lower(), [])
        if capability:
            fitting = [offer for offer in fitting if offer.name == capability.lower()]
        elif not tick and _spaced(name) == name:
            # An action called `send` is not meant by every sentence that has the word.
            continue
        elif len(fitting) > 1:
            fitting = [offer for offer in fitting if offer.name in words]
        if len(fitting) == 1:
            found.setdefault(fitting[0].label, fitting[0])
    return list(found.values())


def _spaced(name: str) -> str:
    return re.sub(r"[_/-]|(?<=[a-z])(?=[A-Z])", " ", name)
