"""Divides task names into short and long by runtime, to say which deserve a queue of their own."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

# Nobody is held up for long by a task that is quicker than this.
MIN_LONG_RUNTIME_S = 1.0
MIN_RUNTIME_RATIO = 10.0
# All quicker tasks count alike, or 1 ms against 100 ms would outweigh 1 s against a minute.
INSTANT_RUNTIME_S = 0.05


@dataclass(frozen=True, slots=True)
class RuntimeClasses:
    short: tuple[str, ...]
    long: tuple[str, ...]


def divide_by_runtime(mean_runtime_s: Mapping[str, float]) -> RuntimeClasses | None:
    """Both classes, each from quickest to slowest, or None when the runtimes are not mixed.

    Pass means, not medians: a task that is slow one time in ten blocks a slot all the same. The cut is the
    one that best separates the logarithms of the runtimes (Otsu's method), among those that leave every
    long task above MIN_LONG_RUNTIME_S and the classes' geometric means MIN_RUNTIME_RATIO apart.
    """
    names = sorted(mean_runtime_s, key=lambda name: (mean_runtime_s[name], name))
    logs = [math.log(max(mean_runtime_s[name], INSTANT_RUNTIME_S)) for name in names]
    total, below = sum(logs), 0.0
    best_cut, best_separation = 0, 0.0
    for cut in range(1, len(names)):
        below += logs[cut - 1]
        if mean_runtime_s[names[cut]] < MIN_LONG_RUNTIME_S or logs[cut] == logs[cut - 1]:
            continue
        distance = (total - below) / (len(names) - cut) - below / cut
        separation = cut * (len(names) - cut) * distance**2
        if round(math.exp(distance), 6) >= MIN_RUNTIME_RATIO and separation > best_separation:
            best_cut, best_separation = cut, separation
    if not best_cut:
        return None
    return RuntimeClasses(short=tuple(names[:best_cut]), long=tuple(names[best_cut:]))
