"""What the entries of a queue say, and which of them a filter selects."""

import hashlib
import re
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import pybase64

from queuescope.shared.base.masking import displayable
from queuescope.shared.protocol.arguments import searchable_arguments
from queuescope.shared.protocol.messages import (
    UNREADABLE,
    decode_envelope_body,
    label,
    load_json,
    parse_task_header,
    task_fields,
)
from queuescope.shared.protocol.search import Search

# A task's id and name. An entry that is no task has no name.
Identity = tuple[str, str | None]

# Every expiry that a cancel writes falls on this day.
CANCEL_DAY = "2000-01-01"
_CONTEXT = 40

# Reading the bytes as Celery writes them costs a quarter of parsing; any other layout is parsed. A quote
# inside a JSON string is escaped, so no argument can imitate these patterns.
HEADERS = b'"headers": {'
USUAL_HEADERS = re.compile(
    rb'"headers": \{"lang": "py", "task": "([ !#-\[\]-~]{1,255})", "id": "([ !#-\[\]-~]{1,255})"'
)
_ARGUMENTS = b'"argsrepr": "'
_USUAL_ARGUMENTS = re.compile(rb'"argsrepr": "([ !#-\[\]-~]*+)", "kwargsrepr": "([ !#-\[\]-~]*+)"')
_SHORTENED = b"..."
_TAG = b'"delivery_tag": "'
_USUAL_TAG = re.compile(rb'"delivery_tag": "([ !#-\[\]-~]*+)"')
_NO_EXPIRY = b'"shadow": null, "eta": null, "expires": null, "group"'
_CANCELLED = b'"expires": "' + CANCEL_DAY.encode()
_USUAL_BODY_END = b'", "content-encoding": "utf-8", "content-type": "application/json", "headers": {"lang"'
_NO_WORKFLOW = b'"chain": null, "chord": null}]'
# Text that JSON and Celery write as it is, and that masking cannot produce.
_LITERAL = re.compile(r"[ !#-&()+-Z^-~]+")
_UUID = re.compile(r"[0-9A-F]{8}(-[0-9A-F]{4}){3}-[0-9A-F]{12}", re.IGNORECASE)


def identify(raw: bytes) -> Identity:
    if usual := USUAL_HEADERS.match(raw, raw.find(HEADERS)):
        return usual[2].decode(), usual[1].decode()
    header = parse_task_header(raw)
    return (header.task_id, header.task_name) if header else unreadable(raw)


def unreadable(raw: bytes) -> Identity:
    return f"unreadable-{hashlib.sha256(raw).hexdigest()[:20]}", None


def spellings(task_id: str) -> list[str]:
    """A UUID is the same in any letter case; other ids are not."""
    return [task_id, task_id.lower()] if _UUID.fullmatch(task_id) else [label(task_id)]


def load_envelope(raw: bytes) -> Any:
    try:
        return load_json(raw)
    except UNREADABLE:
        return None


def message_key(raw: bytes) -> int:
    """Tells apart messages that share a task id, and outlasts a move, a cancel and a redelivery. Never 0."""
    usual = USUAL_HEADERS.match(raw, raw.find(HEADERS))
    if usual and (tag := _USUAL_TAG.match(raw, raw.rfind(_TAG))):
        return _key(usual[2], tag[1])
    return envelope_key(identify(raw)[0], load_envelope(raw))


def envelope_key(task_id: str, envelope: Any) -> int:
    with suppress(*UNREADABLE):
        return _key(task_id.encode(), envelope["properties"]["delivery_tag"].encode())
    return _untagged_key(task_id)


def _untagged_key(task_id: str) -> int:
    """As a recorded run has. Both halves depend on the id, since 32 bits would collide in a deep queue."""
    return _key(task_id.encode(), task_id.encode()[::-1])


def _key(task_id: bytes, tag: bytes) -> int:
    return zlib.crc32(task_id) << 32 | zlib.crc32(tag) or 1


def is_cancelled(raw: bytes) -> bool:
    """Whether a cancel has given it an expiry in the past."""
    if _NO_EXPIRY in raw:
        return False
    start = raw.find(HEADERS)
    if USUAL_HEADERS.match(raw, start):
        return raw.find(_CANCELLED, start) > 0
    return is_envelope_cancelled(load_envelope(raw))


def is_envelope_cancelled(envelope: Any) -> bool:
    with suppress(*UNREADABLE):
        return is_cancel_expiry(task_fields(envelope)["expires"])
    return False


def is_cancel_expiry(expires: object) -> bool:
    return isinstance(expires, str) and expires.startswith(CANCEL_DAY)


def is_in_workflow(raw: bytes) -> bool | None:
    """Whether a chain or a chord waits for the task. None when its body cannot be read."""
    with suppress(*UNREADABLE):
        end = raw.find(_USUAL_BODY_END)
        if end > 60 and pybase64.b64decode(raw[end - 48 : end]).endswith(_NO_WORKFLOW):
            return False
    with suppress(*UNREADABLE):
        body = decode_envelope_body(load_json(raw))
        links = body if isinstance(body, dict) else body[2]
        return bool(links.get("chain") or links.get("chord"))
    return None


class Match(NamedTuple):
    """Where a search found its text, with a little of what surrounds it."""

    field: str
    before: str
    text: str
    after: str


