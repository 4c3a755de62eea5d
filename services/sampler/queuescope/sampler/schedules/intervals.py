"""Finds a fixed interval in a task's latest arrivals."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median, median_low

from queuescope.shared.schedules.turns import Coverage

_SHORTEST_SECONDS = 0.9
# The chance, at one look, that random traffic passes.
_CHANCE = 1e-7
# Bursts can be evenly spaced within, but most of their time is the silence between them.
_SHARE_OF_TIME = 0.7


def tolerance(period: float) -> float:
    return max(0.15, min(period / 50, 60))


def fits(gap: float, period: float) -> bool:
    return abs(gap - period) <= tolerance(period)


def watched_gaps(arrivals: Sequence[float], coverage: Coverage) -> list[float]:
    """The times between arrivals, except where a gap in events can have hidden one."""
    gaps = [(after - before, coverage.missed_seconds(before, after)) for before, after in pairwise(arrivals)]
    usual = median_low(gap for gap, _ in gaps) if gaps else 0
    return [gap for gap, missed in gaps if not missed or gap < 1.5 * usual]


def find_interval(gaps: Sequence[float]) -> float | None:
    if len(gaps) < 3 or (period := median_low(gaps[-7:])) < _SHORTEST_SECONDS:
        return None
    hits = [gap for gap in gaps if fits(gap, period)]
    # Random gaps are likeliest to fit when their mean is the period, and then have this chance each.
    chance = 2 * tolerance(period) / period / math.e
    needed = 1 + math.log(_CHANCE) / math.log(chance)
    latest = gaps[-math.ceil(2 * needed) :]
    misses = sum(not fits(gap, period) for gap in latest)
    in_a_row = next((count for count, gap in enumerate(reversed(gaps)) if not fits(gap, period)), len(gaps))
    if max(len(latest) - 2 * misses, in_a_row) < needed or sum(hits) < _SHARE_OF_TIME * sum(gaps):
        return None
    return _rounded(median(hits))


def _rounded(period: float) -> float:
    """Beat adds a few milliseconds to each turn."""
    for unit in (60, 1):
        if abs(round(period / unit) * unit - period) <= min(tolerance(period) / 2, unit / 10):
            return round(period / unit) * unit
    return round(period, 1)
