"""The sampler service: all periodic work."""

from collections.abc import Coroutine, Iterator
from functools import partial
from typing import Any

from queuescope.sampler.alerts.evaluation import Evaluation
from queuescope.sampler.alerts.outbox import delivering
from queuescope.sampler.doctor.job import Doctor
from queuescope.sampler.doctor.relief import AutoGiveBack
from queuescope.sampler.jobs.arrivals import ArrivalStopper
from queuescope.sampler.jobs.cancels import CancelResender, StoredCancels
from queuescope.sampler.jobs.discovery import QueueFinder
from queuescope.sampler.jobs.flows import FlowKeeper
from queuescope.sampler.jobs.history import convert_old_runs, tend_segments
from queuescope.sampler.jobs.lost_runs import LostRunFinder
from queuescope.sampler.jobs.orders import OrderKeeper
from queuescope.sampler.jobs.paused_starts import PausedStarts
from queuescope.sampler.jobs.pauses import PauseKeeper
from queuescope.sampler.jobs.restarts import watch_restarts
from queuescope.sampler.jobs.retention import prune
from queuescope.sampler.jobs.rollups import merge_old_rollups
from queuescope.sampler.jobs.samples import Sampling
from queuescope.sampler.jobs.watcher import Watcher
from queuescope.sampler.leadership import lead
from queuescope.sampler.schedules.job import ScheduleKeeper
from queuescope.shared.base.database import Database
from queuescope.shared.base.service import database_problem, repeat, serving_probes
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.brokers.base import Broker
from queuescope.shared.installation.attachment import STARTING, attached
from queuescope.shared.queues.listing import QueueReader
from queuescope.shared.runs.kept_messages import drop_needless_messages


async def serve(settings: Settings) -> None:
    started = False

    async def readiness() -> str | None:
        return await database_problem(database) if started else STARTING

    async with (
        open_broker(settings) as broker,
        Database(settings.require_database_url()) as database,
        serving_probes(readiness, settings.host, settings.port),
        attached(database, broker),
        delivering(settings, database, min(settings.worker_poll_interval_seconds / 2, 1)),
    ):
        started = True
        await lead(database, partial(_jobs, settings, database, broker))


def _jobs(settings: Settings, database: Database, broker: Broker) -> Iterator[Coroutine[Any, Any, None]]:
    poll_seconds = settings.worker_poll_interval_seconds
    queues = QueueReader(settings, database, broker, patrols=True)
    watcher = Watcher(settings, database, broker, queues)
    if control := broker.control:
        yield repeat(
            "answer_starting_workers", 0.5, partial(control.answer_starting_workers, StoredCancels(database))
        )
        yield repeat("poll_workers", min(poll_seconds / 2, 0.5), watcher.poll_when_due)
        yield repeat("keep_pauses", 0.25, PauseKeeper(database, broker, watcher).enforce)
        yield repeat("stop_arrivals", 0.25, ArrivalStopper(database, broker).watch)
        yield repeat("answer_paused_starts", 0.25, PausedStarts(database, broker).answer)
        if settings.auto_give_back:
            yield repeat("give_back", 0.1, AutoGiveBack(settings, database, broker, watcher).relieve)
        yield repeat("resend_cancels", 0.1, CancelResender(database, broker, watcher).resend)
        yield repeat("keep_orders", 0.25, OrderKeeper(settings, database, control, watcher).enforce)
        restarts = partial(watch_restarts, database, watcher, settings.worker_silence_seconds)
        yield repeat("mark_restarts", poll_seconds, restarts)
        doctor = Doctor(settings, database, broker, watcher)
        yield repeat("diagnose", min(poll_seconds / 5, 0.25), doctor.check)
        yield repeat("study_runtimes", min(poll_seconds, 1), doctor.study_runtimes)
        finder = LostRunFinder(settings, database, broker, watcher)
        yield repeat("find_lost_runs", settings.worker_silence_seconds / 4, finder.sweep)
    if interval := settings.queue_sample_interval_seconds:
        sampling = Sampling(database, broker, queues, interval)
        yield repeat("sample_depths", min(interval / 5, 1), sampling.sample_when_due)
    yield repeat("refresh_flows", min(poll_seconds, 4), FlowKeeper(database, queues).refresh)
    queue_finder = QueueFinder(database, broker, queues)
    yield repeat("find_queues", min(poll_seconds, 1), queue_finder.find)
    yield repeat("forget_queues", poll_seconds, partial(queue_finder.forget_vanished, poll_seconds))
    yield repeat(
        "check_alerts", min(poll_seconds, 5), Evaluation(settings, database, broker, queues).check_rules
    )
    yield repeat("drop_kept", 2, partial(drop_needless_messages, database, store_args=settings.store_args))
    schedules = ScheduleKeeper(database)
    yield repeat("study_schedules", min(poll_seconds, 2), schedules.study)
    yield repeat("forget_schedules", 600, schedules.forget)
    yield repeat("merge_rollups", 60, partial(merge_old_rollups, database))
    yield repeat("tend_segments", 10, partial(tend_segments, settings, database))
    yield repeat("convert_runs", 60, partial(convert_old_runs, database))
    yield repeat("prune", 600, partial(prune, settings, database))
