"""What-if sees what the doctor sees."""

import re

import pytest

from tests.support.waiting import wait_until


@pytest.mark.chaos
async def test_running_waiting_and_retried_work_is_replayed(
    redis_url, stack, start_worker, producer, tmp_path
):
    api, app = await stack(redis_url), producer(redis_url)
    await start_worker(redis_url)
    app.send_task("tasks.retry", (2,))
    for _ in range(50):
        app.send_task("tasks.add", (1, 2))

    async def replayed(runs, unfinished):
        answer = await api.post("/api/queues/celery/what-if")
        assert (answer["runs"], answer["unfinished"], answer["reason"]) == (runs, unfinished, None)
        return answer

    await wait_until(lambda: replayed(53, 0), interval=0.5)
    app.send_task("tasks.block", (str(tmp_path / "release"),))
    for _ in range(3):
        app.send_task("tasks.add", (1, 2))
    answer = await wait_until(lambda: replayed(57, 4), interval=0.5)
    assert {task["name"] for task in answer["scenarios"][0]["tasks"]} == {
        "tasks.add",
        "tasks.retry",
        "tasks.block",
    }
    # Starvation hides from p95, so the chart's scale is the worst wait.
    page = await api.get("/doctor/what-if", queue="celery")
    assert (
        max(map(float, re.findall(r'class="bar (?:info)?"[^>]*><rect height="100%" width="([\d.]+)%', page)))
        == 100
    )
