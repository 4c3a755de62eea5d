"""What an exception's message says, once the ids and values in it are left out."""

import re

_READ_CHARACTERS = 600
_KEPT_WORDS = 30
_VALUE = "#"

_ONE_STRING = re.compile(r"""(['"])((?:(?!\1)[^\\]|\\.)*+)\1,?""", re.DOTALL)
_ESCAPE = re.compile(r"""\\(['"\\n])""")
_NAME = re.compile(r"[A-Za-z_][A-Za-z_.]*")
_QUOTED = re.compile(r"""(: )?(?<!\w)b?(['"])(.*?)\2(?!\w)""")
_STATUS = re.compile(r"\b(http|http error|status|status.code)[ =:]{1,2}([45])\d\d\b", re.IGNORECASE)
_VALUES = re.compile(
    r"""
      (?<![\w+])[a-z][\w+]*://[^\s'"]+                          # a URL
    | (?<![\w.+-])[\w.+-]+@[\w.-]+                              # an address
    | (?<![\w/])/[^\s'"]+                                       # a path
    | (?<==)\([^()]*\)                                          # the value of a key, as PostgreSQL gives it
    | \b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b(?=,?\ \w)             # the words of a date
    | \b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*(?=\ +\d)
    | (?<![\w-])(?=[\w-]*\d)[\w-]+                              # any word with a digit
    | \b[a-fA-F]{8,}\b                                          # a hash that happens to have none
    | \b[a-z]{2,8}_(?=[a-z]*[A-Z])[A-Za-z]{10,}\b               # and such an id
    """,
    re.VERBOSE,
)
_SEVERAL = re.compile(rf"{_VALUE}(?:[\s,.:/+-]*{_VALUE})+,?")


def message_in(exception: str, name: str) -> str:
    """Celery sends an exception's `repr`."""
    if not exception.startswith(f"{name}("):
        return exception.removeprefix(name).lstrip(": ")
    inside = exception[len(name) + 1 :].removesuffix(")")
    if name != "KeyError" and (text := _ONE_STRING.fullmatch(inside)):
        return _ESCAPE.sub(lambda found: "\n" if found[1] == "n" else found[1], text[2])
    return inside


def wording_of(message: str, name: str) -> list[str]:
    first, second, *_ = *message[:_READ_CHARACTERS].strip().split("\n", 2), ""
    # Later lines hold rows and parameters, unless the second is the bare name of a field.
    text = f"{first} {second}" if _NAME.fullmatch(second) else first
    if name == "MaxRetriesExceededError":
        text = text.partition(" args:")[0]
    text = _QUOTED.sub(lambda found: _quoted(found, name), text)
    # A refusal and an outage are two causes.
    text = _STATUS.sub(lambda found: f"{found[1]} {'refused' if found[2] == '4' else 'broken'}", text)
    return _SEVERAL.sub(_VALUE, _VALUES.sub(_VALUE, text)).split()[:_KEPT_WORDS]


def _quoted(found: re.Match[str], name: str) -> str:
    """A quoted name or sentence tells bugs apart. After a colon, Python quotes the value that it was given."""
    colon, _, text = found.groups("")
    is_given = colon and name == "ValueError"
    return colon + (text if not is_given and (_NAME.fullmatch(text) or " " in text) else _VALUE)
