"""What the plugin can do in this worker, and why it cannot do the rest."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager

__version__ = "0.1.0"

# Raised only for a change that an older Queuescope would misread.
PROTOCOL = 1

FEATURES = ("messages", "notes", "progress", "held", "stand_in", "paused_start", "give_back", "run_now")

log = logging.getLogger("queuescope_worker")


class Unavailable(Exception):
    """Its text is a sentence for the operator."""


class Features:
    def __init__(self) -> None:
        self.off: dict[str, str] = {}

    def __contains__(self, name: str) -> bool:
        return name not in self.off

    def turn_off(self, reason: str, *names: str) -> None:
        for name in names:
            self.off.setdefault(name, reason)

    def fail(self, error: Exception, *names: str) -> None:
        if any(name in self for name in names):
            log.warning("Queuescope's plugin turned off: %s", ", ".join(names), exc_info=error)
        # An error's text might quote a task's arguments.
        self.turn_off(f"The plugin met a {type(error).__name__}. See the worker's log.", *names)

    @contextmanager
    def guard(self, *names: str) -> Iterator[None]:
        """An error turns the named features off, and never reaches Celery."""
        try:
            yield
        except Unavailable as reason:
            self.turn_off(str(reason), *names)
        except Exception as error:
            self.fail(error, *names)
