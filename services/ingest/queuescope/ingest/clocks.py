"""Tells when a task's sender and its worker disagree about the time, by comparing each stamp with its arrival."""

import time
from collections import OrderedDict
from collections.abc import Callable

from queuescope.shared.runs.steps import CLOCKS_DIFFER, CLOCKS_DIFFER_SECONDS

# An event that arrives promptly is within this of its stamp, if its sender's clock is right.
_PROMPT_SECONDS = 10
_MOST_REMEMBERED = 100_000
_IN_STEP = (0.0, 0.0)

_Offsets = OrderedDict[str, tuple[float, float]]


class Clocks:
    """An offset is an event's stamp minus its arrival. A late event only lowers it, so lateness must be ruled out."""

    def __init__(self, is_caught_up: Callable[[], bool]) -> None:
        self._is_caught_up = is_caught_up
        # Both hold only offsets that are out of step, each with its arrival: by task id, and by worker.
        self._senders: _Offsets = OrderedDict()
        self._workers: _Offsets = OrderedDict()

    def note_sending(self, task_id: str, at: float) -> None:
        if self._senders or not -_PROMPT_SECONDS < at - time.time() < _PROMPT_SECONDS:
            self._note(self._senders, task_id, at)

    def note_heartbeat(self, worker: str, at: float) -> None:
        self._note(self._workers, worker, at)

    def mark_of_start(self, task_id: str, worker: str, at: float) -> float:
        """What the step of a start holds as its number."""
        offset = at - time.time()
        if offset < _PROMPT_SECONDS and not self._senders and not self._workers:
            return 0.0
        sender, sent_arrival = self._senders.pop(task_id, _IN_STEP)
        # A solo worker reports a start only after the task, so a start can show a clock to be ahead, not behind.
        own = max(self._workers.get(worker, _IN_STEP)[0], offset)
        # A sending that arrived after the task had started was late, which says nothing of its clock.
        if sender < 0 and sent_arrival > at - own + _PROMPT_SECONDS:
            return 0.0
        return CLOCKS_DIFFER if abs(own - sender) > CLOCKS_DIFFER_SECONDS else 0.0

    def _note(self, offsets: _Offsets, key: str, at: float) -> None:
        arrival = time.time()
        if abs(at - arrival) < _PROMPT_SECONDS:
            offsets.pop(key, None)
        elif at > arrival or self._is_caught_up():
            offsets[key] = (at - arrival, arrival)
            if len(offsets) > _MOST_REMEMBERED:
                offsets.popitem(last=False)
