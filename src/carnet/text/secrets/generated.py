"""Finding keys and tokens that no rule knows, by their randomness and the words beside them.

A random mix of both cases is a secret unless something says that it is public. Commit hashes,
digests and ids look just like hexadecimal keys, so for those the nearest keyword decides.

A handwritten token is modelled as a sequence of words, numbers and separators, with each word
scored by letter-pair frequencies. A generated token has every character equally likely.
"""

import math
import re
import string
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from carnet.text.secrets.values import RunFinder, compiled, decoded, has, is_chosen

# Letter-pair costs in bits, one hexadecimal digit each: for the row's letter to be followed by
# the word's end, or by each of a to z. From benchmarks/fit_letter_pairs.py.
_ROWS = (
    "f45344455487545548434565788",  # start
    "59445975a5b6343d5b343667769",  # a
    "33656388945926846a446499a58",  # b
    "4396738945d4478289563589a7b",  # c
    "14776278939a69759b65758a97c",  # d
    "2584365698a955386733496758a",  # e
    "3486643792ac4973794554a9a6b",  # f
    "1598828654dd56569d458599d98",  # g
    "3388729a93c867739c5755c9c7a",  # h
    "65645555d9b844246a543b5d7e5",  # i
    "339792999495999359757299969",  # j
    "2588728683b84a5679636785b69",  # k
    "33875279a3b939837e85567ac4b",  # l
    "43587299a3d765843d9565aad8d",  # m
    "34844463849778657a843669b8b",  # n
    "5664477696a644254c355455899",  # o
    "3398738864d839944a3545a8a5d",  # p
    "479969897999696877659096899",  # q
    "33865276a3c765647e544678b6e",  # r
    "25a5838954b7678559943497a6c",  # s
    "3486727943ea67847d445598959",  # t
    "65456466b5da34274d3339ab9bb",  # u
    "4287a18993bbb8859b98898899a",  # v
    "3388638a43bb69449b4479978bb",  # w
    "3454535b63bb66873b863888568",  # x
    "17767578a5cc65564c744a76987",  # y
    "338a617aa3aa77748aa868aaa55",  # z
)
_LETTERS = " " + string.ascii_lowercase
_PAIR_BITS = {
    (first, second): int(cost, 16)
    for first, row in zip(_LETTERS, _ROWS, strict=True)
    for second, cost in zip(_LETTERS, row, strict=True)
}
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+|.", re.DOTALL)
_SEPARATORS = "-_./ "
_DIGIT_BITS = math.log2(10)
_LETTER_BITS = math.log2(26)
_SHORTEST_KEY = 16
_LONGEST_JUDGED = 200

# Most names and paths have none of these shapes.
_CANDIDATES = RunFinder(
    r"[\w+/~.-]",
    _SHORTEST_KEY,
    {"0": "[0-9]", "a": "[a-z]", "A": "[A-Z]"},
    f"0a 0A AAa AaA AaaA {'A' * 16}",
)
_UUID = r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"
_HEXADECIMAL = rf"(?i)(?:^|[/_.-]|0x)(?P<digits>{_UUID}|[\da-f]{{16,}}+)(?:-\w{{1,5}})?$"
_FILLER = (
    r"(?i)xxxx|example|0123456|1234567|abcdefg|a1b2c3|1a2b3c|abc123|deadbeef|([^A])\1{6}|\.\.\."
    r"|^(?:\w{1,6}[/._]){4,}\w{0,6}$"
)
_PATH = r"^[~.]{0,2}/[\w.-]*[a-z]{3}[\w.-]*/|(?:^|/)[a-z_.-]{4,}/|[a-z]\.[a-z]{2,5}/"
_FILE = r"\.[a-z][a-z\d]{1,4}$"
# Ids that name their kind, and ULIDs.
_ID = (
    r"^(?:(?:srv)?toolu|tooluse|call|msg|req|resp|chatcmpl|cmpl|run|thread|asst|file|batch|ses|wf"
    r"|session|org|proj|prj|team|user|usr|acct|cus|sub|price|prod|plan|pi|pm|ch|in|evt|txn|cs|dpl"
    r"|pk|id|[A-Z]{1,6}(?=_[kl]\w{2}O))[_-]|^(?:app|tbl|rec|fld|viw)\w{14}$|^UC[\w-]{22}$"
    r"|^01[\dA-HJKMNP-TV-Z]{24}$"
)
# Public keys and addresses, integrity hashes, and the first bytes of images and certificates.
_PUBLIC = (
    r"^(?:pk_(?:live|test)_|phc_|pub[_-]|sha\d{1,3}-|AAAA[BCE]\dN|AAAAE2V|age1|pk\.|iVBOR|R0lGOD"
    r"|/9j/|MI[IG]|MFkw|MCow|Qm\w{44}$|baf[ky]|0x\w{40}$)"
)
_PUBLIC_LEAD = r"(?:base64,|\bh1:|\barn:.*|(?i:sha-?\d+|md5):|[@#$%\\]|\$\w{1,10}\$\S*)$"
_SECRET_ADDRESS = (
    r"(?i)hooks?[./]|/bot\d|infura|alchemy|hc-ping|[/_-](?:token|secret|key|reset|magic)/"
)
_SECRET_PARAMETER = r"(?i)(?:key|token|secret|sig|signature|auth|code|appid|pass|pwd|session|sid)=$"
_PUBLIC_PARAMETER = r"(?i)id=|list|state|utm|page|data|hl=|^(?:q|v|d|s|ved|ei|gs_\w+|_ga|_gl)="

