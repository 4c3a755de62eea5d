"""What a run remembers of its events. Everything else about it is a function of this."""

from collections.abc import Sequence
from typing import Final, NamedTuple

import msgpack

from queuescope.shared.protocol.events import RECEIVED, SENT, STARTED, SUCCEEDED

# (time, kind, retries, worker, number). Absent values are 0 or "", so steps always sort. The number is the
# ETA of a sending or a receipt, the runtime of a success, an index into REVOKE_REASONS, or for a start
# CLOCKS_DIFFER. A sending has no worker; in that place it names the person who asked for it, if anyone did.
# Its number is then minus the time of the step before it, which tells what followed it whatever the clocks say.
# Steps are plain tuples because ingest makes one for every event.
Step = tuple[float, int, int, str, float]
AT: Final = 0
KIND: Final = 1
NUMBER: Final = 4
# The number of a requeue by which a worker returned a task that it had not started.
GIVEN_BACK: Final = 1.0
REVOKE_REASONS = (None, "expired", "terminated", "revoked on request")
# The worker's clock and the sender's were seen to be further apart than this, so no wait can be told.
CLOCKS_DIFFER: Final = 1.0
CLOCKS_DIFFER_SECONDS: Final = 30

# (the time of its step, exception, traceback)
Error = tuple[float, str, str]

_pack = msgpack.Packer().pack


class History(NamedTuple):
    """Steps and errors are in order of time."""

    steps: Sequence[Step] = ()
    errors: Sequence[Error] = ()
    # How many attempts after the first were forgotten, and the span of time that their steps lay in.
    forgotten: tuple[int, float, float] = (0, 0.0, 0.0)

    def pack(self, shown: Error | None) -> bytes:
        """The `shown` error has columns of its own, so only its time is kept here."""
        packed: bytes
        if not self.errors and not self.forgotten[0]:
            packed = _pack(self.steps)
        else:
            errors = [error[:1] if error is shown else error for error in self.errors]
            packed = _pack({"steps": self.steps, "errors": errors, "forgotten": self.forgotten})
        return packed

    @classmethod
    def unpack(cls, packed: bytes, exception: str | None, traceback: str | None) -> "History":
        stored = msgpack.unpackb(packed, use_list=False)
        if type(stored) is tuple:
            return cls(stored)
        errors = [
            each if each[1:] else (each[AT], exception or "", traceback or "") for each in stored["errors"]
        ]
        return cls(stored["steps"], errors, stored["forgotten"])


def plain_steps(
    sent: float | None,
    received: float,
    started: float,
    finished: float,
    eta: float | None,
    worker: str | None,
    runtime: float | None,
) -> list[Step]:
    """The steps of a run that succeeded at its only attempt, which stores none."""
    steps = [
        (received, RECEIVED, 0, worker or "", eta or 0.0),
        (started, STARTED, 0, worker or "", 0.0),
        (finished, SUCCEEDED, 0, worker or "", runtime or 0.0),
    ]
    return sorted([(sent, SENT, 0, "", eta or 0.0), *steps]) if sent else steps
