"""The lengths of span in which trends are kept, and which spans make up a range. Times are epoch seconds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

# Each divides the next. The table `trend_grains` lists them too.
GRAINS = (60, 300, 3600, 4 * 3600, 86_400, 4 * 86_400)
# The longer grains last as long as the runs.
KEPT_SECONDS = {60: 86_400, 300: 8 * 86_400}
# The far edge of a range may move by this share of its length, which saves reading many short spans.
_SLACK = 1 / 24


class Stretch(NamedTuple):
    """Consecutive spans of one grain."""

    grain: int
    start: int
    end: int


@dataclass(frozen=True)
class Grains:
    whole_since: Mapping[int, float]

    def finest(self, at: float) -> int:
        """A grain counts only where it fills the whole of the next longer span."""
        for longer, grain in pairwise(reversed(GRAINS)):
            if at // longer * longer < self.whole_since.get(grain, 0):
                return longer
        return GRAINS[0]

    def floor(self, at: float, range_seconds: float = 0) -> int:
        grain = self._fitting(at, range_seconds)
        return math.floor(at / grain) * grain

    def ceil(self, at: float, range_seconds: float = 0) -> int:
        grain = self._fitting(at, range_seconds)
        return math.ceil(at / grain) * grain

    def _fitting(self, at: float, range_seconds: float) -> int:
        return max([self.finest(at), *(grain for grain in GRAINS if grain <= range_seconds * _SLACK)])


def stretches(bounds: Sequence[int]) -> list[Stretch]:
    """The fewest spans that fill the room between each bound and the next. Bounds come from `Grains`."""
    found: list[Stretch] = []
    for at, end in pairwise(bounds):
        while at < end:
            grain = max(each for each in GRAINS if at % each == 0 and at + each <= end)
            start = found.pop().start if found and found[-1].grain == grain else at
            at += grain
            found.append(Stretch(grain, start, at))
    return found


def open_end(now: float) -> int:
    """A bound beyond the present and beyond workers' clocks that run ahead, which the longest spans reach."""
    return (int(now) // GRAINS[-1] + 2) * GRAINS[-1]
