"""Reads that would crowd out the workers if several ran together, and so take turns."""

import asyncio

from queuescope.api.web.context import Kept

scan_turn = Kept(lambda _: asyncio.Lock())
amqp_look_turn = Kept(lambda _: asyncio.Lock())
