"""`query`: the evidence is gathered from the store, and a language model is asked without it."""

from collections.abc import Callable

from carnet.domain.results import Queried
from carnet.features.projects.caller import Caller
from carnet.features.query.evidence import gather
from carnet.features.query.planner import plan


def query(caller: Caller, request: str) -> Callable[[], Queried]:
    evidence, model = gather(caller, request), caller.store.config.language_model
    if not model:
        return lambda: plan(evidence)
    from carnet.features.query.generated_answer import generated

    return lambda: generated(model, evidence, plan(evidence))
