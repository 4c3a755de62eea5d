"""Messages for Queuescope to send: a kept one made ready to run again, or a new one from its arguments."""

import json
from contextlib import suppress
from typing import Any

import msgpack
import pybase64
from kombu.utils.json import dumps

from queuescope.shared.protocol.messages import UNREADABLE, decode_envelope_body

# A message as kombu stores it on Redis, with its body in base64. The broker's adapter adds where it goes.
Envelope = dict[str, Any]

JSON, MSGPACK = "application/json", "application/x-msgpack"
CONTENT_TYPES = {"json": JSON, "msgpack": MSGPACK}
# It is to run now, however late that is, and with all of its own retries ahead of it.
_AFRESH = {"eta": None, "expires": None, "retries": 0}
# RabbitMQ's notes on the last delivery. With CC it would hand out further copies.
_ROUTING_HEADERS = ("x-death", "x-first-death-", "x-last-death-", "CC")


def afresh(kept: Envelope) -> Envelope:
    """With protocol 2 the body stays the same to the byte, whatever its serializer."""
    headers = {
        name: value for name, value in kept["headers"].items() if not name.startswith(_ROUTING_HEADERS)
    }
    if "task" in headers:
        return kept | {"headers": headers | _AFRESH}
    with suppress(*UNREADABLE):
        fields = decode_envelope_body(kept, load=json.loads) | _AFRESH
        return kept | {"headers": headers, "body": _encoded(fields, kept["content-type"])}
    return kept | {"headers": headers}


def new_message(
    task_name: str,
    task_id: str,
    arguments: tuple[list[Any], dict[str, Any]],
    texts: tuple[str, str],
    *,
    content_type: str = JSON,
    root_id: str | None = None,
    parent_id: str | None = None,
) -> Envelope:
    """`texts` are what events and logs will show of the arguments."""
    headers = {
        "lang": "py",
        "task": task_name,
        "id": task_id,
        "shadow": None,
        "eta": None,
        "expires": None,
        "group": None,
        "group_index": None,
        "retries": 0,
        "timelimit": [None, None],
        "root_id": root_id or task_id,
        "parent_id": parent_id,
        "argsrepr": texts[0],
        "kwargsrepr": texts[1],
        "origin": "queuescope",
    }
    workflow = dict.fromkeys(("callbacks", "errbacks", "chain", "chord"))
    return {
        "body": _encoded([*arguments, workflow], content_type),
        "content-encoding": "utf-8" if content_type == JSON else "binary",
        "content-type": content_type,
        "headers": headers,
        "properties": {
            "correlation_id": task_id,
            "delivery_mode": 2,
            "priority": 0,
            "body_encoding": "base64",
        },
    }


def priority_of(envelope: Envelope) -> int:
    return min(max(int(envelope["properties"].get("priority") or 0), 0), 9)


def may_be_in_chord(envelope: Envelope) -> bool:
    """A pickled body is never read, so there any member of a group may be."""
    if "task" in envelope["headers"] and not envelope["headers"].get("group"):
        return False
    with suppress(*UNREADABLE):
        body = decode_envelope_body(envelope)
        return bool((body if isinstance(body, dict) else body[2]).get("chord"))
    return bool(envelope["headers"].get("group"))


def _encoded(body: Any, content_type: str) -> str:
    return pybase64.b64encode_as_string(dumps(body).encode() if content_type == JSON else msgpack.packb(body))
