"""Puts the parts together, each behind its own guard."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from celery import signals
from celery.worker.control import Panel

from queuescope_worker.arrivals import Arrivals
from queuescope_worker.courier import Courier
from queuescope_worker.event_buffer import mend_event_buffer
from queuescope_worker.features import Features, Unavailable, log
from queuescope_worker.give_back import GiveBack
from queuescope_worker.holdings import Holdings, is_stopping
from queuescope_worker.links import is_known_broker
from queuescope_worker.outbox import Outbox
from queuescope_worker.outcomes import Outcomes, sends_task_events
from queuescope_worker.paused_start import leave_paused_queues
from queuescope_worker.progress import Progress
from queuescope_worker.run_now import RunNow

_COMMANDED = ("held", "stand_in", "paused_start", "give_back", "run_now")


class Plugin:
    def __init__(self, consumer: Any, features: Features) -> None:
        self._consumer = consumer
        self._features = features
        self._give_back: GiveBack | None = None
        self._has_started = False
        conf = consumer.app.conf
        if not is_known_broker(consumer):
            raise Unavailable("The plugin works only on Redis and RabbitMQ.")
        if not conf.worker_enable_remote_control:
            features.turn_off("The worker has remote control turned off.", *_COMMANDED)
        if not conf.get("queuescope_send_messages", True):
            features.turn_off("The worker has queuescope_send_messages turned off.", "messages")

        self._outbox = Outbox(consumer.hostname)
        self._arrivals = Arrivals(consumer, features)
        outcomes = Outcomes(consumer, features, self._outbox)
        chores = [outcomes.send_long_runs]
        with features.guard("progress"):
            chores.append(Progress(consumer, features, self._outbox).collect)
        with features.guard("held", "stand_in"):
            self._holdings = Holdings(consumer, features)
            self._offer("held", self._holdings.report)
        with features.guard("run_now"):
            self._offer("run_now", RunNow(consumer).start)
        with features.guard("give_back"):
            self._give_back = GiveBack(consumer, self._outbox)
            self._offer("give_back", self._give_back.begin)
        # The answer to a starting worker also reaches its ordinary mailbox, if it comes late.
        Panel.register(name="queuescope_paused", visible=False)(lambda state, **_: None)
        self._courier = Courier(consumer, features, self._outbox, chores)

    def on_connected(self) -> None:
        self._arrivals.on_connected()
        with self._features.guard("notes"):
            mend_event_buffer(self._consumer)
        if self._give_back:
            with self._features.guard("give_back"):
                self._give_back.on_connected()
        if self._has_started:
            return
        self._has_started = True
        if "paused_start" in self._features:
            with self._features.guard("paused_start"):
                leave_paused_queues(self._consumer)
        self._courier.start()
        signals.worker_shutdown.connect(self._courier.finish)

    def describe(self) -> dict[str, Any]:
        holds_tasks = True
        if "held" in self._features:
            with self._features.guard("held"):
                holds_tasks = self._holdings.holds_tasks()
        off = dict(self._features.off)
        silence = self._courier.trouble
        if not sends_task_events(self._consumer):
            silence = "The worker sends no task events. Start it with --task-events."
        if silence:
            off = dict.fromkeys(("messages", "notes", "progress"), silence) | off
        return {
            "off": off,
            "holds_tasks": holds_tasks,
            "stopping": is_stopping(),
            "holding_back": bool(self._give_back and self._give_back.is_holding),
            "dropped": self._outbox.dropped,
        }

    def _offer(self, feature: str, action: Callable[..., dict[str, Any]]) -> None:
        def command(state: Any, **arguments: Any) -> dict[str, Any]:
            # Celery resets its mailbox when a command raises, which drops other callers' commands.
            try:
                if feature not in self._features:
                    raise Unavailable(self._features.off[feature])
                return action(**arguments)
            except Unavailable as reason:
                return {"error": str(reason)}
            except Exception as error:
                log.warning("queuescope_%s failed", feature, exc_info=True)
                return {"error": f"The plugin met a {type(error).__name__}. See the worker's log."}

        Panel.register(name=f"queuescope_{feature}", visible=False)(command)
