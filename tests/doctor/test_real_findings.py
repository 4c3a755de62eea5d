"""Each kind of finding on real workers: provoked, then cleared by a fix that it names."""

import asyncio
import json
import os
import subprocess
import sys
from functools import partial

import pytest
from click.testing import CliRunner

from queuescope.cli.main import cli
from queuescope.shared.base.wording import duration
from queuescope.shared.workers.prefetch import is_celery_5_6_or_later
from tests.support.commands import run
from tests.support.queues import wait_for_queue
from tests.support.services import ADMIN_TOKEN
from tests.support.waiting import wait_until


def settings_of(finding):
    return "\n".join(fix["setting"] or "" for fix in finding["fixes"])


def config_from(setting):
    config = {}
    exec(setting, {}, config)
    return config


def workers_celery_version():
    python = os.environ.get("TEST_CELERY_PYTHON", sys.executable)
    return subprocess.check_output([python, "-c", "import celery; print(celery.__version__)"], text=True)


async def together(*stories):
    """Stories on different queues share one stack, and one wait."""
    async with asyncio.TaskGroup() as group:
        for story in stories:
            group.create_task(story)


@pytest.mark.long_on_rabbitmq
async def test_starvation_is_named_and_its_fixes_end_it(
    broker_url, clinic, start_worker, producer, control, tmp_path
):
    doctor, app, gate = await clinic(broker_url), producer(broker_url), tmp_path / "gate"
    a, b = await asyncio.gather(
        start_worker(broker_url, name="a", concurrency=4),
        start_worker(broker_url, name="b", queues="other", concurrency=2),
    )

    def send_work(gate):
        for _ in range(4):
            app.send_task("tasks.block", (str(gate),))
        return {app.send_task("tasks.add", (1, 2)).id for _ in range(12)}

    short = send_work(gate)
    version = (await asyncio.to_thread(workers_celery_version)).strip()
    await doctor.holds(a, running=4, reserved=12, prefetch_multiplier=4, prefetch_window=16, version=version)
    can_disable = broker_url.startswith("redis") and is_celery_5_6_or_later(version)
    await doctor.checked_for(1.5)
    assert doctor.ever == {}, "an idle worker on another queue is no finding"

    await control(broker_url, b, "add_consumer", queue="celery")
    finding = await doctor.raised("prefetch_starvation", worker="a@test", queue="celery")
    evidence = finding["evidence"]
    assert (evidence["held"], evidence["idle_slots"], evidence["idle_workers"]) == (12, 2, {"b@test": 2})
    assert {task["task_id"] for task in evidence["tasks"]} == short
    assert [task["task_name"] for task in evidence["running"]] == ["tasks.block"] * 4
    assert ("worker_disable_prefetch" in settings_of(finding)) == can_disable

    arguments = ["doctor", "--url", doctor.api.url, "--token", ADMIN_TOKEN]
    printed = await asyncio.to_thread(CliRunner().invoke, cli, [*arguments, "--json"])
    assert printed.exit_code == 1
    (later,) = json.loads(printed.stdout)["findings"]
    assert (later["key"], later["since"]) == (finding["key"], finding["since"])

    assert finding["fixes"][-2]["action"] == "grow_pool"
    assert finding["fixes"][-1]["command"].endswith("--include queuescope_worker")
    await doctor.api.post("/api/workers/a@test/pool/grow")
    await doctor.cleared("prefetch_starvation")
    await wait_until(lambda: short <= set(a.executions))

    gate.touch()
    await control(broker_url, b, "cancel_consumer", queue="celery")
    await doctor.holds(a, running=0)
    a.kill()
    cure = "worker_disable_prefetch" if can_disable else "task_acks_late"
    (fix,) = [fix for fix in finding["fixes"] if cure in (fix["setting"] or "")]
    fixed = await start_worker(broker_url, concurrency=4, config=config_from(fix["setting"]))
    short = send_work(tmp_path / "shut")
    await doctor.holds(fixed, running=4, reserved=0, prefetch_buffer=0)
    await control(broker_url, b, "add_consumer", queue="celery")
    await wait_until(lambda: set(b.executions) == short)
    # The short tasks did wait behind long ones, which shows once both have finished.
    assert doctor.kinds - {"mixed_runtimes"} == {"prefetch_starvation"}
    assert {finding["worker"] for finding in doctor.ever.values()} <= {"a@test", None}


