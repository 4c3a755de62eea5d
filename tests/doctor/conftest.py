import asyncio
from datetime import datetime

import pytest

from queuescope.shared.base.clock import now
from tests.support.waiting import wait_until

PATIENCE_SECONDS = 60


class Clinic:
    """A stack, and every finding that its doctor has shown."""

    def __init__(self, api):
        self.api = api
        self.ever = {}

    async def findings(self):
        answer = await self.api.get("/api/doctor")
        assert answer["reason"] is None or answer["unchecked"]
        self.ever |= {finding["key"]: finding for finding in answer["findings"]}
        return answer

    async def _matching(self, kind, fields):
        findings = (await self.findings())["findings"]
        return [f for f in findings if f["kind"] == kind and all(f[k] == v for k, v in fields.items())]

    async def raised(self, kind, **fields):
        matching = lambda: self._matching(kind, fields)  # noqa: E731
        return (
            await wait_until(matching, PATIENCE_SECONDS, 0.1, lambda: f"No {kind} {fields} in {self.ever}")
        )[0]

    async def provoked(self, provoke, kind, **fields):
        """Repeats the cause until it is found, since one instance may fall between the doctor's looks."""

        async def matching():
            provoke()
            return await self._matching(kind, fields)

        return (await wait_until(matching, PATIENCE_SECONDS, 0.5))[0]

    async def cleared(self, kind, **fields):
        async def is_gone():
            assert await self._matching(kind, fields) == []
            return True

        await wait_until(is_gone, PATIENCE_SECONDS, 0.1)

    async def checked_for(self, seconds):
        """Returns once the doctor's checks span that long from now."""
        began = now()

        async def has_lasted():
            checked_at = datetime.fromisoformat((await self.findings())["checked_at"])
            return (checked_at - began).total_seconds() >= seconds

        await wait_until(has_lasted, PATIENCE_SECONDS, 0.1)

    async def holds(self, worker, **expected):
        async def reads_so():
            await self.findings()
            workers = (await self.api.get("/api/workers"))["workers"]
            found = [each for each in workers if each["name"] == worker.hostname]
            assert [{field: each[field] for field in expected} for each in found] == [expected]
            return found[0]

        return await wait_until(reads_so, PATIENCE_SECONDS, 0.1)

    @property
    def kinds(self):
        return {finding["kind"] for finding in self.ever.values()}


@pytest.fixture
def clinic(stack):
    async def start(broker_url, **settings):
        return Clinic(await stack(broker_url, **settings))

    return start


@pytest.fixture
def control(producer):
    """`await control(url, worker, "add_consumer", queue="a")`."""

    async def send(broker_url, worker, command, **arguments):
        remote = producer(broker_url).control
        await asyncio.to_thread(remote.broadcast, command, arguments, [worker.hostname])

    return send
