"""The PostgreSQL that lives in the data directory. It listens only on a Unix socket in a private folder."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import click

from queuescope.cli.postgres_programs import OLDEST_MAJOR_VERSION, hand_to_server, installed_servers
from queuescope.cli.processes import POLL_SECONDS, Child, temporary_folder
from queuescope.shared.base.errors import Conflict, DatabaseUnavailable, InvalidInput

_SOCKET_FOLDER_PURPOSE = "postgres"
_STOP_SECONDS = 120
_INITDB_OPTIONS = (
    "--username=queuescope",
    "--auth-local=trust",
    "--auth-host=reject",
    "--encoding=UTF8",
    "--locale=C",
    f"--lc-ctype={'en_US' if sys.platform == 'darwin' else 'C'}.UTF-8",
)
_SERVER_OPTIONS = (
    "--listen_addresses=",
    "--port=5432",
    "--fsync=on",
    "--shared_buffers=256MB",
    "--max_wal_size=4GB",
    "--log_checkpoints=off",
    # The longer forms quote rows, which hold tasks' arguments.
    "--log_error_verbosity=terse",
)


class _PidFile(NamedTuple):
    pid: int
    socket_folder: str
    ready: bool


class PrivatePostgres:
    name = "postgres"

    def __init__(self, data_dir: Path, socket_folder: Path) -> None:
        self.url = _url(str(socket_folder))
        self._cluster = cluster_folder(data_dir)
        self._log_path = data_dir / "postgres.log"
        self._socket_folder = socket_folder
        self._programs = _find_programs(data_dir)
        self._child: Child | None = None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.running

    def start(self) -> None:
        """Returns once it takes connections, which after a crash is when recovery ends."""
        self.stop()
        if not self._cluster.exists():
            self._create_cluster()
        options = [*_SERVER_OPTIONS, f"--unix_socket_directories={self._socket_folder}"]
        self._child = self._spawn("postgres", self._cluster, *options)
        while _read_pid_file(self._cluster) != (self._child.pid, str(self._socket_folder), True):
            if not self._child.running:
                raise self._failure("did not start")
            time.sleep(POLL_SECONDS)

    def stop(self) -> None:
        if self._child:
            self._child.stop(signal.SIGINT, _STOP_SECONDS)

    def _create_cluster(self) -> None:
        # Made aside, so that an interrupted first start leaves no half of a cluster.
        draft = self._cluster.with_suffix(".new")
        draft.mkdir(0o700, exist_ok=True)
        with _opened(draft) as descriptor:
            _wait_for_leftovers(draft, descriptor)
        shutil.rmtree(draft)
        draft.mkdir(0o700)
        self._child = self._spawn("initdb", draft, *_INITDB_OPTIONS)
        if self._child.process.wait():
            raise self._failure("could not be created")
        self._child.kill()
        draft.rename(self._cluster)

    def _spawn(self, program: str, cluster: Path, *options: str) -> Child:
        account = hand_to_server(cluster, self._socket_folder)
        with _opened(cluster) as descriptor, self._log_path.open("wb") as log:
            _wait_for_leftovers(cluster, descriptor)
            # The other account may not pass through root's home. An open descriptor leads past it.
            by_descriptor = account and sys.platform == "linux"
            return Child(
                [
                    self._programs / program,
                    "-D",
                    f"/proc/self/fd/{descriptor}" if by_descriptor else cluster,
                    *options,
                ],
                orphan_signal=signal.SIGINT,
                pass_fds=[descriptor],
                cwd="/",
                env={"PATH": os.defpath, "LC_ALL": "C"},
                stdout=log,
                stderr=subprocess.STDOUT,
                **account,
            )

    def _failure(self, what: str) -> DatabaseUnavailable:
        ending = "\n".join(self._log_path.read_text(errors="replace").strip().splitlines()[-5:])
        return DatabaseUnavailable(f"The private PostgreSQL in {self._cluster} {what}:\n{ending}")


def cluster_folder(data_dir: Path) -> Path:
    return data_dir / "postgres"


@contextmanager
def private_postgres(data_dir: Path) -> Iterator[PrivatePostgres]:
    data_dir = data_dir.absolute()
    with ExitStack() as cleanup:
        try:
            data_dir.mkdir(0o700, parents=True, exist_ok=True)
            if not _try_lock(cleanup.enter_context(_opened(data_dir))):
                raise Conflict(
                    f"Another Queuescope is using {data_dir}. Stop it, or choose another --data-dir."
                )
            server = PrivatePostgres(
                data_dir, cleanup.enter_context(temporary_folder(_SOCKET_FOLDER_PURPOSE))
            )
            cleanup.callback(server.stop)
            server.start()
        except OSError as error:
            raise InvalidInput(
                f"Cannot run a private PostgreSQL in {data_dir}: {error}. "
                "Choose another --data-dir, or pass --database-url."
            ) from None
        yield server


def running_server_url(data_dir: Path) -> str | None:
    state = _read_pid_file(cluster_folder(data_dir))
    if not state or not state.ready:
        return None
    # A killed server leaves its pid file saying "ready".
    with _opened(cluster_folder(data_dir)) as descriptor:
        return None if _try_lock(descriptor) else _url(state.socket_folder)


def _url(socket_folder: str) -> str:
    return f"postgresql:///postgres?host={socket_folder}&port=5432&user=queuescope&sslmode=disable"


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _wait_for_leftovers(cluster: Path, descriptor: int) -> None:
    """Locks the cluster. Every server process inherits that lock, so it is free only when all are gone."""
    if not _try_lock(descriptor) and (state := _read_pid_file(cluster)):
        with suppress(ProcessLookupError):
            os.kill(state.pid, signal.SIGINT)
    deadline = time.monotonic() + _STOP_SECONDS
    while not _try_lock(descriptor):
        if time.monotonic() > deadline:
            raise Conflict(f"An earlier PostgreSQL in {cluster} does not stop. End its processes.")
        time.sleep(POLL_SECONDS)
    # PostgreSQL would trust a stale file whose pid is in use again. A server started by hand keeps its file.
    if (state := _read_pid_file(cluster)) and f"/queuescope-{_SOCKET_FOLDER_PURPOSE}-" in state.socket_folder:
        (cluster / "postmaster.pid").unlink()


def _read_pid_file(cluster: Path) -> _PidFile | None:
    try:
        lines = (cluster / "postmaster.pid").read_text(errors="replace").splitlines()
        return _PidFile(abs(int(lines[0])), lines[4], lines[-1].strip() == "ready")
    except (OSError, ValueError, IndexError):
        return None


def _find_programs(data_dir: Path) -> Path:
    # The account that runs root's server could not reach programs in root's home.
    prefix = (Path("/opt/queuescope") if os.geteuid() == 0 else data_dir) / "postgres-programs"
    cluster = cluster_folder(data_dir)
    needed = (cluster / "PG_VERSION").read_text().strip() if cluster.exists() else None
    servers = installed_servers(prefix / "bin")
    if not servers and (micromamba := shutil.which("micromamba")):
        click.echo(f"Installing PostgreSQL from conda-forge into {prefix} …", err=True)
        package = f"postgresql={needed}" if needed else f"postgresql>={OLDEST_MAJOR_VERSION}"
        options = ["--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
        subprocess.run([micromamba, "create", *options, f"--prefix={prefix}", package])
        servers = installed_servers(prefix / "bin")
    if not servers:
        command = "brew install postgresql@17" if sys.platform == "darwin" else "sudo apt install postgresql"
        raise InvalidInput(
            f"PostgreSQL {OLDEST_MAJOR_VERSION} or later is not installed. Run `{command}`, "
            "or pass --database-url."
        )
    by_version = {str(version): folder for version, folder in servers.items()}
    if needed and needed not in by_version:
        raise Conflict(
            f"The data in {cluster} was made by PostgreSQL {needed}, and this machine has only "
            f"{' and '.join(by_version)}. Install PostgreSQL {needed}, convert the data with pg_upgrade, "
            "or start afresh with another --data-dir."
        )
    return by_version[needed or str(max(servers))]
