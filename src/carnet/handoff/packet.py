"""The Core Memory Packet, versions 0.1 and 0.2: its shape, its size and what must not be in it."""

import json
import os
import re
import time
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from carnet.errors import CarnetError
from carnet.text.dates import format_time, now, parse_time
from carnet.text.plain import masked
from carnet.text.private import without_private
from carnet.text.secrets import refuse_secret

Packet = dict[str, Any]

MAX_BYTES = 32 * 1024

# Deeper than any valid packet. Anything nested further fails the schema.
_MAX_DEPTH = 5
_UNREDACTED = {
    "an absolute path": r"(?<![\w./~-])(?<!GET )(?<!POST )(?<!PUT )"
    r"/(?:home|Users|root|etc|var|usr|opt|tmp|private|mnt|srv|Library|Volumes|System)/[\w.]"
    r"|file:///\w|(?<![\w/])[A-Za-z]:(?:\\+|/)[\w.]",
    "an SSH public key": r"\b(?:ssh-(?:rsa|dss|ed25519)|ecdsa-sha2-nistp\d+)\s+AAAA[\w+/]{16}",
}


def _normalized_time(text: str) -> str:
    """Return a time in the schema's format, unchanged if it is in that format already."""
    try:
        moment = parse_time(text)
    except CarnetError as error:
        raise CarnetError("invalid", masked(f"The packet's created_at: {error}")) from error
    shape = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)"
    return text if re.fullmatch(shape, text, re.ASCII) else format_time(moment)


_Text = Annotated[str, Field(max_length=1024)]
_Required = Annotated[str, Field(min_length=1, max_length=1024, pattern=r"\S")]
_Name = Annotated[str, Field(max_length=128)]
_Id = Annotated[str, Field(min_length=10, max_length=64)]
_Confidence = Literal["low", "medium", "high"]


class _StrictModel(BaseModel):
    """Base of the validation models. The caller's own object is stored, so defaults are unused."""

    model_config = ConfigDict(extra="forbid", strict=True)


class _Project(_StrictModel):
    name: _Name = ""
    ref: Annotated[str, Field(max_length=256)] = ""


class _Provenance(_StrictModel):
    author_model: _Name = ""
    author_human: _Name = ""
    source_hash: Annotated[str, Field(pattern=r"^sha256:[a-f0-9]{64}$")] = ""
    confidence: _Confidence = "low"


class _Decision(_StrictModel):
    what: _Text
    why: _Text
    locked: bool = False


class _Decision2(_Decision):
    consequences: _Text = ""


class _Attempt(_StrictModel):
    tried: _Text
    outcome: Literal["succeeded", "failed", "partial"]
    learned: _Text = ""


class _Attempt2(_Attempt):
    confidence: _Confidence = "low"


class _Method(_StrictModel):
    name: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]{0,127}$")]
    when_applicable: _Text
    how: Annotated[str, Field(max_length=2048)]


class _Common(_StrictModel):
    ltm_version: str
    id: _Id
    created_at: str
    goal: _Required
    next_step: _Required
    project: _Project = _Project()
    constraints: list[_Text] = Field([], max_length=32)
    open_questions: list[_Text] = Field([], max_length=32)
    tags: list[Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]{0,31}$")]] = Field(
        [], max_length=16
    )
    provenance: _Provenance = _Provenance()


class _Version1(_Common):
    decisions: list[_Decision] = Field([], max_length=64)
    attempts: list[_Attempt] = Field([], max_length=64)


class _Version2(_Common):
    decisions: list[_Decision2] = Field([], max_length=64)
    attempts: list[_Attempt2] = Field([], max_length=64)
    parent_id: _Id = ""
    success_criteria: list[_Text] = Field([], max_length=16)
    methods: list[_Method] = Field([], max_length=32)


_VERSIONS: dict[str, type[_Common]] = {"0.1": _Version1, "0.2": _Version2}


def validated_packet(
    given: Packet, project: dict[str, str] | None, *, allow_unredacted: bool
) -> Packet:
    """Validate a packet, and return it with its missing fields filled in."""
    if not isinstance(given, dict):
        raise CarnetError("invalid", "A packet is a JSON object with a goal and a next_step.")
    defaults: Packet = {
        "ltm_version": "0.2",
        "id": _new_ulid(),
        "created_at": format_time(now().replace(microsecond=0)),
    }
    given = {name: value for name, value in given.items() if value is not None}
    packet: Packet = defaults | ({"project": project} if project else {}) | given
    try:
        size = len(json.dumps(packet, ensure_ascii=False, separators=(",", ":")).encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise CarnetError("invalid", "The packet holds something that is not JSON text.") from error
    if size > MAX_BYTES:
        raise CarnetError(
            "too_large",
            "The packet is over 32 KB. Give the intent, not the transcript or the code.",
        )
    packet["ltm_version"] = version = str(packet["ltm_version"])
    if version not in _VERSIONS:
        raise CarnetError(
            "invalid",
            f"Packet version {masked(version)[:20]} is unknown. Carnet reads 0.1 and 0.2.",
        )
    try:
        _VERSIONS[version].model_validate(packet)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc']))[:60]}: {e['msg']}" for e in error.errors()[:5])
        message = f"The packet is not valid for version {version}. {'; '.join(faults)}."
        message = re.sub(r"dictionary or instance of \w+", "object", message)
        raise CarnetError("invalid", masked(message)) from None
    packet["created_at"] = _normalized_time(packet["created_at"])
    for where, text in _texts(packet, "packet"):
        refuse_secret(text, where)
        if "\0" in text:
            raise CarnetError("invalid", f"The {where} holds a NUL character. Take it out.")
        found = next((kind for kind, sign in _UNREDACTED.items() if re.search(sign, text)), None)
        if found and not allow_unredacted:
            raise CarnetError(
                "unredacted",
                f"The {where} holds {found}, which belongs to one machine. Take it out, or use a "
                "path within the repository. A person can pass --allow-unredacted.",
            )
    return packet


def split_lasting(given: Packet) -> tuple[Packet, Packet]:
    """Return a packet without its `lasting` flags, and the decisions and attempts that had one."""
    if not isinstance(given, dict):
        return given, {}
    packet, lasting = dict(given), {}
    for name in ("decisions", "attempts"):
        records = given.get(name)
        if isinstance(records, list) and all(isinstance(record, dict) for record in records):
            packet[name] = [{k: v for k, v in r.items() if k != "lasting"} for r in records]
            lasting[name] = [record for record in records if record.get("lasting") is True]
    return packet, lasting


def without_private_parts(value: Any, depth: int = _MAX_DEPTH) -> Any:
    """A packet without its `<private>` text, and without the items that were wholly private."""
    if isinstance(value, str):
        return without_private(value)
    if depth and isinstance(value, dict):
        return {name: without_private_parts(part, depth - 1) for name, part in value.items()}
    if depth and isinstance(value, list):
        return [without_private_parts(item, depth - 1) for item in value if not _is_private(item)]
    return value


def _is_private(item: object) -> bool:
    subject = item.get("what") or item.get("tried") if isinstance(item, dict) else item
    is_said = isinstance(subject, str) and subject.strip()
    return bool(is_said) and not without_private(str(subject)).strip()


def _texts(value: object, where: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield where, value
    elif isinstance(value, dict | list):
        for name, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(part, f"{where}.{name}")


def _new_ulid() -> str:
    number = (time.time_ns() // 1_000_000) << 80 | int.from_bytes(os.urandom(10))
    return "".join("0123456789ABCDEFGHJKMNPQRSTVWXYZ"[number >> n & 31] for n in range(125, -1, -5))
