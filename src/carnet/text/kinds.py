"""Inferring a memory's type from its wording."""

import re

_VERBS = (
    "run|use|keep|ask|write|put|name|follow|add|check|update|prefer|avoid|make sure|ensure|tell"
    "|commit|rebase|squash|format|pin|wrap|include|leave|answer|reply|respond|be|stop|skip|bump"
    "|open|sign|mention|explain|show|treat|pass|regenerate|verify|wait|remember to|indent|start"
)
_RULE = re.compile(
    r"\W*(?:(?:so|therefore|now|from now on|in future|please|rule|lesson)\W+)?"
    r"(?:(?:before|after|when|whenever|for|in|on|unless)\b[^.:]{3,100}?"
    rf"(?:, |(?<=ing) |(?= run ) ))?(?:never|always|do not|don.t|no \w+ in|only|{_VERBS})"
    r" (?!(?:is|are|was|were|has|have|of)\b|(?:\w+s|\w+ (?:is|are|was|were|has|have))\b(?<!ss)"
    r" (?:is|are|the|at|live|go)\b|\w+ (?:is|are|was|were)\b)",
    re.IGNORECASE,
)

# The first match wins, so the more particular wordings come first.
_SIGNS = [
    (
        "episode",
        r"\b(?:we|i) (?:tried|attempted|prototyped)\b|^tried\b|\bdead[- ]end\b|\bturned out\b"
        r"|\b(?:did not|didn't) (?:work|help)\b|\b(?:was|were|and) (?:reverted|abandoned)\b"
        r"|\b(?:outage|incident|post-?mortem)\b|\broot cause was\b",
    ),
    (
        "decision",
        r"\b(?:decided|chose|agreed (?:to|on|that)|settled on|opted|went with|switched to)\b"
        r"|^decision\b|(?:\binstead of|\brather than|, not)\b[^.]{0,120}\bbecause\b",
    ),
    (
        "procedure",
        r"^(?:how )?to \w+[^.]{0,120}[,:]|^\s*1[.)] [^\n]*\n\s*2[.)] |^(?:\w+ ){0,3}steps:|^steps\b"
        r"|\b(?:first|run)\b[^.]{0,160}\bthen\b",
    ),
    (
        "preference",
        r"\bprefer(?:s|red|ence)?\b|\bi(?:'d| would) rather\b|^my \w+ is\b|\b(?:ask|tell) me\b"
        r"|^i(?: am|'m| use| work)\b"
        r"|\b(?:i|user) (?:don't |do not |doesn't )?(?:likes?|wants?|hates?|dislikes?|loves?)\b",
    ),
    (
        "term",
        r"\b(?:stands for|is short for|is our (?:term|name|word) for|is defined as|refers to)\b"
        r"|^(?:an? |the )?[\"“][^\"”]{1,40}[\"”] (?:is|means)\b|^(?:\S+ ){1,3}means\b",
    ),
    (
        "person",
        r"^(?!(?:The|Our|Every|All) )(?-i:[A-Z][a-z]+ [A-Z][a-z]+),? (?:owns|leads|manages|reviews"
        r"|maintains|works|reports to|is (?:our|on call|responsible|in charge)|who)\b",
    ),
    (
        "convention",
        r"\b(?:always|never|must|should|do not|don't|avoid|convention)\b"
        r"|^(?:use|keep|name|write|put|follow|we use)\b",
    ),
]


def infer_type(text: str) -> str:
    opening = text[:600]
    kinds = (kind for kind, sign in _SIGNS if re.search(sign, opening, re.I))
    return next(kinds, "convention" if states_rule(opening) else "fact")


def states_rule(sentence: str) -> bool:
    """Whether a sentence tells its reader what to do."""
    return bool(_RULE.match(sentence))
