"""Percentiles of durations: exact from the values, or within 1% from a stored histogram."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

# A histogram is a run of these, so two are added by joining their bytes. The format is stored.
ENTRY = np.dtype([("bucket", "<u2"), ("count", "<i4")])
BUCKET_BITS = 12
_GROWTH = 1.015
_SMALLEST_SECONDS = 1e-6
_QUANTILES = np.array([0.5, 0.95, 1.0])
# The middle of each bucket is within 0.75% of any value in it. Bucket 0 is zero.
_MIDDLES = np.append(0, _SMALLEST_SECONDS * _GROWTH ** (np.arange(1, 1 << BUCKET_BITS) - 0.5))


class Percentiles(BaseModel):
    """In seconds."""

    runs: int = 0
    p50: float | None = None
    p95: float | None = None
    max: float | None = None
    approximate: bool = False


def buckets_of(seconds: NDArray[np.float64]) -> NDArray[np.int64]:
    ratios = np.maximum(seconds / _SMALLEST_SECONDS, 0.5)
    buckets = np.floor(np.log(ratios) / np.log(_GROWTH)) + 1
    return np.asarray(np.clip(buckets, 0, len(_MIDDLES) - 1), dtype=np.int64)


def pack(buckets: NDArray[np.int64], counts: NDArray[np.float64]) -> bytes:
    entries = np.empty(len(buckets), ENTRY)
    entries["bucket"], entries["count"] = buckets, counts
    return entries.tobytes()


def compact(histogram: bytes) -> bytes:
    counts = _counts(histogram)
    used = np.flatnonzero(counts)
    return pack(used, counts[used])


def _counts(histogram: bytes) -> NDArray[np.float64]:
    entries = np.frombuffer(histogram, ENTRY)
    return np.bincount(entries["bucket"], entries["count"]).astype(np.float64)


def bucket_counts(histogram: bytes) -> NDArray[np.float64]:
    """Always as many as there are buckets, so that two histograms line up."""
    counts = np.zeros(len(_MIDDLES))
    used = _counts(histogram)
    counts[: len(used)] = np.maximum(used, 0)
    return counts


def approximate_percentiles(histogram: bytes) -> Percentiles:
    running = np.cumsum(np.maximum(_counts(histogram), 0))
    if not len(running) or not running[-1]:
        return Percentiles()
    ranks = _QUANTILES * (running[-1] - 1)
    below = np.floor(ranks)
    low, high = _MIDDLES[np.searchsorted(running, [below, np.ceil(ranks)], side="right")]
    return _percentiles(int(running[-1]), low + (high - low) * (ranks - below), approximate=True)


def exact_percentiles(seconds: Sequence[float] | NDArray[np.float64]) -> Percentiles:
    """Linear interpolation between neighbours. NaN stands for unknown and is left out."""
    values = np.asarray(seconds, dtype=np.float64)
    values = np.sort(values[~np.isnan(values)])
    if not len(values):
        return Percentiles()
    found = np.interp(_QUANTILES * (len(values) - 1), np.arange(len(values)), values)
    return _percentiles(len(values), found, approximate=False)


def _percentiles(runs: int, found: NDArray[np.float64], *, approximate: bool) -> Percentiles:
    p50, p95, largest = found.round(6).tolist()
    return Percentiles(runs=runs, p50=p50, p95=p95, max=largest, approximate=approximate)
