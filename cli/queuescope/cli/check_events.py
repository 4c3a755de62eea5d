"""What `queuescope check` says of the workers' events."""

import asyncio
from collections.abc import AsyncIterator, Collection

from queuescope.cli.check_results import Result, listed
from queuescope.shared.brokers.base import Broker
from queuescope.shared.brokers.ports.capability import require
from queuescope.shared.brokers.ports.control import Command, Control
from queuescope.shared.workers.polls import ask_configs, poll_workers

_PATIENCE_SECONDS = 10
_QUIET_SECONDS = 1


async def check_events(broker: Broker, names: Collection[str]) -> AsyncIterator[Result]:
    configs = await ask_configs(broker, names)
    unset = {name for name, config in configs.items() if not config.sends_task_events}
    quiet = await _find_quiet(broker, unset)
    mute, silent = await _try_events(require(broker.control), quiet)
    untried = set(names) - configs.keys() | unset - quiet
    if mute:
        yield Result(
            "warn",
            "events",
            f"{listed(mute)}: task events are off, so no runs are recorded. "
            "Set worker_send_task_events = True, or start the worker with -E.",
        )
    if silent:
        yield Result(
            "warn",
            "events",
            f"{listed(silent)}: no answer came to `enable_events`, which may still turn task events on. "
            "If they should be off, run `celery control disable_events --destination NAME`.",
        )
    if untried:
        yield Result(
            "note",
            "events",
            f"{listed(untried)}: too busy to be asked whether -E is set. "
            "Once Queuescope runs, `queuescope doctor` names any worker that sends no task events.",
        )
    if not all(config.sends_sent_events for config in configs.values()):
        yield Result(
            "warn",
            "events",
            "Sent events are off, so runs have no wait. "
            "Set task_send_sent_event = True wherever tasks are sent.",
        )
    elif not (mute or silent or untried):
        yield Result("ok", "events", "Workers send task events, and sent events are on.")


async def _find_quiet(broker: Broker, names: set[str]) -> set[str]:
    """Those that are starting no tasks. A busy one would report halves of runs while its events were on."""
    if not names:
        return set()
    before = (await poll_workers(broker, destination=names)).reports
    await asyncio.sleep(_QUIET_SECONDS)
    after = (await poll_workers(broker, destination=names)).reports
    return {
        name
        for name in before.keys() & after.keys()
        if after[name].pid and after[name].tasks_started == before[name].tasks_started
    }


async def _try_events(control: Control, names: set[str]) -> tuple[set[str], set[str]]:
    """Who had task events off, and who did not answer. Only the answer to `enable_events` shows `-E`."""
    replies = (await control.ask(Command("enable_events", {}, names), _PATIENCE_SECONDS)).by_worker
    were_off = {name for name, reply in replies.items() if reply == {"ok": "task events enabled"}}
    await control.tell(Command("disable_events", {}, were_off))
    return were_off, names - replies.keys()
