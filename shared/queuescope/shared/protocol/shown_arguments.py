"""Reads arguments back from the text that events show of them, where that text can mean only one thing."""

import ast
import re
from typing import Any

from queuescope.shared.base.masking import CUT_MARK

CELERY_REPR_LIMIT = 1024

# Celery's mark for what it leaves out, ours, and the usual ways of hiding a value. Celery escapes only the
# quote, so a backslash may be one, or may stand for something else.
_NOT_WHOLE = re.compile(
    rf"\.\.\.|{re.escape(CUT_MARK)}|\\|\*\*\*|redacted|filtered|hidden|masked", re.IGNORECASE
)


def celery_text(value: Any, limit: int = CELERY_REPR_LIMIT) -> str:
    # Importing Celery costs a tenth of a second and 20 MB, and few requests get here.
    from celery.utils.saferepr import saferepr

    return str(saferepr(value, limit))


def read_shown(text: str | None) -> Any:
    """The list or dictionary that was sent, or None if the text does not prove it."""
    if not text or _NOT_WHOLE.search(text):
        return None
    try:
        value = ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
    if not isinstance(value, list | tuple | dict) or celery_text(value) != text:
        return None
    value = list(value) if isinstance(value, tuple) else value
    return value if is_plain(value) else None


def is_plain(value: Any) -> bool:
    """Whether every serializer delivers it the same. A tuple, bytes or a number as a key depend on which."""
    if isinstance(value, list):
        return all(map(is_plain, value))
    if isinstance(value, dict):
        # kombu would read these two keys as its own mark for a date or a decimal.
        is_mark = value.keys() == {"__type__", "__value__"}
        return not is_mark and all(type(key) is str and is_plain(item) for key, item in value.items())
    return value is None or isinstance(value, str | int | float)
