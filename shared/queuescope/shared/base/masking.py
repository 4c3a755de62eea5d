"""Makes users' text safe to store and show: secrets masked, length capped, nothing PostgreSQL refuses."""

import re

from queuescope.shared.base.secret_spans import HINT, secret_spans

MASK = "********"
CUT_MARK = "… [cut]"
ARGUMENT_LIMIT = 2_000
# Nothing shorter holds both a hint and a secret.
_SHORTEST_WITH_SECRET = 5


def mask_secrets(text: str) -> str:
    if len(text) < _SHORTEST_WITH_SECRET:
        return text
    if text[1].isdigit() and text[0] + text[-1] in ("()", "[]") and "'" not in text and '"' not in text:
        return text  # numbers, which many arguments are, and may be many
    if not HINT.search(lowered := text.lower()):
        return text
    kept: list[str] = []
    position = 0
    for start, end in secret_spans(text, lowered):
        quote = text[start] if text[start] in "'\"" else ""
        kept += (text[position:start], quote, MASK, quote)
        position = end
    return "".join(kept) + text[position:] if kept else text


def storable(text: str) -> str:
    """Spells out NUL and lone surrogates, which Python allows and PostgreSQL and UTF-8 do not."""
    if not text.isascii():
        text = text.encode("utf-8", "backslashreplace").decode()
    return text.replace("\0", "\\x00")


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - len(CUT_MARK)] + CUT_MARK


def displayable(text: str, limit: int = ARGUMENT_LIMIT) -> str:
    if len(text) > limit:
        # The margin lets a secret that straddles the limit be recognised before the cut.
        masked = storable(mask_secrets(text[: limit + 1_000]))
        return masked[: limit - len(CUT_MARK)] + CUT_MARK
    safe = mask_secrets(text)
    if safe is text and text.isascii() and "\0" not in text:
        return text
    return cut(storable(safe), limit)


def mask_url(url: str) -> str:
    """Masks a URL from the settings, where a password may hold any character, or a `;`-joined list."""
    parts = re.split(r";(?=[\w+]+://)", url)
    return mask_secrets(
        ";".join(
            re.sub(r"^((?:[\w+]+:/+)?+[^:]*:).*@", rf"\1{MASK}@", part, flags=re.DOTALL) for part in parts
        )
    )


def describe_error(error: BaseException) -> str:
    return displayable(str(error).strip() or type(error).__name__, 500)
