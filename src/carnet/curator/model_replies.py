"""What a call of a language model ends in: a JSON object or a failure, and its cost."""

import json
import re
from typing import Any, NamedTuple

from carnet.model.turns import unwrapped

_BYTES_PER_TOKEN = 4


class Usage(NamedTuple):
    input_tokens: int
    """Cached tokens are included."""
    output_tokens: int
    dollars: float | None
    """The list price, if it was reported. A subscription is not charged that."""


NO_USAGE = Usage(0, 0, None)


class ModelFailed(Exception):
    """A failed model call. The message completes "The model ...", and quotes no endpoint or key."""

    def __init__(self, what: str, usage: Usage = NO_USAGE) -> None:
        super().__init__(what)
        self.usage = usage
        """What the failed call spent."""


class UnusableReply(ModelFailed):
    """An unusable request or reply. The model works, so another request may succeed."""

    def __init__(
        self, what: str = "gave a reply that cannot be used", usage: Usage = NO_USAGE
    ) -> None:
        super().__init__(what, usage)


def tokens(reported: object, text: str) -> int:
    """The number of tokens that was reported for a text, or else an estimate."""
    if isinstance(reported, int) and reported > 0:
        return reported
    return -(-len(text.encode(errors="replace")) // _BYTES_PER_TOKEN)


def without_reasoning(text: str) -> str:
    """Return a reply without its reasoning, which may hold a draft of the answer."""
    # A reply that is only JSON has no reasoning, though it may quote the tags that mark some.
    if isinstance(unwrapped(text.strip()), dict):
        return text
    return re.split(r"<think(?:ing)?>", re.split(r"</think(?:ing)?>", text)[-1])[0]


def object_in(text: str, usage: Usage, most_parts: int) -> dict[str, Any]:
    """Extract the JSON object from a reply, which may wrap it in fences or prose."""
    try:
        reply: dict[str, Any] = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
        # Refuses NaN and half a surrogate pair, which could not be printed later.
        flat = json.dumps(reply, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise UnusableReply(usage=usage) from error
    if len(re.findall(rb"[\[{]", flat)) > most_parts:
        raise UnusableReply(usage=usage)
    return reply
