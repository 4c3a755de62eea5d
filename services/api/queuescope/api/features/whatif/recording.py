"""A queue's runs, held as columns so that they are cheap to pickle and to replay."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray

from queuescope.shared.base.errors import InvalidInput

MIN_RUNS = 50
MAX_RUNS = 200_000

Seconds = NDArray[np.float64]
Row = tuple[str, float | None, float | None, float | None]
# Kolmogorov's bound: random arrivals stray further from a steady rate one time in a hundred.
_CHANCE_BOUND = 1.63


@dataclass(frozen=True, slots=True, eq=False)
class Recording:
    """Runs in the order in which they fell due, timed from the first. An unknown wait is NaN."""

    task_names: tuple[str, ...]
    task_index: NDArray[np.intp]
    due_s: Seconds
    runtime_s: Seconds
    wait_s: Seconds
    # These have not started, so their wait is only what it is so far.
    is_waiting: NDArray[np.bool_]

    @classmethod
    def from_rows(cls, rows: Iterable[Row], waiting: Sequence[Row] = ()) -> Self:
        """Rows of (task name, due time, runtime, wait) in seconds, in any order.

        A row without a due time or a runtime cannot be replayed and is left out.
        """
        index_of: dict[str, int] = {}
        indexes, times = [], []
        for name, due_s, runtime_s, wait_s in chain(waiting, rows):
            indexes.append(index_of.setdefault(name, len(index_of)))
            times.append((due_s, runtime_s, wait_s))
            if len(times) > MAX_RUNS:
                raise InvalidInput(f"What-if replays at most {MAX_RUNS:,} runs. Choose a shorter period.")
        due, runtime, wait = np.array(times, dtype=np.float64).reshape(-1, 3).T
        usable = np.flatnonzero(np.isfinite(due) & np.isfinite(runtime) & (runtime >= 0))
        order = usable[np.argsort(due[usable], kind="stable")]
        used, task_index = np.unique(np.array(indexes, dtype=np.intp)[order], return_inverse=True)
        names = list(index_of)
        return cls(
            task_names=tuple(names[index] for index in used),
            task_index=task_index,
            due_s=due[order] - due[order[:1]],
            runtime_s=runtime[order],
            # A producer whose clock runs ahead makes a short wait negative.
            wait_s=np.where(np.isfinite(wait[order]), np.maximum(wait[order], 0), np.nan),
            is_waiting=order < len(waiting),
        )

    def __len__(self) -> int:
        return len(self.due_s)

    def under_load(self, load: float) -> "Recording":
        """The same period with `load` times the arrivals, or its end if that makes too many.

        Squeezing time would keep each burst's size. Here a burst grows, and random traffic stays random.
        """
        if load == 1:
            return self
        count = len(self)
        first = max(count - int(MAX_RUNS / load), 0)
        ranks = np.sort(np.random.default_rng(0).uniform(first, count, max(round((count - first) * load), 1)))
        knots = _rate_changes(self.due_s)
        # Evenly spaced, so that each recorded run is repeated equally often.
        copied = np.linspace(first, count, len(ranks), endpoint=False).astype(np.intp)
        used, task_index = np.unique(self.task_index[copied], return_inverse=True)
        due_s = np.interp(ranks - 0.5, knots, self.due_s[knots])
        return Recording(
            task_names=tuple(self.task_names[index] for index in used),
            task_index=task_index,
            due_s=due_s - due_s[0],
            runtime_s=self.runtime_s[copied],
            wait_s=np.full(len(ranks), np.nan),
            is_waiting=np.zeros(len(ranks), dtype=np.bool_),
        )

    def mean_runtime_s(self) -> dict[str, float]:
        means = np.bincount(self.task_index, weights=self.runtime_s) / np.bincount(self.task_index)
        return dict(zip(self.task_names, means.tolist(), strict=True))

    def is_one_of(self, task_names: Iterable[str]) -> NDArray[np.bool_]:
        wanted = set(task_names)
        return np.array([name in wanted for name in self.task_names], dtype=np.bool_)[self.task_index]


def _rate_changes(due_s: Seconds) -> list[int]:
    """The arrivals between which the rate is steady. Multiplying mere chance would make bursts of it."""
    knots, stretches = {0, len(due_s) - 1}, [(0, len(due_s) - 1)]
    while stretches:
        first, last = stretches.pop()
        times, count = due_s[first : last + 1] - due_s[first], last - first
        if times[-1] > 0:
            strays = np.abs(times / times[-1] * count - np.arange(count + 1))
            if strays.max() > _CHANCE_BOUND * count**0.5:
                knots.add(knot := first + int(strays.argmax()))
                stretches += [(first, knot), (knot, last)]
    return sorted(knots)
