"""Asks Queuescope which queues are paused, before the worker takes its first task.

Queuescope listens only while some queue is paused. The broker says when nobody heard, so then there is no wait.
"""

from __future__ import annotations

import json
import time
from typing import Any

from kombu import Producer

from queuescope_worker.features import log
from queuescope_worker.links import connect, discard, exchange_for, is_redis
from queuescope_worker.mailbox import Mailbox

_WAIT_SECONDS = 3


def leave_paused_queues(consumer: Any) -> None:
    connection = connect(consumer, _WAIT_SECONDS)
    try:
        paused = _ask(consumer, connection)
        connection.release()
    except Exception:
        discard(connection)
        raise
    for queue in consumer.task_consumer.queues:
        if queue.name in paused:
            log.warning("Not consuming from %s, which is paused in Queuescope.", queue.name)
            consumer.cancel_task_queue(queue.name)


def _ask(consumer: Any, connection: Any) -> list[str]:
    # The first, empty word only finds out whether anybody listens, which spares the broker a mailbox.
    if not _announce(consumer, connection, []):
        return []
    mailbox = Mailbox(consumer, connection)
    mailbox.commands(0.05)  # kombu subscribes to Redis only when it first waits
    _announce(consumer, connection, consumer.task_consumer.queues)
    ends = time.monotonic() + _WAIT_SECONDS
    while (left := ends - time.monotonic()) > 0:
        for command in mailbox.commands(left):
            if command["method"] == "queuescope_paused":
                return list(command["arguments"]["queues"])
    log.warning("Queuescope did not say which queues are paused.")
    return []


def _announce(consumer: Any, connection: Any, queues: list[Any]) -> bool:
    """Returns whether anybody heard."""
    exchange = exchange_for(consumer.app.conf.control_exchange, "starting")
    body = json.dumps({"hostname": consumer.hostname, "queues": [_describe(queue) for queue in queues]})
    channel = connection.default_channel
    if is_redis(consumer):
        with channel.conn_or_acquire() as client:
            # Not through kombu, which does not pass on how many heard. It adds the key prefix itself.
            return bool(client.publish(channel._get_publish_topic(exchange.name, ""), body))
    returned: list[Any] = []
    producer = Producer(channel, exchange, on_return=lambda *details: returned.append(details))
    # A return comes before the confirmation, for which this waits.
    producer.publish(body, content_type="application/json", mandatory=True, timeout=_WAIT_SECONDS)
    return not returned


def _describe(queue: Any) -> dict[str, Any]:
    """The fields of `active_queues` that a resume needs."""
    exchange = queue.exchange
    return {
        "name": queue.name,
        "exchange": {"name": exchange.name, "type": exchange.type} if exchange else None,
        "routing_key": queue.routing_key,
        "bindings": [{"routing_key": binding.routing_key} for binding in queue.bindings],
        "queue_arguments": {"x-queue-type": (queue.queue_arguments or {}).get("x-queue-type")},
        "auto_delete": queue.auto_delete,
        "exclusive": queue.exclusive,
    }
