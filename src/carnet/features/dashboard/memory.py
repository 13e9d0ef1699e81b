"""All about one memory."""

from dataclasses import replace

from carnet.domain.layout import kind_of, topic_of
from carnet.domain.memory import as_text, title_of
from carnet.domain.retention import review_date
from carnet.domain.text import MAX_TEXT_BYTES, clip
from carnet.domain.views import MemoryPage
from carnet.features.browse import linked
from carnet.features.dashboard.explore import project_choices
from carnet.features.lifecycle.forget import version_of
from carnet.features.projects.caller import Caller
from carnet.features.recall.lineage import history, latest
from carnet.features.recall.precedence import flagged

_MOST_CORRECTIONS = 12
_MOST_LINKS = 12


def memory_page(caller: Caller, id: str) -> MemoryPage:
    memory, files, vaults = caller.find(id), caller.store.files, caller.store.config.vaults
    project = memory.scope.project
    caller = replace(caller, project=caller.project_of(project) if project else None)
    newest = next(iter(latest(files, memory)), memory)
    entry, due = flagged(caller, memory), review_date(memory)
    text = clip(entry.text, MAX_TEXT_BYTES)
    return MemoryPage(
        memory=replace(entry, text=text),
        version=version_of(memory),
        state=memory.state,
        review=memory.text("review"),
        file=memory.path,
        project=project,
        topic=topic_of(memory.path, memory.id),
        machine=memory.machine,
        due=str(due.date()) if due else None,
        confirmations=[
            (as_text(check.get("by")), as_text(check.get("at")))
            for check in memory.entries("verified")[:10]
        ],
        sources=memory.sources[:20],
        watches=[as_text(file.get("path")) for file in memory.entries("watch")[:20]],
        own_title="" if memory.title == title_of(memory.content) else memory.title,
        is_whole=text == entry.text,
        is_writable=not vaults[memory.vault].read_only,
        is_memory=kind_of(memory.path) == "memory",
        corrections=list(map(caller.entry, [newest, *history(files, newest)[:_MOST_CORRECTIONS]])),
        links=list(map(caller.entry, linked(caller, memory)[:_MOST_LINKS])),
        projects=project_choices(caller),
        vaults=[name for name, vault in vaults.items() if not vault.read_only],
    )
