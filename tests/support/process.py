"""What every throwaway server, worker and service has in common."""

import os
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

from queuescope.cli.processes import Child, temporary_folder
from tests.support.waiting import block_until

REPOSITORY = Path(__file__).parents[2]


def clean_environment(**more):
    """Without the variables that could point a test at somebody's real broker or database."""
    foreign = ("QUEUESCOPE_", "CELERY_", "RABBITMQ_", "PG")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return kept | {name: str(value) for name, value in more.items()}


class Process:
    """`with` starts it and removes it. Every method blocks: in async code, use `asyncio.to_thread`."""

    stop_signal = signal.SIGTERM
    kill_signal = signal.SIGKILL

    def __init__(self, command=(), **popen_options):
        self.command = list(command)
        self.popen_options = {"env": clean_environment(), **popen_options}
        self.cleanup = ExitStack()
        self.folder = self.cleanup.enter_context(temporary_folder("test"))
        self.log_path = self.folder / "log"
        self.log_path.touch()
        self.child = None

    def is_ready(self):
        return True

    def start(self, wait=True):
        with self.log_path.open("ab") as log:
            self.child = Child(
                self.command, self.kill_signal, stdout=log, stderr=subprocess.STDOUT, **self.popen_options
            )
        if wait:
            self.wait_ready()
        return self

    def wait_ready(self, timeout=120):
        def ready():
            if not self.running:
                raise RuntimeError(f"{type(self).__name__} exited with {self.wait()}:\n{self.log}")
            return self.is_ready()

        block_until(ready, timeout, interval=0.05, message=lambda: self.log)

    @property
    def pid(self):
        return self.child.pid

    @property
    def running(self):
        return self.child is not None and self.child.running

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def send_signal(self, number):
        self.child.process.send_signal(number)

    def wait(self, timeout=30):
        """Returns the exit code."""
        return self.child.process.wait(timeout)

    def stop(self):
        """Stops it politely, and returns the exit code."""
        return self.child.stop(self.stop_signal, 60)

    def kill(self):
        if self.kill_signal == signal.SIGKILL:
            return self.child.kill()
        return self.child.stop(self.kill_signal, 10)

    def restart(self):
        self.stop()
        return self.start()

    def close(self):
        if self.child:
            self.kill()
        self.cleanup.close()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()
