"""What a pager needs: PagerDuty, links and times, silences, Retry-After, and channels that leave."""

import pytest
from aiohttp import web

from queuescope.shared.base.service import listening
from tests.alerts.calls import (
    CHANNELS,
    INCIDENTS,
    RULES,
    add_channel,
    change_rule,
    rule_of,
    wait_for_incident,
    wait_for_state,
)
from tests.support.access import token_for
from tests.support.ports import free_port
from tests.support.waiting import wait_until

KEY = "hidden".ljust(32, "0")


class PagerDuty:
    """The Events API v2, as its documentation has it."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/v2/enqueue"
        self.alerts = {}

    async def enqueue(self, request):
        event = await request.json()
        key, payload = event["dedup_key"], event.get("payload", {})
        if event["routing_key"] != KEY or len(key) > 255:
            return web.json_response({"status": "invalid event"}, status=400)
        if event["event_action"] == "trigger":
            is_valid = payload["severity"] in ("critical", "error", "warning", "info") and payload["source"]
            if not is_valid or len(payload["summary"]) > 1024:
                return web.json_response({"status": "invalid event"}, status=400)
            self.alerts[key] = event | {"status": "triggered"}
        elif event["event_action"] == "resolve" and key in self.alerts:
            self.alerts[key]["status"] = "resolved"
        return web.json_response({"status": "success", "dedup_key": key}, status=202)

    @property
    def statuses(self):
        return [alert["status"] for alert in self.alerts.values()]


@pytest.fixture
async def pagerduty():
    service, app = PagerDuty(), web.Application()
    app.router.add_post("/v2/enqueue", service.enqueue)
    async with listening(app, "127.0.0.1", service.port):
        yield service


async def test_a_page_waits_out_a_silence_says_where_and_when_and_resolves(
    redis_server, stack, pagerduty, http_receiver
):
    settings = {"public_url": "https://queues.example.com/", "environment": "staging"}
    api, slack = await stack(redis_server.url, services=["sampler", "api"], **settings), await http_receiver()
    pager = await add_channel(api, "pager", "pagerduty", routing_key=f" {KEY} ", url=pagerduty.url)
    assert await api.post(f"{CHANNELS}/{pager}/test") == {"delivered": True, "error": None}
    assert pagerduty.statuses == ["resolved"] and "hidden" not in str(await api.get(CHANNELS))
    assert "maxmemory" in (await wait_for_state(api, "broker_memory", "not_applicable"))["reason"]

    await change_rule(
        api, "queue_backlog", [pager, await add_channel(api, "slack", "slack", url=slack.url)], depth=1
    )
    silence = f"{RULES}/{(await rule_of(api, 'queue_backlog'))['id']}/silence"
    _, rule = await api.request("POST", silence, json={"minutes": 30}, token=await token_for(api, "operator"))
    assert rule["silenced_until"]
    redis_server.client().rpush("celery", "{}")
    incident = await wait_for_incident(api, "queue_backlog", status="open")
    assert incident["deliveries"] == []
    path = f"/alerts/incidents/{incident['id']}"
    assert "This rule is silenced" in await api.get(path)
    # The button of a page that is older than the silence must not end it.
    assert "Silence Deep backlog?" in await api.post(silence.removeprefix("/api"))
    assert f'href="{path}"' in await api.get("/queue", name="celery")
    assert 'title="1 open incident"' in await api.get("/audit")
    assert "rule <b>Long wait</b>" in await api.get(
        "/alerts", rule_id=(await rule_of(api, "queue_wait"))["id"]
    )

    assert (await api.post(silence, {"minutes": 0}))["silenced_until"] is None
    await wait_until(lambda: pagerduty.statuses == ["resolved", "triggered"] and slack.posts)
    page, text = list(pagerduty.alerts.values())[1], slack.posts[0].json["text"]
    assert page["payload"]["summary"].startswith(
        "[Queuescope staging] Firing: Deep backlog on celery. Depth is 1"
    )
    assert page["links"][0]["href"] == f"https://queues.example.com{path}"
    assert f"It began at {incident['began_at'][:19].replace('T', ' ')} UTC." in text
    assert f"<https://queues.example.com{path}|" in text

    redis_server.client().delete("celery")
    await wait_until(lambda: pagerduty.statuses == ["resolved", "resolved"] and slack.posts[1:])
    assert "and lasted" in slack.posts[1].json["text"]


async def test_a_busy_receiver_is_left_alone_and_one_that_left_hears_no_more(
    redis_server, stack, http_receiver
):
    api = await stack(redis_server.url, services=["sampler", "api"], task_queues=["other"])
    busy, failing, witness = [await http_receiver(status) for status in (429, 500, 200)]
    busy.headers["Retry-After"] = "3600"
    receivers = {"busy": busy, "failing": failing, "witness": witness}
    ids = {name: await add_channel(api, name, "webhook", url=each.url) for name, each in receivers.items()}
    await change_rule(api, "queue_backlog", list(ids.values()), depth=1)
    redis = redis_server.client()
    redis.rpush("celery", "{}")
    redis.rpush("other", "{}")
    await wait_until(lambda: len(failing.posts) >= 3)
    assert len(busy.posts) == 1

    await change_rule(api, "queue_backlog", [ids["busy"], ids["witness"]])
    assert (await api.request("DELETE", f"{CHANNELS}/{ids['busy']}")).status == 204
    redis.delete("celery")
    await wait_until(lambda: ("resolved", "celery") in witness.events)
    incident = await wait_for_incident(api, "queue_backlog", status="resolved")
    deliveries = (await api.get(f"{INCIDENTS}/{incident['id']}"))["deliveries"]
    assert {
        (each["channel_name"], each["event"], each["status"])
        for each in deliveries
        if each["channel_name"] != "witness"
    } == {
        ("busy", "opened", "cancelled"),
        ("failing", "opened", "cancelled"),
    }
