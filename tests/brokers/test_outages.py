"""Trouble with the broker or the database gives a clear message without a secret, and passes by itself."""

import asyncio
import json

import pytest

from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from tests.support.queues import read_queue, wait_for_queue
from tests.support.redis import RedisServer
from tests.support.sqs import Moto
from tests.support.waiting import wait_until


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("127.0.0.1:6379", "must start with a transport"),
        ("reddis://:hunter2@127.0.0.1", "must start with a transport"),
        ("redis://:hunter2@127.0.0.1:port/0", "malformed"),
        ("redis://:hunter2/x@127.0.0.1/0", "percent-encode"),
        ("redis://:hunter2;x@127.0.0.1/0", "transport"),
        ("redis://:hunter2@127.0.0.1/zero", "must be a number"),
        ("redis://:hunter2@127.0.0.1/0?db=3", "query option"),
        ("sentinel://:hunter2@127.0.0.1", "master_name"),
        ("redis://:hunter2@127.0.0.1;amqp://u:hunter2@127.0.0.1", "mixes transports"),
    ],
)
def test_a_bad_url_is_explained(url, cause):
    with pytest.raises(InvalidInput, match=cause) as raised:
        open_broker(Settings(broker_url=url))
    assert "hunter2" not in str(raised.value)


async def test_a_wrong_password_is_named_and_not_shown(amqp_url, start_process, stack, capsys):
    redis = await start_process(RedisServer("right-one"))
    wrong = {
        redis.url.replace("right-one", "hunter2-wrong"): "invalid username-password",
        f"amqp://queuescope:hunter2-wrong@{amqp_url.partition('@')[2]}": "Login was refused",
    }
    for url, cause in wrong.items():
        api = await stack(url, wait=False)

        async def explained(api=api):
            replicas = (await api.get("/api/ingest"))["replicas"]
            return replicas and replicas[0]["error"]

        shown = [await wait_until(explained), (await api.get("/api/queues"))["broker"]["error"]]
        shown.append((await api.get("/api/broker/health"))["error"])
        await api.stop()
        assert all(cause in text for text in shown), shown
        assert "hunter2" not in json.dumps(shown) + "".join(capsys.readouterr())


@pytest.mark.parametrize("fault", ["refuse", "go_silent"])
async def test_the_queue_list_answers_through_an_outage(broker_url, stack, producer, tcp_proxy, fault):
    proxy = tcp_proxy(broker_url)
    api = await stack(proxy.url, ("ingest", "api"))
    producer(broker_url).send_task("tasks.add", (1, 2))
    await wait_for_queue(api, "celery", depth=1, recorded_queued=1)
    await api.stop("ingest")

    getattr(proxy, fault)()
    accepted = proxy.connections_accepted
    paths = ["/api/broker/health", *["/api/queues"] * 20]
    health, *answers = await asyncio.gather(*map(api.get, paths))
    assert not health["reachable"]
    for answer in answers:
        assert "Cannot use the broker" in answer["broker"]["error"]
        assert (answer["queues"][0]["depth"], answer["queues"][0]["recorded_queued"]) == (None, 1)
    assert proxy.connections_accepted - accepted <= 2

    proxy.pass_through()
    await wait_for_queue(api, "celery", depth=1)


async def test_services_wait_for_a_database_and_outlive_its_outage(redis_url, database_url, stack, tcp_proxy):
    proxy = tcp_proxy(database_url)
    proxy.refuse()
    api = await stack(redis_url, wait=False, database_url=proxy.url)
    for _ in range(2):
        status, body = await api.request("GET", "/api/queues")
        assert status == 503 and "database" in body["detail"]
        proxy.pass_through()
        await wait_for_queue(api, "celery", depth=0, running=0)
        proxy.refuse()


@pytest.mark.parametrize("url", ["memory://", "filesystem://"])
async def test_transports_without_a_server_are_unsupported(stack, url):
    api = await stack(url)
    answer = await api.get("/api/queues")
    assert answer["broker"]["unsupported"]
    assert answer["queues"][0]["depth"] is None


async def test_looking_at_sqs_creates_nothing(stack, start_process, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    moto = await start_process(Moto())
    jobs = moto.create_queue("jobs", messages=3)
    options = moto.transport_options
    api = await stack(moto.url, task_queues=["jobs"], broker_transport_options=options)

    await wait_for_queue(api, "jobs", depth=3, consumers=None, running=None)
    missing = await read_queue(api, "celery")
    assert (missing["depth"], missing["exists"]) == (0, False)
    assert "no details" in (await api.get("/api/broker/health"))["details"]["note"]
    assert moto.sqs.list_queues()["QueueUrls"] == [jobs]
