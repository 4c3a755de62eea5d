"""Makes users' text safe to store and show: secrets masked, length capped, nothing PostgreSQL refuses."""

import re

MASK = "********"
CUT_MARK = "… [cut]"
ARGUMENT_LIMIT = 2_000

_SECRET_WORDS = (
    "password|passwd|passphrase|pwd|secret|token|api[_ -]?key|access[_-]?key|private[_-]?key|signing[_-]?key"
    "|encryption[_-]?key|authorization|credential|cookie|session[_-]?(?:id|key)|card[_-]?number|cvv"
)
_SECRET_HINT = re.compile(rf"{_SECRET_WORDS}|auth|pass|://")
_SECRET_KEY = re.compile(
    rf"""(?:(?:{_SECRET_WORDS})[\w-]{{0,40}}+|(?<![a-z])(?:auth|pass))(?:\\{{0,8}}['"])?[ \t]{{0,8}}[:=][ \t]*+""",
    re.IGNORECASE,
)
# A value may lack its closing quote or its "@", because Celery cuts long arguments.
_QUOTED = r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?"""
_QUOTED_VALUE = re.compile(rf"""[bur]?(?:{_QUOTED})|(\\++['"]).*?(?:(?<!\\)\1|$)""", re.DOTALL)
_OPENING = re.compile(r"[\w.]{0,80}[(\[{]")
_NESTING_TOKEN = re.compile(rf"{_QUOTED}|[(\[{{]|[)\]}}]", re.DOTALL)
_BARE_VALUE = re.compile(r"""(?:(?:bearer|basic|token) +)?[^\s,&'")\]}]+""", re.IGNORECASE)
_URL_PASSWORD = re.compile(
    r"""(://[^\s:/'"]{0,200}+:)"""
    r"""(?!\d{1,5}/)(?:(?:(?!://)[^\s'"]){1,500}(?=@)|(?!\d*+\.\.\.)[^\s'"@/]{1,500}(?=\.\.\.))"""
)


def mask_secrets(text: str) -> str:
    """Masks values under secret-looking keys and passwords in URLs, in reprs, JSON and plain text."""
    if (":" not in text and "=" not in text) or not _SECRET_HINT.search(text.lower()):
        return text
    text = _URL_PASSWORD.sub(rf"\1{MASK}", text)
    kept: list[str] = []
    position = 0
    while key := _SECRET_KEY.search(text, position):
        value_end = _end_of_value(text, key.end())
        kept.append(text[position : key.end()])
        if value_end > key.end():
            quote = text[key.end()] if text[key.end()] in "'\"" else ""
            kept.append(f"{quote}{MASK}{quote}")
        position = value_end
    return "".join(kept) + text[position:]


def _end_of_value(text: str, start: int) -> int:
    if quoted := _QUOTED_VALUE.match(text, start):
        return quoted.end()
    if not _OPENING.match(text, start):
        bare = _BARE_VALUE.match(text, start)
        return bare.end() if bare else start
    depth = 0
    for token in _NESTING_TOKEN.finditer(text, start):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth == 0:
            return token.end()
    return len(text)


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
