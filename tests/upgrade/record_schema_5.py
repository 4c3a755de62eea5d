"""Makes `schema_5.json.xz`: what the release with schema 5 stored, and what its API said of that.

Run it in a checkout of commit dcdb4e3, with that commit installed:

    PYTHONPATH=. python path/to/record_schema_5.py path/to/schema_5.json.xz
"""

import asyncio
import base64
import json
import lzma
import re
import subprocess
import sys
import time
from pathlib import Path

import asyncpg
import redis

from tests.support.access import add_user, token_for
from tests.support.events import event, publish, received, sent, whole_run
from tests.support.postgres import PostgresServer, _programs
from tests.support.redis import RedisServer
from tests.support.services import QUICK_SETTINGS, Service
from tests.support.waiting import wait_until
from tests.support.workers import Worker, make_producer

READ = ("/api/tasks?limit=1000", "/api/users", "/api/tokens", "/api/alerts/rules", "/api/audit")


async def work(api, app):
    calls = [("add", (number, 4711)) for number in range(30)]
    calls += [
        ("fail", ("O'Brien",)),
        ("retry", (2,)),
        ("retry", (1, 86_400 * 3650)),
        ("replace", ()),
        ("kill_child", ()),
    ]
    for number, (name, args) in enumerate(calls):
        app.send_task(f"tasks.{name}", args, task_id=None if name == "add" else f"{name}-{number}")
    app.send_task("tasks.add", (1, 1), expires=-1, task_id="expired")
    for number in range(8):
        app.send_task(
            "tasks.succeed" if number < 5 else "tasks.add", (number,), queue="idle", task_id=f"idle-{number}"
        )

    async def settled():
        statuses = [run["status"] for run in (await api.get("/api/tasks", limit=100))["items"]]
        return [statuses.count(each) for each in ("succeeded", "failed", "revoked", "queued")] == [
            32,
            2,
            1,
            9,
        ]

    await wait_until(settled, timeout=120)
    await add_user(api, "ada", "operator")
    rule = {"name": "Kept", "kind": "queue_backlog", "queue_pattern": "idle"}
    assert (await api.request("POST", "/api/alerts/rules", json=rule)).status == 201
    await api.post("/api/tasks/idle-7/cancel", {})
    removal = await api.post(
        "/api/queues/idle/messages/bulk", {"action": "delete", "filter": {"task_name": "tasks.succeed"}}
    )
    return {"token": await token_for(api, "viewer"), "removal": removal["operation_id"]}


async def leave_in_stream(database, broker_url):
    """While the table is locked, ingest relays batches and cannot store them."""
    await database.execute("BEGIN; LOCK TABLE runs")
    at = time.time()
    retry = [
        sent("streamed-retry", at + 3, retries=1),
        event("retried", "streamed-retry", at + 4, exception="E(1)"),
    ]
    publish(broker_url, [*whole_run("streamed", at), *whole_run("streamed-retry", at)[:3], *retry])
    publish(
        broker_url, [received("idle-6", at, "tasks.add", args="(6,)"), event("started", "idle-6", at + 1)]
    )
    client = redis.Redis.from_url(broker_url, protocol=2)
    name = f"queuescope.events.{await database.fetchval('SELECT id FROM installation')}"
    await wait_until(lambda: int(client.get(f"{name}.count") or 0) >= 11)
    entries = [
        [int(each[b"events"]), base64.b64encode(each[b"batch"]).decode()] for _, each in client.xrange(name)
    ]
    return {"name": name, "group": client.xinfo_groups(name)[0]["name"].decode(), "entries": entries}


async def record():
    with PostgresServer() as postgres, RedisServer() as broker, make_producer(broker.url) as app:
        settings = QUICK_SETTINGS | {"broker_url": broker.url, "database_url": postgres.url}
        with Service("api", **settings) as api, Service("ingest", **settings):
            database = await asyncpg.connect(postgres.url)
            with Service("sampler", **settings), Worker(broker.url, "w1"):
                recorded = await work(api, app)
                await wait_until(lambda: database.fetchval("SELECT sum(succeeded) = 32 FROM rollups"))
            # With no sampler, these stay in the tallies.
            publish(broker.url, whole_run("tallied", time.time()))
            await wait_until(lambda: api.get("/api/tasks/tallied"))
            recorded["answers"] = {path: (await api.request("GET", path)).body for path in READ}
            options = ["--inserts", "--no-owner", "--no-privileges", "--no-comments"]
            dump = subprocess.check_output([_programs() / "pg_dump", *options, postgres.url], text=True)
            recorded["sql"] = "\n".join(line for line in dump.split("\n") if not line.startswith("\\"))
            recorded["stream"] = await leave_in_stream(database, broker.url)
            await database.close()
    return recorded


if __name__ == "__main__":
    text = json.dumps(asyncio.run(record()))
    # Tracebacks name the folders of whoever records.
    text = re.sub(r"/[\w./-]*/site-packages/", "/site-packages/", text).replace(str(Path.cwd()), "/app")
    Path(sys.argv[1]).write_bytes(lzma.compress(text.encode()))
