"""Watching an awkward fleet leaves its workers undisturbed, and still counts what they hold."""

import asyncio

import pytest

from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.brokers.ports.control import Dialect
from queuescope.shared.queues.snapshots import TakenWork
from queuescope.shared.workers import subjects
from queuescope.shared.workers.dialects import choose_dialect
from queuescope.shared.workers.polls import poll_workers
from queuescope.shared.workers.revokes import send_revokes
from tests.support.commands import run
from tests.support.queues import wait_for_queue
from tests.support.waiting import wait_until

DEBUG = ["--loglevel=DEBUG"]
PICKLE_TOO = {"accept_content": ["json", "pickle"]}
NO_EVENTS = {"worker_send_task_events": False}


def only(serializer):
    return {"accept_content": [serializer], "task_serializer": serializer}


def asked(worker, method):
    """Debug logs name each command that a worker carries out."""
    return worker.log.count(f"pidbox received method {method}(")


async def polls(database, count):
    seen = set()

    async def enough():
        seen.add((await TakenWork.load(database)).taken_at)
        return len(seen) > count

    await wait_until(enough)


async def worker_state(api, worker, **expected):
    async def reads_so():
        (found,) = [
            each for each in (await api.get("/api/workers"))["workers"] if each["name"] == worker.hostname
        ] or [{}]
        assert {field: found.get(field) for field in expected} == expected
        return found

    return await wait_until(reads_so)


async def finding(api, kind):
    async def found():
        return next(
            (each for each in (await api.get("/api/doctor"))["findings"] if each["kind"] == kind), None
        )

    return await wait_until(found)


async def test_odd_large_and_many_tasks_are_counted_without_asking_for_them(
    broker_url, stack, start_worker, producer, database, tmp_path, monkeypatch
):
    monkeypatch.setattr(subjects, "MOST_LISTED", 20)
    api = await stack(broker_url)
    odd, timers, quiet = await asyncio.gather(
        start_worker(broker_url, queues="odd", config=PICKLE_TOO | NO_EVENTS, args=["-E", *DEBUG]),
        # On RabbitMQ 4, Celery 5.7 takes no more ETA tasks than its prefetch window holds.
        start_worker(broker_url, queues="timers", config={"worker_prefetch_multiplier": 40}, args=DEBUG),
        start_worker(broker_url, queues="quiet", config=NO_EVENTS, args=DEBUG),
    )
    for worker in (odd, timers, quiet):
        await worker_state(api, worker, running=0, reserved=0, delayed=0)
    await polls(database, 2)
    app, gate = producer(broker_url), str(tmp_path / "gate")
    before = asked(odd, "reserved"), asked(odd, "scheduled"), asked(timers, "scheduled")
    for queue in ("odd", "quiet"):
        app.send_task("tasks.block", (gate,), queue=queue)
        app.send_task("tasks.succeed", queue=queue)
    app.send_task("tasks.succeed", (None, {1, 2}), queue="odd", serializer="pickle")
    app.send_task("tasks.succeed", (None, "x" * 2_000_000), queue="odd")
    app.send_task("tasks.succeed", (None, {3}), queue="odd", serializer="pickle", countdown=600)
    for _ in range(30):
        app.send_task("tasks.succeed", queue="timers", countdown=600)

    await wait_for_queue(api, "odd", running=1, reserved=3, delayed=1)
    await wait_for_queue(api, "timers", running=0, reserved=0, delayed=30)
    await wait_for_queue(api, "quiet", running=1, reserved=1, delayed=0)
    await worker_state(api, odd, running=1, reserved=3, delayed=1, reason=None)
    await worker_state(api, timers, delayed=30, reason=None)
    await worker_state(api, quiet, running=1, reserved=1, delayed=0)

    async def all_are_listed():
        # A worker's stats count them before their runs are stored.
        return (await api.get("/api/delayed", queue="timers"))["total"] == 30

    await wait_until(all_are_listed)
    paused = await api.post("/api/queues/odd/pause")
    assert paused["holdings"] == [{"worker": odd.hostname, "running": 1, "reserved": 3, "delayed": 1}]
    assert (asked(odd, "reserved"), asked(odd, "scheduled"), asked(timers, "scheduled")) == before
    assert "Traceback" not in odd.log

    _, output = await run("check", "-b", broker_url)
    (warning,) = [line for line in output.splitlines() if "task events are off" in line]
    assert quiet.hostname in warning and odd.hostname not in warning
    await wait_until(lambda: "disabled by remote" in quiet.log)


