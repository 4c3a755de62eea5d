"""The product under the accounts that docs/permissions.md describes, taken from that page."""

import re
import shlex
import uuid

import asyncpg
import pytest
from redis import ResponseError
from yarl import URL

from queuescope.sampler.jobs.retention import prune
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import Conflict
from queuescope.shared.base.migrate import migrate
from tests.alerts.calls import change_rule, wait_for_incident
from tests.deploy.tools import documented_block
from tests.metrics.scraping import scrape_when
from tests.retries.runs import seed_failures
from tests.support.access import CookieClient, add_user
from tests.support.process import REPOSITORY
from tests.support.queues import wait_for_queue
from tests.support.unacked import RESTORE, take, wait_for_report
from tests.support.waiting import wait_until

PASSWORD = "PASSWORD"
IDLE = "/api/queues/idle"


def failed_jobs(capsys):
    """On a busy machine a call may time out, which also closes the connection that other jobs share."""
    lines = "".join(capsys.readouterr()).splitlines()
    slow = ("did not answer in time", "ConnectionClosed", "connection was lost")
    return [line for line in lines if "job_failed" in line and not any(word in line for word in slow)]


def documented(marker):
    return documented_block("permissions.md", marker)


def as_user(url, user):
    return str(URL(url).with_user(user).with_password(PASSWORD))


@pytest.fixture
async def service_database_url(databases):
    # Roles belong to the whole server, which tests share.
    prefix = f"test{uuid.uuid4().hex}_"
    url = str(URL(databases.url).with_path(f"/{prefix}data"))
    for address, marker in ((databases.url, "CREATE DATABASE"), (url, "REVOKE")):
        connection = await asyncpg.connect(address)
        for statement in documented(marker).replace("queuescope_", prefix).splitlines():
            await connection.execute(statement)
        await connection.close()
    service_url = as_user(url, f"{prefix}service")
    async with Database(service_url) as service, Database(as_user(url, f"{prefix}owner")) as owner:
        with pytest.raises(Conflict, match="may create tables"):
            await migrate(service)
        await migrate(owner)
    yield service_url
    databases.drop(url)


async def watch(api, app, worker):
    """Leaves five messages in the queue `idle`, and returns their ids."""
    waiting = [app.send_task("tasks.add", (n, n), queue="idle").id for n in range(5)]
    app.send_task("tasks.add", (1, 2))
    await scrape_when(api, "celery_task_succeeded_total", 1, queue_name="celery")
    await wait_for_report(api, worker)
    await wait_for_queue(api, "idle", depth=5, recorded_queued=5, reserved=0)
    await change_rule(api, "queue_wait", seconds=0.001)
    await wait_for_incident(api, "queue_wait", queue="idle")
    assert (await api.get(f"{IDLE}/history"))["points"]
    health = await api.get("/api/broker/health")
    assert (health["reachable"], health["error"], health["warnings"]) == (True, None, [])
    for action in ("pause", "resume"):
        assert (await api.post(f"/api/queues/celery/{action}"))["workers"] == [worker.hostname]
    return waiting


async def browse(api):
    assert len((await api.get(f"{IDLE}/messages"))["messages"]) == 5
    assert (await api.get(f"{IDLE}/census"))["tasks"][0]["count"] == 5


async def operate(api, method, path, body=None):
    status, operation = await api.request(method, path, json=body)
    assert status in (200, 202), operation

    async def ended():
        found = await api.get(f"/api/operations/{operation['operation_id']}")
        assert found["state"] != "running", found
        return found

    operation = await wait_until(ended, timeout=60)
    assert operation["state"] == "done", operation
    return operation


async def purge_undo_and_cancel(api, task_id):
    purged = await operate(api, "POST", f"{IDLE}/purge")
    undone = await operate(api, "POST", f"/api/operations/{purged['operation_id']}/undo")
    assert purged["messages_removed"] == undone["messages_restored"] == 5
    assert (await api.post(f"/api/tasks/{task_id}/cancel"))["revoked"] == 1


async def retry(api, database_url):
    async with Database(database_url) as database:
        await seed_failures(database, ["failed-once"], queue="idle")
    assert (await operate(api, "POST", "/api/tasks/failed-once/retry"))["count"] == 1


