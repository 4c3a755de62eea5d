"""Gives a starting worker the stored cancels before it takes its first task from RabbitMQ.

A message that a worker held cannot be rewritten there, and a revoke reaches the next worker only once it is
consuming. But just before that, it says hello to its peers and adopts the revokes in their answers.
"""

import asyncio
from contextlib import suppress

import orjson
import structlog
from aio_pika import ExchangeType, Message
from aio_pika.abc import AbstractChannel, AbstractIncomingMessage
from aiormq.exceptions import ChannelAccessRefused

from queuescope.shared.base.errors import DatabaseUnavailable
from queuescope.shared.base.masking import describe_error
from queuescope.shared.brokers.ports.control import StoredRevokes
from queuescope.shared.brokers.rabbitmq.inbox import listen_a_while, open_inbox
from queuescope.shared.brokers.rabbitmq.link import RabbitLink
from queuescope.shared.protocol.messages import UNREADABLE, load_json

_REFUSED_SECONDS = 600

_log = structlog.get_logger()


async def answer_hellos(link: RabbitLink, mailbox: str, revokes: StoredRevokes) -> None:
    """Returns once no cancel is stored, so that the broker has this listener only while it is of use."""
    if not await revokes.exist():
        return
    refusal = None
    async with link.channel(None) as channel:
        try:
            await _listen(revokes, channel, mailbox)
        except ChannelAccessRefused as error:
            refusal = describe_error(error)
    if refusal:
        _log.warning("cannot_answer_starting_workers", error=refusal)
        await asyncio.sleep(_REFUSED_SECONDS)


async def _listen(revokes: StoredRevokes, channel: AbstractChannel, mailbox: str) -> None:
    async def on_command(message: AbstractIncomingMessage) -> None:
        # A worker that does not speak JSON might refuse an answer in it, and fail to start.
        with suppress(DatabaseUnavailable, *UNREADABLE):
            command = load_json(message.body) if message.content_type == "application/json" else {}
            if command["method"] == "hello" and (task_ids := await revokes.task_ids()):
                answer = Message(
                    orjson.dumps({"queuescope": {"revoked": task_ids}}),
                    content_type="application/json",
                    content_encoding="utf-8",
                    headers={"ticket": command["ticket"]},
                )
                reply_queue = "{routing_key}.{exchange}".format_map(command["reply_to"])
                await channel.default_exchange.publish(answer, reply_queue, mandatory=False)

    # As kombu declares it, in case no worker has connected since the broker started.
    await channel.declare_exchange(mailbox, ExchangeType.FANOUT)
    inbox = await open_inbox(channel, on_command)
    await inbox.bind(mailbox)
    while await revokes.exist():
        await listen_a_while(inbox)
