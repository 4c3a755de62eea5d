"""Notifications reach local receivers, also past a slow and a failing one."""

import asyncio
import json
import os
import subprocess

from queuescope.sampler.alerts.outbox import MOST_ATTEMPTS
from queuescope.shared.alerts import sending
from tests.alerts.calls import CHANNELS, INCIDENTS, RULES, add_channel, change_rule, wait_for_incident
from tests.deploy.tools import documented_block
from tests.support.ports import free_port
from tests.support.services import ADMIN_TOKEN
from tests.support.waiting import wait_until

ODD_QUEUE = "<!channel> & é\r\nBcc: =?utf-8?q?x=0A?="


async def test_each_channel_hears_once_and_in_order_whatever_the_others_do(
    redis_server, stack, http_receiver, mail_receiver, capsys
):
    api = await stack(redis_server.url, services=["sampler", "api"], task_queues=[ODD_QUEUE])
    slow, failing, hook, slack = [await http_receiver(status) for status in (200, 500, 204, 200)]
    slow.may_answer.clear()
    channels = [
        await add_channel(api, "slow", "webhook", url=slow.url),
        await add_channel(api, "failing", "webhook", url=failing.url),
        await add_channel(api, "hook", "webhook", url=hook.url, secret="hidden-key"),
        await add_channel(api, "slack", "slack", url=slack.url),
        await add_channel(api, "mail", "email", **mail_receiver.channel),
    ]
    await change_rule(api, "queue_backlog", channels, depth=2)
    redis = redis_server.client()
    redis.rpush(ODD_QUEUE, "{}", "{}")
    await wait_until(lambda: slow.posts and hook.posts and slack.posts and mail_receiver.mails)
    slow.may_answer.set()

    headers, body = hook.posts[0]
    documented = {}
    exec(documented_block("alerts.md", "def is_genuine"), documented)
    assert documented["is_genuine"](headers, body, "hidden-key")
    assert not documented["is_genuine"](headers, body + b" ", "hidden-key")
    assert hook.posts[0].json.keys() == json.loads(documented_block("alerts.md", '"delivery_id"')).keys()
    assert headers["X-Queuescope-Delivery"] == hook.posts[0].json["delivery_id"]
    assert hook.posts[0].json["summary"] == "Depth is 2; the limit is 2."
    assert "X-Queuescope-Signature" not in slow.posts[0].headers
    assert "Firing: Deep backlog on &lt;!channel&gt; &amp; é" in slack.posts[0].json["text"]
    recipients, mail = mail_receiver.mails[0]
    assert recipients == ["ops@example.com"] and "Bcc" not in mail
    assert mail["Subject"] == "[Queuescope] Firing: Deep backlog on " + ODD_QUEUE.replace("\r\n", "  ")
    assert "Depth is 2" in mail.get_content()

    redis.delete(ODD_QUEUE)
    await wait_until(lambda: len(hook.posts) == 2 and len(failing.posts) >= 2)

    async def deliveries():
        incident = await wait_for_incident(api, "queue_backlog", status="resolved")
        return {(each["channel_name"], each["event"]): each for each in incident["deliveries"]}

    retried = (await deliveries())["failing", "opened"]
    assert (retried["status"], retried["error"]) == (
        "pending",
        "The receiver answered 500 Internal Server Error.",
    )
    assert (await api.get(f"{CHANNELS}/{channels[1]}"))["last_error"] == retried["error"]
    assert 'queuescope_alert_deliveries_failing{channel="failing"} 1' in await api.get("/metrics")
    assert {post.raw for post in failing.posts} == {failing.posts[0].raw}

    # Saving the channel has it tried at once.
    failing.status = 200
    await api.request("PATCH", f"{CHANNELS}/{channels[1]}", json={})

    async def all_delivered():
        return [each["status"] for each in (await deliveries()).values()] == ["delivered"] * 10

    await wait_until(all_delivered)
    both = [("opened", ODD_QUEUE), ("resolved", ODD_QUEUE)]
    assert hook.events == slow.events == failing.events[-2:] == both
    assert len(slack.posts) == len(mail_receiver.mails) == 2
    answers = [await api.get(path) for path in (CHANNELS, INCIDENTS, "/api/audit", "/metrics")]
    log = "".join(capsys.readouterr())
    assert "delivery_failed" in log and "hidden" not in json.dumps(answers) + log


