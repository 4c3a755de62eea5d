"""Pieces of the findings' sentences."""

import shlex
from collections.abc import Iterable

_NAMED = 3


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def span(seconds: float) -> str:
    for unit, size in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size or seconds == size:
            return count(round(seconds / size), unit)
    return f"{seconds:.0f} s"


def some_of(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    if len(distinct) > _NAMED:
        distinct[_NAMED:] = [f"{len(distinct) - _NAMED:,} more"]
    *first, last = distinct
    return f"{', '.join(first)} and {last}" if first else last


def celery(*arguments: object) -> str:
    return f"celery -A YOUR_APP {shlex.join(map(str, arguments))}"
