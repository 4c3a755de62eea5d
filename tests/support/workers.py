"""Real Celery workers for `tests.support.tasks`, and apps that send to them."""

import json
import os
import sys
import uuid

from celery import Celery

import tests.support.tasks  # noqa: F401  (registers the tasks with every app)
from tests.support.process import REPOSITORY, Process, clean_environment

_DEFAULTS = {
    "task_send_sent_event": True,
    "worker_send_task_events": True,
    "broker_connection_retry_on_startup": True,
}


def make_producer(broker_url, **config):
    """Send with `app.send_task("tasks.add", (1, 2))` or `app.signature(…)`."""
    app = Celery("producer", set_as_current=False)
    app.conf.update(_DEFAULTS | {"broker_url": broker_url} | config)
    return app


class Worker(Process):
    """`hostname` is the name that Celery reports. `kill` takes the pool's children too."""

    def __init__(
        self,
        broker_url,
        name=None,
        queues=(),
        concurrency=1,
        pool="prefork",
        config=None,
        args=(),
        mingle=False,
        plugin=False,
    ):
        super().__init__(cwd=REPOSITORY)
        name = name or f"worker-{uuid.uuid4().hex[:6]}"
        self.hostname = name if "@" in name else f"{name}@test"
        self._ready_file = self.folder / "ready"
        self._executions_file = self.folder / "executions"
        self._executions_file.touch()
        self.popen_options["env"] = clean_environment(
            TEST_CELERY_CONFIG=json.dumps(_DEFAULTS | {"broker_url": broker_url} | (config or {})),
            TEST_WORKER_READY_FILE=self._ready_file,
            TEST_WORKER_EXECUTIONS_FILE=self._executions_file,
            C_FORCE_ROOT=1,
            # From the checkout, so that a worker on any Python finds it.
            **({"PYTHONPATH": REPOSITORY / "plugin"} if plugin else {}),
        )
        self.command = [
            os.environ.get("TEST_CELERY_PYTHON", sys.executable),
            *("-m", "celery", "-A", "tests.support.tasks", "worker", "--loglevel=INFO", "--without-gossip"),
            *("--hostname", self.hostname, "--concurrency", str(concurrency), "--pool", pool),
            *(["--queues", queues if isinstance(queues, str) else ",".join(queues)] if queues else []),
            # Mingling adds a second to each start.
            *([] if mingle else ["--without-mingle"]),
            *(["--include", "queuescope_worker"] if plugin else []),
            *args,
        ]

    def start(self, wait=True):
        self._ready_file.unlink(missing_ok=True)
        return super().start(wait)

    def is_ready(self):
        return self._ready_file.exists()

    @property
    def executions(self):
        """The id of every task that this worker began, in order, with repeats."""
        return self._executions_file.read_text().split()
