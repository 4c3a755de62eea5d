"""Adds up ingest's tallies: into one-minute rollups, and into the counters that /metrics exports."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from queuescope.shared.protocol.events import EVENT_NAMES, FAILED
from queuescope.shared.protocol.routing import without_worker
from queuescope.shared.runs.figures import COUNTS, DURATIONS
from queuescope.shared.runs.percentiles import BUCKET_BITS, buckets_of, pack
from queuescope.shared.runs.tallies import BUCKET_SECONDS, Tally

MINUTE_SECONDS = 60
_MINUTE_BITS = 32
_OUTCOMES = [name for name in COUNTS if name not in ("sent", "started")]

Labels = tuple[str, str]
Numbers = NDArray[np.float64]
Integers = NDArray[np.int64]


@dataclass
class Sums:
    # (queue, task name, the minute's end in epoch seconds) -> a value for each of COUNTS and DURATIONS
    rollups: dict[tuple[str, str, int], dict[str, Any]]
    # (queue, task name) -> "sent", "failed:ValueError", "wait_bucket:0.5", "wait_sum" and so on
    counters: dict[Labels, dict[str, float]]
    queues: set[str]


def sum_tallies(rows: Sequence[Sequence[Any]]) -> Sums:
    """Works on whole columns, since this runs for every task that ingest stores."""
    columns: Any = Tally._make(zip(*rows, strict=True))
    numbered: dict[Labels, int] = defaultdict(lambda: len(numbered))
    group = np.array([numbered[pair] for pair in zip(columns.queue, columns.task_name, strict=True)])
    labels = list(numbered)
    # Counters are kept for ever, so no worker's name may be in them.
    steady_labels = [(without_worker(queue), task_name) for queue, task_name in labels]
    sign, sent, started, finished, wait, buffer_wait, runtime = (
        np.array(column, dtype=np.float64)
        for column in (
            columns.sign,
            columns.sent_at,
            columns.started_at,
            columns.finished_at,
            columns.wait_seconds,
            columns.buffer_wait_seconds,
            columns.runtime_seconds,
        )
    )
    status = np.array(columns.status, dtype=object)
    empty = dict.fromkeys(COUNTS, 0) | dict.fromkeys(DURATIONS, b"")
    sums = Sums(defaultdict(empty.copy), defaultdict(lambda: defaultdict(float)), set(columns.queue))

    def by_minute(times: Numbers, values: Numbers) -> Iterator[tuple[dict[str, Any], Integers, Numbers]]:
        known = ~(np.isnan(times) | np.isnan(values))
        slots = group[known] << _MINUTE_BITS | (times[known] // MINUTE_SECONDS).astype(np.int64)
        for slot, buckets, counts in _totals(slots, buckets_of(values[known]), sign[known]):
            ends_at = ((slot & (1 << _MINUTE_BITS) - 1) + 1) * MINUTE_SECONDS
            yield sums.rollups[(*labels[slot >> _MINUTE_BITS], ends_at)], buckets, counts

    ended = {outcome: np.where(status == outcome, finished, np.nan) for outcome in _OUTCOMES}
    for name, times in {"sent": sent, "started": started, **ended}.items():
        for rollup, _, counts in by_minute(times, np.zeros_like(times)):
            rollup[name] = int(counts[0])
    for name, values in zip(DURATIONS, (wait, wait - buffer_wait, buffer_wait, runtime), strict=True):
        for rollup, buckets, counts in by_minute(started, values):
            rollup[name] = pack(buckets, counts)

    for name, values, wanted in (
        ("wait", wait, columns.counts_wait),
        ("runtime", runtime, columns.counts_runtime),
    ):
        known = np.array(wanted) & ~np.isnan(values)
        seconds = np.bincount(group[known], (values * sign)[known])
        for index, buckets, counts in _totals(
            group[known], np.searchsorted(BUCKET_SECONDS, values[known]), sign[known]
        ):
            counters = sums.counters[steady_labels[index]]
            counters[f"{name}_sum"] += float(seconds[index])
            for bucket, count in zip(buckets.tolist(), counts.tolist(), strict=True):
                counters[f"{name}_bucket:{BUCKET_SECONDS[bucket]}"] += count
    patterns = Counter(
        zip(group.tolist(), columns.sign, columns.event_kinds, columns.exception_class, strict=True)
    )
    for (index, direction, kinds, exception_class), repeats in patterns.items():
        for kind in kinds:
            name = f"failed:{exception_class}" if kind == FAILED else EVENT_NAMES[kind]
            sums.counters[steady_labels[index]][name] += direction * repeats
    return sums


def _totals(slots: Integers, buckets: Integers, weights: Numbers) -> Iterator[tuple[int, Integers, Numbers]]:
    """For each slot, the buckets whose weights do not cancel out, and their totals."""
    keys, positions = np.unique(slots << BUCKET_BITS | buckets, return_inverse=True)
    totals = np.bincount(positions, weights).astype(np.float64)
    keys, totals = keys[totals != 0], totals[totals != 0]
    distinct, starts = np.unique(keys >> BUCKET_BITS, return_index=True)
    in_slot = keys & (1 << BUCKET_BITS) - 1
    for slot, (start, end) in zip(distinct.tolist(), pairwise([*starts.tolist(), len(keys)]), strict=True):
        yield slot, in_slot[start:end], totals[start:end]