@pytest.mark.long_on_rabbitmq
async def test_absent_stalled_hoarding_and_mute_workers(broker_url, clinic, start_worker, producer, control):
    doctor = await clinic(broker_url, task_queues=["unserved"])
    app = producer(broker_url)

    async def nobody_listens_and_then_events_are_off():
        send = partial(app.send_task, "tasks.add", (1, 2), queue="unserved")
        send()
        finding = await doctor.raised("no_consumer", queue="unserved")
        assert finding["evidence"]["depth"] == 1
        assert finding["fixes"][0]["command"].endswith("worker -Q unserved")
        worker = await start_worker(broker_url, queues="unserved", config={"worker_send_task_events": False})
        await doctor.cleared("no_consumer", queue="unserved")

        finding = await doctor.provoked(send, "events_disabled", worker=worker.hostname)
        assert finding["evidence"]["setting"] == "worker_send_task_events"
        await control(broker_url, worker, "enable_events")
        await wait_until(lambda: "enabled by remote" in worker.log)
        send()
        await doctor.cleared("events_disabled", worker=worker.hostname)

    async def a_worker_takes_nothing():
        worker = await start_worker(broker_url, queues="stalled", args=["--include", "tests.doctor.wedge"])
        await control(broker_url, worker, "wedge")
        await doctor.holds(worker, running=0, queues=["stalled"])
        # On Redis, a fetch that was under way can take one more.
        send = partial(app.send_task, "tasks.add", (1, 2), queue="stalled")
        finding = await doctor.provoked(send, "worker_not_consuming", queue="stalled", worker=worker.hostname)
        assert finding["evidence"]["idle_slots"] == 1
        await asyncio.to_thread(worker.restart)
        await doctor.cleared("worker_not_consuming")
        await wait_for_queue(doctor.api, "stalled", depth=0)

    async def delayed_tasks_fill_a_worker():
        limited = {"worker_eta_task_limit": 3}
        worker = await start_worker(broker_url, name="eta", queues="later", config=limited)
        for _ in range(4):
            app.send_task("tasks.add", (1, 2), queue="later", countdown=600)
        await doctor.holds(worker, prefetch_count=3)
        due = app.send_task("tasks.add", (1, 2), queue="later")
        finding = await doctor.raised("eta_hoarding", worker="eta@test", severity="critical")
        assert finding["evidence"]["blocked_queues"] == ["later"]
        await asyncio.to_thread(worker.stop)
        fix = finding["fixes"][0]
        if broker_url.startswith("redis"):
            worker = await start_worker(
                broker_url, name="eta", queues="later", config=config_from(fix["setting"])
            )
        else:
            assert fix["command"].endswith("worker -Q delayed")
            await wait_for_queue(doctor.api, "later", depth=5)
            await doctor.api.post("/api/queues/later/purge")
            worker = await start_worker(broker_url, name="eta", queues="later,delayed", config=limited)
            app.send_task("tasks.add", (1, 2), queue="delayed", countdown=600)
            due = app.send_task("tasks.add", (1, 2), queue="later")
        await wait_until(lambda: due.id in worker.executions)
        await doctor.cleared("eta_hoarding")

    async def sent_events_are_off():
        worker = await start_worker(broker_url, queues="quiet", args=["--prefetch-multiplier", "7"])
        await doctor.holds(worker, prefetch_multiplier=7, prefetch_window=7)
        await doctor.checked_for(1)
        send = partial(
            producer(broker_url, task_send_sent_event=False).send_task, "tasks.succeed", queue="quiet"
        )
        sent = send()
        key = "events_disabled:task_send_sent_event"
        finding = await doctor.provoked(send, "events_disabled", key=key)
        assert finding["evidence"] == {"setting": "task_send_sent_event", "task_names": ["tasks.succeed"]}
        assert (await wait_until(lambda: doctor.api.get(f"/api/tasks/{sent.id}")))["queue"] in ("quiet", None)

        async def clears_with_sent_events():
            # A check that sees both kinds of run keeps the finding, as two producers would deserve.
            app.send_task("tasks.succeed", queue="quiet")
            return key not in [each["key"] for each in (await doctor.findings())["findings"]]

        await wait_until(clears_with_sent_events, 60, interval=0.5)

    has_eta_limit = is_celery_5_6_or_later(await asyncio.to_thread(workers_celery_version))
    await together(
        nobody_listens_and_then_events_are_off(),
        a_worker_takes_nothing(),
        *([delayed_tasks_fill_a_worker()] if has_eta_limit else []),
        sent_events_are_off(),
    )
    assert sorted((finding["kind"], finding["queue"] or "") for finding in doctor.ever.values()) == [
        *([("eta_hoarding", "later")] if has_eta_limit else []),
        ("events_disabled", ""),
        ("events_disabled", ""),
        ("no_consumer", "unserved"),
        ("worker_not_consuming", "stalled"),
    ]


@pytest.mark.chaos
async def test_mixed_runtimes_clear_once_the_long_task_is_routed_away(
    broker_url, clinic, start_worker, producer
):
    doctor, app = await clinic(broker_url), producer(broker_url)
    await start_worker(broker_url, queues="celery,celery.long")
    app.send_task("tasks.sleep", (1.5,))
    for _ in range(6):
        app.send_task("tasks.add", (1, 2))
    finding = await doctor.raised("mixed_runtimes", queue="celery")
    routes = config_from(finding["fixes"][0]["setting"])
    assert routes == {"task_routes": {"tasks.sleep": {"queue": "celery.long"}}}
    producer(broker_url, **routes).send_task("tasks.sleep", (0,))
    await doctor.cleared("mixed_runtimes")


