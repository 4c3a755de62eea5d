"""One line of `queuescope check`."""

from collections.abc import Collection
from typing import Literal, NamedTuple

_MOST_LISTED = 10


class Result(NamedTuple):
    verdict: Literal["ok", "note", "warn", "fail"]
    subject: str
    text: str


def listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(sorted(names)[:_MOST_LISTED]) + more
