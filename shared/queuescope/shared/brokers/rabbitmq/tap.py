"""Reads a connection's socket ahead of the driver, which gets only the frames that are passed on to it."""

import asyncio
import struct
from abc import abstractmethod
from typing import Any

from aiormq.connection import TCPTransportFactory, TLSTransportFactory, TransportFactory
from yarl import URL

# The types of frame.
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
FRAME_START = struct.Struct(">BHI")  # type, channel, size; a payload and one closing byte follow
LONG = struct.Struct(">Q")
READ_BYTES = 256 * 1024


class SocketTap(TransportFactory):
    def __init__(self) -> None:
        self._pump: asyncio.Task[None] | None = None
        self._writer: asyncio.StreamWriter | None = None

    async def create(self, url: URL, **kwargs: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        # A delivery tag means nothing on the next connection, so the last one must deliver no more.
        self.stop()
        plain = TLSTransportFactory() if url.scheme == "amqps" else TCPTransportFactory()
        socket, self._writer = await plain.create(url, **kwargs)
        driver = asyncio.StreamReader()
        self._pump = asyncio.create_task(self._run(socket, driver))
        return driver, self._writer

    def stop(self) -> None:
        if self._pump:
            self._pump.cancel()

    async def _run(self, socket: asyncio.StreamReader, driver: asyncio.StreamReader) -> None:
        try:
            await self._read(socket, driver)
        except Exception as error:
            driver.set_exception(error)
        finally:
            driver.feed_eof()

    @abstractmethod
    async def _read(self, socket: asyncio.StreamReader, driver: asyncio.StreamReader) -> None:
        """Until the socket ends. Each tap splits frames in a loop of its own, since that is its hot path."""
