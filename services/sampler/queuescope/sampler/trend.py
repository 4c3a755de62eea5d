"""How fast a queue's depth is falling. It needs no events, so it holds for any producer and worker."""

from collections import deque
from itertools import pairwise

_RECENT_SECONDS = 11
_LONGEST_SECONDS = 300
# A smaller change may be a lone task, or a worker filling its buffer.
_TELLING_MESSAGES = 5


class Trend:
    def __init__(self) -> None:
        # (seconds, depth)
        self._readings: deque[tuple[float, int]] = deque()

    def add(self, at: float, depth: int) -> None:
        readings = self._readings
        if not readings or at > readings[-1][0]:
            readings.append((at, depth))
        while at - readings[0][0] > _LONGEST_SECONDS:
            readings.popleft()

    def fall_per_second(self) -> float | None:
        """0 when it is not falling, and None until there are two readings."""
        readings = list(self._readings)
        if len(readings) < 2:
            return None
        now, depth = readings[-1]
        start = max((n for n, (at, _) in enumerate(readings) if now - at >= _RECENT_SECONDS), default=0)
        recent = _since_last_surge(readings[start:])
        if recent[0][1] - depth >= _TELLING_MESSAGES:
            return _slope(recent)
        # Slow tasks move the depth too seldom for that. The longer view counts only if, at its pace, the
        # recent one could not have told anyway; otherwise the queue has stopped.
        longer = _since_last_surge(readings)
        moves = [(at, before - after) for (_, before), (at, after) in pairwise(longer)]
        longer = longer[
            max((n + 1 for n, (_, by) in enumerate(moves) if by >= _TELLING_MESSAGES), default=0) :
        ]
        moved_at = [at for at, by in moves if by and at > longer[0][0]]
        if len(moved_at) < 2:
            return 0
        usual_pause = (moved_at[-1] - moved_at[0]) / (len(moved_at) - 1)
        return _slope(longer) if now - moved_at[-1] < max(2 * usual_pause, _RECENT_SECONDS) else 0


def _since_last_surge(readings: list[tuple[float, int]]) -> list[tuple[float, int]]:
    """A burst of new tasks says nothing about the pace at which the queue drains after it."""
    rises = range(1, len(readings))
    least = max(_TELLING_MESSAGES, readings[-1][1] // 10)
    return readings[max((n for n in rises if readings[n][1] - readings[n - 1][1] >= least), default=0) :]


def _slope(readings: list[tuple[float, int]]) -> float:
    (began, first), (ended, last) = readings[0], readings[-1]
    return max(first - last, 0) / (ended - began)
