"""Long and short tasks share a queue, and the short ones wait for it."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from queuescope.sampler.doctor import advice
from queuescope.sampler.doctor.facts import LISTED
from queuescope.sampler.doctor.wording import some_of
from queuescope.shared.base.wording import counted
from queuescope.shared.doctor.findings import Finding
from queuescope.shared.runs.percentiles import exact_percentiles
from queuescope.shared.runs.runtime_classes import divide_by_runtime
from queuescope.shared.runs.timings import Timings

_NOTICEABLE_WAIT_SECONDS = 1.0
_FEWEST_HELD_UP = 5
_SMALLEST_SHARE = 0.05


def find_mixed_runtimes(queue: str, timings: Timings) -> Iterator[Finding]:
    timed = {name: runs[np.isfinite(runs["runtime"])] for name, runs in timings.items() if name}
    means = {name: float(runs["runtime"].mean()) for name, runs in timed.items() if len(runs)}
    classes = divide_by_runtime(means)
    if classes is None:
        return
    short, long = (np.concatenate([timed[name] for name in side]) for side in (classes.short, classes.long))
    late = short[short["wait"] >= _NOTICEABLE_WAIT_SECONDS]
    # A wait through an outage, or behind a flood of short tasks, is not the long tasks' doing.
    on_long, on_short = (_slot_seconds(runs, during=late) for runs in (long, short))
    held_up = int(np.count_nonzero(on_long >= np.maximum(late["wait"] / 2, on_short)))
    if held_up < max(_FEWEST_HELD_UP, _SMALLEST_SHARE * len(short)):
        return
    wait = exact_percentiles(short["wait"])
    yield Finding(
        kind="mixed_runtimes",
        severity="warning",
        queue=queue,
        summary=(
            f"On {queue}, {held_up:,} of {counted(len(short), 'short run')} ({some_of(classes.short)}) waited "
            f"behind {some_of(classes.long[::-1])}. They take {short['runtime'].mean():.2f} s on average "
            f"against {long['runtime'].mean():.1f} s, and their p95 wait is {wait.p95:.1f} s."
        ),
        evidence={
            "short_runs": len(short),
            "held_up": held_up,
            "short_wait_p95_seconds": wait.p95,
            "short_mean_seconds": {name: round(means[name], 3) for name in classes.short[:LISTED]},
            "long_mean_seconds": {name: round(means[name], 3) for name in classes.long[::-1][:LISTED]},
        },
        fixes=[advice.split_queues(queue, classes.long)],
        will_not_help=[
            advice.FAIR_WILL_NOT_HELP,
            "Priorities: they order what waits on the broker, and free no slot that a long task fills.",
        ],
    )


def _slot_seconds(runs: NDArray[np.void], during: NDArray[np.void]) -> NDArray[np.float64]:
    """The time that slots spent on `runs`, in each wait of `during`."""
    times = np.concatenate([runs["started"], runs["started"] + runs["runtime"]])
    order = np.argsort(times, kind="stable")
    times, busy_slots = times[order], np.repeat([1, -1], len(runs))[order].cumsum()
    spent = np.append(0, (np.diff(times) * busy_slots[:-1]).cumsum())
    ends = during["started"]
    return np.asarray(np.interp(ends, times, spent) - np.interp(ends - during["wait"], times, spent))