def find_match(search: Search, task_id: str, texts: Iterable[tuple[str, str | None]]) -> Match | None:
    """`texts` are the other fields, each with its name."""
    for field, text in chain([("task_id", task_id)], texts):
        for start, end in search.id_spans(task_id) if field == "task_id" else search.spans(text or ""):
            assert text
            before = "…" * (start > _CONTEXT) + text[max(start - _CONTEXT, 0) : start]
            after = text[end : end + _CONTEXT] + "…" * (len(text) > end + _CONTEXT)
            return Match(field, before, text[start:end], after)
    return None


class Selector:
    """`q` is matched only against text that may be shown, so that a search cannot probe for a secret."""

    def __init__(
        self,
        *,
        task_name: str | None = None,
        q: str | None = None,
        task_ids: Collection[str] | None = None,
        message_ids: Collection[str] | None = None,
        show_args: bool = False,
        skips_cancelled: bool = False,
    ) -> None:
        self._task_name = label(task_name) if task_name else None
        self.search = search = Search(q) if q else None
        self._literal = search.text.encode() if search and _LITERAL.fullmatch(search.text) else None
        # The arguments that `q` last matched. In a flood they repeat, and need no masking again.
        self._last_found: bytes | None = None
        self._task_ids = None if task_ids is None else {s for each in task_ids for s in spellings(each)}
        self._message_keys = None if message_ids is None else {int(each, 16) for each in message_ids}
        self._id_halves = {key >> 32 for key in self._message_keys or ()}
        # Whether `admits` alone cannot decide.
        self.needs_envelope = bool(q) or message_ids is not None
        self.show_args = show_args
        self.skips_cancelled = skips_cancelled
        self.id_count = len(task_ids or message_ids or ())

    @property
    def selects_all(self) -> bool:
        return not (self._task_name or self.search) and self._task_ids is None and self._message_keys is None

    def admits(self, task_id: str, task_name: str | None) -> bool:
        """By the exact name and the task ids alone."""
        return (not self._task_name or task_name == self._task_name) and (
            self._task_ids is None or task_id in self._task_ids
        )

    def select(self, entries: list[bytes]) -> list[tuple[int, Identity]]:
        """The matches, each with its index."""
        selected, last_selected = [], -2
        for index, raw in enumerate(entries):
            # Ruling an entry out by its bytes saves time, except amid a flood of matches.
            if (
                self._literal
                and index > last_selected + 1
                and self._literal not in raw.lower()
                and _shows_only_its_headers(raw)
            ):
                continue
            if self._message_keys is not None and message_key(raw) not in self._message_keys:
                continue
            identity = identify(raw)
            if (
                self.admits(*identity)
                and (not self.search or self._is_found_in_entry(self.search, identity, raw))
                and not (self.skips_cancelled and is_cancelled(raw))
            ):
                selected.append((index, identity))
                last_selected = index
        return selected

    def selects_envelope(self, identity: Identity, envelope: Any) -> bool:
        return (
            self.admits(*identity)
            and self._is_chosen(identity[0], envelope)
            and (not self.search or self._is_found(self.search, identity, envelope))
            and not (self.skips_cancelled and is_envelope_cancelled(envelope))
        )

    def _is_chosen(self, task_id: str, envelope: Any) -> bool:
        """A recorded run stands for every message of its task, both when it is chosen and when it is judged."""
        if self._message_keys is None:
            return True
        key, run_key = envelope_key(task_id, envelope), _untagged_key(task_id)
        if key == run_key:
            return key >> 32 in self._id_halves
        return key in self._message_keys or run_key in self._message_keys

    def explain(self, identity: Identity, envelope: Any) -> Match | None:
        """What `q` matched in a selected message."""
        if not self.search:
            return None
        task_id, task_name = identity
        arguments = searchable_arguments(envelope, self.search) if self.show_args and task_name else ()
        return find_match(self.search, task_id, chain([("task_name", task_name)], arguments))

    def _is_found(self, search: Search, identity: Identity, envelope: Any) -> bool:
        return _is_named(search, identity) or self._is_in_arguments(search, identity, envelope)

    def _is_found_in_entry(self, search: Search, identity: Identity, raw: bytes) -> bool:
        """As `_is_found`, without parsing an entry whose arguments are plain and whole."""
        if not (self.show_args and identity[1]):
            return _is_named(search, identity)
        usual = _USUAL_ARGUMENTS.match(raw, raw.find(_ARGUMENTS))
        if not (self._literal and usual) or _SHORTENED in usual[0]:
            return _is_named(search, identity) or self._is_in_arguments(search, identity, load_envelope(raw))
        if self._last_found in (texts := usual.groups()):
            return True
        for text in texts:
            if self._literal in text.lower() and search.matches(displayable(text.decode())):
                self._last_found = text
                return True
        return _is_named(search, identity)

    def _is_in_arguments(self, search: Search, identity: Identity, envelope: Any) -> bool:
        texts = searchable_arguments(envelope, search) if self.show_args and identity[1] else ()
        return any(search.matches(text) for _, text in texts)


def _is_named(search: Search, identity: Identity) -> bool:
    return search.matches_id(identity[0]) or search.matches(identity[1] or "")


def _shows_only_its_headers(raw: bytes) -> bool:
    start = raw.rfind(_ARGUMENTS)
    return start > 0 and raw.find(b'"kwargsrepr": "', start) > 0 and raw.find(_SHORTENED, start) < 0
