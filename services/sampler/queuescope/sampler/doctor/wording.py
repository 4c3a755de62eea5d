"""Pieces of the findings' sentences."""

import shlex
from collections.abc import Iterable

_NAMED = 3


def some_of(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    if len(distinct) > _NAMED:
        distinct[_NAMED:] = [f"{len(distinct) - _NAMED:,} more"]
    *first, last = distinct
    return f"{', '.join(first)} and {last}" if first else last


def celery(*arguments: object) -> str:
    return f"celery -A YOUR_APP {shlex.join(map(str, arguments))}"
