"""Gathers the facts, checks every rule and stores what follows."""

import asyncio
from datetime import timedelta

import asyncpg

from queuescope.sampler.alerts.checks import Check, check_rule
from queuescope.sampler.alerts.facts import AlertFacts
from queuescope.sampler.alerts.new_failures import check_new_failures
from queuescope.sampler.alerts.task_names import TaskChecks
from queuescope.sampler.alerts.transitions import Memory, Patience, explain_unchecked, plan_transitions
from queuescope.shared.alerts import kinds
from queuescope.shared.alerts.incidents import Ending, read_open_incidents, resolve_incidents
from queuescope.shared.base.clock import now
from queuescope.shared.base.database import Database
from queuescope.shared.base.masking import cut, storable
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers.base import Broker
from queuescope.shared.doctor.findings import Findings
from queuescope.shared.queues.listing import QueueReader
from queuescope.shared.queues.snapshots import WAIT_WINDOW_SECONDS, Flows, fresh_seconds
from queuescope.shared.runs.figures import RunFigures, read_run_figures
from queuescope.shared.runs.ingest_status import read_ingest_status

_TEXT_LIMIT = 2_000
_NO_QUEUE = "No known queue matches the pattern."

_queries = load_queries(__file__, "evaluation")


class Evaluation:
    def __init__(self, settings: Settings, database: Database, broker: Broker, queues: QueueReader) -> None:
        self._settings = settings
        self._database = database
        self._broker = broker
        self._queues = queues
        self._task_checks = TaskChecks(database)
        # By minutes: when it was read, in epoch seconds, and the figures.
        self._windows: dict[float, tuple[float, dict[str, RunFigures]]] = {}

    async def check_rules(self) -> None:
        rules = await self._database.fetch(_queries["list_enabled"])
        if not rules:
            return
        parameters = [kinds.PARAMETERS[rule["kind"]].model_validate(rule["parameters"]) for rule in rules]
        facts = await self._gather(parameters)
        for rule, each in zip(rules, parameters, strict=True):
            await self._store(rule, each, await self._check(each, rule["queue_pattern"], facts), facts)

    async def _check(self, parameters: kinds.Parameters, queue_pattern: str, facts: AlertFacts) -> Check:
        """Some rules need queries of their own. The rest are judged on the facts alone."""
        if isinstance(parameters, kinds.TaskSilent) and facts.carries_events:
            return await self._task_checks.check_silence(parameters, facts)
        if isinstance(parameters, kinds.NewFailure) and facts.carries_events:
            return await check_new_failures(self._database, parameters, queue_pattern, facts)
        if isinstance(parameters, kinds.QueueWait | kinds.FailureRate) and parameters.task_names != "*":
            return await self._task_checks.check_narrowed(parameters, queue_pattern, facts)
        return check_rule(parameters, queue_pattern, facts)

    async def _gather(self, parameters: list[kinds.Parameters]) -> AlertFacts:
        database, taken_at = self._database, now()
        queues, health = await asyncio.gather(self._queues.read(), self._broker.health())
        facts = AlertFacts(
            taken_at=taken_at,
            queues=queues,
            health=health,
            ingest=await read_ingest_status(database, taken_at - timedelta(days=1)),
            carries_events=bool(self._broker.control),
            keeps_empty_queues=self._broker.traits.keeps_empty_queues,
            findings=await Findings.load_fresh(database, self._settings),
        )
        for minutes in {each.minutes for each in parameters if isinstance(each, kinds.QueueGrowing)}:
            rows = await database.fetch(_queries["samples"], taken_at - timedelta(minutes=minutes))
            facts.samples[minutes] = {queue: list(zip(*columns, strict=True)) for queue, *columns in rows}
        # Without fresh flows the rollups are not being kept up either.
        if flows := await Flows.load(database, fresh_seconds(self._settings)):
            facts.runs[WAIT_WINDOW_SECONDS / 60] = {name: flow.recent for name, flow in flows.queues.items()}
            wanted = {p.minutes for p in parameters if isinstance(p, kinds.QueueWait | kinds.FailureRate)}
            self._windows = {minutes: await self._window(minutes) for minutes in wanted - facts.runs.keys()}
            facts.runs.update({minutes: figures for minutes, (_, figures) in self._windows.items()})
        return facts

    async def _window(self, minutes: float) -> tuple[float, dict[str, RunFigures]]:
        """A long window is costly and changes slowly, so it is kept a second for each of its minutes."""
        kept, moment = self._windows.get(minutes), now()
        if kept and moment.timestamp() - kept[0] < min(minutes, 60):
            return kept
        since = moment - timedelta(minutes=minutes)
        return moment.timestamp(), await read_run_figures(self._database, since, "queue")

    async def _store(
        self, rule: asyncpg.Record, parameters: kinds.Parameters, check: Check, facts: AlertFacts
    ) -> None:
        check = check._replace(verdicts={storable(key): verdict for key, verdict in check.verdicts.items()})
        reason = explain_unchecked(check)
        if not (reason or check.inapplicable or check.verdicts or rule["queue_pattern"] == kinds.EVERY_QUEUE):
            reason = None if isinstance(parameters, kinds.DoctorFinding | kinds.NewFailure) else _NO_QUEUE
        async with self._database.transaction() as connection:
            memory = await connection.fetchrow(
                _queries["lock"],
                rule["id"],
                rule["updated_at"],
                facts.taken_at,
                fresh_seconds(self._settings),
            )
            if memory is None:
                return
            open_ids = await read_open_incidents(connection, rule["id"])
            plan = plan_transitions(
                check, open_ids, Memory(*memory), _patience(rule, parameters), facts.taken_at.timestamp()
            )
            await resolve_incidents(
                connection,
                {open_ids[key]: Ending(_text(end.reason), end.at) for key, end in plan.resolved.items()},
            )
            if plan.active:
                rows = [
                    (
                        subject,
                        each.queue and storable(each.queue),
                        _text(each.text),
                        each.firing is None,
                        plan.began.get(subject),
                    )
                    for subject, each in plan.active.items()
                ]
                await connection.execute(_queries["open_or_update"], rule["id"], *zip(*rows, strict=True))
                await connection.execute(_queries["announce"], rule["id"])
            outcome = (reason and _text(reason), check.inapplicable, plan.pending, plan.clearing)
            await connection.execute(_queries["note_check"], rule["id"], facts.taken_at, *outcome)


def _patience(rule: asyncpg.Record, parameters: kinds.Parameters) -> Patience:
    if isinstance(parameters, kinds.Lasting):
        return Patience(parameters.minutes * 60, rule["resolve_after_seconds"])
    return Patience(rule["open_after_seconds"], rule["resolve_after_seconds"], rule["open_after_seconds"] / 4)


def _text(text: str) -> str:
    return cut(storable(text), _TEXT_LIMIT)
