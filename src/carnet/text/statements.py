"""Finding lasting statements in a user's messages, by their English wording."""

import re
from collections.abc import Callable

from carnet.text.prose import infer_type

Extractor = Callable[[str], list[tuple[str, str]]]
"""A function from a user's own words to the text and type of each memory to propose."""


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_SENTENCES = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)(?<!vs\.)\s+|\n")
_FILLER = _pattern(
    r"^(?:[-*•#] |\d+[.)] |(?:ok(?:ay)?|also|and|but|so|oh|please|btw|thanks|yes|important)"
    r"[,:]? |(?:make sure (?:to|you)|you (?:should|must)) (?=always|never))+"
)
_CORRECTION = _pattern(r"^(?:(?:no|nope|wrong)(?:[,:]| ?[-–—]) ?|actually,? |no (?=we ))+")
_MARKER = _pattern(
    r"^(?:(?:remember|(?:keep|bear) in mind|don't forget)(?: that|(?: this)?[:,]|(?= (?:i|we) ))"
    r"|remember to(?= always| never)|from now on|going forward|in (?:the )?future|next time"
    r"|(?:note )?for (?:the future|future reference|the record)|as a rule|decision:)[,:]? "
    r"|,? (?:from now on|going forward)(?=[.!]*$)"
)
_STANDING_RULE = _pattern(
    r"^(?:always (?!the\b)|never (?!mind|seen|heard|\w+[^e]ed\b)|(?:don't|do not) ever |prefer "
    r"|avoid |(?:whenever|every time) you |in (?:this|our) (?:repo|project|codebase)"
    r"|we (?:always|never|only|(?:don't |do not |no longer )?(?:use|support|allow|deploy|follow))\b"
    r"|(?:our|the) (?:convention|rule|policy|standard) is |(?:all|every) .{1,50} (?:must|needs?) "
    r"|(?:use|don't|do not) .* in (?:this|our) (?:repo|project|codebase))"
)
_DECISION = _pattern(
    r"^(?:(?:we|i|the team)(?:'ve| have)? (?:(?:decided|agreed) (?:to|on|that|against)|chose"
    r"|settled on)|we(?:'ve| have)? (?:switched|migrated) (?:to|from)|we(?:'re| are) going with"
    r"|let's standardi[sz]e on) "
)
_PERSONAL = _pattern(
    r"^(?:i(?: (?:always|usually|generally|really))? (?:prefer|hate|dislike|like (?!to\b))"
    r"|i(?:'d| would) rather|i (?:always|never) (?:want|use)|call me \w+\W*$"
    r"|my (?:name|time ?zone|editor|shell) is)"
)
_CONTRAST = _pattern(r"\b(?:is|are|uses?|runs?|returns?|lives?)\b.*(?:, not |, never |instead of)")
_TRANSIENT = _pattern(
    r"\?|:$|\b(?:for now|this time|today|tomorrow|right now|yet|maybe|not sure|i think|line \d"
    r"|option \w\b|(?:first|second|last|other|this|that) (?:one|version|option|approach)"
    r"|(?:this|that) (?:file|function|bug|test|error|line|task|pr)\b)"
)
# An opening pronoun, which makes a sentence meaningless outside its conversation.
_DANGLING = _pattern(r"^(?:it|that|this|they)\b|^(?:\S+ ){1,2}(?:it|that|this|them|those)\b")
_OF_PROJECT = _pattern(r"\b(?:we|our|here|repo|repository|project|codebase|service|module)\b")

