"""Finds secrets in reprs, JSON, XML, command lines and plain text: by name, by neighbour and by shape.

One scan looks for hints, and only what surrounds a hint is examined. Each step looks a bounded way, or
passes over what it has read, so time grows with the text's length and no faster.
"""

import re
import string
from collections.abc import Iterator

from queuescope.shared.base.secret_names import Secrecy, secrecy_of

Span = tuple[int, int]

# For lower-case text. Every secret name and shape holds one of these. This runs on every argument, so each
# branch starts at a rare letter, and looks back from there.
HINT = re.compile(
    r"p(?:ass|wd|at[_-])|c(?:re(?:t|den|ds)|vv|ard[_-]?n)|u(?:th(?!or\b)|(?<=-u)(?:ser)?[ '\"])"
    r"|k(?:ey(?<!['\"]key)|(?<=tok)en|(?<=cook)ie|(?<=ak)ia|_[lt](?<=[sr]k_.)|-(?<=sk-)(?<!ask-))"
    r"|g(?:(?<=sig)(?:nature|\b)|h[opsur]_|\.(?<=sg\.))|b(?:earer|asic )|j(?:wt|(?<=eyj))|x(?:ox|app-)"
    r"|z(?<=aiz)|/(?<=:/)/|_(?:(?<=whsec_)|(?<=npm_)|(?<=hf_))|ssion[_-]?id"
)

_NAME_CHARACTERS = string.ascii_letters + string.digits + "_-"
_LONGEST_NAME = 80
_REST_OF_NAME = re.compile(r"[A-Za-z0-9_-]*+")
_QUOTE = r"""\\{0,8}+['"]"""
_ASSIGNS = re.compile(rf"(?:{_QUOTE}\]?)?[ \t]{{0,8}}+(?:=>|[:=]|%3[Dd])[ \t]*+")
_NEXT_ITEM = re.compile(rf"{_QUOTE},\s{{0,80}}+")
_OPENS_PAIR = re.compile(rf"[(\[]\s*+b?{_QUOTE}$")
_CLOSES_PAIR = re.compile(r"\s{0,80}+[)\]]")
_SPACES = re.compile(r" {1,8}+(?!-)")
_ELEMENT = re.compile(r"(?:\s[^<>]{0,300}+)?(?<!/)>(<!\[CDATA\[.*?(?:\]\]>|\Z)|[^<]*+)", re.DOTALL)
_OPENS_TAG = re.compile(r"<(?:\w+:)?$")
_NAMES_AN_ENTRY = re.compile(
    rf"(?:name|key|header|field)(?:{_QUOTE})? ?[:=] ?b?(?:{_QUOTE})?[\w./:]*+$", re.IGNORECASE
)
_VALUE_FIELD = re.compile(rf"value(?:{_QUOTE})? ?[:=] ?", re.IGNORECASE)
_LAST_VALUE_FIELD = re.compile(f".*{_VALUE_FIELD.pattern}", re.IGNORECASE | re.DOTALL)
_REST_OF_ENTRY = re.compile(r"[^{}()<>]{0,200}+")

