"""`celery beat`, sending each task to its queue every second."""

import json
import os
import sys

from tests.support.process import REPOSITORY, Process, clean_environment


class Beat(Process):
    def __init__(self, broker_url, queues_by_task, **config):
        super().__init__(cwd=REPOSITORY)
        config["beat_schedule"] = {
            name: {"task": name, "schedule": 1, "options": {"queue": queue}}
            for name, queue in queues_by_task.items()
        }
        config = {"broker_url": broker_url, "task_send_sent_event": True} | config
        self.popen_options["env"] = clean_environment(TEST_CELERY_CONFIG=json.dumps(config))
        self.command = [
            os.environ.get("TEST_CELERY_PYTHON", sys.executable),
            *("-m", "celery", "-A", "tests.support.tasks", "beat", "--schedule", str(self.folder / "state")),
        ]
