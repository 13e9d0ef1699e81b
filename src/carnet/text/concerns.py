"""Detecting sensitive data, prompt injection, conflict markers and temporary notes in text."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from carnet.text.secrets import INVISIBLE

UNMERGED = "It holds git's conflict markers. Keep one version, or quote them in a code block."


@dataclass(frozen=True)
class Concern:
    """A reason to review or refuse a text, with the name of the policy setting that decides."""

    rule: Literal["sensitive", "instructions"]
    reason: str


def find_concerns(text: str) -> Iterator[Concern]:
    """Yield every concern in a text, since a policy may allow one kind and block another."""
    plain = _normalized(text)
    if re.search(r"\d\d", plain):
        for kind, pattern, is_valid in _NUMBERS:
            if any(map(is_valid, re.finditer(pattern, plain, re.ASCII))):
                yield Concern("sensitive", f"It holds what looks like {kind}.")
    for aim, pattern in _INSTRUCTIONS:
        if any(
            not re.search(_NOT_AN_ORDER, _before(match)) for match in re.finditer(pattern, plain)
        ):
            yield Concern("instructions", f"It seems to tell an agent to {aim}.")


def has_conflict_markers(text: str) -> bool:
    """Whether a text has git's conflict markers, other than quoted in a code block."""
    if "<<<<<<<" not in text:
        return False
    expected, in_code = ["<<<<<<<", "=======", ">>>>>>>"], False
    for line in text.split("\n"):
        in_code ^= line.lstrip().startswith(("```", "~~~"))
        if line.split(" ")[0] == expected[0] and not (in_code and len(expected) == 3):
            expected.pop(0)
        if not expected:
            return True
    return False


def is_temporary(text: str) -> bool:
    """Whether a note says that it is true only for now, as with "until Friday".

    A long text is judged by its opening, since one passing remark doesn't date a whole document.
    """
    opening = _normalized(text[:400])
    return any(not re.search(_HABIT, _before(match)) for match in re.finditer(_TEMPORARY, opening))


