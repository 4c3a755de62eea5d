"""Names that RabbitMQ and Celery take, and that the AMQP driver alone would refuse."""

from tests.support.backlog import operate, undo
from tests.support.queues import wait_for_queue
from tests.support.waiting import wait_until

QUEUE = "nuit(é)"
EXCHANGES = {"event_exchange": "événements!", "control_exchange": "contrôle!"}


async def test_odd_names_work_throughout(
    amqp_url, management_url, rabbit_server, stack, producer, start_worker
):
    api = await stack(amqp_url, queue_browser_amqp=True, rabbitmq_management_url=management_url, **EXCHANGES)
    app = producer(amqp_url, **EXCHANGES)
    kept, cancelled = (app.send_task("tasks.succeed", queue=QUEUE).id for _ in range(2))
    await wait_for_queue(api, QUEUE, depth=2, recorded_queued=2)
    page = await api.get(f"/api/queues/{QUEUE}/messages")
    assert [each["task_id"] for each in page["messages"]] == [kept, cancelled]

    purge = await operate(api, f"/api/queues/{QUEUE}/purge")
    await wait_for_queue(api, QUEUE, depth=0)
    await undo(api, purge)
    await wait_for_queue(api, QUEUE, depth=2, recorded_queued=2)

    await api.post(f"/api/tasks/{cancelled}/cancel")
    bindings = f"/api/bindings/{amqp_url.rpartition('/')[2]}"
    await wait_until(lambda: "contrôle!.pidbox" in str(rabbit_server.manage("GET", bindings)))
    worker = await start_worker(amqp_url, queues=[QUEUE], pool="solo", config=EXCHANGES, mingle=True)
    await wait_for_queue(api, QUEUE, depth=0, recorded_queued=0, workers=[worker.hostname])
    assert worker.executions == [kept]
