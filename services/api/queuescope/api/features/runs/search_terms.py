"""Spells the rule of `protocol/search.py` for the `matching` query."""

import re
from typing import NamedTuple

from queuescope.shared.protocol.search import Search
from queuescope.shared.runs.number_keys import key_of

_LAST_CHARACTER = chr(0x10FFFF)
_UUID_START = r"[0-9a-f]{8}(-[0-9a-f]{4}){2}-[0-9a-f-]*"


class Terms(NamedTuple):
    """The query reads these by position."""

    # Quick to look for. None leaves the texts unsearched.
    piece: str | None
    exact_pattern: str | None
    number_key: str | None
    # What may hold the number without counting as a match.
    hiding_pattern: str | None
    # Ranges of task ids: as typed, in lower case and in upper case.
    typed_from: str | None = None
    typed_to: str | None = None
    lower_from: str | None = None
    lower_to: str | None = None
    upper_from: str | None = None
    upper_to: str | None = None


def search_terms(q: str, *, ids: bool = True, texts: bool = True) -> Terms:
    search = Search(q)
    text = search.text
    # PostgreSQL can be relied on to know the case of ASCII letters only.
    piece = max(re.split(r"[^\x00-&(-\x7f]", text), key=len)
    pattern = key = hiding = None
    if search.is_number:
        pattern = rf"(?<![a-z0-9])([a-z]+|(?<![0-9]\.)){re.escape(text)}(?![a-z0-9]|\.[0-9])"
        key, hiding = key_of(text), f"(?<![a-z0-9]){_UUID_START}"
    elif piece != text:
        pattern = "".join(map(_any_spelling, text))
    bounds: list[str] = []
    for start in (q.strip(), text, text.upper()) if ids else ():
        bounds += (start, start + _LAST_CHARACTER if search.may_be_id_prefix else start)
    return Terms(piece if texts else None, pattern, key, hiding, *bounds)


def _any_spelling(character: str) -> str:
    if character == "'":
        return r"\\?'"
    if character.isascii():
        return re.escape(character)
    return f"(?:{'|'.join(sorted({character, character.upper(), character.title()}))})"
