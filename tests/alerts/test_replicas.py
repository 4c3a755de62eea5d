"""Two samplers and two API replicas act as one."""

from itertools import pairwise

from tests.alerts.calls import add_channel, change_rule, incidents_of
from tests.support.access import CookieClient, add_user
from tests.support.waiting import wait_until


async def test_one_sample_and_one_notification_also_when_the_leader_is_killed(
    redis_server, stack, start_service, database, http_receiver
):
    settings = {"queue_sample_interval_seconds": 0.5, "task_queues": ["second"]}
    leader = await start_service("sampler", broker_url=redis_server.url, **settings)
    await wait_until(lambda: '"leading"' in leader.log)
    one = await stack(redis_server.url, services=["sampler", "api"], **settings)
    other = await stack(redis_server.url, services=["api"], **settings)

    await add_user(one, "ada")
    browser = CookieClient(one.url)
    await browser.sign_in("ada")
    browser.url = other.url
    assert await browser.is_signed_in()

    receiver, redis = await http_receiver(), redis_server.client()
    await change_rule(
        other, "queue_backlog", [await add_channel(one, "a", "webhook", url=receiver.url)], depth=1
    )

    async def delivered(count):
        statuses = [
            d["status"] for each in await incidents_of(other, "queue_backlog") for d in each["deliveries"]
        ]
        return statuses == ["delivered"] * count

    async def sample_times():
        rows = await database.fetch("SELECT sampled_at FROM queue_samples WHERE queue = 'celery' ORDER BY 1")
        return [row[0].timestamp() for row in rows]

    async def sampled(count):
        return len(await sample_times()) >= count

    redis.rpush("celery", "{}")
    await wait_until(lambda: delivered(1))
    await wait_until(lambda: sampled(3))
    leader.kill()
    before = len(await sample_times())
    redis.rpush("second", "{}")
    await wait_until(lambda: delivered(2), timeout=60)
    redis.delete("celery")
    await wait_until(lambda: delivered(3))
    await wait_until(lambda: sampled(before + 3))

    assert receiver.events == [("opened", "celery"), ("opened", "second"), ("resolved", "celery")]
    assert all(later - earlier >= 0.5 for earlier, later in pairwise(await sample_times()))
    assert await incidents_of(one, "queue_backlog") == await incidents_of(other, "queue_backlog")


async def test_a_sampler_killed_while_it_sends_loses_nothing_and_the_repeat_is_recognisable(
    redis_server, stack, start_service, database, http_receiver
):
    api, receiver = await stack(redis_server.url, services=["api"]), await http_receiver()
    await change_rule(
        api, "queue_backlog", [await add_channel(api, "a", "webhook", url=receiver.url)], depth=1
    )
    receiver.may_answer.clear()
    redis_server.client().rpush("celery", "{}")
    sampler = await start_service("sampler", broker_url=redis_server.url)
    await wait_until(lambda: receiver.posts)
    sampler.kill()
    receiver.may_answer.set()
    # Instead of waiting for the dead sampler's claim to run out.
    await database.execute("UPDATE alert_deliveries SET claimed_until = now()")
    await api.start("sampler")
    await wait_until(lambda: database.fetchval("SELECT status = 'delivered' FROM alert_deliveries"))
    first, repeat = receiver.posts
    assert first.raw == repeat.raw
