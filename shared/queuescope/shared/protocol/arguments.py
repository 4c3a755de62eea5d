"""A message's arguments as text: what a listing shows of them, and what a search may look through."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kombu.utils.json import loads

from queuescope.shared.base.masking import displayable, mask_secrets, storable
from queuescope.shared.protocol.messages import UNREADABLE, decode_envelope_body
from queuescope.shared.protocol.search import Search
from queuescope.shared.protocol.shown_arguments import CELERY_REPR_LIMIT, celery_text

LARGEST_SHOWN_BODY_BYTES = 64 * 1024
_LARGEST_SEARCHED_BODY_BYTES = 1024 * 1024
# JSON makes lists of tuples, and Celery's versions close a shortened text differently.
_PUNCTUATION = str.maketrans("(", "[", ")]}, ")


def shown_arguments(envelope: Any) -> tuple[str | None, str | None]:
    with suppress(*UNREADABLE):
        headers = envelope.get("headers") or {}
        args, kwargs = headers.get("argsrepr"), headers.get("kwargsrepr")
        # A producer overrides these to hide a secret, so the body never stands in for either.
        if args is None and kwargs is None:
            is_small = len(envelope["body"]) < LARGEST_SHOWN_BODY_BYTES * 4 // 3
            if not is_small or envelope["content-type"] != "application/json":
                return None, None
            body = decode_envelope_body(envelope, LARGEST_SHOWN_BODY_BYTES)
            args, kwargs = body[:2] if "task" in headers else (body.get("args"), body.get("kwargs"))
        return _shown(args), _shown(kwargs)
    return None, None


def _shown(value: object) -> str | None:
    return None if value is None else displayable(str(value))


def searchable_arguments(envelope: Any, search: Search) -> Iterator[tuple[str, str]]:
    """Masked texts by field: those shown and, where Celery itself shortened one, the whole value."""
    for index, (field, shown) in enumerate(zip(("args", "kwargs"), shown_arguments(envelope), strict=True)):
        if shown:
            yield field, shown
            if "..." in shown and (whole := _unshortened(envelope, field, index, search)):
                yield field, whole


def _unshortened(envelope: Any, field: str, index: int, search: Search) -> str | None:
    with suppress(*UNREADABLE):
        if len(envelope["body"]) < _LARGEST_SEARCHED_BODY_BYTES * 4 // 3:
            # kombu's reader gives dates, decimals and UUIDs back as the producer's text shows them.
            value = decode_envelope_body(envelope, _LARGEST_SEARCHED_BODY_BYTES, loads)[index]
            whole = repr(value)
            if search.matches(whole) and _is_celerys_text(envelope["headers"][f"{field}repr"], value):
                return storable(mask_secrets(whole))
    return None


def _is_celerys_text(written: str, value: Any) -> bool:
    """False for a text that the producer wrote, which may be meant to hide the value."""
    bare = written.translate(_PUNCTUATION)
    if bare == celery_text(value).translate(_PUNCTUATION):
        return True
    # Tuples move the cut a little. A text that is true all the way to Celery's limit hides nothing on purpose.
    longer = celery_text(value, 2 * CELERY_REPR_LIMIT).translate(_PUNCTUATION)
    return len(written) >= CELERY_REPR_LIMIT and longer.startswith(bare.rstrip(".':[{"))