async def test_a_delivery_is_given_up_in_the_end_and_says_so(redis_server, stack, database, http_receiver):
    api = await stack(redis_server.url, services=["sampler", "api"])
    failing = await http_receiver(503)
    await change_rule(api, "queue_backlog", [await add_channel(api, "a", "slack", url=failing.url)], depth=1)
    redis_server.client().rpush("celery", "{}")
    last_try = "UPDATE alert_deliveries SET attempts = $1, next_attempt_at = now() WHERE error IS NOT NULL"
    await wait_until(lambda: database.execute(f"{last_try} AND claimed_until IS NULL", MOST_ATTEMPTS - 1))

    async def given_up():
        (delivery,) = (await wait_for_incident(api, "queue_backlog"))["deliveries"]
        return delivery["status"] == "failed" and delivery

    delivery = await wait_until(given_up)
    assert (delivery["attempts"], delivery["next_attempt_at"]) == (MOST_ATTEMPTS, None)


async def test_a_test_says_how_it_went_without_a_secret(
    redis_url, stack, http_receiver, mail_receiver, monkeypatch
):
    api = await stack(redis_url, services=["api"])
    fine, moved, slow = [await http_receiver(status) for status in (200, 307, 200)]
    slow.may_answer.clear()
    mail, names = mail_receiver.channel, iter("abcdefghijklmnop")

    async def send_test(kind, **target):
        channel_id = await add_channel(api, next(names), kind, **target)
        outcome = await api.post(f"{CHANNELS}/{channel_id}/test")
        assert (await api.get(f"{CHANNELS}/{channel_id}"))["last_error"] == outcome["error"]
        return outcome["delivered"], outcome["error"]

    for kind, target in (("webhook", {"url": fine.url}), ("slack", {"url": fine.url}), ("email", mail)):
        assert await send_test(kind, **target) == (True, None)
    assert fine.posts[0].json["event"] == "test" and "Test" in fine.posts[1].json["text"]
    partly = await send_test("email", **mail | {"recipients": "gone@example.com, ops@example.com"})
    assert partly == (True, "The mail server refused gone@example.com.")

    async def assert_fails(words, kind, **target):
        delivered, error = await send_test(kind, **target)
        assert not delivered and words in error and "hidden" not in error

    await assert_fails("Redirects are not followed", "webhook", url=moved.url)
    await assert_fails("connection refused", "slack", url=f"http://127.0.0.1:{free_port()}/hidden")
    await assert_fails("TLS handshake", "webhook", url=fine.url.replace("http:", "https:"))
    await assert_fails("username and password", "email", **mail | {"smtp_password": "hidden-wrong"})
    await assert_fails("every recipient", "email", **mail | {"recipients": ["gone@example.com"]})
    await assert_fails("TLS handshake", "email", **mail | {"smtp_security": "tls"})
    await assert_fails("connection refused", "email", **mail | {"smtp_port": free_port()})
    monkeypatch.delenv("SSL_CERT_FILE")
    await assert_fails("not trusted", "email", **mail)
    monkeypatch.setattr(sending, "SEND_SECONDS", 0.3)
    await assert_fails("did not answer", "webhook", url=slow.url)
    assert (len(moved.posts), len(mail_receiver.mails)) == (1, 2)
    assert "hidden" not in json.dumps(await api.get("/api/audit"))


async def test_the_documented_calls_work(redis_url, stack, http_receiver):
    api, hook = await stack(redis_url, services=["api"]), await http_receiver()
    given = {"TOKEN": ADMIN_TOKEN, "URL": api.url, "HOOK_URL": hook.url, "HOOK_SECRET": "a key"}
    script = documented_block("alerts.md", "api() {")
    await asyncio.to_thread(
        subprocess.run, ["sh", "-ec", script], env=given | {"PATH": os.environ["PATH"]}, check=True
    )
    assert hook.events == [("test", None)]
    assert (await api.get(RULES))["items"][-1]["channels"] == [1]
