"""Queuescope with a fleet in which only some workers have the plugin."""

import asyncio
import signal

import pytest
from kombu import Queue

from queuescope.shared.workers import plugin
from tests.plugin.wire import worker_state
from tests.support.commands import run
from tests.support.overlap import meet_before
from tests.support.services import ADMIN_TOKEN
from tests.support.waiting import wait_until

chaos = pytest.mark.chaos


@pytest.mark.long_on_rabbitmq
async def test_give_back_run_now_and_a_start_during_a_pause(
    broker_url, stack, start_worker, producer, tmp_path, monkeypatch
):
    app, gate = producer(broker_url), tmp_path / "gate"
    queuescope, hoarder, plain = await asyncio.gather(
        stack(broker_url),
        start_worker(broker_url, plugin=True, args=["--prefetch-multiplier=8"]),
        start_worker(broker_url, queues="other"),
    )
    state = await worker_state(queuescope, hoarder, cannot_give_back=None)
    assert state["plugin"]["off"] == {}
    await worker_state(queuescope, plain, plugin=None, pool="prefork")

    later, out_of_reach = (
        app.send_task("tasks.succeed", countdown=600, queue=q) for q in ("celery", "other")
    )
    await worker_state(queuescope, hoarder, delayed=1)
    await worker_state(queuescope, plain, delayed=1)
    meet_before(monkeypatch, plugin, "find_timers", 2)
    clicks = await asyncio.gather(*(queuescope.post(f"/api/tasks/{later.id}/run-now") for _ in range(2)))
    assert sorted(click["started"] for click in clicks) == [False, True]
    for path in (f"/api/tasks/{out_of_reach.id}/run-now", f"/api/workers/{plain.hostname}/give-back"):
        status, refusal = await queuescope.request("POST", path)
        assert status == 409 and "--include queuescope_worker" in refusal["detail"]
    for path in ("/api/tasks/nonesuch/run-now", "/api/workers/nobody/give-back"):
        assert (await queuescope.request("POST", path))[0] == 404

    long = app.send_task("tasks.block_late", [str(gate)])
    short = [app.send_task("tasks.succeed").id for _ in range(4)]
    await worker_state(queuescope, hoarder, running=1, reserved=4)
    app.control.add_consumer("celery", destination=[plain.hostname])

    async def starvation():
        return [
            f for f in (await queuescope.get("/api/doctor"))["findings"] if f["kind"] == "prefetch_starvation"
        ]

    [finding] = await wait_until(starvation)
    assert finding["fixes"][0]["action"] == "give_back"
    answer = await queuescope.post(f"/api/workers/{hoarder.hostname}/give-back")
    assert (sorted(answer["task_ids"]), answer["holding_back"]) == (sorted(short), True)
    await wait_until(lambda: sorted(plain.executions) == sorted(short))
    assert (await queuescope.post(f"/api/workers/{hoarder.hostname}/give-back"))["count"] == 0
    audited = [row["action"] for row in (await queuescope.get("/api/audit"))["items"]]
    assert (audited.count("give_back"), audited.count("run_now")) == (2, 1)

    await queuescope.post("/api/queues/celery/pause")
    gate.touch()
    waiting = app.send_task("tasks.succeed")
    newcomer = await start_worker(broker_url, plugin=True, queues="celery,spare")
    proof = app.send_task("tasks.succeed", queue="spare")
    await wait_until(lambda: proof.id in newcomer.executions)
    assert waiting.id not in newcomer.log
    assert hoarder.executions == [later.id, long.id]

    await asyncio.gather(asyncio.to_thread(hoarder.kill), asyncio.to_thread(plain.kill))
    await queuescope.post("/api/queues/celery/resume")
    await wait_until(lambda: waiting.id in newcomer.executions)
    assert "No such control command" not in plain.log
    assert "Traceback" not in hoarder.log + newcomer.log


