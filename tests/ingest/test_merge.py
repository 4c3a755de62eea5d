"""Any order, grouping and repetition of a task's events gives the same run."""

import asyncio
import random
from collections import Counter
from datetime import UTC, datetime

import pytest

from queuescope.sampler.jobs.rollups import absorb_tallies
from tests.support.events import event, received, sent, store, whole_run

T = 1_800_000_000.0
A, B = "w1@test", "w2@test"
ID = "task"


def at(seconds):
    return datetime.fromtimestamp(T + seconds, UTC)


def step(kind, seconds, worker=A, **fields):
    return event(kind, ID, T + seconds, worker, **fields)


BEGUN = [sent(ID, T), received(ID, T + 1), step("started", 2)]
RETRIED = step("retried", 4, exception="ValueError('again')", traceback="tb")
LOST_CHILD = {"exception": "ExceptionWithTraceback()", "traceback": "tb"}


def succeeded(seconds, worker=A):
    return step("succeeded", seconds, worker, result="'ok'", runtime=1.0)


SEQUENCES = {
    "success": (
        [*BEGUN, succeeded(3)],
        {
            "status": "succeeded",
            "result": "'ok'",
            "wait_seconds": 2,
            "buffer_wait_seconds": 1,
            "queue": "celery",
        },
    ),
    "held": ([sent(ID, T), received(ID, T + 1)], {"status": "queued", "worker": A, "wait_seconds": None}),
    "sent events off": (BEGUN[1:], {"status": "started", "queue": None, "wait_seconds": None}),
    "producer's clock ahead": (
        [sent(ID, T + 9), *BEGUN[1:], succeeded(3)],
        {"status": "succeeded", "wait_seconds": 0},
    ),
    "eta": (
        [
            sent(ID, T, eta=at(10).isoformat()),
            received(ID, T + 1, eta=at(10).isoformat()),
            step("started", 10.5),
        ],
        {"eta": at(10), "wait_seconds": 0.5, "buffer_wait_seconds": 0.5},
    ),
    "retry on the broker": (
        [*BEGUN, sent(ID, T + 3, retries=1), RETRIED],
        {"status": "retried", "retries": 1, "sent_at": at(3), "started_at": None, "received_at": None},
    ),
    "retry with sent events off": (
        [*BEGUN[1:], RETRIED],
        {"status": "retried", "retries": 1, "started_at": None},
    ),
    "retry running": (
        [*BEGUN, sent(ID, T + 3, retries=1), RETRIED, received(ID, T + 5, retries=1), step("started", 6)],
        {
            "status": "started",
            "retries": 1,
            "sent_at": at(3),
            "wait_seconds": 3,
            "exception": "ValueError('again')",
        },
    ),
    "retry overtakes the retried event": (
        [*BEGUN, sent(ID, T + 3, retries=1), received(ID, T + 3.1, retries=1), step("started", 3.2), RETRIED],
        {"status": "started", "retries": 1, "started_at": at(3.2)},
    ),
    "retry drops the first ETA": (
        [sent(ID, T, eta=at(1).isoformat()), *BEGUN[1:], RETRIED, received(ID, T + 5, retries=1)],
        {"status": "retried", "eta": None, "sent_at": None, "received_at": at(5)},
    ),
    "retry on a worker whose clock is behind": (
        [
            *(*BEGUN, sent(ID, T + 3, retries=1), RETRIED),
            *(received(ID, T - 9, retries=1, worker=B), step("started", -8, B), succeeded(-7, B)),
        ],
        {"status": "succeeded", "worker": B, "started_at": at(-8), "retries": 1},
    ),
    "retry then success": (
        [
            *BEGUN,
            sent(ID, T + 3, retries=1),
            RETRIED,
            received(ID, T + 5, retries=1),
            step("started", 6),
            succeeded(7),
        ],
        {"status": "succeeded", "retries": 1, "exception": None, "finished_at": at(7)},
    ),
    "expired on Redis": (
        [sent(ID, T), step("revoked", 5, expired=True, terminated=False)],
        {"status": "revoked", "finished_at": at(5), "started_at": None},
    ),
    "expired on RabbitMQ": ([sent(ID, T)], {"status": "queued", "worker": None}),
    "reject with requeue": (
        [*BEGUN, step("rejected", 3, requeue=True), received(ID, T + 4, worker=B)],
        {
            "status": "queued",
            "retries": 0,
            "received_at": at(4),
            "started_at": None,
            "finished_at": None,
            "worker": B,
        },
    ),
    "restored after its worker died": (
        [*BEGUN, received(ID, T + 90, worker=B)],
        {"status": "queued", "worker": B, "started_at": None, "received_at": at(90)},
    ),
    "delivered twice while it runs": (
        [*BEGUN, received(ID, T + 90, worker=B), succeeded(91)],
        {"status": "succeeded", "worker": A, "started_at": at(2), "wait_seconds": 2},
    ),
    "reject without requeue": ([*BEGUN, step("rejected", 3, requeue=False)], {"status": "rejected"}),
    "reject without requeue on 5.7": (
        [*BEGUN, step("failed", 3, exception="Reject()", traceback=""), step("rejected", 3.1, requeue=False)],
        {"status": "rejected", "exception": "Reject()", "finished_at": at(3.1)},
    ),
    "ignore": (BEGUN, {"status": "started"}),
    "cancelled on connection loss": ([*BEGUN, step("cancelled", 3)], {"status": "queued"}),
    "terminate": (
        [*BEGUN, step("revoked", 3, terminated=True, signum=15)],
        {"status": "revoked", "worker": A},
    ),
    "terminate on gevent": (
        [*BEGUN, step("revoked", 3, terminated=True), succeeded(4)],
        {"status": "succeeded"},
    ),
    "child killed": ([*BEGUN, step("failed", 3, **LOST_CHILD)], {"status": "failed", "runtime_seconds": 1}),
    "hard time limit": (
        [*BEGUN, step("failed", 3, **LOST_CHILD), step("failed", 3.5, **LOST_CHILD)],
        {"status": "failed", "finished_at": at(3.5)},
    ),
    "replace": (
        [
            *BEGUN,
            sent(ID, T + 3, "app.new", "other"),
            received(ID, T + 4, "app.new"),
            step("started", 5),
            succeeded(6),
        ],
        {
            "status": "succeeded",
            "task_name": "app.work",
            "queue": "other",
            "sent_at": at(3),
            "received_at": at(4),
        },
    ),
    "sent again, with each sending stamped after its run": (
        [
            *(received(ID, T), step("started", 0.1), step("failed", 0.2, **LOST_CHILD), sent(ID, T + 0.3)),
            *(received(ID, T + 60), step("started", 60.1), succeeded(60.2), sent(ID, T + 60.3)),
        ],
        {"status": "succeeded", "sent_at": at(60.3), "exception": None},
    ),
    "sent again after it succeeded": (
        [*BEGUN, succeeded(3), sent(ID, T + 60)],
        {"status": "queued", "sent_at": at(60), "result": None, "first_seen_at": at(0)},
    ),
    "unknown task": (
        [step("failed", 1, exception="NotRegistered('x')")],
        {"status": "failed", "task_name": None, "queue": None},
    ),
}
SHUFFLES = 40
ROUNDS = 6


