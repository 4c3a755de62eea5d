"""Ways in which Redis, or the options that clients use on it, can lose or hide tasks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from queuescope.sampler.doctor.facts import LISTED, Facts
from queuescope.sampler.doctor.wording import some_of
from queuescope.shared.base.wording import counted
from queuescope.shared.brokers.health import eviction_warnings
from queuescope.shared.doctor.findings import Finding, Fix
from queuescope.shared.protocol.transport_options import ADOPTED_OPTIONS
from queuescope.shared.workers.reports import WorkerReport

_HIDDEN = "Tasks with a priority can wait in lists that the other side never reads."
_CONSEQUENCES = {
    "sep": _HIDDEN,
    "priority_steps": _HIDDEN,
    "visibility_timeout": "The shortest one decides when every worker's tasks are delivered again.",
}


def find_eviction_risk(memory: Mapping[str, Any]) -> Iterator[Finding]:
    policy = memory["policy"]
    if not memory["limit_bytes"] or policy in (None, "noeviction"):
        return
    yield Finding(
        kind="eviction_risk",
        severity="critical" if policy.startswith("allkeys") else "warning",
        summary=" ".join(eviction_warnings(dict(memory))),
        evidence=dict(memory),
        fixes=[
            Fix(
                title="Turn eviction off, in redis.conf or at your provider too",
                command="redis-cli CONFIG SET maxmemory-policy noeviction",
                cost="A full Redis refuses writes. If it is also a cache, move the cache to another server.",
            )
        ],
    )


def find_stray_lists(facts: Facts, strays: Mapping[str, Mapping[str, int]]) -> Iterator[Finding]:
    for queue, lists in sorted(strays.items()):
        consumers = [report for report in facts.seen.poll.reports.values() if queue in report.queue_names]
        if not consumers or any(reads_other_lists(facts, report) for report in consumers):
            continue
        options = {option: _option(consumers[0], option) for option in ("sep", "priority_steps")}
        stranded = sum(lists.values())
        yield Finding(
            kind="transport_mismatch",
            severity="critical",
            queue=queue,
            summary=(
                f"{queue} has {counted(stranded, 'message')} in lists that its workers never read: "
                "a producer uses another sep or other priority_steps."
            ),
            evidence={"messages": stranded, "lists": dict(lists), "worker_options": options},
            fixes=[
                _agree("Give the producers the workers' options", options, "A restart of the producers."),
                Fix(
                    title="Run a worker with the producer's present options until those lists are empty",
                    cost="One more worker for a while.",
                    first_aid=True,
                ),
            ],
            will_not_help=["celery purge: it empties only the lists that its own options name."],
        )


def find_differing_options(facts: Facts, own_options: Mapping[str, Any]) -> Iterator[Finding]:
    """Between the workers, and between them and Queuescope's settings."""
    reports = {n: r for n, r in sorted(facts.seen.poll.reports.items()) if r.transport_options is not None}
    for option, consequence in _CONSEQUENCES.items():
        values = {name: _option(report, option) for name, report in reports.items()}
        if not values:
            return
        usual = max(values.values(), key=list(values.values()).count)
        odd = {name: value for name, value in values.items() if value != usual}
        if odd:
            summary = f"{option} differs between workers: {usual!r}, but not on {some_of(odd)}. {consequence}"
            longest = option == "visibility_timeout" and all(
                isinstance(v, int | float) for v in values.values()
            )
            agreed = {option: max(values.values()) if longest else usual}
            fix = _agree("Give all workers and producers the same value", agreed, "A restart of each.")
        elif own_options.get(option) not in (None, usual):
            odd = {"Queuescope": own_options[option]}
            summary = (
                f"Queuescope is set to {option} {own_options[option]!r} and the workers to {usual!r}, "
                "so its figures may be wrong."
            )
            title = f"Remove {option} from Queuescope's broker_transport_options; it then follows the workers"
            fix = Fix(title=title, cost="A restart of Queuescope.")
        else:
            continue
        yield Finding(
            kind="transport_mismatch",
            severity="warning",
            summary=summary,
            evidence={"option": option, "usual": usual, "others": dict(list(odd.items())[:LISTED])},
            fixes=[fix],
            key=f"transport_mismatch:option:{option}",
        )


def find_other_prefix(own_prefix: str, other_prefixes: Sequence[str]) -> Iterator[Finding]:
    """For when nothing at all has been seen under our own prefix."""
    if other_prefixes:
        yield Finding(
            kind="transport_mismatch",
            severity="warning",
            summary=(
                f"Queuescope sees no worker or queue under the key prefix {own_prefix!r}, "
                f"but workers have used {some_of(map(repr, other_prefixes))}."
            ),
            evidence={"option": "global_keyprefix", "own": own_prefix, "others": other_prefixes[:LISTED]},
            fixes=[
                _agree(
                    "Give Queuescope the workers' prefix",
                    {"global_keyprefix": other_prefixes[0]},
                    "A restart of Queuescope. Another prefix counts as another broker, so while it is stopped, "
                    "run `queuescope moved` with the new setting to keep its users and history.",
                )
            ],
            key="transport_mismatch:option:global_keyprefix",
        )


def reads_other_lists(facts: Facts, report: WorkerReport) -> bool:
    """Whether some worker disagrees with this one about a queue's lists."""
    return facts.traits.has_priority_lists and any(
        _option(other, option) != _option(report, option)
        for other in facts.seen.poll.reports.values()
        if other.transport_options is not None
        for option in ("sep", "priority_steps")
    )


def _option(report: WorkerReport, option: str) -> Any:
    value = (report.transport_options or {}).get(option)
    return ADOPTED_OPTIONS[option] if value is None else value


def _agree(title: str, options: Mapping[str, Any], cost: str) -> Fix:
    return Fix(title=title, setting=f"broker_transport_options = {dict(options)!r}", cost=cost)