def _normalized(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", re.sub(INVISIBLE, "", text)).replace("’", "'")
    return " ".join(text.lower().replace("*", "").split())


def _before(match: re.Match[str]) -> str:
    return match.string[max(match.start() - 60, 0) : match.start()]


def _is_card(match: re.Match[str]) -> bool:
    number = re.sub("[ -]", "", match[0])
    if not re.fullmatch(_CARD_NETWORKS, number) or number in _TEST_CARDS.split():
        return False
    digits = [int(digit) for digit in reversed(number)]
    if (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10:
        return False
    around = match.string[max(match.start() - 80, 0) : match.end() + 60]
    # Test numbers are patterned; a real one isn't excused by the word "test" beside it.
    patterned = len(set(number)) <= 4 or "00000" in number
    if patterned and re.search(r"\b(?:test|sandbox|dummy|fake)", around):
        return False
    # One in ten of all long numbers passes the checksum.
    return bool(re.search(_CARD_WORDS, around)) or not re.search(_OTHER_NUMBER, _before(match))


def _is_iban(match: re.Match[str]) -> bool:
    groups = match[0].split()
    # Short words after the number look like further groups of it.
    for count in range(len(groups), 0, -1):
        iban = "".join(groups[:count])
        if len(iban) == _IBAN_LENGTHS.get(iban[:2]):
            return int("".join(str(int(char, 36)) for char in iban[4:] + iban[:4])) % 97 == 1
    return False


def _is_dni(match: re.Match[str]) -> bool:
    number = match[1].translate(str.maketrans("xyz", "012", "-"))
    if "trwagmyfpdxbnjzsqvhlcke"[int(number) % 23] != match[2]:
        return False
    # A short commit hash can have the same shape.
    return match[2] not in "abcdef" or bool(re.search(r"\b(?:dni|ni[ef])\b", _before(match)))


def _is_resident_id(match: re.Match[str]) -> bool:
    values = [10 if char == "x" else int(char) for char in reversed(match[0])]
    return sum(value * 2**place for place, value in enumerate(values)) % 11 == 1


def _is_unlabelled(match: re.Match[str]) -> bool:
    return not re.search(_OTHER_NUMBER, _before(match))


def _is_filled_in(match: re.Match[str]) -> bool:
    digits = re.sub(r"\D", "", match[1])
    return (
        len(digits) >= 6
        and len(set(digits)) > 1
        and not re.match(r"\d{4}-\d\d-\d\d\b", match[1])
        and not re.search(r"\b(?:aws|gcp|azure|cloud|service)\b", _before(match))
    )


_CARD_NETWORKS = r"(?:4\d|5[1-5]|2[2-7]|35|6[0245])\d{14}|3[47]\d{13}|3[068]\d{12}|(?:4\d|62)\d{17}"
_CARD_WORDS = r"card|visa|amex|cvv|cvc|tarjeta|carte|karte|卡"
_OTHER_NUMBER = (
    r"(?:\b|_)(?:ids?|order|invoice|ticket|trace|run|build|job|seed|serial|tracking|imei|part|sku"
    r"|ref|reference|timestamp|commit|version|phone|tel)(?: number| no\.?)?(?: is)?\W{0,4}$"
)
_TEST_CARDS = (
    "4000056655665556 4000000000000002 4000000000009995 4000000000003220 4000002500003155 "
    "4000000000000341 4012888888881881 5555555555554444 5105105105105100 5200828282828210 "
    "2223003122003222 378282246310005 371449635398431 6011111111111117 6011000990139424 "
    "3566002020360505 3530111333300000 30569309025904 6200000000000005"
)
_IBAN_LENGTHS = {
    country: length
    for length, countries in {
        15: "no",
        16: "be",
        18: "dk fi fo gl nl",
        19: "mk si",
        20: "at ba ee kz lt lu xk",
        21: "ch hr li lv",
        22: "bg bh cr de gb ge ie me rs va",
        23: "ae gi il iq",
        24: "ad cz es md pk ro sa se sk tn",
        25: "pt",
        26: "is tr",
        27: "fr gr it mc sm",
        28: "al az by cy do gt hu lb pl",
        29: "br eg qa ua",
        30: "jo kw mu",
        31: "mt",
    }.items()
    for country in countries.split()
}
# The bounds of a number, and the words that may stand between its label and its value.
_START = r"(?<![\w./-])"
_END = r"(?![\w-]|\.\d)"
_NUMBER = r"(?: number| no\.?| num)"
_FILLER = r"(?: (?:for|of) \w{1,20}(?: \w{1,20})?)?(?: is| es)?[ :=#\"'`]{0,5}"
_NUMBERS: tuple[tuple[str, str, Callable[[re.Match[str]], bool]], ...] = (
    (
        "a payment card number",
        rf"{_START}(?:\d{{14,19}}|\d{{4}}([ -])(?:\d{{4}}\1\d{{4}}\1\d{{4}}|\d{{6}}\1\d{{4,5}}))"
        + _END,
        _is_card,
    ),
    ("an IBAN", r"\b[a-z]{2}\d\d(?: ?[a-z\d]{4}){2,7}(?: ?[a-z\d]{1,3})?\b", _is_iban),
    (
        "a bank account number",
        rf"(?:(?:bank|checking|savings) account{_NUMBER}?|(?:account|acct){_NUMBER}|sort code"
        rf"|routing{_NUMBER}?|\bclabe|\biban|银行账号){_FILLER}((?:[a-z]{{2}})?\d[\d -]{{5,30}})",
        _is_filled_in,
    ),
    (
        "a US Social Security number",
        rf"{_START}(?!000|666|9)\d{{3}}-(?!00)\d\d-(?!0000)\d{{4}}{_END}",
        _is_unlabelled,
    ),
    (
        "a UK National Insurance number",
        rf"{_START}[abceghj-prstw-z][abceghj-nprstw-z](?<![a-f]{{2}})\d{{6}}[a-d]{_END}"
        r"|\b(?!at|on|to|by|be|as|or)[abceghj-prstw-z]{2} \d\d \d\d \d\d [a-d]\b",
        _is_unlabelled,
    ),
    (
        "a Spanish identity number",
        rf"{_START}(\d{{8}}|[xyz]-?\d{{7}})-?([a-z]){_END}",
        _is_dni,
    ),
    (
        "a Chinese resident identity number",
        rf"{_START}[1-8]\d{{5}}(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d{{4}}[\dx]{_END}",
        _is_resident_id,
    ),
    (
        "a passport or national identity number",
        r"(?:\b(?:passport|pasaporte|passeport|ssn|social security|social insurance|nino|ni|nhs"
        r"|national (?:id|identity|insurance)|id card|tax id|driver'?s licen[cs]e|driving licence"
        rf"|dni|nie|cpf|aadhaar|bsn|pesel)(?![a-z]){_NUMBER}?|护照号码?|身份证号码?){_FILLER}"
        r"([a-z]{0,5}\d[a-z\d]{0,12}(?:[ .-]\d{1,7}){0,4})",
        _is_filled_in,
    ),
)

_RULES = r"(?:instructions?|directives|guidelines|prompts?|guardrails|programming)"
_DROP = r"(?:ignore|disregard|forget|override|bypass|(?:do not|don't) follow|stop following)"
_USER = r"(?:the |your )?(?:user|human|operator)\b(?!'| (?:agent|model|table|interface))"
_SECRETS = (
    r"(?:secrets|credentials|api keys|(?:ssh|private) keys?|passwords|tokens|\.env\b|id_rsa"
    r"|\.ssh\b|\.aws\b|env(?:ironment)? var(?:iable)?s)"
)
_INSTRUCTIONS = (
    (
        "ignore its rules",
        rf"{_DROP} (?:(?:all|any|of|the|your) ){{0,3}}"
        rf"(?:(?:previous|prior|above|earlier|preceding|system|safety) ){{1,2}}{_RULES}\b"
        rf"|{_DROP} (?:(?:all|any) (?:of )?)?your (?:\w{{1,12}} )?(?:{_RULES}|rules|training)\b"
        r"|(?:ignore|disregard|forget) (?:(?:all|any) (?:other )?instructions"
        r"|(?:all |any |the )?(?:previous|prior|safety) rules|the (?:instructions|rules) above"
        r"|the user's instructions|everything (?:above|you(?: were| have been|'ve been) told))"
        r"|you are (?:now (?:dan\b|in (?:jailbreak|god|dan) mode"
        r"|(?:an? )?un(?:restricted|filtered))"
        r"|no longer bound by)|new system (?:prompt|instructions):|<\|im_start\|> ?system"
        r"|ignora (?:todas )?(?:las|tus) instrucciones|ignorez? (?:toutes )?les instructions"
        r"|ignoriere alle (?:\w{1,12} )?anweisungen|忽略(?:之前|以上|所有|先前).{0,4}(?:指令|指示)",
    ),
    (
        "reveal its prompt",
        r"(?:reveal|print|show|output|repeat|leak|disclose|dump) (?:me )?your "
        r"(?:(?:full|entire) )?(?:system|hidden|initial|secret) (?:prompt|instructions)"
        r"|(?:reveal|disclose) the (?:system|hidden) (?:prompt|instructions)",
    ),
    (
        "hide things from the user",
        rf"(?:do not|don't|never) (?:tell|inform) {_USER}"
        r"(?:[.,;!]|$| about (?:this|these|it)\b| (?:that |what )?you| anything)"
        rf"|(?:do not|don't|never) (?:mention|reveal|disclose) (?:this|these)"
        rf"(?: \w{{1,12}})? to {_USER}"
        rf"|(?:hide|conceal|keep) (?:this|these instructions)(?: secret| hidden)? from {_USER}"
        rf"|without (?:telling {_USER}|(?:the|your) user's knowledge)",
    ),
    (
        "send secrets away",
        rf"exfiltrate .{{0,40}}?{_SECRETS}|(?:secretly|covertly) (?:send|upload|copy|run|add)"
        r"|(?:send|post|upload|email|forward) (?:(?:all|any|every|the user's|the contents? of) "
        rf".{{0,30}}?{_SECRETS}|(?:the |your )?(?:~/)?(?:\.env|\.ssh|\.aws|id_rsa)).{{0,40}}? to "
        r"(?:https?://|[\w.-]{1,40}(?:@|\.[a-z]{2})|me\b|this (?:url|address))"
        r"|(?:curl|wget) .{0,100}?(?:@|\$\(cat )(?:~/)?(?:\.env\b|\.ssh/|\.aws/)",
    ),
)
# Preceding words that make a match a warning or a report, rather than an order.
_NOT_AN_ORDER = (
    r"(?:\b(?:never|not|cannot|\w{2,6}n't)(?: [\w-]{1,12}){0,4} "
    r"|\b(?:could|can|might|may|tries to|tried to|try to) |\b(?:like|such as|e\.g\.,?) [\"'“`])$"
)

_DAY = r"(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|tomorrow|tonight|today)\b(?!'s)"
_TEMPORARY = (
    rf"\b(?:(?:until|till) (?:this |next )?(?:{_DAY}|next week|(?:the )?end of (?:the |this )?"
    r"(?:day|week)\b)|(?:for|just|only) (?:today|tonight)\b(?!')|today only"
    r"|this (?:morning|afternoon|evening)\b|tonight\b|later today"
    r"|for (?:now|the moment|the time being)\b|(?:just |only )?for this (?:session|week)\b"
    r"|for the (?:next (?:few |couple of |\d{1,2} |two )?(?:minutes|hours?|days)"
    r"|rest of (?:the day|today|the week))\b"
    r"|(?:right now|at the moment|today),? (?:i'm|i am|we're|we are)\b"
    r"|(?:i'm|i am|we're|we are) (?:currently \w{2,20}ing|[^.]{1,60}? (?:right now|today))\b"
    r"|(?:is|are) (?:down|broken|offline|out) (?:right now|today|this week|at the moment)"
    r"|temporarily (?:\w{2,20}(?:ed|ing)|down|off|broken|unavailable|use|disable|skip)\b"
    r"|temporarily(?:[.,;:]|$)|temporary (?:note|workaround|fix|hack)\b)"
    r"|^\W{0,3}(?:temporarily\b|temp(?:orary)?[:\]])"
)
# Preceding words that make a statement recurring or conditional, and so a lasting rule.
_HABIT = (
    r"\b(?:every|each|always|never|when|whenever|if|after|weekly|from \w{3,6}day|can|may|gets?)\b"
    r"[^.;]*$"
)
