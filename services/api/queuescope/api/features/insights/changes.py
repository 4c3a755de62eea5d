"""Tells which of a task's figures really changed, and by how much. Pure, so that it can be tried on noise."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from queuescope.api.features.insights.series import Figures
from queuescope.shared.base.wording import duration

# With fewer runs on either side, a task's runtimes, waits and failures are not judged.
FEWEST_RUNS = 5
# The chance that a whole comparison of unchanged tasks shows any change.
_FALSE_ALARMS = 0.02
_TESTS_A_TASK = 7
# Added to both shares, so that 0.01% to 0.1% does not outweigh 5% to 40%.
_SHARE_FLOOR = 0.02
# The least factor and the least difference in seconds that matter. Waits swing with every burst.
_LEAST = {"runtime": (1.25, 0.01), "wait": (2.0, 1.0)}

Counts = NDArray[np.float64]
Measure = Literal[
    "runtime_p50", "runtime_p95", "wait_p50", "wait_p95", "failure_rate", "retry_rate", "runs_per_second"
]


class Change(BaseModel):
    measure: Measure
    before: float
    after: float
    is_worse: bool | None = Field(description="Null for throughput, which is neither good nor bad.")
    weight: float = Field(description="For ranking. A runtime that doubles or halves weighs 1.")
    summary: str


@dataclass(frozen=True)
class Side:
    figures: Figures
    # Runs in each bucket of a histogram.
    runtimes: Counts
    waits: Counts
    # None if too much of the time went unwatched to give a rate.
    seconds: float | None


def least_score(task_count: int) -> float:
    """In standard deviations. The more tasks are compared, the more of them stray by chance."""
    return -NormalDist().inv_cdf(_FALSE_ALARMS / (2 * _TESTS_A_TASK * max(task_count, 1)))


def find_changes(before: Side, after: Side, least: float) -> list[Change]:
    """The weightiest first."""
    found = [
        *_durations("runtime", before, after, least),
        *_durations("wait", before, after, least),
        *_shares(before.figures, after.figures, least),
        *_throughput(before, after, least),
    ]
    return sorted(found, key=lambda change: -change.weight)


def _durations(name: str, before: Side, after: Side, least: float) -> Iterator[Change]:
    old, new = getattr(before.figures, name), getattr(after.figures, name)
    if min(old.runs, new.runs) < FEWEST_RUNS:
        return
    counts = (before.runtimes, after.runtimes) if name == "runtime" else (before.waits, after.waits)
    least_factor, least_seconds = _LEAST[name]
    candidates = []
    for which, score in (("p50", _rank_score), ("p95", _tail_score)):
        was, now = getattr(old, which), getattr(new, which)
        factor = max(was, now) / max(min(was, now), 0.001)
        if factor >= least_factor and abs(now - was) >= least_seconds and score(*counts) >= least:
            weight = math.log2(factor) * (1 if which == "p50" else 0.75)
            words = ("slower", "faster") if name == "runtime" else ("longer", "shorter")
            candidates.append(
                Change(
                    measure=f"{name}_{which}",
                    before=was,
                    after=now,
                    is_worse=now > was,
                    weight=weight if name == "runtime" else _as_symptom(weight),
                    summary=f"{'Runs' if name == 'runtime' else 'Waits'} {_times(factor)} {words[now < was]}: "
                    f"{which} from {duration(was)} to {duration(now)}",
                )
            )
    if candidates:
        yield max(candidates, key=lambda change: change.weight)


def _shares(before: Figures, after: Figures, least: float) -> Iterator[Change]:
    ended = [side.succeeded + side.failed for side in (before, after)]
    for measure, words, importance, hits, totals in (
        ("failure_rate", "Fails", 1, (before.failed, after.failed), ended),
        (
            "retry_rate",
            "Retries",
            0.6,
            (before.retried, after.retried),
            (ended[0] + before.retried, ended[1] + after.retried),
        ),
    ):
        if min(totals) < FEWEST_RUNS:
            continue
        was, now = hits[0] / totals[0], hits[1] / totals[1]
        weight = abs(math.log2((now + _SHARE_FLOOR) / (was + _SHARE_FLOOR)))
        if weight >= 0.3 and _share_score(hits[0], totals[0], hits[1], totals[1]) >= least:
            of = "runs" if measure == "failure_rate" else "attempts"
            summary = f"{words} {'more' if now > was else 'less'}: from {was:.1%} to {now:.1%} of {of}"
            yield Change(
                measure=measure,
                before=was,
                after=now,
                is_worse=now > was,
                weight=weight * importance,
                summary=summary,
            )


def _throughput(before: Side, after: Side, least: float) -> Iterator[Change]:
    if not (before.seconds and after.seconds):
        return
    old, new = before.figures.ended, after.figures.ended
    was, now = old / before.seconds, new / after.seconds
    share = after.seconds / (before.seconds + after.seconds)
    expected = np.array([1 - share, share]) * (old + new)
    # Tasks come in bursts, which stray further than single arrivals do.
    if max(was, now) < 2 * min(was, now) or _count_score(np.array([old, new]), expected) < 1.5 * least:
        return
    if old and new:
        factor = max(was, now) / min(was, now)
        summary = f"Throughput is {_times(factor)} {'higher' if now > was else 'lower'}"
    else:
        factor = old + new
        summary = (
            f"None ended after, against {old:,} before" if old else f"{new:,} ended after, and none before"
        )
    weight = _as_symptom(math.log2(factor))
    yield Change(
        measure="runs_per_second", before=was, after=now, is_worse=None, weight=weight, summary=summary
    )


def _as_symptom(weight: float) -> float:
    """Below 1. One slow task makes its whole queue wait and slow down, and must come before its victims."""
    return weight / (weight + 2)


def _times(factor: float) -> str:
    """To two digits, which is all that the histograms can vouch for."""
    return f"{float(f'{factor:.2g}'):,.1f}".removesuffix(".0") + " times"


def _rank_score(before: Counts, after: Counts) -> float:
    """The Mann-Whitney test. Leaving out the correction for ties errs towards no change."""
    old, new = before.sum(), after.sum()
    pairs_longer = (after * (np.cumsum(before) - before / 2)).sum()
    return float(abs(pairs_longer - old * new / 2) / math.sqrt(old * new * (old + new + 1) / 12))


def _tail_score(before: Counts, after: Counts) -> float:
    """Whether one side has more than its share of the longest twentieth of all runs."""
    running = np.cumsum(before + after)
    tail = int(np.searchsorted(running, 0.95 * running[-1])) + 1
    return _share_score(before[tail:].sum(), before.sum(), after[tail:].sum(), after.sum())


def _share_score(old_hits: float, old: float, new_hits: float, new: float) -> float:
    table = np.array([[old_hits, old - old_hits], [new_hits, new - new_hits]])
    return _count_score(table, np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum())


def _count_score(seen: Counts, expected: Counts) -> float:
    """The G-test, with each count moved half a run towards what was expected, since counts may be small."""
    moved = seen + np.clip(expected - seen, -0.5, 0.5)
    used = moved > 0
    return math.sqrt(max(2 * float((moved[used] * np.log(moved[used] / expected[used])).sum()), 0))
