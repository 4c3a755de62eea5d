"""Waiting for a condition. An AssertionError or OSError from the predicate means "not yet"."""

import asyncio
import inspect
import time

_NOT_YET = (AssertionError, OSError)


async def wait_until(predicate, timeout=20, interval=0.05, message=None):
    """Returns the first truthy value of a sync or async predicate."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            last = predicate()
            if inspect.isawaitable(last):
                last = await last
            if last:
                return last
        except _NOT_YET as error:
            last = error
        _check_deadline(deadline, predicate, timeout, last, message)
        await asyncio.sleep(interval)


def block_until(predicate, timeout=20, interval=0.02, message=None):
    """`wait_until` for code without an event loop."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := predicate():
                return last
        except _NOT_YET as error:
            last = error
        _check_deadline(deadline, predicate, timeout, last, message)
        time.sleep(interval)


def _check_deadline(deadline, predicate, timeout, last, message):
    __tracebackhide__ = True
    if time.monotonic() < deadline:
        return
    try:
        source = inspect.getsource(predicate).strip()
    except (OSError, TypeError):
        source = repr(predicate)
    note = message() if callable(message) else message
    raise TimeoutError(f"Not true after {timeout} s: {source}\nLast result: {last!r}\n{note or ''}")
