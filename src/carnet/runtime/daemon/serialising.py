"""Converting arguments and results to and from plain values, for the daemon's socket."""

import importlib
import os
import re
from collections.abc import Mapping
from dataclasses import is_dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any

# The modules of the dataclasses that can be sent. Nothing else is imported for a message.
_MODULES = re.compile(r"carnet\.([\w.]+\.results|model\.origin)")


def serialised(value: object) -> Any:
    """Convert a value to types that `marshal` can send, using tagged tuples for other types."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return list(map(serialised, value))
    if isinstance(value, tuple):
        return "tuple", list(map(serialised, value))
    if isinstance(value, Mapping):
        return {key: serialised(part) for key, part in value.items()}
    if isinstance(value, os.PathLike):
        return "path", os.fspath(value)
    if isinstance(value, date):
        return "datetime" if isinstance(value, datetime) else "date", value.isoformat()
    if is_dataclass(value) and _MODULES.fullmatch((kind := type(value)).__module__):
        return kind.__module__, kind.__name__, serialised(vars(value))
    raise TypeError(f"a {type(value).__name__} cannot be sent")


def deserialised(value: Any) -> Any:
    match value:
        case list():
            return list(map(deserialised, value))
        case dict():
            return {key: deserialised(part) for key, part in value.items()}
        case (module, name, fields) if _MODULES.fullmatch(module):
            return getattr(importlib.import_module(module), name)(**deserialised(fields))
        case ("tuple", parts):
            return tuple(map(deserialised, parts))
        case ("path", text):
            return Path(text)
        case (tag, text):
            return (datetime if tag == "datetime" else date).fromisoformat(text)
    return value