async def test_redis_and_postgresql(
    redis_server, service_database_url, stack, start_worker, producer, capsys
):
    redis, app = redis_server.client(), producer(redis_server.url)
    redis.execute_command(*shlex.split(documented("reset on")))
    api = await stack(
        as_user(redis_server.url, "queuescope"),
        database_url=service_database_url,
        queue_sample_interval_seconds=0.5,
    )
    waiting = await watch(api, app, await start_worker(redis_server.url))
    await browse(api)
    assert (await api.get(f"{IDLE}/messages", q=waiting[2]))["total"] == 1
    await api.stop("ingest")
    await api.start("ingest")
    assert redis.acl_log() == []
    assert not failed_jobs(capsys)
    watcher = redis_server.client(username="queuescope", password=PASSWORD)
    with pytest.raises(ResponseError):
        watcher.delete("idle")
    with pytest.raises(ResponseError):
        watcher.register_script("return redis.call('DEL', KEYS[1])")(["idle"])

    redis.execute_command(*shlex.split(documented("+lpush")))
    redis.acl_log_reset()
    await purge_undo_and_cancel(api, waiting[0])
    await operate(api, "DELETE", f"{IDLE}/messages/{waiting[1]}")
    await operate(api, "POST", f"{IDLE}/messages/{waiting[2]}/move", {"target": "celery"})
    await scrape_when(api, "celery_task_succeeded_total", 2, queue_name="celery")
    tags = [take(redis, "idle") for _ in range(2)]
    assert (await api.post(f"/api/tasks/{waiting[3]}/cancel"))["revoked"] == 1
    assert (await api.post(RESTORE, {"tags": tags, "force": True}))["restored"] == tags
    everything = {"action": "delete", "filter": {"task_name": "tasks.add"}}
    assert (await operate(api, "POST", f"{IDLE}/messages/bulk", everything))["affected"] == 3

    await retry(api, service_database_url)

    await add_user(api, "ada")
    assert (await CookieClient(api.url).sign_in("ada")).status == 200
    assert (await api.request("DELETE", "/api/users/ada")).status == 204
    await api.stop()
    async with Database(service_database_url) as database:
        at_once = api.settings.model_copy(update={"run_retention_days": 1e-9})
        assert (await prune(at_once, database)).runs_deleted == 7
    assert redis.acl_log() == []
    assert not failed_jobs(capsys)


def test_the_redis_acl_also_covers_the_rare_branches_of_scripts():
    granted = set(re.findall(r"\+(\w+)", documented("reset on") + documented("+lpush")))
    scripts = [path for folder in ("services", "shared") for path in (REPOSITORY / folder).rglob("*.lua")]
    called = {name.lower() for path in scripts for name in re.findall(r"call\('(\w+)'", path.read_text())}
    assert called and called <= granted
    # Ingest runs these under Watch, and some of their branches only while events wait.
    of_ingest = {"hold_lease", "append_batch", "remove_batches", "measure_stream"}
    texts = [path.read_text() for path in scripts if path.stem in of_ingest]
    watching = {name.lower() for text in texts for name in re.findall(r"call\('(\w+)'", text)}
    assert len(texts) == len(of_ingest) and watching <= set(re.findall(r"\+(\w+)", documented("reset on")))


async def test_rabbitmq(rabbit_server, amqp_url, service_database_url, stack, start_worker, producer, capsys):
    user, vhost = f"test-{uuid.uuid4().hex}", amqp_url.rpartition("/")[2]
    tag = documented("set_user_tags").split()[-1]
    rabbit_server.manage("PUT", f"/api/users/{user}", {"password": PASSWORD, "tags": tag})

    def grant(marker):
        patterns = zip(("configure", "write", "read"), shlex.split(documented(marker))[-3:], strict=True)
        rabbit_server.manage("PUT", f"/api/permissions/{vhost}/{user}", dict(patterns))

    grant(r"pidbox)$")
    api = await stack(
        as_user(amqp_url, user),
        database_url=service_database_url,
        rabbitmq_management_url=as_user(rabbit_server.management_url, user),
        queue_browser_amqp=True,
        queue_sample_interval_seconds=0.5,
    )
    waiting = await watch(api, producer(amqp_url), await start_worker(amqp_url))
    assert (await api.get("/api/broker/health"))["details"]["management"] == "ok"
    assert not failed_jobs(capsys)
    _, refusal = await api.request("POST", f"{IDLE}/purge")
    assert "RabbitMQ refused" in str(refusal)

    grant(r"amq\.default")
    await browse(api)
    await purge_undo_and_cancel(api, waiting[0])
    await retry(api, service_database_url)
    await api.stop()
    assert not failed_jobs(capsys)
