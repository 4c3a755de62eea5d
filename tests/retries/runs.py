"""Failed runs with kept messages, made without a worker, and a way to see what was sent."""

import time

from kombu import Connection, Queue

from queuescope.shared.protocol.composing import new_message
from queuescope.shared.runs.kept_messages import KeptMessage, keep_messages, pack_message
from tests.support.events import event, received, sent, store


def failed_run(task_id, at, **call):
    return [
        sent(task_id, at, **call),
        received(task_id, at + 0.01, **{name: value for name, value in call.items() if name != "queue"}),
        event("started", task_id, at + 0.02),
        event("failed", task_id, at + 0.03, exception="ConnectionError('down')", traceback="Traceback …"),
    ]


async def seed_failures(database, task_ids, queue="celery"):
    at = time.time() - 600
    await store(database, [each for task_id in task_ids for each in failed_run(task_id, at, queue=queue)])
    messages = {task_id: new_message("app.work", task_id, ([1], {}), ("(1,)", "{}")) for task_id in task_ids}
    await keep_messages(
        database,
        [KeptMessage(key, at, 0, 80, False, queue, pack_message(each)) for key, each in messages.items()],
    )


def drain(broker_url, queue="celery"):
    """Declares the queue, and takes its messages in the order in which a worker would."""
    with Connection(broker_url) as connection:
        bound = Queue(queue, routing_key=queue)(connection.default_channel)
        bound.declare()
        return list(iter(lambda: bound.get(no_ack=True), None))


def by(answer, field, key):
    return {each[key]: each["count"] for each in answer[field]}
