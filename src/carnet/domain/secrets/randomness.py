"""How random a token is: how much likelier a generator is to make it than a programmer.

A programmer's token is modelled as a row of words, numbers and separators, with each word spelled
by the odds of one letter following another. A generator draws every character alike.
"""

import math
import re
import string
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

# The bits that it costs, in hexadecimal, for the row's letter to be followed by the word's end or
# by each of a to z. From benchmarks/fit_letter_pairs.py.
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


def randomness(token: str) -> float:
    """The evidence, in bits, that a token was generated, apart from a readable prefix.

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
    # What is repeated adds nothing.
    triples = {value[start : start + 3] for start in range(len(value))}
    return bits * len(triples) / max(len(value), 1)


def _guessing_bits(piece: str, written_bits: float) -> float:
    if piece.isdigit():
        return 7 if re.fullmatch(r"(?:19|20)\d\d|0?123\d*", piece) else len(piece) * _DIGIT_BITS
    is_gibberish = piece.isalpha() and written_bits > (len(piece) + 1) * 5.5
    return len(piece) * (4 if is_gibberish else 2)


def _pieces(token: str) -> Iterator[tuple[str, float]]:
    """Each word, number and symbol, with the bits that it takes a programmer to write it."""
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
