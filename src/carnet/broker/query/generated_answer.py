"""Asking a language model to answer a `query`, and checking the reply against its sources."""

import re
from dataclasses import replace
from typing import Any

from carnet.broker.query.evidence import (
    AvailableAction,
    Evidence,
    coerce,
    is_question,
    parameters_in,
)
from carnet.broker.query.results import (
    ANSWER_BYTES,
    ANSWER_BYTES_IN_PLAN,
    MAX_STEPS,
    Queried,
    Step,
)
from carnet.curator.language_model import (
    TEXT,
    ModelFailed,
    UnusableReply,
    array,
    ask,
    is_grounded,
    record,
)
from carnet.store.config import LanguageModelConfig
from carnet.text.plain import clip, one_line

_TASK = (
    "You answer a request from stored memories, or plan it with the listed actions. You cannot "
    'act. Reply {"answer": text, "citations": [memory ids], "steps": [{"capability", "action", '
    '"params": {}, "procedure": memory id or ""}]}. If the memories answer the request, answer '
    "briefly, cite them as [id], and give no steps. If it asks for something to be done, give the "
    "steps, in the order of a procedure if one fits. Leave out a parameter whose value you were "
    "not given. Mention a memory's flags. If nothing fits, leave everything empty."
)
_STEP = record(capability=TEXT, action=TEXT, params={"type": "object"}, procedure=TEXT)
_SCHEMA = record(answer=TEXT, citations=array(TEXT), steps=array(_STEP))
_CLOSEST_ACTIONS = 12
_MAX_ACTIONS = 24
_MAX_DROPPED = 20
_CITATION = re.compile(r" ?(?<!\w)\[((?=[a-z]*\d|[a-z]{12})[a-z0-9]{6,32})\]")


def generate_answer(model: LanguageModelConfig, evidence: Evidence, retrieved: Queried) -> Queried:
    """Ask a language model to answer or plan a request from the memories and actions found for it.

    If that fails, return `retrieved`, the result made without a model, with a note that says why.
    """
    if not evidence.memories and not evidence.offers:
        return retrieved
    check = _ReplyValidator(evidence)
    try:
        result = check.result(ask(model, _TASK, _prompt_data(evidence), _SCHEMA))
        result = replace(result, model=model.name or model.client, candidates=retrieved.candidates)
    except ModelFailed as error:
        note = f"The model {error}, so this comes from retrieval alone."
        result = replace(retrieved, notes=[note, *retrieved.notes[:2]])
    return replace(result, dropped=list(dict.fromkeys(check.dropped))[:_MAX_DROPPED])


def _prompt_data(evidence: Evidence) -> dict[str, Any]:
    named = [offer for memory in evidence.memories for offer in memory.names]
    closest = evidence.actions[:_CLOSEST_ACTIONS]
    offers = list({offer.label: offer for offer in [*closest, *named]}.values())
    return {
        "memories": [
            {"id": e.id, "type": e.type, "date": e.date, "flags": e.flags, "text": e.text}
            for e in (memory.entry for memory in evidence.memories)
        ],
        "actions": list(map(_described, offers[:_MAX_ACTIONS])),
        "request": evidence.request,
    }


def _described(offer: AvailableAction) -> dict[str, Any]:
    parameters = sorted(offer.action.parameters.values(), key=lambda p: not p.required)
    params = {}
    for p in parameters[:20]:
        facts = [p.type, "required" * p.required, "|".join(map(str, p.choices)), p.description]
        params[p.name] = clip(", ".join(filter(None, facts)), 160)
    return {
        "capability": offer.name,
        "action": offer.action.name,
        "description": clip(one_line(f"{offer.action.description} {offer.setting}"), 200),
        "params": params,
    }


