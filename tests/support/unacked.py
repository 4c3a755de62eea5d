"""Unacknowledged messages on Redis: making them without a worker, and reading them from the API."""

import json
import time

from tests.support.waiting import wait_until

UNACKED = "/api/queues/unacked"
RESTORE = f"{UNACKED}/restore"


def take(client, key="celery", prefix="", age_seconds=0):
    """Takes a list's next message as kombu does, like a worker that then vanishes. Returns its tag."""
    raw = client.rpop(prefix + key)
    properties = json.loads(raw)["properties"]
    tag, delivery = properties["delivery_tag"], properties["delivery_info"]
    route = json.dumps([delivery["exchange"], delivery["routing_key"]])[1:].encode()
    client.hset(f"{prefix}unacked", tag, b"[" + raw + b", " + route)
    client.zadd(f"{prefix}unacked_index", {tag: time.time() - age_seconds})
    return tag


def waiting_ids(client, key="celery"):
    """Next to run first."""
    return [json.loads(raw)["headers"]["id"] for raw in reversed(client.lrange(key, 0, -1))]


async def entries_by_id(api, **query):
    return {entry["task_id"]: entry for entry in (await api.get(UNACKED, **query))["entries"]}


async def wait_for_states(api, states):
    """`states` maps the id of every unacknowledged task to its state. Returns the entries by id."""

    async def reached():
        entries = await entries_by_id(api)
        assert {task_id: entry["state"] for task_id, entry in entries.items()} == states, entries
        return entries

    return await wait_until(reached, interval=0.1)


async def wait_for_report(api, worker):
    async def reported():
        listed = (await api.get("/api/workers"))["workers"]
        return any(each["name"] == worker.hostname and each["running"] is not None for each in listed)

    await wait_until(reported)
