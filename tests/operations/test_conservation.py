"""Whatever happens to an operation, each message has run once, or waits, or is in the trash."""

import asyncio
import json
import random
import threading
from collections import Counter
from contextlib import asynccontextmanager, suppress
from itertools import count

import aiohttp
import msgpack
import pytest
import zstandard

from queuescope.api.features.operations import journal, runner
from queuescope.shared.base.errors import BrokerUnavailable
from queuescope.shared.brokers.redis.link import RedisLink
from tests.support.backlog import finished, operate, undo
from tests.support.queues import read_queue
from tests.support.unacked import waiting_ids
from tests.support.waiting import wait_until

QUEUE = "/api/queues/celery"
BULK, PURGE = f"{QUEUE}/messages/bulk", f"{QUEUE}/purge"
GOOD, RUNAWAY = "tasks.succeed", "tasks.succeed_late"
DELETE = {"action": "delete", "filter": {"task_name": RUNAWAY}}
MOVE = DELETE | {"action": "move", "target": "other"}
CANCEL = DELETE | {"action": "cancel"}


async def trashed_ids(database):
    chunks = await database.fetch(
        "SELECT messages, restored FROM operation_chunks WHERE messages IS NOT NULL"
    )
    trash = (msgpack.unpackb(zstandard.decompress(each["messages"]))[each["restored"] :] for each in chunks)
    return [json.loads(raw)["headers"]["id"] for messages in trash for raw in messages]


class Traffic:
    """A real worker and a real producer on the queue, which can be frozen to count every message."""

    def __init__(self, client, app, backlog, database, worker, folder):
        self.client, self.app, self.backlog, self.database, self.worker = (
            client,
            app,
            backlog,
            database,
            worker,
        )
        self._gates = (folder / f"gate-{number}" for number in count())
        self._gate = None
        self.sent = []

    def fill(self, task_names):
        task_ids = self.backlog.fill(task_names)
        self.sent += task_ids
        return task_ids

    async def freeze(self):
        self._gate = next(self._gates)
        task_id = self.app.send_task("tasks.block", (str(self._gate),), queue="gate").id
        self.sent.append(task_id)
        self.client.lmove("gate", "celery", "RIGHT", "RIGHT")
        await wait_until(lambda: task_id in self.worker.executions)

    @asynccontextmanager
    async def flowing(self):
        stop = threading.Event()

        def produce():
            while not stop.wait(0.002):
                name, priority = (GOOD, RUNAWAY)[len(self.sent) % 2], (0, 0, 6)[len(self.sent) % 3]
                self.sent.append(self.app.send_task(name, priority=priority).id)

        ran = len(self.worker.executions)
        self._gate.touch()
        producing = asyncio.create_task(asyncio.to_thread(produce))
        try:
            await wait_until(lambda: len(self.worker.executions) > ran)
            yield
        finally:
            stop.set()
            await producing
        await self.freeze()
        await wait_until(self._is_conserved, timeout=10)

    async def _is_conserved(self):
        client = self.client
        found = Counter(self.worker.executions + await trashed_ids(self.database))
        found.update(json.loads(value)[0]["headers"]["id"] for value in client.hvals("unacked"))
        for key in client.keys("celery*") + client.keys("other*"):
            found.update(waiting_ids(client, key))
        sent = Counter(self.sent)
        assert not (gone := len(sent - found)), f"{gone} are gone"
        assert not (twice := len(found - sent)), f"{twice} are there twice"
        assert client.keys("queuescope.operation*") == []
        return True


@pytest.fixture
async def traffic(client, producer, backlog, database, redis_url, start_worker, tmp_path):
    worker = await start_worker(redis_url, config={"worker_send_task_events": False})
    traffic = Traffic(
        client, producer(redis_url, task_send_sent_event=False), backlog, database, worker, tmp_path
    )
    await traffic.freeze()
    yield traffic
    worker.kill()


async def test_every_action_beside_a_worker_and_a_producer(api, traffic, client):
    task_ids = traffic.fill([GOOD, RUNAWAY] * 8_000)
    async with traffic.flowing():
        # At the front each is a race with the worker, which either may win.
        outcomes = {}
        for turn in range(16):
            task_id = (await api.get(f"{QUEUE}/messages", limit=1, offset=turn))["messages"][0]["task_id"]
            path = f"{QUEUE}/messages/{task_id}"
            request = ("POST", f"{path}/move", {"target": "other"}) if turn % 2 else ("DELETE", path, {})
            outcomes[task_id] = (await api.request(*request[:2], json=request[2])).status
        # Further back, the traffic is no reason to refuse.
        await operate(api, f"{QUEUE}/messages/{task_ids[-1]}", "DELETE")
        await operate(api, f"{QUEUE}/messages/{task_ids[-2]}/move", target="other")
        few = await operate(api, BULK, action="delete", task_ids=task_ids[-200:-100])
        removal = await operate(api, BULK, **DELETE)
    assert few["affected"] == 100 and removal["affected"] > 0
    ran = set(traffic.worker.executions)
    assert {(status, task_id in ran) for task_id, status in outcomes.items()} <= {
        (200, False),
        (404, True),
        (409, True),
    }
    originals = set(task_ids)
    left = [task_id for task_id in waiting_ids(client) if task_id in originals]
    kept = set(left)
    assert left and left == [task_id for task_id in task_ids[::2] if task_id in kept]

    async with traffic.flowing():
        await undo(api, removal)
        assert (await operate(api, BULK, **MOVE))["affected"] > 0
        purge = await operate(api, PURGE)
        assert (await undo(api, purge))["messages_restored"] == purge["messages_removed"] > 0


