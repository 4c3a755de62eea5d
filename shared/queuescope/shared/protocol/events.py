"""The kinds of task event that Celery sends."""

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
)
SENT, RECEIVED, STARTED, RETRIED, REQUEUED, REVOKED, FAILED, REJECTED, SUCCEEDED = range(len(EVENT_NAMES))
