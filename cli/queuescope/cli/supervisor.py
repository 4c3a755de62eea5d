"""Keeps the three services running as child processes."""

import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import structlog

from queuescope.cli.child import REFUSED_EXIT_CODE, SETTINGS_VARIABLE
from queuescope.cli.processes import POLL_SECONDS, Child
from queuescope.shared.base.errors import InvalidInput, Unavailable
from queuescope.shared.base.service import DEFAULT_PORTS
from queuescope.shared.base.settings import Settings

_WATCH_SECONDS = 0.5
# Something that keeps crashing is started no more often than this.
_RESTART_SECONDS = 5

_log = structlog.get_logger()


class Restartable(Protocol):
    name: str

    @property
    def running(self) -> bool: ...

    def start(self) -> None: ...


class ServiceProcess:
    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self._settings = settings if name == "api" else settings.model_copy(update={"port": None})
        self._output = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.child = self._spawn()

    @property
    def running(self) -> bool:
        """Raises if the service refused its settings, which no restart would cure."""
        if self.child.process.poll() == REFUSED_EXIT_CODE:
            self._output.seek(0)
            raise InvalidInput(self._output.read().strip())
        return self.child.running

    def start(self) -> None:
        self.child.kill()
        self.child = self._spawn()

    def _spawn(self) -> Child:
        return Child(
            [sys.executable, "-P", "-m", "queuescope.cli.child", self.name],
            orphan_signal=signal.SIGTERM,
            env=os.environ | {SETTINGS_VARIABLE: self._settings.model_dump_json()},
            stdout=self._output,
        )


@contextmanager
def running_services(settings: Settings) -> Iterator[list[ServiceProcess]]:
    """Yields once the API listens."""
    services: list[ServiceProcess] = []
    try:
        services.extend(ServiceProcess(name, settings) for name in DEFAULT_PORTS)
        while not _listens(settings):
            for service in services:
                if not service.running:
                    raise Unavailable(
                        f"The {service.name} service stopped while starting; see its log above."
                    )
            time.sleep(POLL_SECONDS)
        yield services
    finally:
        for service in services:
            service.child.process.terminate()
        for service in services:
            service.child.finish()


def _listens(settings: Settings) -> bool:
    try:
        socket.create_connection((settings.host, settings.port), timeout=1).close()
    except OSError:
        return False
    return True


def keep_running(parts: Sequence[Restartable]) -> None:
    next_restart = dict.fromkeys(parts, 0.0)
    while True:
        for part in parts:
            if not part.running and time.monotonic() >= next_restart[part]:
                _log.error("restarting", part=part.name)
                next_restart[part] = time.monotonic() + _RESTART_SECONDS
                try:
                    part.start()
                except (Unavailable, OSError) as error:
                    _log.error("restart_failed", part=part.name, error=str(error))
        time.sleep(_WATCH_SECONDS)
