"""Turns samples into SVG paths. A missing sample breaks the line."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from queuescope.api.pages.formats import number
from queuescope.shared.base.wording import duration

# Epoch seconds, and a depth.
Point = tuple[float, int]

CHART_SIZE = (1000, 200)
SPARKLINE_SIZE = (128, 96)


@dataclass(frozen=True)
class Trace:
    line: str
    area: str


@dataclass(frozen=True)
class Chart:
    trace: Trace
    peak: int
    levels: list[str]
    times: list[str]
    readouts: list[tuple[int, str]]


def trace(
    points: Sequence[Point], span: tuple[float, float], step_seconds: float, top: float, size: tuple[int, int]
) -> Trace:
    width, height = size
    stretches: list[list[tuple[int, int]]] = []
    previous = -math.inf
    for at, depth in points:
        if at - previous > 1.5 * step_seconds:
            stretches.append([])
        stretches[-1].append((across(at, span, width), round(height - height * depth / top)))
        previous = at
    return draw(stretches, height)


def draw(stretches: Sequence[Sequence[tuple[int, int]]], height: int) -> Trace:
    line = area = ""
    for stretch in stretches:
        path = "M" + " ".join(f"{x} {y}" for x, y in stretch)
        # With a round cap, a line of no length draws a lone sample as a dot.
        line += f"{path}h0"
        area += f"{path}V{height}H{stretch[0][0]}z"
    return Trace(line, area)


def depth_chart(points: Sequence[Point], span: tuple[float, float], step_seconds: float) -> Chart:
    peak = max(depth for _, depth in points)
    top = round_top(peak)
    length_seconds = span[1] - span[0]
    parts = 7 if length_seconds > 2 * 86_400 else 3
    return Chart(
        trace=trace(points, span, step_seconds, top, CHART_SIZE),
        peak=peak,
        levels=[number(level) for level in (top, top / 2, 0)],
        times=[f"−{duration(length_seconds * part / parts)}" for part in range(parts, 0, -1)] + ["now"],
        readouts=[
            (across(at, span, CHART_SIZE[0]), f"{depth:,} at {datetime.fromtimestamp(at, UTC):%a %H:%M} UTC")
            for at, depth in points
        ],
    )


def across(at: float, span: tuple[float, float], width: int) -> int:
    return max(round(width * (at - span[0]) / (span[1] - span[0] or 1)), 0)


def round_top(peak: int) -> int:
    """A round number at or above the peak, whose half is round too."""
    magnitude = int(10 ** (len(str(peak)) - 1))
    tops = (int(magnitude * factor) for factor in (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10))
    return next(top for top in tops if top >= peak and top % 2 == 0)