_SECRET_WORD = (
    r"(?!mon|hot|pub|tur)[a-z]*(?:key|token)s?|\w*secrets?|salt|pepper|seed|sk|pat|psk|iv|t?otp"
    r"|\w*pass(?:word|wd|phrase)s?|pwd?|creds|credentials?|auth(?:orization|enticat\w+)?|bearer"
    r"|login|rotated|dsn|cookies?|hmac|signing|(?:en|de)crypt\w*|licen[cs]e|rand|\w*sessid|j?sessionid"
)
_PUBLIC_WORD = (
    r"[gu]?u?ids?|ulid|cuid|oid|sid|identifiers?|hash(?:e[sd])?|sha(?:\d+|s|\d*sum)?|md5\w*"
    r"|blake\w*|xxh\w*|crc|digests?|checksums?|integrity|etag|(?:finger|thumb)prints?|commit\w*"
    r"|git|checkout|rev(?:ision|ert\w*)?s?|cherry|merged?|branch|ref|head|blob|tree|version"
    r"|trace\w*|span|nonce|cursor|pub(?:lic|lishable|key\d*)?|cert(?:ificate)?|address"
    r"|tenant|verification|challenge"
)
# Nouns for things with ids. They are weaker evidence than `_PUBLIC_WORD`, as they have keys too.
_THING = (
    r"user|account|channel|database|table|voice|project|workspace|page|session|request|zone|gist"
    r"|subscription|container|image|conversation|resume|transaction|tx|slug|folder|document|doc"
    r"|sheet|file|run|job|task|event|message|thread|video|playlist|record|build|model|(?:re)?source"
)
# Kinds of key and token that grant no access.
_HARMLESS_KEY = (
    r"\b(?:pub|public|publishable|site|cache|idempotency|primary|foreign|partition|sort|row|object"
    r"|gpg|pgp|host|page|next|continuation|sync|recv|kms|dedupe?|lookup|unique|li)"
    r" (?:key|token)s?\b"
)
_WORD = r"[A-Z]?[a-z]++\d*+|[A-Z]++\d*+(?![a-z])"
_INTRODUCED = r"(?:[:=>|)→–—-]|\b(?:is|was|to|now|use|with)|\n)[\s\"'`*]*$"
_WORDS_BEFORE = 12
_WORDS_AFTER = 5
_CONTEXT_CHARS = 160
# The evidence that is needed, in bits, beside a word such as "key" and with no such word.
_LIKELY, _CERTAIN = 10, 18


def randomness(token: str) -> float:
    """Return the evidence, in bits, that a token is random, ignoring any readable prefix.

    Words and identifiers score under 10. A generated key gains about 2 for each character.
    """
    return _randomness(token[-_LONGEST_JUDGED:])


@lru_cache(maxsize=4096)
def _randomness(token: str) -> float:
    has_both_cases = token not in (token.lower(), token.upper())
    drawn_bits = math.log2(62 if has_both_cases else 36)
    best, evidence, length = 0.0, 0.0, 0
    for piece, written_bits in reversed(list(_pieces(token))):
        evidence += written_bits - len(piece) * drawn_bits
        length += len(piece)
        if length >= min(len(token), _SHORTEST_KEY):
            best = max(best, evidence)
    return best


def guessing_bits(value: str) -> float:
    """A cautious estimate of the work to guess a value, for someone who tries words first."""
    if re.fullmatch(r"[\da-fA-F-]{16,}", value) and len(set(value)) > 8:
        bits = len(value.replace("-", "")) * _DIGIT_BITS
    else:
        bits = sum(_guessing_bits(piece, written) for piece, written in _pieces(value))
    # Discount repetition, which makes a value no harder to guess.
    triples = {value[start : start + 3] for start in range(len(value))}
    return bits * len(triples) / max(len(value), 1)