class _ReplyValidator:
    def __init__(self, evidence: Evidence) -> None:
        self.dropped: list[str] = []
        self._evidence = evidence
        self._entries = {memory.entry.id: memory.entry for memory in evidence.memories}
        self._offers = {offer.label: offer for offer in evidence.offers}

    def result(self, reply: dict[str, Any]) -> Queried:
        text, listed, proposed = (reply.get(name) for name in ("answer", "citations", "steps"))
        if not isinstance(text, str | None) or not all(
            isinstance(value, list | None) for value in (listed, proposed)
        ):
            raise UnusableReply
        text = one_line(text or "")
        named = [*_CITATION.findall(text), *(str(id).strip("[]") for id in listed or [])]
        cited = [id for id in dict.fromkeys(named) if id and self._exists(id)]
        text = _CITATION.sub(lambda found: found[0] if found[1] in cited else "", text)
        steps = [step for item in proposed or [] if (step := self._step(item))]
        if steps[MAX_STEPS:]:
            self._drop("steps after", MAX_STEPS)
        sources = [self._entries[id].text for id in cited]
        if text and not (cited and is_grounded(text, [*sources, self._evidence.request], 0.3)):
            self._drop("unsupported answer", text)
            text = ""
        if not steps and (proposed or not text):
            raise UnusableReply("gave no answer or plan that the vault supports")

        text = clip(text, (ANSWER_BYTES_IN_PLAN if steps else ANSWER_BYTES) - 200)
        cited = list(dict.fromkeys([*cited, *(s.procedure for s in steps if s.procedure)]))
        # List the cited memories' flags here, since the model's answer may leave them out.
        flagged = [f"[{id}] {flag}" for id in cited for flag in self._entries[id].flags]
        notes = [f"Flagged: {', '.join(flagged)}."] * bool(flagged) + self._evidence.notes
        return Queried(
            status="plan" if steps else "answer",
            answer=text and " ".join([text, *(f"[{id}]" for id in cited if id not in text)]),
            citations=cited,
            steps=steps[:MAX_STEPS],
            notes=[clip(note, 200) for note in notes[:3]],
        )

    def _step(self, item: object) -> Step | None:
        if not isinstance(item, dict):
            self._drop("step", item)
            return None
        label = f"{item.get('capability')}.{item.get('action')}"
        if not (offer := self._offers.get(label)):
            self._drop("action", label)
            return None
        if is_question(self._evidence.request) and not offer.action.reads:
            raise UnusableReply("answered a question with a plan that changes something")
        params = parameters_in(self._evidence.request, offer.action)
        given = item.get("params") or {}
        for name, value in given.items() if isinstance(given, dict) else [("params", given)]:
            if name not in offer.action.parameters:
                self._drop("parameter", f"{label}.{name}")
            elif (checked := self._value(offer, name, value)) is not None:
                params[name] = checked
            elif value not in (None, ""):
                self._drop("value of", f"{label}.{name}")
        id = str(item.get("procedure") or "").strip("[]")
        if id and (id not in self._entries or self._entries[id].type != "procedure"):
            self._drop("procedure", id)
            id = ""
        return offer.step(params, id or None)

    def _value(self, offer: AvailableAction, name: str, value: object) -> Any:
        parameter = offer.action.parameters[name]
        value = coerce(parameter, value)
        known = " ".join([self._evidence.request, *(e.text for e in self._entries.values())])
        if parameter.choices:
            return value
        if parameter.place == "path":
            # A path parameter says which thing is acted on, so its value must not be made up.
            whole = rf"(?i)(?<!\w){re.escape(str(value))}(?!\w)"
            return value if re.search(whole, known) else None
        # Small models fill a gap with a placeholder, or with the parameter's own description.
        return value if not isinstance(value, str) or is_grounded(value, [known], 0.2) else None

    def _exists(self, id: str) -> bool:
        if id not in self._entries:
            self._drop("citation", id)
        return id in self._entries

    def _drop(self, kind: str, what: object) -> None:
        self.dropped.append(f"{kind} {clip(one_line(str(what)), 80)}")
