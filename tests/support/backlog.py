"""Deep Redis queues, filled with copies of what a real producer sent."""

import json
import uuid
from itertools import islice

from tests.support.waiting import wait_until

_ID = "00000000-0000-0000-0000-000000000000"
_TAG = "11111111-1111-1111-1111-111111111111"


class Backlog:
    """Sends no events, like a producer with `task_send_sent_event` off."""

    def __init__(self, client, app, queue="celery"):
        self._client, self._app, self.queue = client, app, queue
        self._templates = {}

    def fill(self, task_names):
        """Adds a message for each name. Returns their ids."""
        task_ids, names = [], iter(task_names)
        while batch := list(islice(names, 5_000)):
            new_ids = [str(uuid.uuid4()) for _ in batch]
            self._client.lpush(self.queue, *map(self.message, batch, new_ids))
            task_ids += new_ids
        return task_ids

    def message(self, task_name, task_id):
        if task_name not in self._templates:
            self._templates[task_name] = self._template(task_name)
        return self._templates[task_name].replace(_ID, task_id).replace(_TAG, task_id[::-1])

    def _template(self, task_name):
        app, scratch = self._app, "template"
        sends_events, app.conf.task_send_sent_event = app.conf.task_send_sent_event, False
        app.send_task(task_name, (4711,), {"region": "eu-west"}, task_id=_ID, queue=scratch)
        app.conf.task_send_sent_event = sends_events
        raw = self._client.rpop(scratch).decode()
        self._client.delete(f"_kombu.binding.{scratch}")
        tag = json.loads(raw)["properties"]["delivery_tag"]
        return raw.replace(tag, _TAG).replace(f'"{scratch}"', json.dumps(self.queue))


async def finished(api, operation):
    async def has_ended():
        answer = await api.get(f"/api/operations/{operation['operation_id']}")
        return answer["state"] != "running" and answer

    return operation if operation["state"] != "running" else await wait_until(has_ended, timeout=120)


async def operate(api, path, method="POST", **body):
    """Starts an operation, and returns it once it is done."""
    status, operation = await api.request(method, path, json=body)
    assert status in (200, 202), operation
    operation = await finished(api, operation)
    assert operation["state"] == "done", operation
    return operation


async def undo(api, operation):
    return await operate(api, f"/api/operations/{operation['operation_id']}/undo")
