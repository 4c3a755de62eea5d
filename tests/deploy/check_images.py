"""The built images, run together. `make check-deploy` builds them, then runs this."""

from contextlib import ExitStack

import pytest

from tests.deploy.containers import Container
from tests.support.ports import free_port
from tests.support.postgres import PASSWORD
from tests.support.services import ADMIN_TOKEN, Http
from tests.support.waiting import wait_until


@pytest.fixture
def run_image(empty_database_url, redis_url):
    with ExitStack() as running:

        def run(target, *arguments, **options):
            if target != "demo":
                options = {
                    "QUEUESCOPE_BROKER_URL": redis_url,
                    # As in the Compose file.
                    "QUEUESCOPE_DATABASE_URL": empty_database_url.replace(f":{PASSWORD}@", "@"),
                    "PGPASSWORD": PASSWORD,
                    "QUEUESCOPE_ADMIN_TOKEN": ADMIN_TOKEN,
                    "QUEUESCOPE_HOST": "127.0.0.1",
                    "QUEUESCOPE_PORT": free_port(),
                } | options
            return running.enter_context(Container(target, *arguments, **options))

        yield run


async def all_healthy(*containers):
    for container in containers:
        await wait_until(container.is_healthy, timeout=90, interval=0.5, message=lambda c=container: c.log)


def client_of(api):
    client = Http()
    client.url = f"http://127.0.0.1:{api.port}"
    return client


def assert_stops_cleanly(container):
    assert container.stop() == 0, container.log
    assert '"stopped"' in container.log
    assert "Traceback" not in container.log


async def test_the_images_record_runs_confined_and_stop_cleanly(run_image, redis_url, start_worker, producer):
    replicas = [run_image("ingest") for _ in range(3)]
    sampler, api = run_image("sampler"), run_image("api")
    await all_healthy(*replicas, sampler, api)
    for container in (replicas[0], sampler, api):
        assert {process.uids().effective for process in container.processes} == {10001}
        assert "Read-only file system" in container.execute("touch", "/tmp/file").stderr

    client, app = client_of(api), producer(redis_url)
    worker = await start_worker(redis_url)

    async def record_a_run():
        sent = app.send_task("tasks.add", (1, 2))

        async def succeeded():
            return (await client.get(f"/api/tasks/{sent.id}"))["status"] == "succeeded"

        await wait_until(succeeded)

    async def worker_is_polled():
        return worker.hostname in str(await client.get("/api/workers"))

    await record_a_run()
    await wait_until(worker_is_polled)
    for page in ("/", "/docs"):
        assert (await client.request("GET", page)).status == 200
    for replica in replicas[:2]:
        assert_stops_cleanly(replica)
        await record_a_run()
    for container in (replicas[2], sampler, api):
        assert_stops_cleanly(container)
        assert container.check_health().returncode == 1


async def test_health_follows_the_broker(run_image, redis_server):
    ingest = run_image("ingest")
    await all_healthy(ingest)
    redis_server.stop()
    await wait_until(lambda: "Not subscribed" in ingest.check_health().stdout, interval=0.5)
    assert not ingest.is_healthy()
    redis_server.start()
    await all_healthy(ingest)


async def test_the_demo_image_runs_workers(run_image, redis_url):
    ingest, api = run_image("ingest"), run_image("api")
    await all_healthy(ingest, api)
    demo = run_image("demo", redis_url, writable="/tmp", CELERY_BROKER_URL=redis_url)

    async def succeeded():
        assert demo.running, demo.log
        runs = await client_of(api).get("/api/tasks", status="succeeded", limit=200)
        # One from a pool of threads, and one from a pool of processes.
        return {"shop.charge_card", "shop.deliver_webhook"} <= {run["task_name"] for run in runs["items"]}

    await wait_until(succeeded, timeout=120, interval=1, message=lambda: demo.log)
    assert demo.stop() == 0, demo.log