# A value may lack its closing quote or its "@", because Celery cuts long arguments.
_QUOTED = r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?"""
_QUOTED_VALUE = re.compile(rf"""[bur]?(?:{_QUOTED})|(\\{{1,8}}+['"]).*?(?:(?<!\\)\1|\Z)""", re.DOTALL)
_OPENING = re.compile(r"[\w.]{0,80}+[(\[{]")
_NESTING_TOKEN = re.compile(rf"{_QUOTED}|[(\[{{]|[)\]}}]", re.DOTALL)
_BARE_VALUE = re.compile(
    r"""(?:(?:bearer|basic|token) ++)?(?:[^\s,&'")\]};]|;(?!\w{1,40}+=))++""", re.IGNORECASE
)
_HEADER_VALUE = re.compile(r"""[^\r\n'"\\]++""")
_NUMBER = re.compile(r"-?\d[\d.]*+")

_URL_LOGIN = re.compile(
    r"""(?P<user>[^\s:/'"?#]{0,500}+):(?!\d{1,5}/)"""
    r"""(?P<password>(?:(?!://)[^\s'"]){0,2000}(?=@)|(?!\d*+\.\.\.)[^\s'"@/]{1,500}(?=\.\.\.))"""
    r"""|(?P<token>[^\s:/'"@?#]{1,2000}+)@"""
    r"""|(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(?P<hook>[\w/-]++)"""
    r"""|api\.telegram\.org/bot(?P<bot>[\w:-]++)"""
)
_SHORTEST_TOKEN = 20
_USER_FLAG_LOGIN = re.compile(r"""(?:['"],)? ['"]?[^\s:'"]{1,100}+:([^\s'"]++)""")
_SCHEME_AND_TOKEN = re.compile(
    r"(?:[Bb]earer|BEARER) ((?![a-z]{1,15}+\b(?![.-]\w))[\w.~+/=-]++)"
    r"|Basic ((?![A-Z]?[a-z]++\b)[A-Za-z0-9+/]{8,}+=*+)"
)
_ISSUED_TOKEN = re.compile(
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))(?:eyJ(?:hbGci|0eXAi|raWQi|[\w-]{8,200}+\.)|[sr]k_(?:live|test)_\w{8}"
    r"|whsec_\w{16}|gh[opsur]_\w{16}|github_pat_\w{16}|glpat-[\w-]{16}|xox[a-z]-[\w-]{8}|xapp-\d-|AKIA[A-Z0-9]{16}"
    r"|AIza[\w-]{30}|sk-(?:proj-|ant-|[A-Za-z0-9]{20})|SG\.[\w-]{20,30}+\.|(?:npm|hf)_[A-Za-z0-9]{30})[\w.-]*+"
)
_PEM_BODY = re.compile(r"""KEY(?: BLOCK)?-----((?:[^-'"]|-(?!----))++)""")


def secret_spans(text: str, lowered: str) -> Iterator[Span]:
    """In order, and never overlapping."""
    if len(lowered) != len(text):
        lowered = text.replace("İ", "I").lower()  # the one letter that grows
    position = masked_until = 0
    while hint := HINT.search(lowered, position):
        if hint[0] == "//":
            end = hint.end()
            span = _in_url(text, lowered, end)
        else:
            at = hint.start()
            earliest = max(position, at - _LONGEST_NAME)
            start = earliest + len(text[earliest:at].rstrip(_NAME_CHARACTERS))
            end = _end_of(_REST_OF_NAME, text, at + 1)
            span = _by_shape(text, start, end) or _by_name(text, start, end, masked_until)
        position = end
        if span and span[0] < span[1]:
            yield span
            masked_until = span[1]
            position = max(end, masked_until)


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def _in_url(text: str, lowered: str, start: int) -> Span | None:
    login = _URL_LOGIN.match(text, start)
    if not login or not login.lastgroup:
        return None
    if login.lastgroup == "token":
        is_web = lowered.endswith(("http://", "https://"), 0, start)
        return login.span("token") if is_web or len(login["token"]) >= _SHORTEST_TOKEN else None
    if login["password"] in ("", "x", "X", "x-oauth-basic") and len(login["user"]) >= _SHORTEST_TOKEN // 2:
        return login.span("user")  # an API key as the user, with a password that means nothing
    return login.span(login.lastgroup)


def _by_shape(text: str, start: int, end: int) -> Span | None:
    word = text[start:end]
    if word in ("-u", "--user"):
        found = _USER_FLAG_LOGIN.match(text, end)
    elif word.startswith("KEY") and text.endswith("PRIVATE ", 0, start):
        found = _PEM_BODY.match(text, start)
    else:
        found = _SCHEME_AND_TOKEN.match(text, start) or _ISSUED_TOKEN.match(text, start)
        if not found and text.endswith("\\", 0, start):
            found = _ISSUED_TOKEN.match(text, start + 1)  # after the \n of a repr
    return found.span(found.lastindex or 0) if found else None


def _by_name(text: str, start: int, end: int, masked_until: int) -> Span | None:
    name = text[start:end][: 2 * _LONGEST_NAME]
    before = text[max(start - 48, 0) : start]
    secrecy = secrecy_of(name)
    if name.lower() == "key" and before.lower().endswith(
        ("api ", "secret ", "access ", "private ", "?", "&")
    ):
        secrecy = Secrecy.ALWAYS
    if not secrecy:
        return None
    if assigns := _ASSIGNS.match(text, end):
        is_header = text[end] == ":" and name.lower().endswith(("cookie", "authorization"))
        return _value(text, assigns.end(), secrecy, _HEADER_VALUE if is_header else _BARE_VALUE)
    if _OPENS_TAG.search(before):
        element = _ELEMENT.match(text, end)
        return element.span(1) if element and _is_secret(element[1].strip(), secrecy) else None
    if _NAMES_AN_ENTRY.search(before):
        return _value_of_entry(text, start, end, secrecy, masked_until)
    if item := _NEXT_ITEM.match(text, end):
        # In a longer list, a plain name is more likely one of several field names.
        if name.startswith("-") or name.isupper() or ("-" in name and name[0].isupper()):
            return _value(text, item.end(), secrecy)
        second = _QUOTED_VALUE.match(text, item.end()) if _OPENS_PAIR.search(before) else None
        return second.span() if second and _CLOSES_PAIR.match(text, second.end()) else None
    if (spaces := _SPACES.match(text, end)) and (
        name.startswith("-") or (name.lower() == "password" and text.startswith(("'", "\\'"), spaces.end()))
    ):
        return _value(text, spaces.end(), secrecy)
    return None


def _value_of_entry(text: str, start: int, end: int, secrecy: Secrecy, masked_until: int) -> Span | None:
    """In `{'name': 'DB_PASSWORD', 'value': …}`, in either order."""
    if field := _VALUE_FIELD.search(text, end, _end_of(_REST_OF_ENTRY, text, end)):
        return _value(text, field.end(), secrecy)
    earliest = max(masked_until, start - 2_000)
    before = text[earliest:start]
    field = _LAST_VALUE_FIELD.match(before)
    span = _value(before, field.end(), secrecy) if field else None
    if span and _REST_OF_ENTRY.fullmatch(before, span[1]):
        return earliest + span[0], earliest + span[1]
    return None


def _value(text: str, start: int, secrecy: Secrecy, bare: re.Pattern[str] = _BARE_VALUE) -> Span | None:
    if quoted := _QUOTED_VALUE.match(text, start):
        end = quoted.end()
    elif _OPENING.match(text, start):
        return None if secrecy is Secrecy.UNLESS_NESTED else (start, _end_of_nested(text, start))
    else:
        end = _end_of(bare, text, start)
    return (start, end) if _is_secret(text[start:end], secrecy) else None


def _is_secret(value: str, secrecy: Secrecy) -> bool:
    if value in ("", "None", "True", "False", "null", "true", "false"):
        return False
    return secrecy is not Secrecy.UNLESS_NUMBER or not _NUMBER.fullmatch(value.strip("'\""))


def _end_of_nested(text: str, start: int) -> int:
    depth = 0
    for token in _NESTING_TOKEN.finditer(text, start):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth == 0:
            return token.end()
    return len(text)
