"""Divides a queue's tasks and workers between a short queue and a long one."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate

from queuescope.api.features.whatif.fleet import ModelledWorker
from queuescope.api.features.whatif.recording import Recording
from queuescope.api.features.whatif.replay import HANDOVER_S
from queuescope.shared.runs.runtime_classes import RuntimeClasses

ADDED_WORKER_NAME = "added worker"


@dataclass(frozen=True, slots=True)
class SplitQueue:
    queue: str
    tasks: tuple[str, ...]
    workers: tuple[ModelledWorker, ...]


@dataclass(frozen=True, slots=True)
class Split:
    short: SplitQueue
    long: SplitQueue
    needs_added_worker: bool


def split_queue(
    queue: str,
    recording: Recording,
    classes: RuntimeClasses,
    workers: tuple[ModelledWorker, ...],
    *,
    may_add: bool,
) -> Split:
    """Short tasks keep the queue, so that only the few long ones need a route.

    One worker is added when there is only one, or when `may_add` and no division lets both sides keep up.
    """
    is_long = recording.is_one_of(classes.long)
    busy_s = recording.runtime_s + HANDOVER_S
    # A burst arrives in no time at all; its load is spread over the time that the fleet needs for it.
    period_s = max(recording.due_s[-1], busy_s.sum() / sum(worker.concurrency for worker in workers))
    loads = float(busy_s[~is_long].sum() / period_s), float(busy_s[is_long].sum() / period_s)

    by_size = sorted(workers, key=lambda worker: worker.concurrency)
    headroom, cut = _best_cut(by_size, *loads)
    needs_added_worker = len(workers) == 1 or (may_add and headroom <= 0)
    if needs_added_worker:
        by_size.insert(0, replace(by_size[0], name=ADDED_WORKER_NAME))
        _, cut = _best_cut(by_size, *loads)
    return Split(
        short=SplitQueue(queue, classes.short, tuple(by_size[:cut])),
        long=SplitQueue(f"{queue}.long", classes.long, tuple(by_size[cut:])),
        needs_added_worker=needs_added_worker,
    )


def _best_cut(workers: list[ModelledWorker], short_load: float, long_load: float) -> tuple[float, int]:
    """The tighter side's headroom, and how many workers go to the short side. Loads are in busy slots.

    Spare slots over the square root of the load decide how often a task waits (square-root staffing).
    """
    *slots_before, slots = accumulate(worker.concurrency for worker in workers)

    def headroom(short_slots: int) -> float:
        return min(
            (short_slots - short_load) / math.sqrt(short_load),
            (slots - short_slots - long_load) / math.sqrt(long_load),
        )

    return max(((headroom(short), cut) for cut, short in enumerate(slots_before, 1)), default=(0.0, 0))
