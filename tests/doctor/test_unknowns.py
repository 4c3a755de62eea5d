"""What is said when the broker, the events or the clocks cannot be trusted."""

import time

import pytest

from tests.support.events import event, heartbeat, publish, received, sent
from tests.support.unacked import wait_for_report
from tests.support.waiting import wait_until


async def test_what_cannot_be_seen_is_unknown(redis_server, tcp_proxy, clinic, start_worker, producer):
    url, proxy = redis_server.url, tcp_proxy(redis_server.url)
    doctor = await clinic(proxy.url, worker_silence_seconds=2)
    api, worker = doctor.api, await start_worker(url)
    await wait_for_report(api, worker)

    async def diagnosis_is(healthy, words=None):
        answer = await api.get("/api/doctor")
        assert answer["healthy"] is healthy and (words is None or words in answer["reason"]), answer
        return True

    async def workers_are(expected):
        assert {
            each["name"]: each["online"] for each in (await api.get("/api/workers"))["workers"]
        } == expected
        return True

    distant = producer(url).send_task("tasks.add", (1, 2), countdown=7200).id
    await doctor.raised("eta_beyond_visibility_timeout")
    await wait_until(lambda: api.get(f"/api/tasks/{distant}"))
    await api.post(f"/api/tasks/{distant}/cancel", {})
    await doctor.cleared("eta_beyond_visibility_timeout")

    async def beats_and_never_answers():
        publish(url, [heartbeat("passing@test")])
        return await diagnosis_is(None, "passing@test")

    await wait_until(beats_and_never_answers)
    await wait_until(lambda: workers_are({worker.hostname: True}))
    await wait_until(lambda: diagnosis_is(True))

    proxy.refuse()
    proxy.drop_connections()
    await wait_until(lambda: diagnosis_is(None, "broker is away"))
    await workers_are({worker.hostname: None})
    for path in ("/workers", "/tasks", "/audit"):
        page = (await api.request("GET", path)).body
        assert "The broker is not reachable, so" in page
        assert "0 online" not in page


async def test_clocks_that_are_apart_give_no_wait_and_a_finding(redis_url, clinic):
    doctor = await clinic(redis_url)
    api, offsets = doctor.api, {"right@test": 0, "fast@test": 600, "slow@test": -600}

    async def beat():
        publish(
            redis_url, [heartbeat(name) | {"timestamp": time.time() + by} for name, by in offsets.items()]
        )
        findings = (await api.get("/api/doctor"))["findings"]
        found = [each["evidence"]["ahead_by_seconds"] for each in findings if each["kind"] == "clock_skew"]
        # A clock that is behind shows only once ingest has caught up.
        assert [{name: round(by, -1) for name, by in each.items()} for each in found] == [
            {"fast@test": 600, "slow@test": -600}
        ]
        return True

    await wait_until(beat, interval=0.3)
    for name, own in offsets.items():
        for sender in (0, 600, -600):
            task_id, at = f"{name} {sender}", time.time()
            steps = [
                sent(task_id, at + sender - 1),
                received(task_id, at + own - 0.5, worker=name),
                event("started", task_id, at + own, name),
                event("succeeded", task_id, at + own + 0.1, name, runtime=0.1),
            ]
            publish(redis_url, steps)

    async def waits():
        runs = (await api.get("/api/tasks", status="succeeded"))["items"]
        return len(runs) == 9 and {run["task_id"]: run["wait_seconds"] for run in runs}

    measured = {
        task_id: round(wait, 3) for task_id, wait in (await wait_until(waits)).items() if wait is not None
    }
    assert measured == {"right@test 0": 1, "fast@test 600": 1, "slow@test -600": 1}


@pytest.mark.chaos
async def test_health_is_unknown_while_no_event_can_be_read(broker_url, stack, start_worker):
    api = await stack(broker_url)
    await start_worker(broker_url, config={"event_exchange": "elsewhere"})

    async def says(words):
        answer = await api.get("/api/doctor")
        return answer["healthy"] is None and words in answer["reason"]

    await wait_until(lambda: says("event_exchange"), timeout=60)
    await api.stop("ingest")
    await wait_until(lambda: says("ingest is down"), timeout=60)
