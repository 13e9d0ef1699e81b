"""What an agent would be told."""

from carnet.domain.replies import render
from carnet.domain.views import Preview
from carnet.errors import CarnetError
from carnet.features.dashboard.writing import choices
from carnet.features.deliver.loaded import CLIENTS
from carnet.features.deliver.moments import foreseen
from carnet.features.projects.caller import Caller, mention
from carnet.features.projects.checkouts import in_checkout
from carnet.features.recall.answer import Query, recall


def preview(caller: Caller, query: str = "", moment: str = "", client: str = "") -> Preview:
    """`moment` says what the query is: a file, command, error or prompt. Without, a question."""
    caller, ranked, brought = in_checkout(caller), [], []
    if moment not in ("", "file", "command", "error", "prompt"):
        raise CarnetError("invalid", "The moment must be file, command, error or prompt.")
    if query and not moment:
        store, reply = caller.store, recall(caller, Query(query=query))
        hits = store.search.rank(query, caller.visibility(), store.embedder(), 10, past=False)
        scores = {h.memory.id: [h.match.meaning, h.match.keywords, h.match.score] for h in hits}
        ranked = [(entry, scores.get(entry.id, [])) for entry in reply.results]
        text = render(reply)
    else:
        at_moment = {moment: query} if query else {}
        given = foreseen(caller, None, client=client, shareable=False, **at_moment)
        text, brought = given.text, [(mention(caller.find(i)), why) for i, why in given.why.items()]
    return Preview(
        text=text,
        brought=brought,
        clients=list(CLIENTS),
        ranked=ranked,
        project=caller.project.folders[0] if caller.project else None,
        projects=choices(caller).projects,
    )
