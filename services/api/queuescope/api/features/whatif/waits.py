"""What a set of replays says: percentiles, the worst wait, and how many runs starved."""

from dataclasses import dataclass

import numpy as np

from queuescope.api.features.whatif.recording import Seconds

CLOSE_SHARE = 0.2
CLOSE_S = 0.25
# A run starves if a slot is free for this long while it waits, which is about when the doctor sees it.
STARVED_S = 5.0


@dataclass(frozen=True, slots=True)
class Wait:
    p50: float
    p95: float
    max: float


def is_close(predicted_s: float, real_s: float) -> bool:
    return abs(predicted_s - real_s) <= max(CLOSE_SHARE * real_s, CLOSE_S)


def summarise(waits_s: Seconds) -> Wait:
    """Each replay's figures, then the median over the replays."""
    return Wait(*np.median(np.percentile(waits_s, (50, 95, 100), axis=1), axis=1).tolist())


def count_starved(due_s: Seconds, waits_s: Seconds, runtime_s: Seconds, slots: int) -> int:
    long = waits_s >= STARVED_S
    if not long.any():
        return 0
    starts = due_s + waits_s
    times = np.concatenate([[due_s[0]], starts, starts + runtime_s])
    order = np.argsort(times, kind="stable")
    times, busy = times[order], np.repeat([0, 1, -1], [1, len(starts), len(starts)])[order].cumsum()
    with_free_slot_s = np.append(0, (np.diff(times) * (busy[:-1] < slots)).cumsum())
    until_start, until_due = (np.interp(each[long], times, with_free_slot_s) for each in (starts, due_s))
    return int(np.count_nonzero(until_start - until_due >= STARVED_S))
