"""Repeats the standing orders to each worker that starts or reconnects, since it keeps them only in memory."""

from datetime import datetime
from typing import NamedTuple

from queuescope.sampler.jobs.watcher import Watcher
from queuescope.shared.base.database import Database
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.ports.control import Control
from queuescope.shared.held.observation import Observation
from queuescope.shared.workers.orders import enforce_order, give_order, list_orders
from queuescope.shared.workers.reports import WorkerReport

_BY_SETTING = "setting:enable_events"


class _Told(NamedTuple):
    report: WorkerReport
    online_at: datetime | None
    orders_at: datetime


class OrderKeeper:
    def __init__(self, settings: Settings, database: Database, control: Control, watcher: Watcher) -> None:
        self._enables_events = settings.enable_events
        self._database = database
        self._control = control
        self._watcher = watcher
        self._last_seen: Observation | None = None
        self._told: dict[str, _Told] = {}

    async def enforce(self) -> None:
        seen = self._watcher.latest
        if seen is None or seen is self._last_seen:
            return
        if self._last_seen is None:
            await self._follow_setting()
        self._last_seen = seen
        if not (orders := await list_orders(self._database)):
            return
        orders_at = max(order.given_at for order in orders)
        online_at = {worker.name: worker.online_at for worker in seen.workers}
        present = {
            name: _Told(each, online_at.get(name), orders_at) for name, each in seen.poll.reports.items()
        }
        due = {name for name, now in present.items() if not _is_told(self._told.get(name), now)}
        unheard = set()
        for order in orders if due else ():
            answers = await enforce_order(self._database, self._control, order.kind, order.task_name, due)
            unheard |= {answer.worker for answer in answers if answer.done is None}
        self._told = {name: told for name, told in present.items() if name not in unheard}

    async def _follow_setting(self) -> None:
        order = next(
            (each for each in await list_orders(self._database) if each.kind == "events" and each.value), None
        )
        if self._enables_events and not order:
            await give_order(self._database, "events", "", "on", _BY_SETTING)
        elif not self._enables_events and order and order.given_by == _BY_SETTING:
            await give_order(self._database, "events", "", None, _BY_SETTING)


def _is_told(before: _Told | None, now: _Told) -> bool:
    if not (before and now.report.is_same_process(before.report)):
        return False
    return (before.online_at, before.orders_at) == (now.online_at, now.orders_at)
