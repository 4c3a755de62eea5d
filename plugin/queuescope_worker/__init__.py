"""Queuescope's plugin for Celery workers. Importing it, as `--include queuescope_worker` does, turns it on."""

from __future__ import annotations

from typing import Any

from celery import signals

from queuescope_worker.step import PluginStep


def _install(sender: Any, **_: Any) -> None:
    sender.app.steps["consumer"].add(PluginStep)


signals.worker_init.connect(_install)
