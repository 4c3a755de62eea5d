"""A steady stream of runs' events, and a field-by-field check that exactly those runs were stored."""

import random
import threading
import time
import uuid
from datetime import datetime

from tests.support.events import EventPublisher, as_messages, whole_run
from tests.support.waiting import wait_until

_TICK_SECONDS = 0.05
_LONGEST_SECONDS = 600
_FIELDS = (
    "task_id, status, task_name, queue, worker, args, result, sent_at, received_at, started_at, finished_at"
)


class Load:
    """Each run's last two events come one tick after its first two, so runs straddle batches and faults."""

    def __init__(self, broker_url, events_per_second=2_000):
        self.broker_url = broker_url
        self._runs_per_tick = int(events_per_second * _TICK_SECONDS / 4)
        self._chance = random.Random(7)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        # task id -> the row that its events describe, for runs whose events the broker took
        self.expected = {}

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    async def let_run(self, seconds):
        """Waits until that many seconds' worth of further runs have been sent."""
        target = len(self.expected) + seconds / _TICK_SECONDS * self._runs_per_tick
        await wait_until(lambda: len(self.expected) >= target, timeout=30 + 4 * seconds)

    def _run(self):
        ends = time.monotonic() + _LONGEST_SECONDS
        while not self._stopping.is_set() and time.monotonic() < ends:
            try:
                with EventPublisher(self.broker_url) as publisher:
                    self._publish(publisher, ends)
            except Exception:
                self._stopping.wait(0.2)  # the broker is down

    def _publish(self, publisher, ends):
        begun = []
        while time.monotonic() < ends:
            last = self._stopping.wait(_TICK_SECONDS)
            runs = [] if last else [self._new_run() for _ in range(self._runs_per_tick)]
            publisher.publish(
                as_messages([e for run in begun for e in run[2:]] + [e for run in runs for e in run[:2]])
            )
            self.expected |= {run[0]["uuid"]: _row(*run) for run in begun}
            begun = runs
            if last:
                return

    def _new_run(self):
        chance = self._chance
        task_id = str(uuid.UUID(int=chance.getrandbits(128)))
        number = chance.randrange(1000)
        call = {"name": f"app.task{number % 7}", "queue": f"q{number % 3}", "worker": f"w{number % 5}@test"}
        error = "Boom()" if number < 50 else None
        return whole_run(
            task_id,
            round(time.time(), 3),
            0.004,
            0.002,
            args=f"({number},)",
            result=str(number),
            error=error,
            **call,
        )

    async def wrong_runs(self, database):
        """The ids of the sent runs that are missing, or stored with another value in any field."""
        stored = {
            row[0]: tuple(round(v.timestamp(), 4) if isinstance(v, datetime) else v for v in row)
            for row in await database.fetch(f"SELECT {_FIELDS} FROM runs")
        }
        return [task_id for task_id, row in self.expected.items() if stored.get(task_id) != row]

    async def assert_nothing_lost(self, database):
        async def all_stored():
            wrong = await self.wrong_runs(database)
            assert not wrong, f"{len(wrong)} of {len(self.expected)} runs are missing or wrong"
            return self.expected

        await wait_until(all_stored, timeout=90, interval=0.5)


def _row(sent, received, started, ended):
    times = (round(each["timestamp"], 4) for each in (sent, received, started, ended))
    status = ended["type"].removeprefix("task-")
    return (
        sent["uuid"],
        status,
        sent["name"],
        sent["queue"],
        started["hostname"],
        sent["args"],
        ended.get("result"),
        *times,
    )


async def someone_is_storing(database):
    """Returns once events from after the call began are stored."""
    began = await database.fetchval("SELECT now()")
    return await wait_until(lambda: database.fetchval("SELECT upper(covered) > $1 FROM installation", began))
