"""Words of software work that mean the same, which a small embedding model does not know."""

import re

from carnet.storage.index.terms import query_terms, terms

_VERBS = """
create add make new open file log raise report submit book save register record write start set-up
search find look-for look-up see check list query locate
get show read fetch view see check list display pull-up download query graph print
send post tell notify announce inform let message write-to email publish share
update edit change modify rename set turn switch toggle enable disable assign
delete remove drop purge flush clear invalidate erase
close resolve finish complete mark
run start trigger kick-off launch rerun retry restart execute
deploy ship release push promote roll-out
restore recover roll-back undo revert reverse bring-back
merge land
"""
_NOUNS = """
issue ticket bug defect
pull-request merge-request pr mr patch
pipeline build job ci workflow
log output
deploy deployment release ship rollout roll-out
production prod live
database db postgres mysql table
backup snapshot dump
error exception crash stack-trace
incident outage downtime down degraded
alert page-the escalate wake
on-call duty pager
schedule rota roster
metric latency cpu throughput performance
slow sluggish latency
message chat
channel room
email mail
event meeting appointment
free available availability
time-off vacation holiday leave pto
documentation docs wiki article handbook
postmortem retrospective
invoice bill receipt
payment charge money
contact lead prospect
customer client
link url
dns cname domain hostname
flag toggle experiment
hotfix urgent emergency
onboard welcome new-hire
cancel cancellation unsubscribe
"""
_OPENING = re.compile(r"^(?:(?:please|(?:can|could|would|will) you|i (?:want|need) to|to)\W+)+")


def _groups(table: str) -> list[list[str]]:
    lines = table.strip().split("\n")
    return [[_padded(word.replace("-", " ")) for word in line.split()] for line in lines]


def _padded(text: str) -> str:
    return f" {' '.join(terms(text))} "


_VERB_GROUPS, _NOUN_GROUPS = _groups(_VERBS), _groups(_NOUNS)
_GROUPED = {word.strip() for group in _NOUN_GROUPS for word in group}


def topics(text: str) -> set[str]:
    """A text's keywords, with one name for all the synonyms of each."""
    words = _padded(text)
    named = {group[0] for group in _NOUN_GROUPS if any(word in words for word in group)}
    return named | set(query_terms(text)) - _GROUPED


def intents(text: str) -> set[str]:
    """What the verb that a text opens with may mean."""
    words = _padded(_OPENING.sub("", text[:100].lower()))
    return {group[0] for group in _VERB_GROUPS if words.startswith(tuple(group))}