async def test_any_order_and_repetition_gives_the_same_run(database):
    chance = random.Random(1)
    rounds = [[] for _ in range(ROUNDS)]
    for name, (events, _) in SEQUENCES.items():
        rounds[0] += [each | {"uuid": f"{name}/in order"} for each in events]
        for shuffle in range(SHUFFLES):
            for each in events + chance.choices(events, k=chance.randrange(4)):
                chance.choice(rounds).append(each | {"uuid": f"{name}/{shuffle}"})
    for batch in rounds:
        chance.shuffle(batch)
    await store(database, rounds[0])
    await store(database, rounds[1])
    # As four replicas would.
    await asyncio.gather(*(store(database, batch) for batch in rounds[2:]))

    for name, (_, expected) in SEQUENCES.items():
        found = await database.fetch("SELECT * FROM runs WHERE split_part(task_id, '/', 1) = $1", name)
        runs = [{k: v for k, v in row.items() if k not in ("task_id",)} for row in found]
        assert len(runs) == SHUFFLES + 1
        assert all(run == runs[0] for run in runs), name
        assert {key: runs[0][key] for key in expected} == expected, name


async def test_counters_are_not_inflated_by_order_or_redelivery(database):
    chance = random.Random(2)
    events = [
        each for n in range(200) for each in whole_run(f"t{n}", T, error="KeyError('k')" if n < 50 else None)
    ]
    delivered = events * 2
    chance.shuffle(delivered)
    await asyncio.gather(*(store(database, delivered[start::8]) for start in range(8)))
    await absorb_tallies(database)

    totals = {
        (q, name): +Counter(t)
        for q, name, t in await database.fetch("SELECT queue, task_name, totals FROM counters")
    }
    counted = totals.pop(("celery", "app.work"))
    kinds = (
        "sent",
        "received",
        "started",
        "succeeded",
        "failed:KeyError",
        "wait_bucket:1.0",
        "runtime_bucket:0.5",
    )
    assert [counted[kind] for kind in kinds] == [200, 200, 200, 150, 50, 200, 200]
    assert not any(totals.values())
    summed = await database.fetchrow(
        "SELECT sum(sent), sum(started), sum(succeeded), sum(failed) FROM rollups"
    )
    assert tuple(summed) == (200, 200, 150, 50)


@pytest.mark.parametrize(
    ("late_event", "status"),
    [(received(ID, T + 1), "revoked"), (step("started", 11), "started"), (succeeded(3), "succeeded")],
)
async def test_a_status_that_queuescope_set_yields_to_a_final_or_later_event(database, late_event, status):
    await store(database, [sent(ID, T)])
    await database.execute("UPDATE runs SET status = 'revoked', marked_at = $1, finished_at = $1", at(10))
    await store(database, [late_event])
    assert await database.fetchval("SELECT status FROM runs") == status


async def test_a_run_that_retries_for_ever_stays_small(database):
    for start in range(0, 300, 50):
        events = []
        for n in range(start, start + 50):
            base = T + n * 10
            events += [
                sent(ID, base, retries=n),
                received(ID, base + 2, retries=n),
                step("started", n * 10 + 3),
            ]
            events += [step("retried", n * 10 + 1, exception="E()")] if n else []
        await store(database, events)
    run = await database.fetchrow("SELECT * FROM runs")
    assert (run["status"], run["retries"], run["first_seen_at"]) == ("started", 299, at(0))
    assert len(run["history"]) < 5_000
