"""`detach` on RabbitMQ, judged by what the broker itself lists."""

from queuescope.shared.base.service import in_background
from queuescope.shared.brokers import open_broker
from tests.support.commands import run
from tests.support.waiting import wait_until

STARTING = "queuescope.celery.starting"
LANES = {"queuescope.celeryev.notes", "queuescope.celeryev.messages"}


async def test_nothing_is_left_but_what_another_installation_listens_to(
    rabbit_server, amqp_url, database_url, stack
):
    def ours(kind, field="name"):
        listed = rabbit_server.manage("GET", f"/api/{kind}/{amqp_url.rpartition('/')[2]}")
        return {each[field] for each in listed if "queuescope" in each[field]}

    async def detach():
        code, output = await run("detach", "-b", amqp_url, "--database-url", database_url)
        assert code == 0, output

    api = await stack(amqp_url)
    await wait_until(lambda: ours("bindings", "source") >= LANES, interval=0.3)
    await api.stop()
    async with open_broker(api.settings) as other, in_background(other.control.hear_starting_workers(print)):
        await wait_until(lambda: STARTING in ours("bindings", "source"), interval=0.3)
        await detach()
        assert ours("exchanges") == {STARTING}
    await wait_until(lambda: not ours("queues"), interval=0.3)
    await detach()
    assert not ours("exchanges")
