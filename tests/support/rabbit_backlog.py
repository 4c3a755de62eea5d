"""Deep RabbitMQ queues, filled with copies of what a real producer sent."""

import json
import uuid

from amqp import Message


class RabbitBacklog:
    """Sends no events, like a producer with `task_send_sent_event` off."""

    def __init__(self, app, queue="celery", arguments=None, **flags):
        self._app, self.queue = app, queue
        with app.connection_for_write() as connection:
            flags = {"durable": True, "auto_delete": False} | flags
            connection.default_channel.queue_declare(queue, arguments=arguments, **flags)

    def fill(self, task_names, priorities=(0,), args=(4711,)):
        """Adds a message for each name. Returns their ids."""
        task_ids = []
        with self._app.connection_for_write() as connection:
            channel = connection.default_channel
            channel.tx_select()
            templates = {}
            for number, name in enumerate(task_names):
                if name not in templates:
                    task = self._app.amqp.as_task_v2("id", name, args, {"region": "eu-west"})
                    templates[name] = task.headers, json.dumps(task.body)
                task_id, (headers, body) = str(uuid.uuid4()), templates[name]
                message = Message(
                    body,
                    application_headers=headers | {"id": task_id, "root_id": task_id},
                    correlation_id=task_id,
                    content_type="application/json",
                    delivery_mode=2,
                    priority=priorities[number % len(priorities)],
                )
                channel.basic_publish(message, routing_key=self.queue)
                task_ids.append(task_id)
                if number % 1_000 == 999:
                    channel.tx_commit()
            channel.tx_commit()
        return task_ids

    def depth(self):
        with self._app.connection_for_write() as connection:
            return connection.default_channel.queue_declare(self.queue, passive=True).message_count

    def drain(self):
        """Takes every message for good."""
        messages = []
        with self._app.connection_for_write() as connection:
            channel = connection.default_channel
            if first := channel.basic_get(self.queue, no_ack=True):
                messages.append(first)
                channel.basic_consume(self.queue, no_ack=True, callback=messages.append)
                while len(messages) <= first.delivery_info["message_count"]:
                    connection.drain_events(timeout=60)
        return messages

    def drain_ids(self):
        return [message.headers["id"] for message in self.drain()]
