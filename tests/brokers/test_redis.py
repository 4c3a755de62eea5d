import asyncio
import json
import time

import pytest

from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.brokers.ports.control import Command
from tests.support.ports import free_port
from tests.support.queues import read_queue, wait_for_queue
from tests.support.redis import RedisSentinels, RedisServer, self_signed_certificate
from tests.support.waiting import wait_until

TEN_STEPS = {"sep": ":", "priority_steps": list(range(10))}


async def recorded(api, task):
    async def found():
        return await api.get(f"/api/tasks/{task.id}")

    return await wait_until(found)


@pytest.mark.parametrize("told", ["by the settings", "by nobody", "by nobody, without bindings"])
async def test_ten_priority_lists_are_one_queue(redis_server, stack, producer, told):
    app = producer(redis_server.url, broker_transport_options=TEN_STEPS)
    for priority in range(10):
        app.send_task("tasks.add", (1, 2), priority=priority)
    if "bindings" in told:
        redis_server.client().delete("_kombu.binding.celery")
    api = await stack(
        redis_server.url, ("api",), broker_transport_options=TEN_STEPS if "settings" in told else {}
    )
    assert [(q["name"], q["depth"]) for q in (await api.get("/api/queues"))["queues"]] == [("celery", 10)]


async def test_options_are_learned_from_workers_and_remembered(redis_url, stack, start_worker, producer):
    options = {"sep": ":", "priority_steps": [0, 5], "unacked_key": "held", "unacked_index_key": "held_index"}
    routes = {"tasks.sleep": {"queue": "slow"}}
    worker = await start_worker(
        redis_url, queues="jobs", config={"broker_transport_options": options, "task_routes": routes}
    )
    api = await stack(redis_url)
    app = producer(redis_url, broker_transport_options=options)
    app.send_task("tasks.add", (1, 2), queue="jobs", countdown=600)
    await wait_for_queue(api, "jobs", delayed=1, workers=[worker.hostname])
    await asyncio.to_thread(worker.kill)
    await api.stop()

    app.send_task("tasks.add", (1, 2), queue="jobs", priority=7)
    app.send_task("tasks.add", (1, 2), queue="jobs:3")
    await api.start("sampler", "api")
    await wait_for_queue(api, "jobs", depth=1, delayed=1, workers=[])
    await wait_for_queue(api, "jobs:3", depth=1)
    assert (await read_queue(api, "slow"))["sources"] == ["routed"]


async def test_key_prefixes_keep_installations_apart(redis_url, stack, producer):
    api = await stack(redis_url, broker_transport_options={"global_keyprefix": "a-"})
    for prefix, count in (("b-", 5), ("a-", 3)):
        app = producer(redis_url, broker_transport_options={"global_keyprefix": prefix})
        for _ in range(count):
            app.send_task("tasks.add", (1, 2))
    await wait_for_queue(api, "celery", depth=3, recorded_queued=3)


@pytest.mark.redis
async def test_tls(stack, start_process, producer, tmp_path):
    server = await start_process(RedisServer(tls=True))
    app = producer(f"{server.url}?ssl_cert_reqs=none")
    working = [
        {"broker_url": f"{server.url}?ssl_cert_reqs=CERT_NONE"},
        {"broker_url": server.url.replace("rediss", "redis"), "broker_use_ssl": {"ssl_cert_reqs": 0}},
        {"broker_url": f"{server.url}?ssl_cert_reqs=required&ssl_ca_certs={server.certificate}"},
    ]
    for sent, settings in enumerate(working, 1):
        api = await stack(services=("ingest", "api"), **settings)
        await recorded(api, app.send_task("tasks.add", (1, 2)))
        assert (await read_queue(api, "celery"))["depth"] == sent
        await api.stop()

    wrong = {"ssl_cert_reqs": "required", "ssl_ca_certs": str(self_signed_certificate(tmp_path, "other")[0])}
    answer = await (await stack(server.url, ("api",), broker_use_ssl=wrong)).get("/api/queues")
    assert "TLS" in answer["broker"]["error"]
    assert answer["queues"][0]["depth"] is None