def _guessing_bits(piece: str, written_bits: float) -> float:
    if piece.isdigit():
        return 7 if re.fullmatch(r"(?:19|20)\d\d|0?123\d*", piece) else len(piece) * _DIGIT_BITS
    is_gibberish = piece.isalpha() and written_bits > (len(piece) + 1) * 5.5
    return len(piece) * (4 if is_gibberish else 2)


def _pieces(token: str) -> Iterator[tuple[str, float]]:
    """Yield each word, number and symbol in a token, with its cost in bits if handwritten."""
    for piece in _PIECE.findall(token):
        if piece.isascii() and piece.isalpha():
            spelled = sum(map(_PAIR_BITS.__getitem__, pairwise(f" {piece.lower()} ")))
            # An acronym need not be pronounceable.
            is_short = len(piece) <= 4 and not piece.istitle()
            yield piece, 2 + (min(spelled, len(piece) * _LETTER_BITS + 4) if is_short else spelled)
        elif piece.isdigit():
            yield piece, 4 + len(piece) * _DIGIT_BITS
        else:
            yield piece, 1 if piece in _SEPARATORS else 6


class _Label(NamedTuple):
    """Whether the nearest keyword marks a token secret or public, and its distance in words."""

    is_secret: bool = False
    is_public: bool = False
    distance: int = 0


