"""Every kind of rule opens and resolves on a real broker."""

import asyncio
import time

from tests.alerts.calls import (
    RULES,
    change_rule,
    hurry_rules,
    incidents_of,
    wait_for_incident,
    wait_for_state,
)
from tests.support.events import publish, sent, whole_run
from tests.support.queues import read_queue
from tests.support.waiting import wait_until


async def test_one_message_with_no_worker_fires_the_wait_alert(broker_url, stack, producer):
    api = await stack(broker_url)
    app = producer(broker_url, task_send_sent_event=False)
    publish(broker_url, [sent(app.send_task("tasks.add", (1, 2)).id, time.time() - 30, name="tasks.add")])

    async def age_over(seconds):
        age = (await read_queue(api, "celery"))["oldest_age_seconds"]
        return age if age and age > seconds else None

    first = await wait_until(lambda: age_over(30))
    await wait_until(lambda: age_over(first))
    await change_rule(api, "queue_wait", seconds=30)
    incident = await wait_for_incident(api, "queue_wait", status="open", queue="celery")
    assert incident["summary"].startswith("The oldest message has waited")

    await asyncio.to_thread(app.control.purge)
    await wait_for_incident(api, "queue_wait", status="resolved", id=incident["id"])


async def test_the_default_rules_fire_at_their_default_limits(redis_server, stack, database):
    redis = redis_server.client()
    redis.rpush("celery", *["{}"] * 1000)
    await database.execute(
        "INSERT INTO queue_samples SELECT now() - n * interval '1 minute', 1000 - 50 * n, 'celery' "
        "FROM generate_series(1, 12) AS n"
    )
    api = await stack(redis_server.url)
    await hurry_rules(api)
    start = time.time() - 100
    slow = [whole_run(f"slow{n}", start, wait=70, queue="slow") for n in range(5)]
    flaky = [whole_run(f"flaky{n}", start, queue="flaky", error="Boom()" * (n < 2)) for n in range(10)]
    publish(redis_server.url, [each for run in slow + flaky for each in run])
    redis.setrange("ballast", 30_000_000, "x")
    redis.config_set("maxmemory", int(redis.info()["used_memory"] / 0.87))

    queues = {"queue_backlog": "celery", "queue_growing": "celery", "queue_wait": "slow"}
    for kind, queue in (queues | {"failure_rate": "flaky", "broker_memory": None}).items():
        await wait_for_incident(api, kind, status="open", queue=queue)
        assert len(await incidents_of(api, kind)) == 1
        await wait_for_state(api, kind, "firing")
    assert (await incidents_of(api, "failure_rate"))[0]["summary"].startswith("2 of 10 runs failed in 15 min")

    redis.delete("celery", "ballast")
    await database.execute("INSERT INTO queue_samples VALUES (now(), 0, 'celery')")
    publish(redis_server.url, [e for n in range(100) for e in whole_run(f"quick{n}", start, queue="slow")])
    publish(redis_server.url, whole_run("fine", start, queue="flaky"))
    for kind in (*queues, "failure_rate", "broker_memory"):
        await wait_for_incident(api, kind, status="resolved")
    await wait_for_state(api, "queue_backlog", "ok")


async def test_an_outage_opens_its_own_incident_and_resolves_no_other(redis_server, stack, tcp_proxy):
    proxy, redis = tcp_proxy(redis_server.url), redis_server.client()
    redis.rpush("celery", *["{}"] * 1000)
    api = await stack(proxy.url, services=["sampler", "api"])
    await hurry_rules(api)
    backlog = await wait_for_incident(api, "queue_backlog", status="open")
    await wait_for_state(api, "ingest_stalled", "pending")
    await change_rule(api, "ingest_stalled", minutes=0.01)
    await wait_for_incident(api, "ingest_stalled", status="open")

    proxy.refuse()
    proxy.drop_connections()
    await wait_for_state(api, "broker_unreachable", "pending")
    redis.delete("celery")
    await change_rule(api, "broker_unreachable", minutes=0.01)
    await wait_for_incident(api, "broker_unreachable", status="open")
    await wait_for_incident(api, "queue_backlog", id=backlog["id"], status="open", could_not_check=True)
    for kind in ("queue_backlog", "queue_wait", "queue_growing", "broker_memory", "failure_rate"):
        assert (await wait_for_state(api, kind, "could_not_check"))["reason"]
        assert len(await incidents_of(api, kind)) == (kind == "queue_backlog")

    proxy.pass_through()
    await api.start("ingest")
    for kind in ("broker_unreachable", "queue_backlog", "ingest_stalled"):
        await wait_for_incident(api, kind, status="resolved", could_not_check=False)


async def test_a_finding_opens_an_incident_and_so_does_a_window_of_your_own(redis_server, stack, database):
    redis = redis_server.client()
    redis.config_set("maxmemory", "100mb", "maxmemory-policy", "allkeys-lru")
    api = await stack(redis_server.url)
    await change_rule(api, "doctor", minutes=0.01)
    publish(redis_server.url, whole_run("an hour ago", time.time() - 3600, error="Boom()"))
    assert "allkeys-lru" in (await wait_for_incident(api, "doctor", status="open"))["summary"]
    redis.config_set("maxmemory-policy", "noeviction")
    await wait_for_incident(api, "doctor", status="resolved")

    await wait_until(lambda: database.fetchval("SELECT count(*) FROM rollups"))
    await change_rule(api, "failure_rate", minutes=90, min_runs=1)
    incident = await wait_for_incident(api, "failure_rate", status="open")
    await api.request("DELETE", f"{RULES}/{incident['rule_id']}")
    (ended,) = await incidents_of(api, "failure_rate")
    assert (ended["status"], ended["latest"]) == ("resolved", "The rule was deleted.")