async def test_operations_racing_from_two_replicas(api, stack, redis_url, traffic):
    second = await stack(redis_url, services=["api"], task_queues=["celery", "other"])

    async def attempt(replica, path, body=None):
        """Whether it was carried out. A queue that stays busy, or a second undo, is refused."""
        status, operation = await replica.request("POST", path, json=body)
        assert status in (200, 202, 409), operation
        return status != 409 and (await finished(replica, operation))["state"] == "done"

    traffic.fill([GOOD, RUNAWAY] * 2_500)
    async with traffic.flowing():
        removal = await operate(api, BULK, **DELETE)
        path = f"/api/operations/{removal['operation_id']}/undo"
        assert sorted(await asyncio.gather(attempt(api, path), attempt(second, path))) == [False, True]
        back = {"action": "move", "target": "celery", "filter": {"q": "tasks"}}
        outcomes = await asyncio.gather(
            attempt(api, BULK, MOVE),
            attempt(second, BULK, DELETE),
            attempt(second, "/api/queues/other/messages/bulk", back),
            attempt(api, PURGE),
        )
        assert sum(outcomes) >= 2


async def test_a_replica_that_only_seemed_dead_changes_nothing_more(
    stack, redis_url, traffic, database, monkeypatch
):
    monkeypatch.setattr(runner, "_TAKE_OVER_SECONDS", 0.02)
    api, chance = await stack(redis_url, services=["api"]), random.Random(1)

    async def with_stolen_leases(work):
        working = asyncio.create_task(work)
        for _ in range(15):
            await asyncio.wait([working], timeout=chance.uniform(0, 0.06))
            await database.execute("UPDATE operations SET lease_until = now() WHERE state = 'running'")
        return await working

    traffic.fill([GOOD, RUNAWAY] * 5_000)
    async with traffic.flowing():
        removal = await with_stolen_leases(operate(api, BULK, **DELETE))
        assert (await with_stolen_leases(undo(api, removal)))["affected"] == removal["affected"] > 0
    assert await database.fetchval("SELECT max(attempt) FROM operations") > 1


@pytest.mark.parametrize("rounds", [1, pytest.param(8, marks=[pytest.mark.chaos, pytest.mark.timeout(900)])])
async def test_the_api_is_killed_at_random_points(
    api, start_service, redis_url, traffic, database, client, rounds
):
    chance = random.Random(rounds)

    async def kill_during(path, body=None):
        victim = await start_service("api", broker_url=redis_url, task_queues=["celery", "other"])
        known = await database.fetchval("SELECT ARRAY(SELECT id FROM operations)")
        query = "SELECT id FROM operations WHERE id <> ALL($1) AND (chunks >= $2 OR state <> 'running')"
        chunks = chance.randrange(3)
        async with traffic.flowing():
            request = asyncio.create_task(victim.request("POST", path, json=body))
            operation_id = await wait_until(lambda: database.fetchval(query, known, chunks), interval=0.002)
            await asyncio.sleep(chance.uniform(0, 0.04))
            victim.kill()
            with suppress(aiohttp.ClientError):
                await request
            # Only to spare the wait for the lease.
            await database.execute("UPDATE operations SET lease_until = now() WHERE attempt = 1")
            operation = await finished(api, {"operation_id": operation_id, "state": "running"})
        assert operation["state"] == "done" or "before it removed anything" in operation["error"]
        return operation

    for _ in range(rounds):
        traffic.fill([GOOD, RUNAWAY] * 5_000)
        removal = await kill_during(BULK, DELETE)
        restored = await kill_during(f"/api/operations/{removal['operation_id']}/undo")
        assert restored["messages_restored"] == removal["messages_removed"] == removal["runs_marked_revoked"]
        traffic.fill([GOOD, RUNAWAY] * 1_000)
        assert (await kill_during(BULK, MOVE))["affected"] > 0
        traffic.fill([GOOD] * 2_000)
        await kill_during(PURGE)
    assert await database.fetchval("SELECT count(*) FROM operations WHERE attempt > 1") >= rounds


