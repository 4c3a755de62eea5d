"""What waits in the plugin while Redis is away."""

from types import SimpleNamespace

from queuescope_worker import courier as courier_module
from queuescope_worker.features import Features
from queuescope_worker.outbox import Outbox
from tests.support.redis import RedisServer
from tests.support.waiting import wait_until


async def test_nothing_is_sent_before_ingest_has_had_time_to_subscribe_again(producer, tap, monkeypatch):
    monkeypatch.setattr(courier_module, "_RESUBSCRIBE_SECONDS", 3600)
    monkeypatch.setattr(courier_module, "StandIn", lambda _: SimpleNamespace(mailbox=None))
    features, outbox, turns = Features(), Outbox("worker"), []
    features.turn_off("There is no worker to answer for.", "stand_in")
    with RedisServer() as redis:
        app = producer(redis.url)
        consumer = SimpleNamespace(app=app, conninfo=app.connection_for_read(), connection=None, pool=None)
        courier = courier_module.Courier(consumer, features, outbox, [lambda: turns.append(1)])
        redis.kill()
        outbox.add_note("ignored", "waited", 0)
        courier.start()
        try:
            await wait_until(lambda: courier.trouble)
            client = redis.start().client()
            await wait_until(lambda: len(client.client_list()) > 1)
            turns.clear()
            await wait_until(lambda: len(turns) > 1)
            heard = tap(redis.url)
        finally:
            courier.finish()
        assert (await heard.find(heard.notes, "waited"))["type"] == "queuescope-ignored"
