"""One line of `queuescope check`."""

from typing import Literal, NamedTuple


class Result(NamedTuple):
    verdict: Literal["ok", "note", "warn", "fail"]
    subject: str
    text: str