async def test_what_goes_wrong_only_on_redis(redis_server, clinic, start_worker, producer, tmp_path):
    url, redis = redis_server.url, redis_server.client()
    doctor, app = await clinic(url, worker_silence_seconds=3), producer(url)
    redis.config_set("maxmemory-policy", "allkeys-lru")
    healthy, doomed = await asyncio.gather(start_worker(url), start_worker(url, queues="video"))
    await doctor.holds(doomed, running=0)
    await doctor.checked_for(0.1)
    assert doctor.ever == {}, "nothing is evicted without maxmemory"

    async def keys_can_be_evicted():
        redis.config_set("maxmemory", "500mb")
        finding = await doctor.raised("eviction_risk", severity="critical")
        redis.execute_command(*finding["fixes"][0]["command"].split()[1:])
        await doctor.cleared("eviction_risk")

    async def a_killed_worker_leaves_an_orphan():
        sent = app.send_task("tasks.block_late", (str(tmp_path / "gate"),), queue="video")
        await doctor.holds(doomed, running=1)
        doomed.kill()
        finding = await doctor.raised("orphaned_messages", queue="video", worker=doomed.hostname)
        (task,) = finding["evidence"]["tasks"]
        assert task["task_id"] == sent.id
        assert (await doctor.api.post("/api/queues/unacked/restore", {"tags": [task["tag"]]}))["restored"]
        await doctor.cleared("orphaned_messages")

    async def a_producer_uses_other_lists():
        options = {"broker_transport_options": {"priority_steps": list(range(10))}}
        # kombu shares connections by URL and options, so this producer gets its own.
        sent = producer(url, **options).send_task("tasks.add", (1, 2), priority=5)
        finding = await doctor.raised("transport_mismatch", queue="celery")
        assert finding["evidence"]["lists"] == {"celery\x06\x165": 1}
        assert healthy.executions == []
        drainer = await start_worker(url, config=options)
        await wait_until(lambda: drainer.executions == [sent.id])
        await doctor.cleared("transport_mismatch", queue="celery")
        await doctor.raised("transport_mismatch", key="transport_mismatch:option:priority_steps")
        await asyncio.to_thread(drainer.stop)
        await doctor.cleared("transport_mismatch")

    await together(keys_can_be_evicted(), a_killed_worker_leaves_an_orphan(), a_producer_uses_other_lists())


async def test_an_eta_beyond_the_timeout_is_flagged_before_its_duplicate(
    redis_url, clinic, start_worker, producer
):
    doctor = await clinic(redis_url)
    worker = await start_worker(redis_url, config={"broker_transport_options": {"visibility_timeout": 5}})
    producer(redis_url).send_task("tasks.add", (1, 2), countdown=300)
    finding = await doctor.raised("eta_beyond_visibility_timeout", queue="celery")
    assert worker.log.count("] received") == 1
    delay_seconds = finding["evidence"]["longest_delay_seconds"]
    assert 270 < delay_seconds <= 300
    assert f"up to {duration(delay_seconds)}, past the visibility timeout of 5.0 s" in finding["summary"]
    await asyncio.to_thread(worker.stop)
    fixed = await start_worker(redis_url, config=config_from(finding["fixes"][0]["setting"]))
    await doctor.holds(fixed, delayed=1)
    await doctor.cleared("eta_beyond_visibility_timeout")


@pytest.mark.chaos
async def test_queuescope_is_told_when_its_own_options_differ(redis_url, database_url, clinic, start_worker):
    prefix = {"global_keyprefix": "shop-"}
    doctor, worker = await asyncio.gather(
        clinic(redis_url), start_worker(redis_url, config={"broker_transport_options": prefix})
    )
    finding = await doctor.raised("transport_mismatch", key="transport_mismatch:option:global_keyprefix")
    assert config_from(finding["fixes"][0]["setting"]) == {"broker_transport_options": prefix}
    await doctor.api.stop()
    assert "queuescope moved" in finding["fixes"][0]["cost"]
    options = ("--broker-transport-options", json.dumps(prefix))
    code, output = await run("moved", "-b", redis_url, "--database-url", database_url, *options)
    assert code == 0, output

    doctor = await clinic(redis_url, broker_transport_options=prefix | {"sep": ":"})
    await doctor.holds(worker, running=0)
    other = await doctor.raised("transport_mismatch", key="transport_mismatch:option:sep")
    assert other["evidence"]["others"] == {"Queuescope": ":"}
    await doctor.cleared("transport_mismatch", key=finding["key"])
