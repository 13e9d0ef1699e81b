"""Redacting credentials from text that is stored rather than refused."""

import re

from carnet.text.secrets import Secret, find_secrets
from carnet.text.secrets.known import Known

MARK = "[redacted]"

# The rules match only the start of a private key, and at most 200 characters of any value.
_LONGEST_FOUND = 200
_REST_OF_VALUE = re.compile(r"[^\s\"'`]*")
_REST_OF_KEY = re.compile(
    r"(?>[\w+/=]*+(?:(?>[\s\"'>#+,]|\\[nr]){1,80}+"
    r"(?=[\w+/=]{16}|[\w+/=]{1,15}[\s\"'\\n]{1,9}-----|Private-MAC)|Private-MAC: )?){0,400}+"
)
_LEAST_RECALLED = 6
_MOST_RECALLED = 200


class Redactor:
    """A redactor for one conversation. Once found, a value is redacted wherever it recurs."""

    def __init__(self, known: Known = ()) -> None:
        self.known = known
        """The fingerprints of the secret store's values. Reassign this when the store changes."""
        self.count = 0
        self._values: dict[str, None] = {}

    def redacted(self, text: str) -> str:
        # Repeat, since removing one secret can bring a name and another value together.
        while secrets := list(find_secrets(text, known=self.known)):
            kept, reached = [], 0
            for secret in secrets:
                if secret.start >= reached:
                    kept += [text[reached : secret.start], MARK]
                    self.count += 1
                    self._note(text[secret.start : _end(text, secret)])
                reached = max(reached, _end(text, secret))
            before, text = text, "".join(kept) + text[reached:]
            if text == before:
                break
        return self.without_known(text)

    def without_known(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MARK)
        return text

    def _note(self, value: str) -> None:
        # Skip a password that is a plain word, or that word would be redacted from all later text.
        is_word = value.isalpha() and value[1:].islower() and len(value) < 16
        if len(value) >= _LEAST_RECALLED and not is_word and len(self._values) < _MOST_RECALLED:
            self._values[value] = None


def secret_values(text: str) -> list[str]:
    """The whole value of each secret in the text."""
    return [text[secret.start : _end(text, secret)] for secret in find_secrets(text)]


def _end(text: str, secret: Secret) -> int:
    is_cut_short = secret.end - secret.start >= _LONGEST_FOUND
    rest = _REST_OF_KEY if secret.kind == "a private key" else is_cut_short and _REST_OF_VALUE
    return found.end() if rest and (found := rest.match(text, secret.end)) else secret.end
