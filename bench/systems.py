"""Queuescope and its peers as things to measure: send a stream, wait until it is stored, count the cost."""

import asyncio
import time
from contextlib import ExitStack
from dataclasses import dataclass, field

import asyncpg

from bench.measuring import cpu_seconds, peak_megabytes
from bench.peers import CeleryManagerListener, Flower
from tests.support.services import ADMIN_TOKEN, Service
from tests.support.waiting import block_until


def query(database_url, statement, *arguments):
    async def ask():
        connection = await asyncpg.connect(database_url)
        try:
            return await connection.fetchval(statement, *arguments)
        finally:
            await connection.close()

    return asyncio.run(ask())


@dataclass
class Result:
    events: int
    lost_runs: int
    cpu: dict
    broker_cpu: float
    megabytes: dict = field(default_factory=dict)

    @property
    def rate(self):
        return self.events / sum(self.cpu.values())


class Queuescope(ExitStack):
    """With its default settings."""

    def __init__(self, broker_url, database_url, postgres, replicas=1):
        super().__init__()
        self.database_url = database_url
        self._settings = {"broker_url": broker_url, "database_url": database_url, "admin_token": ADMIN_TOKEN}
        self.replicas = [self.start("ingest") for _ in range(replicas)]
        self.parts = {"ingest": self.replicas, "sampler": [self.start("sampler")], "PostgreSQL": [postgres]}
        self._since = query(database_url, "SELECT now()")

    def start(self, name):
        return self.enter_context(Service(name, **self._settings))

    def settle(self):
        """Until everything sent is stored, rolled up and on disk."""
        began = query(self.database_url, "SELECT now()")
        done = "SELECT upper(covered) > $1 AND NOT EXISTS (SELECT FROM tallies) FROM installation"
        block_until(lambda: query(self.database_url, done, began), timeout=900, interval=0.5)
        query(self.database_url, "CHECKPOINT")

    def finished_runs(self):
        whole = "finished_at IS NOT NULL AND buffer_wait_seconds IS NOT NULL AND first_seen_at > $1"
        return query(self.database_url, f"SELECT count(*) FROM runs WHERE {whole}", self._since)


class Peer(ExitStack):
    def __init__(self, name, broker_url, database_url, postgres):
        super().__init__()
        self._database_url = database_url
        if name == "Flower":
            self._process = self.enter_context(Flower(broker_url))
            self.parts = {name: [self._process]}
        else:
            self._process = self.enter_context(CeleryManagerListener(broker_url, database_url))
            self.parts = {name: [self._process], "PostgreSQL": [postgres]}
        self.settle()

    def settle(self):
        def idle():
            before = cpu_seconds(self._process)
            time.sleep(1)
            return cpu_seconds(self._process) - before < 0.05

        block_until(idle, timeout=900)

    def finished_runs(self):
        if isinstance(self._process, Flower):
            return self._process.finished_runs()
        return query(
            self._database_url, "SELECT count(*) FROM task_runs WHERE status IN ('succeeded', 'failed')"
        )


def measure(system, broker, stream, flat_out=False):
    stream.wait_for_start()
    before = {name: cpu_seconds(*processes) for name, processes in system.parts.items()}
    broker_before = cpu_seconds(broker)
    stream.send(flat_out)
    system.settle()
    cpu = {name: cpu_seconds(*processes) - before[name] for name, processes in system.parts.items()}
    broker_cpu = cpu_seconds(broker) - broker_before
    megabytes = {
        name: max(map(peak_megabytes, each)) for name, each in system.parts.items() if name != "PostgreSQL"
    }
    return Result(stream.events, stream.runs - system.finished_runs(), cpu, broker_cpu, megabytes)
