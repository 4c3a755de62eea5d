"""The Celery app of the test workers. Imports only Celery, so that any Python with any Celery can run it."""

import json
import os
import signal
import time
from pathlib import Path

from celery import Celery, shared_task, signals
from celery.exceptions import Ignore, Reject

app = Celery("tasks", set_as_current=False)
app.conf.update(json.loads(os.environ.get("TEST_CELERY_CONFIG", "{}")))


@signals.worker_ready.connect
def _announce_ready(sender, **_):
    # On Redis the worker subscribes to remote control only in its loop's first turn.
    sender.timer.call_after(0.05, Path(os.environ["TEST_WORKER_READY_FILE"]).touch)


@signals.task_prerun.connect
def _record_execution(task_id, **_):
    if path := os.environ.get("TEST_WORKER_EXECUTIONS_FILE"):
        with Path(path).open("a") as executions:
            executions.write(f"{task_id}\n")


def _task(function):
    """Registers `tasks.<name>`, and the variants `tasks.<name>_late` and `tasks.<name>_limited`."""
    variants = {"_late": {"acks_late": True}, "_limited": {"rate_limit": "1/m"}, "": {}}
    for suffix, options in variants.items():
        task = shared_task(name=f"tasks.{function.__name__}{suffix}", bind=True, **options)(function)
    return task


def _first_time(marker):
    """Without a marker file, every time is the first."""
    try:
        if marker:
            Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


@_task
def succeed(self, result=None, *args, **kwargs):
    return result


@_task
def add(self, x, y):
    return x + y


@_task
def fail(self, message="boom", repeat=1):
    raise ValueError(message * repeat)


@_task
def sleep(self, seconds):
    time.sleep(seconds)


@_task
def block(self, gate):
    while not Path(gate).exists():
        time.sleep(0.05)


@_task
def record(self, path, label=None):
    with Path(path).open("a") as lines:
        lines.write(f"{self.request.id if label is None else label}\n")


@_task
def retry(self, times=1, countdown=0):
    if self.request.retries < times:
        raise self.retry(exc=ValueError("try again"), countdown=countdown, max_retries=times)
    return self.request.retries


@_task
def reject(self, requeue=False, marker=None):
    if _first_time(marker):
        raise Reject("rejected", requeue=requeue)


@_task
def ignore(self):
    raise Ignore


@_task
def replace(self, result=None):
    return self.replace(self.app.signature("tasks.succeed", (result,)))


@_task
def kill_child(self, marker=None):
    if _first_time(marker):
        os.kill(os.getpid(), signal.SIGKILL)


@_task
def progress(self, meta, gate=None):
    self.update_state(state="PROGRESS", meta=meta)
    while gate and not Path(gate).exists():
        time.sleep(0.05)


@_task
def charge(self, vendor, *args, **kwargs):
    """Fails until the folder `vendor` holds a file named `up`. Each attempt writes down what it was given."""
    with (Path(vendor) / self.request.id).open("a") as attempts:
        attempts.write(f"{(args, kwargs)!r}\n")
    if not (Path(vendor) / "up").exists():
        raise ConnectionError("the vendor is down")
    return 1