def generated_secrets(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each generated key or token in a text."""
    data_end = -_CONTEXT_CHARS
    for start, end in _CANDIDATES.runs(text):
        token = text[start:end].rstrip(".")
        if len(token) <= 40 and text.endswith("...", 0, end):
            continue
        end = start + len(token)
        end += 2 if text.startswith("==", end) else text.startswith("=", end)
        # Skip the later lines of a certificate or other wrapped base64 whose first is no secret.
        is_continued = start - data_end < 20 and has(r"^\r?\n *$", text[data_end:start])
        if not is_continued and _is_secret(text, start, end):
            account = compiled(r"[a-z]{3,}/").match(token)
            yield start + (account.end() if account else 0), end
        elif len(token) in (64, 70, 76) and has(r"^(?=.*[G-Z])[A-Za-z\d+/]+$", token):
            data_end = end


def _is_secret(text: str, start: int, end: int) -> bool:
    token = text[start:end]
    hexadecimal = compiled(_HEXADECIMAL).search(token) if len(token) < 300 else None
    # A key in two parts, of which the second is hexadecimal.
    if has(r"^(?:[A-Z]{2,6}-[\da-f]{16,}-|(?=\w*[G-Z])\w{14,}\.)[\da-f]{32,}$", token):
        return True
    evidence = randomness(token.rstrip("="))
    # A URL's host and folders say nothing of whether its last part is a placeholder.
    own = token.rstrip("/").rpartition("/")[2] if token.startswith("//") else token
    if (evidence < _LIKELY and not hexadecimal) or has(_FILLER, own[:300]):
        return False
    before = text[max(start - _CONTEXT_CHARS, 0) : start]
    after = text[end : end + _CONTEXT_CHARS].partition("\n")[0]
    # The text attached to the token's front, such as the rest of a URL.
    joined = "" if before[-1:].isspace() else "".join(before.rsplit(maxsplit=1)[-1:])
    if has(r"://[^\"'`<>]*$", joined + token[:2]) or has(r"[?&][\w.-]+=$", joined):
        return _is_secret_in_url(joined, token, after)
    if has(_PUBLIC_LEAD, joined) or has(_PUBLIC, token) or _is_path(token):
        return False
    label = _label(before + token[: hexadecimal.start()] if hexadecimal else before, after)
    is_named = label.is_secret and (label.distance <= 2 or has(_INTRODUCED, before))
    if has(_ID, token) and not (is_named or "secret" in token):
        return False
    if hexadecimal:
        # A variable that is set to an id or a commit nearly always says so in its name.
        is_set = has(r"\b[A-Z]+_[A-Z_]+=[\"']?$", before) and not label.is_public
        return _is_hexadecimal_key(hexadecimal, label, is_named or is_set, after)
    if token in (token.lower(), token.upper()):
        is_long = evidence >= _CERTAIN and has(
            r"^(?=.*\d)(?:\w{2,8}_|[A-Z]{2,6}-)?[A-Za-z\d]{26,}$", token
        )
        return (is_named and _has_long_run(token)) or (is_long and not label.is_public)
    if label.is_secret:
        return evidence >= _CERTAIN or _has_long_run(token)
    if label.is_public and label.distance <= 3:
        return False
    if plain := decoded(token):
        is_login = is_chosen(plain.rpartition(":")[2]) and not has(r'[{"/]', plain)
        return is_login or has(r'(?i)private.key|"(?:s|secret|token|password)":', plain)
    # Long base64 with no keyword nearby is data, such as an image.
    return evidence >= _CERTAIN and len(token) <= 256


def _is_hexadecimal_key(found: re.Match[str], label: _Label, is_named: bool, after: str) -> bool:
    digits = found["digits"]
    if not has("[A-Fa-f]", digits) or len(set(digits)) < 8:
        return False
    prefix = found.string[: found.start("digits")]
    is_issued = has(r"^(?!main|master|dev|test|pr|ci|tmp)[a-z]{2,6}[_-]$", prefix)
    if "-" in digits or len(digits) < 32 or (len(digits) == 40 and not is_issued):
        # Most UUIDs are ids, and most strings of 40 digits name a commit. In capitals, a GPG key.
        return is_named and not (digits.isupper() and len(digits) in (16, 40))
    is_bare = len(digits) <= 64 and (is_issued or not prefix)
    # sha256sum and its like put a file's name after the digest.
    return label.is_secret or (is_bare and not label.is_public and not has("^ (?:[ *]|->)", after))


def _is_secret_in_url(joined: str, token: str, after: str) -> bool:
    """Whether a random part of a URL is a secret. Most such parts are the ids of documents."""
    if joined.endswith("="):
        name = compiled(r"[\w.-]*=$").findall(joined[-40:])[0]
        is_public = _label(name, "").is_public or has(r"badge|\.svg\?", joined)
        is_long = len(token) >= 28 and has(r"^(?=.*[g-z])(?=.*[G-Z])[\w-]+$", token)
        is_unexplained = is_long and not has(_PUBLIC_PARAMETER, name)
        return (has(_SECRET_PARAMETER, name) or is_unexplained) and not is_public
    if has(r"github\.com/|gitlab\.com/|/docs?[/.]", joined + token[:300]):
        return after.startswith("@") and _has_long_run(token)
    last = token.rstrip("/").rpartition("/")[2] if "/bot" not in joined else token
    matches_key = (len(last) >= 16 and _has_long_run(last)) or has(_HEXADECIMAL, last[:300])
    return matches_key and (after.startswith("@") or has(_SECRET_ADDRESS, joined + token[:300]))


def _is_path(token: str) -> bool:
    """Whether a token is a path. Base64 has slashes too, but seldom a word between two."""
    if has(_FILE, token[-6:]):
        return True
    return has(_PATH, token[:200]) and randomness(token[:16]) < _CERTAIN and "+" not in token


def _has_long_run(token: str) -> bool:
    """Whether a token has a long random run, not just a version or a short suffix like a pod's."""
    runs = compiled(r"[A-Za-z\d]{13,}|(?:[A-Z\d]{4,6}-){3,}[A-Z\d]{4,6}").findall(token[:300])
    return any(
        randomness(run) >= _LIKELY and not has("(?:[A-Z][a-z]{2,}){2}$", run) for run in runs
    )


def _label(before: str, after: str) -> _Label:
    *above, line = before.split("\n")
    # A value on a line of its own is introduced by the line above.
    worded = [own for own in above if has("[A-Za-z]", own) and "```" not in own]
    preceding = _words(worded[-1] if worded and not has("[A-Za-z]", line) else line)[::-1]
    is_described = has(r"^\W*(?:is|was|as|for|[#(]|//)", after)
    following = _words(after.partition(". ")[0]) if is_described else []
    for words, nearest in ((preceding[:_WORDS_BEFORE], 1), (following[:_WORDS_AFTER], 3)):
        for distance, word in enumerate(words, nearest):
            if compiled(_SECRET_WORD).fullmatch(word):
                return _Label(is_secret=True, distance=distance)
            if compiled(_PUBLIC_WORD).fullmatch(word):
                return _Label(is_public=True, distance=distance)
    return _Label(is_public=has(rf"^(?:is )?(?:{_THING})s?\b", " ".join(preceding[:2])))


def _words(line: str) -> list[str]:
    # Another token on the line would fall apart into many short words.
    plain = compiled(r"[A-Za-z\d]{20,}+").sub(lambda run: run[0] if run[0].isalpha() else "", line)
    words = " ".join(compiled(_WORD).findall(plain)).lower()
    return compiled(_HARMLESS_KEY).sub("public", words).split()
