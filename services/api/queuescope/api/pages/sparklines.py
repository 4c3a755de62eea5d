"""Every queue's depth over the last 24 hours, or over as much of them as is recorded."""

from dataclasses import dataclass, field
from functools import partial

from queuescope.api.pages.charts import SPARKLINE_SIZE, Point, Trace, trace
from queuescope.api.web.context import Call, Kept
from queuescope.api.web.readings import page_reading
from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries

_MOST_BUCKETS = 64
# Scaled to its own peak, one passing message would look like an incident.
_LOWEST_TOP = 10

_queries = load_queries(__file__, "sparklines")


@dataclass
class Sparklines:
    """Reads the whole day once, and after that only the newest bucket."""

    traces: dict[str, Trace] = field(default_factory=dict)
    span_seconds: float = 0
    _points: dict[str, list[Point]] = field(default_factory=dict)
    _bucket_seconds: float = 0
    _read_until: float = 0
    _drawn_for: tuple[float, float] | None = None

    async def update(self, database: Database, interval_seconds: float) -> "Sparklines":
        first, last = (await database.fetch(_queries["span"]))[0]
        if first is None:
            self.traces, self.span_seconds = {}, 0
            return self
        end = now().timestamp()
        # Whole intervals, so that an empty bucket means a missed sample.
        bucket = interval_seconds or 60
        while (end - first) / bucket > _MOST_BUCKETS:
            bucket *= 2
        span = (first // bucket * bucket, end // bucket * bucket)
        if (span, last, bucket) == (self._drawn_for, self._read_until, self._bucket_seconds):
            return self
        since = max(self._read_until // bucket * bucket, first) if bucket == self._bucket_seconds else first
        rows = await database.fetch(_queries["peaks"], since, bucket)
        points = {
            queue: kept
            for queue, old in self._points.items()
            if (kept := [point for point in old if span[0] <= point[0] < since // bucket * bucket])
        }
        for queue, times, depths in rows:
            points.setdefault(queue, []).extend(zip(times, depths, strict=True))
        self._points, self._bucket_seconds, self._read_until, self._drawn_for = points, bucket, last, span
        self.span_seconds = end - first
        self.traces = {
            queue: trace(each, span, bucket, max(_LOWEST_TOP, *(depth for _, depth in each)), SPARKLINE_SIZE)
            for queue, each in points.items()
            if len(each) > 1
        }
        return self


_sparklines = Kept(lambda _: Sparklines())


async def read_sparklines(call: Call) -> Sparklines | None:
    context = call.context
    update = partial(
        _sparklines(context).update, context.database, context.settings.queue_sample_interval_seconds
    )
    return (await page_reading(context, "sparklines", update, call.max_age_seconds)).value