# Objections and orders, which are too doubtful to propose the first time that they are said.
_OBJECTION = _pattern(
    r"^(?:(?:no|nope|wrong)(?:[,:.!]| ?[-–—]) (?!thank|(?:that|it)'s (?:all|fine|ok|it)|go ahead|i "
    r"|leave it|not (?:now|yet)|all good)|that(?:'s| is) (?:wrong|not (?:right|correct|how|what))"
    r"|(?:don't|do not) (?!worry|bother|know|care|forget)|stop \w+ing |you (?:should ?n.t|keep)"
    r"|you forgot|i (?:already )?(?:told you|said)\b|why did you |actually,? (?:we|use|it|the)\b"
    r"|(?:use|run) .{1,80}(?:, not |, never | instead of ))"
)
_ORDER = _pattern(
    r"^(?:(?:don't|do not) (?!worry|bother|know|care)|stop \w+ing |(?:only )?use (?!an? |this )"
    r"|(?:make sure|be sure|remember) to |run .{1,60} (?:before|after|with) |no \w+ (?:\w+ )?in )"
)
# Words in orders that recur but concern only the task at hand, such as "don't change anything".
_TASK_SPECIFIC = _pattern(r"\b(?:anything|any (?:code|changes|files)|else|just)\b")
_AGAIN = _pattern(r"^(?:(?:again|as i said|like i said|i (?:already )?told you)[,:]? (?:to )?)+")


def extract(user_text: str) -> list[tuple[str, str]]:
    """Return the text and type of each lasting statement in a user's own words."""
    sentences = _SENTENCES.split(user_text.replace("’", "'"))
    return [found for sentence in sentences if (found := _statement(sentence.strip()))]


def instructions_in(user_text: str) -> list[tuple[str, str]]:
    """Return the text and type of each lasting statement or plain order in a user's message.

    Unlike `extract`, this includes orders such as "use pnpm", which are rules only if repeated.
    """
    found = []
    for sentence in _SENTENCES.split(user_text.replace("’", "'")):
        sentence = _AGAIN.sub("", sentence.strip())
        text = _FILLER.sub("", _CORRECTION.sub("", _FILLER.sub("", sentence))).rstrip(".! ")
        is_order = _ORDER.match(text) and 2 < len(text.split()) < 40
        is_passing = _TRANSIENT.search(text) or _DANGLING.match(text) or _TASK_SPECIFIC.search(text)
        if stated := _statement(sentence):
            found.append(stated)
        elif is_order and not is_passing:
            found.append((f"{text[0].upper()}{text[1:]}.", "convention"))
    return found


def correction_in(user_text: str) -> str:
    """Return a message's first line if it tells the agent that it made a mistake, or else ""."""
    opening = _FILLER.sub("", user_text.replace("’", "'").strip()).partition("\n")[0]
    is_telling = len(opening.split()) > 2 and not _TASK_SPECIFIC.search(opening[:80])
    return opening if is_telling and _OBJECTION.match(opening) else ""


def is_personal(text: str, type: str) -> bool:
    """Whether a statement is a preference of the user's that holds in any project."""
    return type == "preference" and not text.startswith("Prefer ") and not names_project(text)


def names_project(text: str) -> bool:
    return bool(_OF_PROJECT.search(text))


def _statement(sentence: str) -> tuple[str, str] | None:
    if len(sentence) > 400 or _TRANSIENT.search(sentence):
        return None
    text, corrects = _CORRECTION.subn("", _FILLER.sub("", sentence))
    text, marked = _MARKER.subn("", _FILLER.sub("", text))
    text = _FILLER.sub("", text).rstrip(".! ")
    if len(text.split()) < (2 if marked else 3):
        return None
    if _DECISION.match(text):
        type = "decision"
    elif _PERSONAL.match(text):
        type = "preference"
    elif _STANDING_RULE.match(text):
        type = "convention"
    elif marked or ((corrects or text.lower().startswith("our ")) and _CONTRAST.search(text)):
        type = infer_type(text)
    else:
        return None
    if _DANGLING.match(re.sub(r"(?i)^in this |(?<=ed) that\b", "", text)):
        return None
    # A name such as pnpm or iOS keeps its spelling, so only a known opening gains a capital.
    if type != "fact" or re.match(r"(?:the|our|we|i|my|all|a|run|add|ask) ", text):
        text = text[0].upper() + text[1:]
    return f"{text}.", type
