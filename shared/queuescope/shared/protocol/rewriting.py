"""The two changes that are made to a message on Redis: a new queue, and an expiry in the past."""

import json
import re
import zlib
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgpack
import pybase64

from queuescope.shared.protocol.entries import CANCEL_DAY, HEADERS, USUAL_HEADERS
from queuescope.shared.protocol.messages import UNREADABLE, decode_envelope_body

# Other layouts go through the standard json module, which unlike orjson keeps huge integers and NaN.
_USUAL_EXPIRES = re.compile(rb', "shadow": null, "eta": (?:null|"[^"\\]*"), "expires": (null|"[^"\\]*")')
_DELIVERY = b'"delivery_info": {'
_USUAL_DELIVERY = re.compile(rb'"delivery_info": \{("exchange": "[^"\\]*", "routing_key": "[^"\\]*")')


def rerouted(raw: bytes, queue: str) -> bytes:
    """Retries and redeliveries follow the routing fields. An entry without them is returned as it is."""
    if raw.count(_DELIVERY) == 1 and (usual := _USUAL_DELIVERY.match(raw, raw.rfind(_DELIVERY))):
        fields = b'"exchange": "", "routing_key": ' + json.dumps(queue).encode()
        return raw[: usual.start(1)] + fields + raw[usual.end(1) :]
    with suppress(*UNREADABLE):
        envelope = json.loads(raw)
        envelope["properties"].setdefault("delivery_info", {}).update(exchange="", routing_key=queue)
        return json.dumps(envelope).encode()
    return raw


def past_expiry(token: str) -> str:
    """A time long past that is particular to one cancel, which can so recognise what it has rewritten."""
    return (
        datetime.fromisoformat(CANCEL_DAY).replace(tzinfo=UTC)
        + timedelta(microseconds=zlib.crc32(token.encode()))
    ).isoformat()


def expired(raw: bytes, expiry: str) -> bytes | None:
    """Whichever worker takes an expired task revokes it, stores that result, and fails its chord.

    The same bytes if it has this expiry already, and None if it is no task that can be rewritten.
    """
    start = USUAL_HEADERS.match(raw, raw.find(HEADERS))
    if start and (usual := _USUAL_EXPIRES.match(raw, start.end())):
        return b'%b"%b"%b' % (raw[: usual.start(1)], expiry.encode(), raw[usual.end(1) :])
    with suppress(*UNREADABLE):
        envelope = json.loads(raw)
        headers = envelope.get("headers") or {}
        fields = headers if "task" in headers else decode_envelope_body(envelope, load=json.loads)
        if fields.get("expires") == expiry:
            return raw
        if not ("task" in fields and "id" in fields):
            return None
        fields["expires"] = expiry
        if fields is not headers:  # protocol 1
            is_json = envelope["content-type"] == "application/json"
            body = json.dumps(fields).encode() if is_json else msgpack.packb(fields)
            envelope["body"] = pybase64.b64encode_as_string(
                zlib.compress(body) if headers.get("compression") else body
            )
            envelope["properties"]["body_encoding"] = "base64"
        return json.dumps(envelope).encode()
    return None
