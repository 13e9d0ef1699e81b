"""The memories that a person's prompt calls for."""

import re
from collections.abc import Iterator

from carnet.features.deliver.at_command import at_error
from carnet.features.deliver.delivery import Bond, Cue
from carnet.features.projects.caller import Caller
from carnet.features.recall.answer import Query, recall
from carnet.storage.index.terms import query_terms, terms

_CHATTER = (
    "yes no ok okay sure thanks thank please continue go ahead on proceed do it done fix next"
)
_INJECTED = re.compile(
    r"<(task-notification|system-reminder|local-command-\w+|command-(?:name|message)|ide_\w+"
    r"|teammate-message|channel|subagent_notification|environment_context|hook_context"
    r"|bash-(?:input|stdout|stderr))\b.*?(?:</\1>|\Z)",
    re.DOTALL,
)
_MOST_RESULTS = 3


def typed_part(prompt: str) -> str:
    """Clients send notices of their own down the same way."""
    typed = _INJECTED.sub("", prompt).strip()
    return "" if re.match(r"/[\w:-]+(?:\s|$)", typed) else typed


def at_prompt(caller: Caller, typed: str) -> Iterator[Cue]:
    yield from at_error(caller, typed)
    if set(query_terms(typed[:1500])) - set(terms(_CHATTER)):
        asked = Query(query=typed[:1500], limit=_MOST_RESULTS, budget=20_000, catch_up=0.3)
        for entry in recall(caller, asked).results:
            if "weak" not in entry.flags:
                memory = caller.find(entry.id)
                yield Cue(memory, Bond.PROMPT, "it matches", memory.content.find(entry.text))
