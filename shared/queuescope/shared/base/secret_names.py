"""Which names, of keys, flags, headers or tags, announce a secret."""

import re
from enum import Enum
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET = re.compile(
    r"password|passwd|passphrase|passcode|pwd|secret(?!ar)|token(?!i[sz])|authorization|credential|cookie|jwt"
    r"|(?:api|access|account|private|signing|encryption|session|license|master)key|sessionid|cardnumber|cvv"
)
_SECRET_LAST_WORDS = frozenset(("auth", "pass", "bearer", "creds"))
# Any other `…_key` is taken for a secret, since there is no end to the services that issue one.
_LOOKUP_KEYS = re.compile(
    "batch|blob|bucket|by|parameter|cache|config|content|dedup|dedupe|deduplication|dest|destination|dict|dst|event"
    "|field|file|foreign|group|id|idempotency|image|index|input|issue|item|job|lock|lookup|message|natural|new"
    "|object|order|output|parent|partition|primary|project|public|publishable|queue|range|record|redis"
    "|result|routing|row|s|shard|sort|source|src|storage|target|task|template|translation|unique"
)
_QUANTITY_WORDS = re.compile(
    "age|at|attempts|budget|cost|count|expires|expiry|len|length|lifetime|limit|max|min|num|remaining|seconds"
    "|size|timeout|tokens|total|ttl|usage|used"
)


class Secrecy(Enum):
    ALWAYS = "always"
    # `tokens_used=42` counts something.
    UNLESS_NUMBER = "unless number"
    # A Celery signature is a mapping or a call.
    UNLESS_NESTED = "unless nested"


@lru_cache(maxsize=4096)
def secrecy_of(name: str) -> Secrecy | None:
    words = [word.lower() for word in _WORD.findall(name)]
    if not words:
        return None
    if _SECRET.search("".join(words)):
        return Secrecy.UNLESS_NUMBER if _counts(words) else Secrecy.ALWAYS
    if words[-1] in ("signature", "sig"):
        return Secrecy.UNLESS_NESTED
    if words[-1] in _SECRET_LAST_WORDS or (
        words[-1] == "key" and words[1:] and not _LOOKUP_KEYS.fullmatch(words[-2])
    ):
        return Secrecy.ALWAYS
    return None


def _counts(words: list[str]) -> bool:
    """`tokens_used` and `max_password_age` do; `account_limit_password` does not."""
    return bool(_QUANTITY_WORDS.fullmatch(words[-1])) or "tokens" in words
