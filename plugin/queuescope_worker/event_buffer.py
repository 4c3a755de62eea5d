"""Keeps a threads pool from dropping Celery's own events. A run whose failure is dropped cannot be retried."""

from __future__ import annotations

from typing import Any

import celery

from queuescope_worker.pools import pool_kind

_MENDED_IN = (5, 7)


def mend_event_buffer(consumer: Any) -> None:
    """Celery publishes its buffer and then empties it, along with what other threads have added meanwhile."""
    dispatcher = consumer.event_dispatcher
    if not dispatcher or pool_kind(consumer.pool) != "thread" or celery.version_info[:2] >= _MENDED_IN:
        return
    flush, publish, buffers = dispatcher.flush, dispatcher._publish, dispatcher._group_buffer

    def flush_keeping_new(errors: bool = True, groups: bool = True) -> None:
        flush(errors=errors, groups=False)
        if not groups:
            return
        with dispatcher.mutex:
            for group, events in list(buffers.items()):
                if batch := events[:]:
                    publish(batch, dispatcher.producer, f"{group}.multi")
                    del events[: len(batch)]

    dispatcher.flush = flush_keeping_new
