"""Messages taken from Redis whose worker has died, or that will be delivered twice."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from queuescope.sampler.doctor.facts import LISTED, Facts, commonest
from queuescope.sampler.doctor.wording import some_of
from queuescope.shared.base.wording import counted, duration
from queuescope.shared.brokers.ports.unacked import Unacked
from queuescope.shared.doctor.findings import Finding, Fix
from queuescope.shared.held.state import UnackedState, Verdict, redelivery_at
from queuescope.shared.protocol.messages import LATEST_EPOCH_SECONDS, TaskHeader, moment

_DAY_SECONDS = 86_400


def find_orphans(
    facts: Facts, judged: Iterable[tuple[Unacked, Verdict]], timeout_seconds: float
) -> Iterator[Finding]:
    orphans: dict[tuple[str | None, str | None], list[tuple[Unacked, TaskHeader]]] = defaultdict(list)
    for entry, verdict in judged:
        if verdict.state == UnackedState.ORPHANED and entry.header:
            orphans[_queue(facts, entry.header), verdict.worker].append((entry, entry.header))
    for (queue, worker), entries in orphans.items():
        names = commonest(header.task_name for _, header in entries)
        redelivery = min(redelivery_at(entry, timeout_seconds) for entry, _ in entries)
        yield Finding(
            kind="orphaned_messages",
            severity="critical",
            queue=queue,
            worker=worker,
            summary=(
                f"{worker} died holding {counted(len(entries), 'message')} ({some_of(names)}). Redis delivers "
                f"nothing again before the visibility timeout of {duration(timeout_seconds)} is over."
            ),
            evidence={
                "orphaned": len(entries),
                "tasks": [
                    {"tag": entry.tag, "task_id": header.task_id, "task_name": header.task_name}
                    for entry, header in entries[:LISTED]
                ],
                "redelivery_at": moment(min(redelivery, LATEST_EPOCH_SECONDS)),
            },
            fixes=[
                Fix(
                    title="Restore them, in the dashboard or with POST /api/queues/unacked/restore",
                    cost="A task that had started runs again from its beginning.",
                    first_aid=True,
                    action="restore_orphans",
                ),
                Fix(
                    title="Stop workers with SIGTERM, and allow them longer than their longest task",
                    cost="Slower deploys. It does not prevent a kill for lack of memory.",
                ),
            ],
            will_not_help=["Starting another worker: these messages are in no queue."],
        )


def find_distant_etas(facts: Facts, beyond: Iterable[Unacked], timeout_seconds: float) -> Iterator[Finding]:
    distant: dict[str | None, list[tuple[Unacked, TaskHeader]]] = defaultdict(list)
    for entry in beyond:
        if entry.header:
            distant[_queue(facts, entry.header)].append((entry, entry.header))
    for queue, entries in distant.items():
        names = commonest(header.task_name for _, header in entries)
        delay_seconds = max((header.eta or 0) - entry.taken_at for entry, header in entries)
        fixes = [
            Fix(
                title="Raise the timeout on every worker, and every app that calls inspect, on this Redis",
                setting=(
                    "broker_transport_options = "
                    f"{{'visibility_timeout': {3600 * math.ceil(1.5 * delay_seconds / 3600)}}}"
                ),
                cost="A restart. A killed worker's messages then wait that long, unless you restore them.",
            ),
            Fix(
                title="Keep distant work in your database, and send it when it is due",
                cost="A table, and a periodic task that reads it.",
            ),
        ]
        yield Finding(
            kind="eta_beyond_visibility_timeout",
            severity="critical",
            queue=queue,
            summary=(
                f"{counted(len(entries), 'task')} ({some_of(names)}) will be delivered again and may run twice: "
                f"the delay is up to {duration(delay_seconds)}, "
                f"past the visibility timeout of {duration(timeout_seconds)}."
            ),
            evidence={
                "delayed": len(entries),
                "visibility_timeout_seconds": timeout_seconds,
                "longest_delay_seconds": round(delay_seconds),
                "tasks": [
                    {"task_id": header.task_id, "task_name": header.task_name, "eta": moment(header.eta)}
                    for _, header in entries[:LISTED]
                ],
            },
            fixes=fixes if delay_seconds < _DAY_SECONDS else fixes[::-1],
            will_not_help=["Raising it on some workers only: the shortest timeout rules them all."],
        )


def _queue(facts: Facts, header: TaskHeader) -> str | None:
    return facts.seen.routes.queue_for(header.exchange, header.routing_key)
