"""The model: which worker is handed each message, and when the task then starts.

A worker starts its tasks in the order it received them. So the start, the end and
the acknowledgement of a task are all known at the moment of delivery, and deliveries are the only events.
"""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush, heapreplace

import numpy as np

from queuescope.api.features.whatif.fleet import Fleet, ModelledWorker, why_prefetch_cannot_be_disabled
from queuescope.api.features.whatif.recording import Seconds

# A worker's main process decodes a message and passes it to a child.
RECEIVE_S = 0.001
# A child reports its result and is given the next task. The mean: each task draws from 0 to twice this.
HANDOVER_S = 0.001
# kombu asks for 1 s; Redis notices at its next tick, of which there are ten a second.
BRPOP_TIMEOUT_RANGE_S = (1.0, 1.1)
# How long the doctor takes to find starvation, and the sampler to have the tasks given back.
GIVE_BACK_S = 10.0


class _Consumer:
    """A worker's slots and prefetch window, each a heap of the times at which its places come free."""

    __slots__ = ("frees_at_end", "round_trip_s", "slots", "unused_window", "waits_s", "window")

    def __init__(self, worker: ModelledWorker, fleet: Fleet, waits_s: list[float]) -> None:
        self.slots = [-math.inf] * worker.concurrency
        self.window: list[float] = []
        self.unused_window = worker.concurrency * worker.multiplier or math.inf
        # An early acknowledgement is sent as the task starts, which puts running tasks outside the window.
        self.frees_at_end = worker.acks_late
        if worker.disable_prefetch and not why_prefetch_cannot_be_disabled(fleet.traits, worker):
            self.unused_window, self.frees_at_end = worker.concurrency, True
        self.round_trip_s = fleet.round_trip_s
        self.waits_s = waits_s

    def take(self, now: float, due: float, busy_s: float) -> float:
        """Note the task's wait, and return when the broker will next see room in the window."""
        start = now + self.round_trip_s + RECEIVE_S
        slots, window = self.slots, self.window
        if slots[0] > start:
            start = slots[0]
        end = start + busy_s
        heapreplace(slots, end)
        self.waits_s.append(start - due)
        freed = end if self.frees_at_end else start
        if not self.unused_window:
            heapreplace(window, freed)
            return window[0]
        heappush(window, freed)
        self.unused_window -= 1
        return now if self.unused_window else window[0]


class _GivingBack(_Consumer):
    """Returns a task that would wait too long. Its place in the window stays taken until a slot is free."""

    __slots__ = ()

    def take(self, now: float, due: float, busy_s: float) -> float:
        if self.slots[0] - now <= GIVE_BACK_S:
            return super().take(now, due, busy_s)
        room_at = super().take(now, due, 0.0)
        self.waits_s[-1] = -(now + GIVE_BACK_S)
        return room_at


def _with_returns(
    runs: Iterable[tuple[float, float]], delivered_s: list[float], waits_s: list[float]
) -> Iterator[tuple[float, float]]:
    """Offers each run until a worker keeps it. A negative wait says when a run comes back instead."""
    # When it is on the queue, which run it is, when it first fell due, and how long it takes.
    offers = [(due, index, due, busy_s) for index, (due, busy_s) in enumerate(runs)]
    while offers:
        at, index, due, busy_s = heappop(offers)
        yield at, busy_s
        if (wait_s := delivered_s[-1]) < 0:
            heappush(offers, (-wait_s, index, due, busy_s))
        else:
            waits_s[index] = wait_s + at - due


def replay(due_s: Seconds, runtime_s: Seconds, fleet: Fleet, seed: int = 0) -> Seconds:
    """Each run's wait. `due_s` is sorted. The seed settles what is chance on real workers too."""
    random = np.random.default_rng(seed)
    workers = [fleet.workers[i] for i in random.permutation(len(fleet.workers))]
    waits_s: list[float] = []
    consumers = [(_GivingBack if each.gives_back else _Consumer)(each, fleet, waits_s) for each in workers]
    busy_s = runtime_s + random.uniform(0, 2 * HANDOVER_S, len(runtime_s))
    runs: Iterable[tuple[float, float]] = zip(due_s.tolist(), busy_s.tolist(), strict=True)
    if any(each.gives_back for each in workers):
        delivered_s, waits_s = waits_s, [0.0] * len(due_s)
        runs = _with_returns(runs, delivered_s, waits_s)
    if fleet.traits.delivery == "pulled":
        _deliver_pulled(runs, consumers, fleet.round_trip_s + RECEIVE_S, random)
    else:
        _deliver_pushed(runs, consumers)
    return np.array(waits_s, dtype=np.float64)


def _deliver_pulled(
    runs: Iterable[tuple[float, float]],
    consumers: Sequence[_Consumer],
    fetch_s: float,
    random: np.random.Generator,
) -> None:
    """A worker with room keeps one BRPOP open, and Redis serves the one that has been open longest.

    A BRPOP that times out is sent again and so goes to the back. Rather than play out each timeout, the
    waiting workers are kept sorted by their phase within the timeout: the oldest is the next after now.
    """
    timeout_s = random.uniform(*BRPOP_TIMEOUT_RANGE_S)
    phases: list[float] = sorted(random.uniform(0, timeout_s, len(consumers)).tolist())
    waiting = list(range(len(consumers)))
    away: list[tuple[float, int]] = []
    now = -math.inf
    for due, busy_s in runs:
        if due > now:
            now = due
        while away and away[0][0] < now:
            asked_at, index = heappop(away)
            phase = asked_at % timeout_s
            place = bisect_right(phases, phase)
            phases.insert(place, phase)
            waiting.insert(place, index)
        if waiting:
            place = bisect_right(phases, now % timeout_s) % len(waiting)
            del phases[place]
            index = waiting.pop(place)
        else:
            now, index = heappop(away)
        room_at = consumers[index].take(now, due, busy_s)
        fetched_at = now + fetch_s
        heappush(away, (room_at if room_at > fetched_at else fetched_at, index))


def _deliver_pushed(runs: Iterable[tuple[float, float]], consumers: Sequence[_Consumer]) -> None:
    """Consumers take turns. One that is full at its turn leaves the line, and rejoins at the back."""
    line = deque(range(len(consumers)))
    room_at = [-math.inf] * len(consumers)
    blocked: list[tuple[float, int]] = []
    now = -math.inf
    for due, busy_s in runs:
        if due > now:
            now = due
        while blocked and blocked[0][0] <= now:
            line.append(heappop(blocked)[1])
        while line:
            index = line.popleft()
            if room_at[index] <= now:
                break
            heappush(blocked, (room_at[index], index))
        else:
            now, index = heappop(blocked)
        room_at[index] = consumers[index].take(now, due, busy_s)
        line.append(index)
