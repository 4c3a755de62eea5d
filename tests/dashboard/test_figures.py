"""How figures are written and drawn."""

import asyncio
from datetime import timedelta

import pytest

from queuescope.api.pages.charts import depth_chart, trace
from queuescope.api.pages.formats import FILTERS
from queuescope.api.pages.sparklines import Sparklines
from queuescope.api.web import readings
from queuescope.api.web.context import Context
from queuescope.shared.base.clock import now


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "duration",
            {0: "0 s", 0.0004: "<1 ms", 0.9996: "1.0 s", 2.34: "2.3 s", 59.6: "1 min", 61: "1 min 1 s"},
        ),
        ("duration", {3599.6: "1 h", 5400: "1 h 30 min", 86_400: "1 d", 10**8: "1,157 d"}),
        ("percent", {0: "0%", 0.0001: "<0.1%", 0.75: "75%", 0.9999: ">99.9%", 1: "100%"}),
        ("size", {1023: "1023 B", 1536: "1.5 KB", 200 * 2**20: "200 MB"}),
        ("rate", {0: "0/s", 0.05: "3.0/min", 2.34: "2.3/s", 1234.5: "1,234/s"}),
    ],
)
def test_figures(name, expected):
    assert {value: FILTERS[name](value) for value in expected} == expected
    assert FILTERS[name](None, '"why"') == '<span class="no-figure" title="&#34;why&#34;">unknown</span>'


def test_a_missing_sample_breaks_the_line():
    drawn = trace([(0, 0), (10, 5), (30, 10)], (0, 30), 10, 10, (30, 10))
    assert drawn.line == "M0 10 10 5h0M30 0h0"


def test_the_axis_is_round_and_reaches_the_peak():
    tops = {
        peak: depth_chart([(0, peak)], (0, 3600), 60).levels[0] for peak in (0, 1, 9, 101, 150_000, 999_999)
    }
    assert tops == {0: "2", 1: "2", 9: "10", 101: "120", 150_000: "160,000", 999_999: "1,000,000"}


async def test_sparklines_that_are_kept_up_equal_ones_read_whole(database):
    async def sample(minutes_ago):
        await database.execute(
            "INSERT INTO queue_samples (sampled_at, queue, depth) "
            "SELECT now() - make_interval(mins => n), 'celery', n * 7 % 100 FROM unnest($1::int[]) n",
            list(minutes_ago),
        )

    kept = Sparklines()
    await sample([1400])
    assert (await kept.update(database, 60)).traces == {}
    for minutes_ago in (range(900, 1400), range(100, 500), range(90, 100), range(90)):
        await sample(minutes_ago)
        await kept.update(database, 60)
    whole = await Sparklines().update(database, 60)
    assert kept.traces == whole.traces
    assert whole.traces["celery"].line.count("M") == 2


async def test_a_slow_read_shows_the_last_one_unless_that_is_from_an_earlier_visit(monkeypatch):
    monkeypatch.setattr(readings, "_PATIENCE_SECONDS", 0.01)
    context, values = Context.of(None, None, None), asyncio.Queue()

    async def shown_after(seconds):
        later = now() + timedelta(seconds=seconds)
        monkeypatch.setattr(readings, "now", lambda: later)
        return (await readings.page_reading(context, "key", values.get, 4)).value

    values.put_nowait("first")
    assert await shown_after(0) == "first"
    assert await shown_after(5) == "first"
    values.put_nowait("second")
    assert await shown_after(5) == "second"
    assert await shown_after(3600) is None
    values.put_nowait("third")
    assert await shown_after(3600) == "third"
