"""The runaway incident on RabbitMQ, with default settings and no management API."""

import asyncio
import re

from click.testing import CliRunner

from queuescope.cli.main import cli
from tests.support.queues import wait_for_queue
from tests.support.rabbit_backlog import RabbitBacklog
from tests.support.services import ADMIN_TOKEN
from tests.support.waiting import wait_until

GOOD, RUNAWAY = "tasks.succeed", "tasks.succeed_late"


async def test_the_commands_win_it_with_no_recorded_run(stack, amqp_url, producer, start_worker):
    api, backlog = await stack(amqp_url, services=["api"]), RabbitBacklog(producer(amqp_url))
    sent = backlog.fill(([RUNAWAY] * 29 + [GOOD]) * 40)
    await wait_for_queue(api, "celery", depth=1_200)

    async def run(*arguments):
        options = ("--url", api.url, "--token", ADMIN_TOKEN)
        result = await asyncio.to_thread(CliRunner().invoke, cli, [*arguments, *options])
        assert result.exit_code == 0, result.output
        return result.output

    assert "--exact" in await run("census", "celery")
    assert "at least 0 messages" in await run("remove", "celery", "--task", RUNAWAY, "--dry-run")
    assert "passes through" in await run("census", "celery", "--exact", "--dry-run")
    assert re.search(rf"{RUNAWAY} +1,160", await run("census", "celery", "--exact", "-y"))
    assert "recorded runs" in await run("peek", "celery")
    assert "would remove 1,160" in await run("remove", "celery", "--task", RUNAWAY, "--dry-run")
    assert "Removed 1,160" in await run("remove", "celery", "--task", RUNAWAY, "-y")
    assert "Put back 1,160" in await run("undo", "-y")

    wanted = {"filter": {"task_name": RUNAWAY}}
    status, refusal = await api.request("POST", "/api/tasks/cancel-bulk", json=wanted)
    assert status == 400 and "`limit`" in refusal["detail"]
    assert "Cancelled 1,160 tasks" in await run("cancel", "--task", RUNAWAY, "-y")
    latest = (await api.get("/api/operations"))["items"][0]
    assert (latest["kind"], latest["affected"]) == ("cancel", 1_160)

    # No sampler runs and the worker does not mingle, so only the messages can tell it.
    worker = await start_worker(amqp_url, pool="solo", config={"worker_send_task_events": False})
    await wait_until(lambda: sent[-1] in worker.executions, timeout=60)
    assert worker.executions == sent[29::30]
