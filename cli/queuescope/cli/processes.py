"""Child processes and folders that do not outlive this process, even when it gets SIGKILL."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

STOP_SECONDS = 20
POLL_SECONDS = 0.05
# Not TMPDIR: a Unix socket's path must fit in about 100 bytes, and another account may need to reach it.
_TEMPORARY = Path("/tmp")


class _Tether:
    """A shell that runs `script` if this process dies, which the end of its pipe tells it."""

    def __init__(self, script: str, *arguments: str) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", f"read _ || {{ {script}; }}", "queuescope-tether", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def release(self) -> None:
        if self._shell.returncode is None:
            self._shell.communicate(b"\n")


class Child:
    """Has its own process group, so that Ctrl-C reaches only us and we choose the order of stopping."""

    def __init__(
        self, command: Sequence[str | Path], orphan_signal: signal.Signals = signal.SIGKILL, **options: Any
    ) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)
        self._tether = _Tether('kill -s "$1" -- "-$2"', orphan_signal.name.removeprefix("SIG"), str(self.pid))
        self._reaped = False

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def stop(self, number: signal.Signals = signal.SIGTERM, timeout_seconds: float = STOP_SECONDS) -> int:
        self.process.send_signal(number)
        return self.finish(timeout_seconds)

    def finish(self, timeout_seconds: float = STOP_SECONDS) -> int:
        """Waits for the exit code, and kills whatever is left after that time."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout_seconds)
        return self.kill()

    def kill(self) -> int:
        if not self._reaped:
            self._reaped = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self._tether.release()
        return self.process.wait()


@contextmanager
def temporary_folder(purpose: str) -> Iterator[Path]:
    folder = tempfile.mkdtemp(prefix=f"queuescope-{purpose}-", dir=_TEMPORARY)
    # The pause lets orphaned servers stop writing there.
    tether = _Tether('sleep 5; rm -rf -- "$1"', folder)
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        tether.release()


def temporary_folders(purpose: str) -> Iterator[Path]:
    """Those of every process and every user."""
    return _TEMPORARY.glob(f"queuescope-{purpose}-*")


def exit_on_signals() -> None:
    """Turns Ctrl-C, SIGTERM and a closed terminal into one SystemExit, so that cleanup runs undisturbed."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)

    def leave(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        raise SystemExit(0)

    for number in numbers:
        signal.signal(number, leave)
