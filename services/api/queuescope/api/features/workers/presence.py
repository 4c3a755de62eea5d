"""Whether a worker is there. Only a poll that reached the broker can show that it is not."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from queuescope.api.web.context import Context
from queuescope.api.web.outage import broker_outage
from queuescope.shared.base.clock import now
from queuescope.shared.held.departures import Departure, Departures
from queuescope.shared.queues.listing import NO_POLL
from queuescope.shared.queues.snapshots import TakenWork, fresh_seconds
from queuescope.shared.workers.reports import Worker

# How long a worker is still listed after its last sign.
LISTED_SECONDS = 3600


class Presence(NamedTuple):
    online: bool | None
    # Why it has no answer to show, if it has none.
    reason: str | None


@dataclass(frozen=True)
class RollCall:
    # However old.
    last_poll: TakenWork | None
    is_fresh: bool
    outage: str | None
    departures: Departures
    silence_seconds: float

    @classmethod
    async def read(cls, context: Context) -> Self:
        last = await TakenWork.load(context.database)
        return cls(
            last,
            last is not None and last.age_seconds <= fresh_seconds(context.settings),
            await broker_outage(context),
            await Departures.read(context.database),
            context.settings.worker_silence_seconds,
        )

    def only_passed_by(self, worker: Worker) -> bool:
        """It never answered, and has stopped beating, so there is nothing to show of it."""
        until = self.last_poll.taken_at if self.last_poll else now()
        unheard = until - worker.last_sign_at
        return worker.report is None and (
            worker.said_goodbye or unheard.total_seconds() >= self.silence_seconds
        )

    def presence_of(self, worker: Worker) -> Presence:
        departure, last = Departure(worker=worker), self.last_poll
        if worker.said_goodbye:
            return Presence(False, "It said goodbye, and may still be finishing its tasks.")
        if self._is_gone(departure):
            return Presence(False, "It has stopped answering.")
        if self.outage:
            return Presence(None, "The broker is not reachable.")
        is_heard = worker.is_online(self.silence_seconds) or None
        if not (last and self.is_fresh):
            return Presence(is_heard, NO_POLL)
        if worker.name in last.workers_replied:
            return Presence(True, None)
        if worker.report and departure.may_be_busy:
            return Presence(
                is_heard,
                f"It did not answer, as a {worker.report.pool or 'solo'} pool does while it is busy.",
            )
        return Presence(is_heard, "It did not answer the last poll.")

    def may_be_there_unheard(self, worker: Worker) -> bool:
        """It missed the last poll, and nothing shows that it has left."""
        has_replied = self.last_poll and worker.name in self.last_poll.workers_replied
        return not (has_replied or self.only_passed_by(worker) or self.presence_of(worker).online is False)

    def _is_gone(self, departure: Departure) -> bool:
        if not (last := self.last_poll):
            return False
        asked = last.taken_at - max(departure.last_sign_at, last.polling_since)
        may_be_busy = departure.may_be_busy and departure.key not in self.departures.disconnected
        return asked.total_seconds() >= self.silence_seconds and not may_be_busy
