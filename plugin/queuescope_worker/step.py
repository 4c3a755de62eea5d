"""Joins the worker's life cycle. This is all that runs on a Celery whose inner workings are unknown."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import celery
from celery import bootsteps

from queuescope_worker.features import FEATURES, PROTOCOL, Features, Unavailable, __version__

if TYPE_CHECKING:
    from queuescope_worker.plugin import Plugin

_OLDEST, _NEWEST = (5, 3), (5, 7)


class PluginStep(bootsteps.StartStopStep):  # type: ignore[misc]
    label = "Queuescope"
    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Any, **options: Any) -> None:
        super().__init__(consumer, **options)
        self._features = Features()
        self._plugin: Plugin | None = None
        with self._features.guard(*FEATURES):
            if not _OLDEST <= tuple(celery.version_info[:2]) <= _NEWEST:
                raise Unavailable(
                    f"queuescope-worker {__version__} does not know Celery {celery.__version__}. Upgrade it."
                )
            from queuescope_worker import plugin

            self._plugin = plugin.Plugin(consumer, self._features)

    def start(self, consumer: Any) -> None:
        """Runs on each connection to the broker, just before the worker takes tasks."""
        if self._plugin:
            with self._features.guard(*FEATURES):
                self._plugin.on_connected()

    def info(self, consumer: Any) -> dict[str, Any]:
        """Part of the answer to `stats`, so that workers without the plugin are never sent its commands."""
        about = {"version": __version__, "protocol": PROTOCOL, "off": dict(self._features.off)}
        if self._plugin:
            with self._features.guard(*FEATURES):
                about |= self._plugin.describe()
        return {"queuescope": about}
