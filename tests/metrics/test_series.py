"""What /metrics says, and that it stays true."""

import time
import uuid

import pytest

from queuescope.sampler.jobs.retention import prune
from queuescope.sampler.jobs.rollups import absorb_tallies
from queuescope.shared.base.settings import Settings
from tests.metrics.scraping import scrape, scrape_when
from tests.support.access import token_for
from tests.support.events import heartbeat, publish, store, whole_run
from tests.support.waiting import wait_until


async def test_counters_are_exact_through_replicas_redelivery_restarts_and_pruning(
    broker_url, stack, database
):
    one = await stack(broker_url)
    other = await stack(broker_url)
    start = time.time() - 40 * 86_400
    runs = [
        whole_run(f"run{n}", start, wait=2, runtime=0.3, error="KeyError('a')" * (n < 4)) for n in range(30)
    ]
    events = [each for run in runs for each in run]
    expected = {"sent_total": 30, "received_total": 30, "started_total": 30, "succeeded_total": 26}
    expected |= {
        "failed_total": 4,
        "retried_total": 0,
        "queue_wait_time_count": 30,
        "queue_wait_time_sum": 60,
    }
    expected |= {"runtime_count": 30, "runtime_sum": 30 * 0.3}
    labels = {"name": "app.work", "queue_name": "celery"}

    async def exact(api):
        found = await scrape(api)
        totals = {name: found.total(f"celery_task_{name}", **labels) for name in expected}
        assert totals == pytest.approx(expected)
        return found

    publish(broker_url, events + events)
    await wait_until(lambda: exact(one), interval=0.2)
    publish(broker_url, [*reversed(events), whole_run("last", start, name="app.last")])
    await scrape_when(other, "celery_task_succeeded_total", 1, name="app.last")
    after = await exact(other)
    assert after.total("celery_task_failed_total", exception="KeyError", **labels) == 4
    bounds = ("1.0", "2.5", "+Inf")
    assert [after.total("celery_task_queue_wait_time_bucket", le=le, **labels) for le in bounds] == [
        0,
        30,
        30,
    ]

    await other.stop()
    await one.stop()
    await prune(Settings(), database)
    assert await database.fetchval("SELECT count(*) FROM runs") == 0
    await one.start("api")
    assert (await scrape(one)).counters == after.counters


async def test_series_do_not_grow_with_pod_churn(redis_url, stack, database):
    api = await stack(redis_url, services=["api"])
    sizes = []
    for generation in range(3):
        await database.execute("UPDATE workers SET heard_at = heard_at - interval '10 minutes'")
        pods = [f"celery@pod-{generation}-{n}" for n in range(4)]
        for pod in pods:
            queues = ("celery", f"{pod}.dq2", f"bcast.{uuid.uuid4()}")
            runs = [whole_run(pod + queue, time.time(), queue=queue, worker=pod) for queue in queues]
            await store(database, [heartbeat(pod), *(each for run in runs for each in run)])
        await store(database, [heartbeat(pods[0], "offline")])
        await absorb_tallies(database)
        found = await scrape(api)
        assert found.by("hostname", "celery_worker_up") == {pod[7:]: pod != pods[0] for pod in pods}
        sizes.append(len(found.samples))
    assert len(set(sizes)) == 1
    for metric in ("celery_task_succeeded_total", "celery_task_runtime_count"):
        assert found.by("queue_name", metric) == {"celery": 12, "*.dq2": 12, "bcast.*": 12}


async def test_what_is_unknown_has_no_series_and_no_backlog(redis_server, stack, tcp_proxy):
    proxy, backlog = tcp_proxy(redis_server.url), "/api/queues/celery/backlog"
    redis_server.client().rpush("celery", "{}", "{}")
    api = await stack(proxy.url, services=["api"])
    assert (await api.request("GET", "/metrics", token=None)).status == 401
    assert (await api.request("GET", "/metrics", token=await token_for(api, "viewer"))).status == 200

    async def totals(*names):
        found = await scrape(api)
        return [found.total(name) for name in names]

    held = ("queuescope_queue_running", "queuescope_findings", "queuescope_incidents_open")
    assert await totals("celery_queue_length", "queuescope_sampler_up", *held) == [2, 0, None, None, None]
    bound = await api.get(backlog)
    assert (bound["running"], bound["outstanding"], bound["is_lower_bound"]) == (None, 2, True)
    assert (await api.request("GET", "/api/queues/empty/backlog")).status == 503
    await api.start("sampler")

    async def is_exact():
        exact = {"is_lower_bound": False, "reason": None}
        return await api.get(backlog) == {"ready": 2, "reserved": 0, "running": 0, "outstanding": 2} | exact

    await wait_until(is_exact)

    proxy.refuse()
    proxy.drop_connections()
    depths = ("celery_queue_length", "queuescope_queue_depth", "queuescope_queue_outstanding")
    assert await totals("queuescope_broker_up", *depths) == [0, None, None, None]
    assert (await api.request("GET", backlog)).status == 503