@pytest.mark.parametrize("kind", ["delete", "move", "cancel", "purge", "evicted"])
async def test_the_answer_to_every_step_is_lost(api, client, backlog, database, monkeypatch, kind):
    """Each write takes effect, and then its attempt ends as if the process had died before hearing so."""
    task_ids = backlog.fill([GOOD, RUNAWAY] * 2_100)
    good, runaway = task_ids[::2], task_ids[1::2]
    run_script, add_chunk = RedisLink.run, journal.Job._add_chunk
    is_due = False
    # Each eviction starts the rotation again.
    evictions = iter(range(3 if kind == "evicted" else 0))

    async def run_and_die(link, script, keys, args=()):
        nonlocal is_due
        if len(keys) < 3 or not keys[0].startswith("queuescope.operation"):
            return await run_script(link, script, keys, args)
        if is_due:
            is_due = False
            if next(evictions, None) is not None:
                client.delete(keys[0])
            raise BrokerUnavailable("Died after writing to the database.")
        before = client.hgetall(keys[0])
        result = await run_script(link, script, keys, args)
        if client.hgetall(keys[0]) != before:
            raise BrokerUnavailable("Died after writing to Redis.")
        return result

    async def add_and_die(*arguments):
        nonlocal is_due
        await add_chunk(*arguments)
        is_due = True

    monkeypatch.setattr(RedisLink, "run", run_and_die)
    monkeypatch.setattr(journal.Job, "_add_chunk", add_and_die)
    monkeypatch.setattr(runner, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(runner, "_TAKE_OVER_SECONDS", 0.02)
    await api.stop("api")
    await api.start("api")
    body = {"move": MOVE, "cancel": CANCEL, "purge": {}}.get(kind, DELETE)
    operation = await operate(api, BULK if body else PURGE, **body)

    affected = task_ids if kind == "purge" else runaway
    assert operation["affected"] == len(affected)
    assert await database.fetchval("SELECT max(attempt) FROM operations") > 3
    if kind == "cancel":
        assert waiting_ids(client) == task_ids
    elif kind == "move":
        assert (waiting_ids(client), waiting_ids(client, "other")) == (good, runaway)
    else:
        assert sorted(await trashed_ids(database)) == sorted(affected)
        await undo(api, operation)
        restored = waiting_ids(client)
        # Without its state, a rotation starts again from wherever it was.
        assert sorted(restored) == sorted(task_ids) if kind == "evicted" else restored == task_ids
    assert client.keys("queuescope.operation*") == []


async def test_redis_at_maxmemory(api, client, backlog, database):
    task_ids = backlog.fill([GOOD, RUNAWAY, RUNAWAY] * 5_000)
    good = task_ids[::3]
    client.config_set("maxmemory", 1)

    assert (await api.get(f"{QUEUE}/census"))["total"] == 15_000
    await operate(api, f"{QUEUE}/messages/{good.pop()}/move", target="other")
    assert (await operate(api, BULK, **CANCEL))["affected"] == 10_000
    removal = await operate(api, BULK, **DELETE)
    assert removal["affected"] == 10_000 and waiting_ids(client) == good
    purge = await operate(api, PURGE)
    assert purge["messages_removed"] == len(good)

    undo_path = f"/api/operations/{removal['operation_id']}/undo"
    status, refusal = await api.request("POST", undo_path)
    assert status == 409 and "maxmemory" in refusal["detail"]
    # Room for a part of it.
    client.config_set("maxmemory", client.info()["used_memory"] + 5_000_000)
    partial = await finished(api, (await api.request("POST", undo_path)).body)
    assert partial["state"] == "failed" and 0 < partial["messages_restored"] < 10_000
    client.config_set("maxmemory", 0)
    assert (await undo(api, removal))["messages_restored"] == 10_000 - partial["messages_restored"]
    await undo(api, purge)
    assert waiting_ids(client) == good + [each for index, each in enumerate(task_ids) if index % 3]
    assert await trashed_ids(database) == []


async def test_depth_and_backlog_stay_true_during_a_removal(stack, redis_url, backlog, monkeypatch):
    api = await stack(redis_url, services=["api", "sampler"])
    backlog.fill([GOOD, RUNAWAY] * 3_000)

    async def has_backlog():
        return await api.get(f"{QUEUE}/backlog")

    await wait_until(has_backlog)
    run_script, readings, removed = RedisLink.run, [], 0

    async def run_and_read(link, script, keys, args=()):
        nonlocal removed
        result = await run_script(link, script, keys, args)
        if "wanted" in script:
            removed += result[2]
            depth, ready = (await read_queue(api, "celery"))["depth"], (await has_backlog())["ready"]
            readings.append((depth + removed, ready + removed))
        return result

    monkeypatch.setattr(RedisLink, "run", run_and_read)
    await operate(api, BULK, **DELETE)
    assert len(readings) > 2 and set(readings) == {(6_000, 6_000)}