@pytest.mark.pools
@pytest.mark.parametrize(
    "pool", ["threads", *(pytest.param(pool, marks=chaos) for pool in ("prefork", "gevent"))]
)
@pytest.mark.parametrize(
    "broker_url", ["redis", pytest.param("amqp", marks=pytest.mark.chaos)], indirect=True
)
async def test_auto_give_back_relieves_only_matching_queues_and_skips_a_busy_neighbour(
    broker_url, pool, stack, start_worker, producer, tmp_path
):
    app, gate = producer(broker_url), tmp_path / "gate"
    queuescope, hoarder, neighbour, idle = await asyncio.gather(
        stack(broker_url, auto_give_back="nothing, mail.*"),
        start_worker(broker_url, plugin=True, pool=pool, queues="mail.out,other"),
        start_worker(broker_url, plugin=True, pool=pool, queues="own"),
        start_worker(broker_url, queues="spare", pool="solo"),
    )
    for queue in ("mail.out", "own"):
        app.send_task("tasks.block", [str(gate)], queue=queue)
    await wait_until(lambda: hoarder.executions and neighbour.executions)
    short = [app.send_task("tasks.succeed", queue="mail.out").id for _ in range(1 if pool == "gevent" else 3)]
    await worker_state(queuescope, hoarder, reserved=len(short))
    stays = app.send_task("tasks.succeed", queue="other")
    if pool != "gevent":
        await worker_state(queuescope, hoarder, reserved=len(short) + 1)
    app.control.add_consumer("mail.out", destination=[neighbour.hostname])
    await worker_state(queuescope, neighbour, queues=["own", "mail.out"])
    app.control.add_consumer("mail.out", destination=[idle.hostname])

    await wait_until(lambda: sorted(idle.executions) == sorted(short))
    rows = await wait_until(lambda: audit_of(queuescope, hoarder))
    assert (rows[-1]["username"], rows[-1]["details"]["count"]) == ("sampler", len(short))
    gate.touch()
    await wait_until(lambda: stays.id in hoarder.executions)
    assert len(hoarder.executions + neighbour.executions) == 3


async def audit_of(queuescope, worker):
    return (await queuescope.get("/api/audit", action="give_back", target=worker.hostname))["items"]


@chaos
@pytest.mark.pools
async def test_a_solo_worker_is_seen_while_busy_and_says_what_it_cannot_do(
    broker_url, stack, start_worker, producer, tmp_path
):
    app, gate = producer(broker_url), tmp_path / "gate"
    queuescope, solo = await asyncio.gather(
        stack(broker_url), start_worker(broker_url, plugin=True, pool="solo")
    )
    client = ("--url", queuescope.url, "--token", ADMIN_TOKEN)
    later = app.send_task("tasks.block", [str(gate)], countdown=600)
    await worker_state(queuescope, solo, delayed=1)
    assert "runs it as soon as" in (await run("run-now", later.id, *client))[1]
    await worker_state(queuescope, solo, running=1, delayed=0)
    assert "A solo worker cannot" in (await run("give-back", solo.hostname, *client))[1]


@chaos
async def test_rate_limited_tasks_and_a_warm_shutdown_are_seen_without_events(
    broker_url, stack, start_worker, producer, tmp_path
):
    app, gate = producer(broker_url), tmp_path / "gate"
    worker = await start_worker(broker_url, plugin=True, config={"worker_send_task_events": False})
    queuescope = await stack(broker_url)
    for name in ("succeed_limited", "succeed_limited", "block", "succeed"):
        app.send_task(f"tasks.{name}", [str(gate)])

    async def counts():
        queue = next(q for q in (await queuescope.get("/api/queues"))["queues"] if q["name"] == "celery")
        assert (queue["running"], queue["reserved"]) == (1, 2)
        return True

    await worker_state(queuescope, worker, running=1)
    await wait_until(counts)
    worker.send_signal(signal.SIGTERM)
    state = await worker_state(queuescope, worker, queues=[], running=1, reserved=1)
    assert state["plugin"]["stopping"]
    await wait_until(counts)
    gate.touch()
    assert await asyncio.to_thread(worker.wait) == 0


@chaos
async def test_a_quorum_queue_drops_nothing_at_its_delivery_limit(
    amqp_url, stack, start_worker, producer, tmp_path
):
    arguments = {"x-queue-type": "quorum", "x-delivery-limit": 1}
    app = producer(amqp_url, task_queues=[Queue("celery", "celery", "celery", queue_arguments=arguments)])
    config = {"task_queues": {"celery": {"exchange": "celery", "queue_arguments": arguments}}}
    queuescope = await stack(amqp_url)
    # Before 5.5, Celery asks for a prefetch window that RabbitMQ's quorum queues refuse.
    worker = await start_worker(amqp_url, plugin=True, config=config, wait=False)
    await wait_until(lambda: worker.is_ready() or "NOT_IMPLEMENTED" in worker.log, timeout=60)
    if not worker.is_ready():
        pytest.skip("This Celery cannot consume a quorum queue.")
    gates = [tmp_path / str(number) for number in range(3)]
    sent = [app.send_task("tasks.block", [str(gate)]).id for gate in gates] + [
        app.send_task("tasks.succeed").id
    ]
    for number, gate in enumerate(gates):
        await worker_state(queuescope, worker, running=1, reserved=3 - number)
        assert (await queuescope.post(f"/api/workers/{worker.hostname}/give-back"))["count"] == 3 - number
        await worker_state(queuescope, worker, reserved=0)
        gate.touch()
    await wait_until(lambda: worker.executions == sent)
