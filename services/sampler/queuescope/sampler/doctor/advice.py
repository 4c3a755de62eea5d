"""Fixes for prefetching that fit a worker's version, broker, pool and present settings."""

import shlex
from collections.abc import Collection

from queuescope.sampler.doctor.wording import celery
from queuescope.shared.base.wording import counted
from queuescope.shared.doctor.findings import Fix
from queuescope.shared.protocol.traits import Traits
from queuescope.shared.workers.plugin import why_unable
from queuescope.shared.workers.prefetch import DEFAULT_MULTIPLIER, Prefetch, is_celery_5_6_or_later
from queuescope.shared.workers.reports import WorkerReport

FAIR_WILL_NOT_HELP = "-O fair has been the default since Celery 4.0, and acts only inside one worker."


def concurrency_will_not_help(pool: str | None) -> str:
    memory = ", and each slot costs a process's memory" if pool == "prefork" else ""
    return f"More concurrency widens the window that does the hoarding{memory}."


def split_queues(queue: str, long_tasks: Collection[str]) -> Fix:
    long_queue = f"{queue}.long"
    routes = "".join(f"    {name!r}: {{'queue': {long_queue!r}}},\n" for name in long_tasks)
    workers = ((long_queue, 1), (queue, DEFAULT_MULTIPLIER))
    return Fix(
        title="Give the long tasks their own queue and workers",
        setting=f"task_routes = {{\n{routes}}}",
        command="\n".join(celery("worker", "-Q", name, "--prefetch-multiplier", n) for name, n in workers),
        cost="A second deployment of workers. Producers need the routes too.",
    )


def prefetch_less(
    prefetch: Prefetch, *, runs_late_ack: bool, traits: Traits, version: str | None
) -> list[Fix]:
    """Leaves out what is in force already. `runs_late_ack` is about the tasks that fill the slots."""
    if prefetch.disabled:
        return []
    fixes = []
    if traits.can_disable_prefetch and is_celery_5_6_or_later(version):
        fixes.append(
            Fix(
                title="Fetch a task only when a slot is free",
                setting="worker_disable_prefetch = True",
                cost="A restart, and more round trips for short tasks. Needs Celery 5.6 or later, and Redis.",
            )
        )
    setting, command = [], None
    if prefetch.multiplier != 1:
        # The command line wins over the configuration.
        if prefetch.set_on_command_line:
            command = celery("worker", "--prefetch-multiplier", 1)
        else:
            setting = ["worker_prefetch_multiplier = 1"]
        remains = "" if runs_late_ack else " One task can still wait behind each slot."
        fixes.append(
            Fix(
                title="Prefetch one task for each slot",
                setting="\n".join(setting) or None,
                command=command,
                cost=f"A restart, and more round trips for short tasks.{remains}",
            )
        )
    if not runs_late_ack:
        fixes.append(
            Fix(
                title="Acknowledge late with a multiplier of 1, so that nothing waits behind a slot",
                setting="\n".join([*setting, "task_acks_late = True"]),
                command=command,
                cost="A restart. Tasks must be idempotent: one that is interrupted runs again.",
            )
        )
    return fixes


def give_back(name: str, report: WorkerReport) -> list[Fix]:
    """Nothing where its pool cannot. Without the plugin, the fix is to install it."""
    if report.pool not in ("prefork", "thread", "gevent"):
        return []
    if report.plugin is None:
        return [
            Fix(
                title="Add the worker plugin, so that held tasks can be taken back",
                command=celery("worker", "--include", "queuescope_worker"),
                cost="Installing queuescope-worker, and a restart.",
            )
        ]
    if why_unable(name, report, "give_back"):
        return []
    return [
        Fix(
            title="Have the worker give back the tasks that it holds",
            command=shlex.join(["queuescope", "give-back", name]),
            cost="It can hoard again once it has a free slot. The setting auto_give_back repeats this for you.",
            first_aid=True,
            action="give_back",
        )
    ]


def grow_pool(name: str, report: WorkerReport, held: int) -> list[Fix]:
    """Thread and solo pools cannot grow, and an autoscaling worker refuses to."""
    if report.pool not in ("prefork", "gevent", "eventlet") or report.autoscale_max:
        return []
    slots = min(held, report.concurrency or 1)
    memory = " Each slot costs a process's memory." if report.pool == "prefork" else ""
    return [
        Fix(
            title=f"Add {counted(slots, 'slot')} for the tasks that it holds already",
            command=celery("control", "pool_grow", slots, "--destination", name),
            cost=f"It widens the prefetch window too, so shrink the pool afterwards.{memory}",
            first_aid=True,
            action="grow_pool",
            slots=slots,
        )
    ]
