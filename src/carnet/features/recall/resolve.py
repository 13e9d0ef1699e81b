"""From what matched to what holds: corrections followed, and values of one key put in order."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from carnet.domain.memory import Memory
from carnet.features.projects.caller import Caller
from carnet.features.recall.earlier_wordings import Wordings
from carnet.features.recall.lineage import latest, valid_at
from carnet.storage.index.files import Visibility
from carnet.storage.index.search import Hit, cosine


@dataclass
class Finding:
    memory: Memory
    hit: Hit
    """What matched: this memory, or one that it stands in for."""
    flags: list[str] = field(default_factory=list)
    replaced: Memory | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.memory.vault, self.memory.id

    def cosine(self, other: "Finding") -> float | None:
        are_own = all(f.hit.memory.id == f.memory.id for f in (self, other))
        return cosine(self.hit.vector, other.hit.vector) if are_own else None


def follow_corrections(
    caller: Caller,
    hits: list[Hit],
    visibility: Visibility,
    wordings: Wordings,
    *,
    history: bool,
    as_of: datetime | None,
) -> list[Finding]:
    files = caller.store.files
    findings: dict[tuple[str, str], Finding] = {}
    own = {(hit.memory.vault, hit.memory.id): hit for hit in hits}
    for hit in hits:
        versions = (
            valid_at(files, wordings, hit.memory, as_of) if as_of else latest(files, hit.memory)
        )
        if history and not as_of:
            versions.append(hit.memory)
        for memory in filter(visibility.sees, versions):
            key = (memory.vault, memory.id)
            finding = findings.setdefault(key, Finding(memory, own.get(key, hit)))
            if hit.match.strength == "strong" and finding.hit.match.strength != "strong":
                finding.hit = replace(finding.hit, match=hit.match)
            if memory.id != hit.memory.id and not (history or as_of):
                finding.replaced = finding.replaced or hit.memory
    return list(findings.values())
