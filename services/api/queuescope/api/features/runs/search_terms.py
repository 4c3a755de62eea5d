"""Spells the rule of `protocol/search.py` for the `matching` query."""

import re

from queuescope.shared.protocol.search import Search
from queuescope.shared.runs.number_keys import key_of

_LAST_CHARACTER = chr(0x10FFFF)
_UUID_START = r"[0-9a-f]{8}(-[0-9a-f]{4}){2}-[0-9a-f-]*"

# In the order in which the query reads them.
Terms = list[str | None]


def search_terms(q: str, *, ids: bool = True, texts: bool = True) -> Terms:
    """A piece that is quick to look for, the exact pattern, a number's key, what hides a number, and id ranges."""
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
    terms: Terms = [piece if texts else None, pattern, key, hiding]
    for start in (q.strip(), text, text.upper()):
        end = start + _LAST_CHARACTER if search.may_be_id_prefix else start
        terms += (start, end) if ids else (None, None)
    return terms


def _any_spelling(character: str) -> str:
    if character == "'":
        return r"\\?'"
    if character.isascii():
        return re.escape(character)
    return f"(?:{'|'.join(sorted({character, character.upper(), character.title()}))})"
