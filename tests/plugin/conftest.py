from contextlib import AsyncExitStack, ExitStack, closing

import pytest

from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from tests.plugin.wire import Tap


@pytest.fixture
def tap():
    with ExitStack() as taps:
        yield lambda url, **options: taps.enter_context(closing(Tap(url, **options)))


@pytest.fixture
async def connect():
    async with AsyncExitStack() as brokers:

        async def open_one(url, **settings):
            return await brokers.enter_async_context(open_broker(Settings(broker_url=url, **settings)))

        yield open_one