@pytest.mark.parametrize("form", ["socket", "failover", "typed carelessly"])
@pytest.mark.redis
async def test_url_forms(stack, start_process, producer, form):
    server = await start_process(RedisServer("p@ss/word", unix_socket=form == "socket"))
    url = f"{server.url}?virtual_host=3" if form == "socket" else server.url.replace("/0", "/3")
    spelt = {"failover": f"redis://127.0.0.1:{free_port()}/1;{url}", "typed carelessly": f" REDIS{url[5:]}/ "}
    api = await stack(spelt.get(form, url), ("ingest", "api"))
    await recorded(api, producer(url).send_task("tasks.add", (1, 2)))
    assert (await read_queue(api, "celery"))["depth"] == 1


@pytest.mark.redis
async def test_sentinel_failover(stack, producer, capsys):
    group = RedisSentinels(password="master-secret", sentinel_password="sentinel-secret")
    with await asyncio.to_thread(group.__enter__) and group.pop_all():
        await asyncio.to_thread(group.sentinels[0].kill)
        api = await stack(group.url, broker_transport_options=group.transport_options)
        await recorded(api, producer(group.master.url).send_task("tasks.add", (1, 2)))
        await wait_until(lambda: group.replica.client().llen("celery") == 1)
        await asyncio.to_thread(group.fail_over)

        await wait_for_queue(api, "celery", depth=1)

        async def gap_closed():
            gaps = (await api.get("/api/ingest"))["gaps"]
            return gaps and gaps[0]["end"]

        await wait_until(gap_closed)
        await recorded(api, producer(group.master.url).send_task("tasks.add", (1, 2)))
        shown = [await api.get(path) for path in ("/api/broker/health", "/api/queues", "/api/ingest")]
        await api.stop()
    assert "-secret" not in json.dumps(shown) + "".join(capsys.readouterr())


async def test_polling_redelivers_nothing_and_leaves_no_keys(redis_server, stack, start_worker, producer):
    config = {"broker_transport_options": {"visibility_timeout": 12 * 3600}}
    worker = await start_worker(redis_server.url, config=config)
    client = redis_server.client()
    producer(redis_server.url, **config).send_task("tasks.add", (1, 2), countdown=6 * 3600)
    (tag,) = await wait_until(lambda: client.zrange("unacked_index", 0, -1))
    two_hours_ago = time.time() - 7200
    client.zadd("unacked_index", {tag: two_hours_ago})
    keys = set(client.keys())

    for _ in range(2):
        api = await stack(redis_server.url)
        await wait_for_queue(api, "celery", depth=0, delayed=1, workers=[worker.hostname])
        await api.stop()
    assert client.zscore("unacked_index", tag) == two_hours_ago
    assert all(client.ttl(key) != -1 for key in set(client.keys()) - keys)


async def test_a_worker_with_an_unknown_separator_answers(redis_url, start_worker):
    other = {"broker_transport_options": {"sep": ":"}}
    worker = await start_worker(redis_url, config=other)
    async with open_broker(Settings(broker_url=redis_url)) as broker:
        replies = await broker.control.ask(Command("ping"), 10)
        assert replies.by_worker == {worker.hostname: {"ok": "pong"}}
        assert (await broker.control.ask(Command("shutdown", destination=[]))).by_worker == {}
        assert (await broker.control.ask(Command("ping"), 10)).by_worker


async def test_health_says_what_eviction_puts_at_risk(redis_server):
    async def warnings(**config):
        for name, value in config.items():
            redis_server.client().config_set(name.replace("_", "-"), value)
        async with open_broker(Settings(broker_url=redis_server.url)) as broker:
            return " ".join((await broker.health()).warnings)

    assert await warnings() == ""
    unset = await warnings(maxmemory_policy="allkeys-lru")
    assert "a whole queue" in unset and "Nothing is evicted" in unset
    limited = await warnings(maxmemory_policy="volatile-ttl", maxmemory="100mb")
    assert "task results" in limited and "Nothing is evicted" not in limited
