"""Keyword arguments, as the flags of the same names."""

import datetime
import os
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

Options = tuple[tuple[str, str], ...]

_ALIASES = {"resources": "resource", "labels": "label", "pools": "pool", "max_workers": "max_running"}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from (f"{key}={item}" for key, item in value.items())
    elif isinstance(value, (list, tuple)):
        yield from (text for item in value for text in _texts(item))
    elif isinstance(value, datetime.timedelta):
        yield f"{value.total_seconds():.3f}s"
    elif isinstance(value, os.PathLike):
        yield os.fsdecode(value)
    elif value is not None:
        yield str(getattr(value, "_handle", value))  # a Sweep, for after=


def merged(options: Options, keywords: Mapping[str, Any]) -> Options:
    """Lays keywords over options. None takes an option away."""
    given = {_ALIASES.get(name, name).replace("_", "-"): value for name, value in keywords.items()}
    if isinstance(wrap := given.get("wrap"), (list, tuple)):
        given["wrap"] = shlex.join(map(str, wrap))
    kept = [option for option in options if option[0] not in given]
    return (*kept, *((name, text) for name, value in given.items() for text in _texts(value)))
