"""The driver's own channels, which take names and arguments as they are."""

from aio_pika.abc import AbstractConnection
from aiormq.abc import AbstractChannel


async def open_channel(connection: AbstractConnection) -> AbstractChannel:
    return await (await connection.channel(publisher_confirms=False)).get_underlay_channel()