@pytest.mark.chaos
async def test_a_worker_that_a_question_hurts_is_left_alone(
    broker_url, stack, start_worker, producer, database, tmp_path
):
    odd, other = await asyncio.gather(
        start_worker(broker_url, queues="odd", config=PICKLE_TOO | NO_EVENTS),
        start_worker(broker_url, queues="other"),
    )
    app = producer(broker_url, task_send_sent_event=False)
    app.send_task("tasks.block", (str(tmp_path / "gate"),), queue="odd")
    app.send_task("tasks.succeed", (None, {1}), queue="odd", serializer="pickle")
    await wait_until(lambda: odd.log.count("] received") == 2)
    api = await stack(broker_url)
    await wait_for_queue(api, "other", running=0, reserved=0)
    await polls(database, 4)
    if broker_url.startswith("redis"):
        await worker_state(api, odd, running=1, reserved=1)
        assert "Control command error" not in odd.log
    else:
        assert "left alone" in (await worker_state(api, odd, running=1, reserved=None))["reason"]
        assert odd.log.count("Control command error") == 1
    await worker_state(api, other, running=0, reserved=0)


@pytest.mark.parametrize(
    ("accepted", "dialect"),
    [
        ({}, Dialect("json")),
        ({"a": ["json", "msgpack"], "b": ["msgpack"]}, Dialect("msgpack")),
        ({"a": ["json"], "b": ["msgpack"]}, Dialect(None, {"a": "json", "b": "msgpack"})),
        ({"a": ["msgpack", "json"], "b": []}, Dialect(None, {"a": "json", "b": None})),
    ],
)
def test_a_serializer_is_shared_only_if_every_worker_accepts_it(accepted, dialect):
    assert choose_dialect(accepted, Dialect()) == dialect


async def test_check_speaks_to_a_worker_that_takes_only_msgpack(redis_url, start_worker):
    packed = await start_worker(redis_url, config=only("msgpack"))
    _, output = await run("check", "-b", redis_url)
    assert f"1 answered: {packed.hostname}" in output and "Workers send task events" in output
    assert packed.log.count("CRITICAL") == 1


@pytest.mark.chaos
async def test_workers_are_addressed_in_their_serializer_or_not_at_all(
    broker_url, stack, start_worker, database
):
    packed = await start_worker(broker_url, queues="packed", config=only("msgpack"))
    api = await stack(broker_url)
    await worker_state(api, packed, running=0, reserved=0)
    assert (await api.post("/api/queues/packed/pause"))["workers"] == [packed.hostname]

    plain = await start_worker(broker_url, queues="plain")
    if broker_url.startswith("redis"):
        assert (await finding(api, "commands_refused"))["evidence"]["workers"] == [packed.hostname]
        _, output = await run("check", "-b", broker_url, "--database-url", api.settings.database_url)
        assert "Workers are not asked" in output
    else:
        await worker_state(api, plain, running=0, reserved=0)
        await worker_state(api, packed, running=0, reserved=0)
    await polls(database, 1)
    refusals = [worker.log.count("CRITICAL") for worker in (packed, plain)]
    await polls(database, 3)
    assert [worker.log.count("CRITICAL") for worker in (packed, plain)] == refusals

    await asyncio.to_thread(packed.stop)
    await worker_state(api, plain, running=0, reserved=0)


@pytest.mark.chaos
async def test_a_worker_that_takes_only_pickle_is_no_longer_asked(broker_url, stack, start_worker, database):
    pickled = await start_worker(broker_url, config=only("pickle"))
    api = await stack(broker_url)
    assert (await finding(api, "commands_refused"))["worker"] == pickled.hostname
    refusals = pickled.log.count("CRITICAL")
    await polls(database, 4)
    assert pickled.log.count("CRITICAL") == refusals


async def test_revokes_leave_room_for_tasks_and_are_sent_once_to_each_process(
    redis_url, stack, start_worker, producer, database
):
    task_ids = [f"cancelled-{n}-." for n in range(600)]
    await database.execute("INSERT INTO cancels (task_id) SELECT unnest($1::text[])", task_ids[:1])
    api = await stack(redis_url)
    worker = await start_worker(redis_url, config={"result_backend": redis_url})
    await wait_until(lambda: task_ids[0] in worker.log)

    async with open_broker(api.settings) as broker:
        sending = asyncio.create_task(send_revokes(broker, task_ids[1:]))
        await wait_until(lambda: task_ids[1] in worker.log, interval=0.005)
        unrelated = producer(redis_url).send_task("tasks.succeed").id
        await sending
    await wait_until(lambda: task_ids[-1] in worker.log)
    assert worker.log.index(unrelated) < worker.log.index(task_ids[-1])

    await api.stop("sampler")
    await api.start("sampler")
    await polls(database, 3)
    assert {worker.log.count(task_id) for task_id in task_ids} == {1}


async def test_polling_a_broker_without_workers_logs_no_recurring_error(amqp_url, rabbit_server):
    async with open_broker(Settings(broker_url=amqp_url)) as broker:
        for _ in range(4):
            assert (await poll_workers(broker, timeout_seconds=0.01)).reports == {}
    exchanges = rabbit_server.manage("GET", f"/api/exchanges/{amqp_url.rpartition('/')[2]}")
    assert [(each["type"], each["durable"]) for each in exchanges if each["name"] == "celery.pidbox"] == [
        ("fanout", False)
    ]
