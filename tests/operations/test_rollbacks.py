"""Redis goes back in time, loses a key, or is changed by two installations at once."""

import asyncio
import random

import pytest

from queuescope.api.features.operations import journal, runner
from queuescope.shared.brokers.redis import fence
from tests.operations.test_conservation import trashed_ids
from tests.support.backlog import Backlog, finished, operate, undo
from tests.support.redis import RedisSentinels, RedisServer
from tests.support.unacked import take, waiting_ids

QUEUE = "/api/queues/celery"
BULK, PURGE = f"{QUEUE}/messages/bulk", f"{QUEUE}/purge"
GOOD, RUNAWAY = "tasks.succeed", "tasks.succeed_late"
DELETE = {"action": "delete", "filter": {"task_name": RUNAWAY}}


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(runner, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(runner, "_TAKE_OVER_SECONDS", 0.02)


class Snapshots:
    """Redis's own snapshot, loaded without a break in any connection, as after a quick failover."""

    def __init__(self, client, monkeypatch):
        self._client, self._monkeypatch = client, monkeypatch

    def save(self):
        self._client.save()

    def load(self):
        self._client.execute_command("DEBUG RELOAD NOSAVE")

    def at_chunks(self, steps):
        """Calls each step when the next operation has stored so many chunks."""
        add_chunk = journal.Job._add_chunk

        async def add_and_step(job, *arguments):
            await add_chunk(job, *arguments)
            steps.pop(job.chunks, lambda: None)()

        self._monkeypatch.setattr(journal.Job, "_add_chunk", add_and_step)


@pytest.fixture
def redis_server():
    with RedisServer(config=["enable-debug-command local"]) as server:
        yield server


@pytest.fixture
def snapshots(client, monkeypatch):
    return Snapshots(client, monkeypatch)


def warned(operation):
    return any("lost recent writes" in warning for warning in operation["warnings"])


@pytest.mark.parametrize("body", [{}, DELETE], ids=["purge", "delete"])
async def test_a_rollback_during_an_undo(api, client, backlog, snapshots, body):
    task_ids = backlog.fill([GOOD, RUNAWAY, RUNAWAY] * 2_500)
    removal = await operate(api, BULK if body else PURGE, **body)
    snapshots.at_chunks({1: snapshots.save, 3: snapshots.load})
    undone = await undo(api, removal)
    assert waiting_ids(client) == task_ids
    assert undone["messages_restored"] == removal["messages_removed"] and warned(undone)


@pytest.mark.chaos
@pytest.mark.parametrize("during", ["purge", "undo"])
async def test_redis_is_killed_and_restarts_from_its_snapshot(
    api, redis_server, client, backlog, snapshots, during
):
    def restart():
        redis_server.kill()
        redis_server.start()

    task_ids, steps = backlog.fill([GOOD] * 12_000), {2: snapshots.save, 4: restart}
    if during == "purge":
        snapshots.at_chunks(steps)
    purge = await operate(api, PURGE)
    client.connection_pool.disconnect()
    if during == "undo":
        snapshots.at_chunks(steps)
    undone = await undo(api, purge)
    client.connection_pool.disconnect()
    assert purge["messages_removed"] == undone["messages_restored"] == 12_000
    assert warned(purge if during == "purge" else undone) and waiting_ids(client) == task_ids


@pytest.mark.chaos
async def test_sentinel_fails_over_to_a_replica_that_is_behind(stack, producer, monkeypatch):
    with RedisSentinels() as sentinels:
        options = {"broker_transport_options": sentinels.transport_options}
        master, replica = sentinels.master.client(), sentinels.replica.client()
        task_ids = Backlog(master, producer(sentinels.url, **options)).fill([GOOD] * 12_000)
        api = await stack(sentinels.url, services=["api"], **options)
        purge = await operate(api, PURGE)

        def cut_off_replica():
            master.wait(1, 10_000)
            replica.config_set("masterauth", "wrong")
            master.client_kill_filter(_type="replica")

        Snapshots(master, monkeypatch).at_chunks({2: cut_off_replica, 4: sentinels.fail_over})
        undone = await undo(api, purge)
        assert undone["messages_restored"] == 12_000 and warned(undone)
        assert waiting_ids(sentinels.master.client()) == task_ids


async def test_a_second_undo_puts_back_what_a_rollback_took(api, client, backlog, snapshots, database):
    task_ids = backlog.fill([GOOD] * 5_000)
    purge = await operate(api, PURGE)
    path = f"/api/operations/{purge['operation_id']}"
    snapshots.at_chunks({1: snapshots.save})
    await undo(api, purge)
    assert not (await api.get(path))["can_undo"]
    await database.execute("UPDATE runs SET received_at = now() WHERE task_id = $1", task_ids[0])

    snapshots.load()
    # A worker without events takes one of those that are back.
    survivors = waiting_ids(client)
    client.rpop("celery")
    noticed = await api.get(path)
    assert noticed["can_undo"] and warned(noticed)
    missing = task_ids[1 : -len(survivors)]
    assert (await undo(api, purge))["messages_restored"] == len(missing) > 0
    assert waiting_ids(client) == missing + survivors[1:]
    assert (await api.request("POST", f"{path}/undo")).status == 409


@pytest.mark.parametrize(("body", "saved_at"), [({}, 0), ({}, 1), (DELETE, 0), (DELETE, 1)])
async def test_a_rollback_during_a_removal(api, client, backlog, snapshots, database, body, saved_at):
    task_ids = backlog.fill([GOOD, RUNAWAY, RUNAWAY] * 3_000)
    snapshots.save()
    snapshots.at_chunks({saved_at: snapshots.save, 3: snapshots.load})
    removal = await finished(api, (await api.request("POST", BULK if body else PURGE, json=body)).body)

    trashed, left = await trashed_ids(database), waiting_ids(client)
    assert sorted(trashed + left) == sorted(task_ids)
    assert removal["messages_removed"] == len(trashed) and warned(removal)
    if body or saved_at:
        assert removal["state"] == "done" and len(left) == (3_000 if body else 0)
    else:
        assert f"{len(left):,} of the 9,000 messages are not in the trash" in removal["error"]
    await undo(api, removal)
    assert waiting_ids(client) == task_ids and client.keys("queuescope.operation*") == []


async def test_an_undo_doubles_nothing_after_the_purge_was_rolled_back(api, client, backlog, snapshots):
    task_ids = backlog.fill([GOOD] * 30)
    snapshots.save()
    task_ids += backlog.fill([GOOD] * 5)
    purge = await operate(api, PURGE)
    snapshots.load()
    take(client)
    assert warned(await api.get(f"/api/operations/{purge['operation_id']}"))
    undone = await undo(api, purge)
    assert undone["messages_restored"] == 5 and "30 were left out" in undone["warnings"][-1]
    assert sorted(waiting_ids(client)) == sorted(task_ids[1:])


async def test_a_lost_staging_key_is_counted(api, client, backlog, snapshots, database):
    backlog.fill([GOOD] * 5_000)
    snapshots.at_chunks({1: lambda: client.delete(*client.keys("queuescope.operation.*.list0"))})
    purge = await operate(api, PURGE)
    trashed = len(await trashed_ids(database))
    assert (purge["messages_removed"], purge["messages_lost"]) == (trashed, 5_000 - trashed)
    assert f"lost {5_000 - trashed:,} more" in purge["warnings"][-1]


async def test_released_trash_goes_to_the_front(api, client, backlog, database):
    """As commit dcdb4e3 left it: with no anchors, and no receipt."""
    task_ids = backlog.fill([GOOD, RUNAWAY] * 5)
    removal = await operate(api, BULK, **DELETE)
    await database.execute("UPDATE operation_chunks SET anchors = NULL")
    client.delete(*client.keys("queuescope.receipts*"))
    assert (await undo(api, removal))["warnings"] == []
    assert waiting_ids(client) == task_ids[1::2] + task_ids[::2]


async def test_an_undo_restores_the_order_of_what_is_left(api, client, backlog):
    chance = random.Random(7)
    for size, share, consumed in ((40, 0.3, 0), (40, 0.5, 7), (5_000, 0.7, 600), (3_000, 0.1, 3_000)):
        client.delete("celery")
        task_ids = backlog.fill(RUNAWAY if chance.random() < share else GOOD for _ in range(size))
        removal = await operate(api, BULK, **DELETE)
        gone = set(waiting_ids(client)[:consumed])
        client.ltrim("celery", 0, -consumed - 1)
        task_ids += backlog.fill([GOOD] * 3)
        await undo(api, removal)
        assert waiting_ids(client) == [task_id for task_id in task_ids if task_id not in gone]


async def test_another_installation_holds_the_queue(api, client, backlog, monkeypatch):
    task_ids, lock = backlog.fill([GOOD, RUNAWAY]), "queuescope.operation.lock.celery"
    client.set(lock, "queuescope.operation.theirs")
    with monkeypatch.context() as patch:
        patch.setattr(fence, "_TURN_SECONDS", 0.1)
        for path, body in ((BULK, DELETE), (PURGE, {})):
            status, refusal = await api.request("POST", path, json=body)
            assert status == 409 and "Another installation" in refusal["detail"]
    assert waiting_ids(client) == task_ids and client.get(lock) == b"queuescope.operation.theirs"

    waiting = asyncio.create_task(operate(api, BULK, **DELETE))
    client.pexpire(lock, 300)
    assert (await waiting)["affected"] == 1 and not client.exists(lock)


async def test_old_receipts_are_pruned(api, client, backlog):
    client.hset("queuescope.receipts", "old", "")
    client.rpush("queuescope.receipts.order", "1 old")
    backlog.fill([GOOD])
    purge = await operate(api, PURGE)
    assert client.hkeys("queuescope.receipts") == [purge["operation_id"].encode()]
