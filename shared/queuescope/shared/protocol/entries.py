"""What the entries of a queue say, and which of them a filter selects."""

import hashlib
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import pybase64

from queuescope.shared.base.masking import displayable
from queuescope.shared.protocol.messages import (
    UNREADABLE,
    decode_envelope_body,
    label,
    load_json,
    parse_task_header,
)

# A task's id and name. An entry that is no task has no name.
Identity = tuple[str, str | None]

LARGEST_SHOWN_BODY_BYTES = 64 * 1024

# Reading the bytes as Celery writes them costs a quarter of parsing; any other layout is parsed. A quote
# inside a JSON string is escaped, so no argument can imitate these patterns.
HEADERS = b'"headers": {'
USUAL_HEADERS = re.compile(
    rb'"headers": \{"lang": "py", "task": "([ !#-\[\]-~]{1,255})", "id": "([ !#-\[\]-~]{1,255})"'
)
_ARGUMENTS = b'"argsrepr": "'
_USUAL_ARGUMENTS = re.compile(rb'"argsrepr": "([ !#-\[\]-~]*+)", "kwargsrepr": "([ !#-\[\]-~]*+)"')
_USUAL_BODY_END = b'", "content-encoding": "utf-8", "content-type": "application/json", "headers": {"lang"'
_NO_WORKFLOW = b'"chain": null, "chord": null}]'
# Text that JSON writes as it is, and that masking cannot produce.
_LITERAL = re.compile(r"[ !#-)+-Z^-~]+")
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


class Selector:
    """`q` is matched only against what a listing shows, so that a search cannot probe for a secret."""

    def __init__(
        self,
        *,
        task_name: str | None = None,
        q: str | None = None,
        task_ids: Collection[str] | None = None,
        show_args: bool = False,
    ) -> None:
        self._task_name = label(task_name) if task_name else None
        self._text = q.lower() if q else None
        self._literal = self._text.encode() if self._text and _LITERAL.fullmatch(self._text) else None
        self._task_ids = None if task_ids is None else {s for each in task_ids for s in spellings(each)}
        self.has_text = bool(q)
        self.show_args = show_args
        self.id_count = len(task_ids or ())

    @property
    def selects_all(self) -> bool:
        return not (self._task_name or self._text) and self._task_ids is None

    def admits(self, task_id: str, task_name: str | None) -> bool:
        """By the exact name and the ids alone."""
        return (not self._task_name or task_name == self._task_name) and (
            self._task_ids is None or task_id in self._task_ids
        )

    def select(self, entries: list[bytes]) -> list[tuple[int, Identity]]:
        """The matches, each with its index."""
        selected = []
        for index, raw in enumerate(entries):
            if self._literal and self._literal not in raw.lower() and _shows_only_its_headers(raw):
                continue
            identity = identify(raw)
            if self.admits(*identity) and (not self._text or self._is_shown(identity, raw=raw)):
                selected.append((index, identity))
        return selected

    def selects_envelope(self, identity: Identity, envelope: Any) -> bool:
        return self.admits(*identity) and (not self._text or self._is_shown(identity, envelope=envelope))

    def _is_shown(self, identity: Identity, raw: bytes = b"", envelope: Any = None) -> bool:
        text, (task_id, task_name) = self._text or "", identity
        if text in task_id.lower() or text in (task_name or "").lower():
            return True
        if not (self.show_args and task_name):
            return False
        if self._literal and (usual := _USUAL_ARGUMENTS.match(raw, raw.find(_ARGUMENTS))):
            for part in usual.groups():
                if self._literal in part.lower() and text in displayable(part.decode()).lower():
                    return True
            return False
        args, kwargs = shown_arguments(envelope or load_envelope(raw))
        return text in (args or "").lower() or text in (kwargs or "").lower()


def _shows_only_its_headers(raw: bytes) -> bool:
    return raw.rfind(b'"kwargsrepr": "') > 0
