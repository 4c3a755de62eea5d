from urllib.parse import urlsplit

import kombu

from tests.support.ports import free_port
from tests.support.queues import read_queue, wait_for_queue
from tests.support.waiting import wait_until


def queue_names(rabbit_server, amqp_url):
    """Apart from the one that shows that the installation runs."""
    names = {queue["name"] for queue in rabbit_server.manage("GET", f"/api/queues{urlsplit(amqp_url).path}")}
    return {name for name in names if not name.startswith("queuescope.installation.")}


async def test_looking_declares_nothing(amqp_url, rabbit_server, stack, producer):
    producer(amqp_url).send_task("tasks.add", (1, 2), queue="z-real")
    with kombu.Connection(amqp_url) as other:
        other.default_channel.queue_declare("private", exclusive=True)
        names = ["private", "z-real", "é" * 200, *(f"missing-{n}" for n in range(30))]
        api = await stack(f"amqp://127.0.0.1:{free_port()};{amqp_url}", ("api",), task_queues=names)
        queues = {queue["name"]: queue for queue in (await api.get("/api/queues"))["queues"]}
        assert queue_names(rabbit_server, amqp_url) == {"private", "z-real"}
    shown = {name: (queue["depth"], queue["exists"], queue["consumers"]) for name, queue in queues.items()}
    assert (shown["z-real"], shown["missing-7"], shown["private"]) == (
        (1, True, 0),
        (0, False, None),
        (None, True, None),
    )
    assert (await api.get("/api/broker/health"))["details"]["management"] == "not configured"


async def test_the_management_api_adds_queues_and_alarms(amqp_url, management_url, stack, producer):
    producer(amqp_url).send_task("tasks.add", (1, 2), queue="unannounced")
    api = await stack(amqp_url, rabbitmq_management_url=management_url)
    await wait_for_queue(api, "unannounced", depth=1, sources=["broker"], oldest_age_is_lower_bound=True)
    assert [queue["name"] for queue in (await api.get("/api/queues"))["queues"]] == ["celery", "unannounced"]
    details = (await api.get("/api/broker/health"))["details"]
    assert (details["product"], details["alarms"]) == ("RabbitMQ", {"memory": False, "disk": False})


async def test_a_management_api_that_is_down_is_only_a_warning(amqp_url, stack):
    api = await stack(amqp_url, rabbitmq_management_url=f"http://me:hunter2@127.0.0.1:{free_port()}")
    await wait_for_queue(api, "celery", depth=0, running=0)
    health = await api.get("/api/broker/health")
    assert health["reachable"] and "management API" in health["warnings"][0]
    assert "hunter2" not in str(health)


async def test_polls_leave_no_reply_queues(amqp_url, rabbit_server, stack, start_worker):
    worker = await start_worker(amqp_url)
    api = await stack(amqp_url, ("sampler", "api"))
    await wait_for_queue(api, "celery", workers=[worker.hostname], consumers=1)
    await api.stop("sampler")
    assert (await read_queue(api, "celery"))["exists"]
    await wait_until(
        lambda: queue_names(rabbit_server, amqp_url) == {"celery", f"{worker.hostname}.celery.pidbox"}
    )
