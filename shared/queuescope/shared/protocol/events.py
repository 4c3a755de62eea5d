"""The kinds of task event that Celery sends, and the event with which a worker announces itself."""

from typing import Any

from queuescope.shared.protocol.messages import label

ONLINE_ROUTING_KEY = "worker.online"

# A step's kind is an index into this. Both are stored, so only ever append. At equal times the higher wins.
EVENT_NAMES = (
    "sent",
    "received",
    "started",
    "retried",
    "requeued",
    "revoked",
    "failed",
    "rejected",
    "succeeded",
    "ignored",
)
SENT, RECEIVED, STARTED, RETRIED, REQUEUED, REVOKED, FAILED, REJECTED, SUCCEEDED, IGNORED = range(
    len(EVENT_NAMES)
)


def announced_worker(body: Any) -> str | None:
    is_online = isinstance(body, dict) and body.get("type") == "worker-online"
    return label(body["hostname"]) if is_online else None
