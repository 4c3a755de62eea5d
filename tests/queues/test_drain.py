"""The drain time follows the depth, and is right within 20 seconds of a change."""

import pytest

from queuescope.sampler.trend import Trend
from tests.support.queues import read_queue, wait_for_queue
from tests.support.waiting import wait_until


def falls(depth_at, seconds):
    """What the sampler works out at each of its readings."""
    trend, found = Trend(), {}
    for at in range(0, seconds, 4):
        trend.add(at, int(depth_at(at)))
        found[at] = trend.fall_per_second()
    return found


def test_a_burst_drains_at_the_workers_pace():
    found = falls(lambda at: 0 if at < 30 else 900 - 5 * (at - 30), 200)
    assert found[0] is None and found[32] == 0
    assert {fall for at, fall in found.items() if at >= 36} == {5}


@pytest.mark.parametrize("before", [0.5, 5, 50])
@pytest.mark.parametrize("after", [20, 2, 0, -3])
def test_a_new_pace_shows_within_16_seconds(before, after):
    found = falls(lambda at: 20_000 - before * min(at, 101) - after * max(at - 101, 0), 200)
    assert {fall for at, fall in found.items() if at >= 117} == {max(after, 0)}


def test_slow_tasks_drain_until_they_stop():
    found = falls(lambda at: 50 - min(at, 280) // 20, 400)
    assert all(fall == pytest.approx(1 / 20, rel=0.2) for at, fall in found.items() if 100 <= at <= 300)
    assert {fall for at, fall in found.items() if at >= 324} == {0}


def test_a_depth_that_wavers_is_not_draining():
    assert {fall for at, fall in falls(lambda at: 500 + at // 4 % 3, 400).items() if at} == {0}


async def test_a_real_queue_drains_until_it_is_paused(redis_url, stack, start_worker, producer):
    api = await stack(redis_url)
    worker = await start_worker(redis_url, concurrency=1)
    await wait_for_queue(api, "celery", workers=[worker.hostname])
    app = producer(redis_url)
    for _ in range(900):
        app.send_task("tasks.sleep", (0.1,))

    async def is_draining():
        queue = await read_queue(api, "celery")
        return 0.08 < (queue["drain_seconds"] or 0) / queue["depth"] < 0.3

    await wait_until(is_draining, timeout=40)
    await api.post("/api/queues/celery/pause")
    queue = await wait_for_queue(api, "celery", paused=True)
    assert (queue["drain_seconds"], queue["unknown"]["drain_seconds"]) == (None, "It is not draining.")
