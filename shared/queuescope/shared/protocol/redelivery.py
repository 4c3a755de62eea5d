"""Turns an entry of kombu's `unacked` hash into the message to queue again.

The text is edited in place: decoding and encoding it would change large numbers, escapes and key order.
"""

import json
import re
from collections.abc import Sequence

_decoder = json.JSONDecoder()
_SEPARATORS = re.compile(r"[\s,:]*")


def redelivered_message(stored: bytes) -> bytes:
    """`stored` is `[envelope, exchange, routing key]`. Returns the envelope, marked as kombu marks it."""
    # Latin-1 gives each byte one character, and back.
    text = stored.decode("latin-1")
    start = text.index("{")
    envelope = text[start : _decoder.raw_decode(text, start)[1]]
    for path in (["headers"], ["properties", "delivery_info"]):
        envelope = _mark(envelope, path)
    return envelope.encode("latin-1")


def _mark(text: str, path: Sequence[str]) -> str:
    """Sets `redelivered` in the object at `path` within the JSON value `text`, if there is one."""
    if not text.startswith("{"):
        return text
    members = _members(text)
    if span := members.get(path[0] if path else "redelivered"):
        start, end = span
        return text[:start] + (_mark(text[start:end], path[1:]) if path else "true") + text[end:]
    if path:
        return text
    return f'{text[:-1]}{", " if members else ""}"redelivered": true}}'


def _members(text: str) -> dict[str, tuple[int, int]]:
    """Where each value of a JSON object starts and ends."""
    members = {}
    position = _next_token(text, 1)
    while text[position] != "}":
        name, name_end = _decoder.raw_decode(text, position)
        start = _next_token(text, name_end)
        end = _decoder.raw_decode(text, start)[1]
        members[name] = start, end
        position = _next_token(text, end)
    return members


def _next_token(text: str, position: int) -> int:
    skipped = _SEPARATORS.match(text, position)
    assert skipped
    return skipped.end()
