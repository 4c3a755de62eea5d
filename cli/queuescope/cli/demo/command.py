"""`queuescope demo`."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import click

from queuescope.cli.demo.plugin import has_plugin
from queuescope.cli.processes import POLL_SECONDS, Child, exit_on_signals, temporary_folder
from queuescope.cli.supervisor import keep_running
from queuescope.cli.up import running_everything
from queuescope.shared.base.errors import BrokerUnavailable, InvalidInput
from queuescope.shared.base.settings import ENV_PREFIX, load_settings

_TOUR = """Trouble to find:
  reports  A worker hoards short webhooks behind a long report, while others idle. Have it give them back.
  emails   A runaway task floods the queue, and receipts wait behind it.
  video    A worker is killed while it holds a message, which is orphaned a minute later.
  celery   A vendor was down, and 550 invoices failed. It is back: retry them under Tasks.
           Two bugs in pricing hide among timeouts. See Tasks, then Failures.
           Payments fail, syncs are retried, and reminders wait for their ETA.
  finance  A chord waits for a member on this queue, which has no worker. See Tasks, then Workflows.
About two minutes in, beat loses an entry, which is then late. See Tasks, then Schedules.
A deploy also makes one task slower. See Insights, then Compare.
The demo's data is deleted when it stops.
"""


@click.command()
@click.option("--host", envvar=f"{ENV_PREFIX}HOST", help="[default: 127.0.0.1]")
@click.option("--port", envvar=f"{ENV_PREFIX}PORT", help="[default: 8555]")
@click.option("--admin-token", envvar=f"{ENV_PREFIX}ADMIN_TOKEN", help="A bearer token with the admin role.")
def demo(**flags: str | None) -> None:
    """Try Queuescope on a private Redis, with real workers and trouble to find."""
    exit_on_signals()
    # The demo must never reach the user's own broker or database.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(temporary_folder("demo"))
        socket_path = folder / "redis.sock"
        broker_url = f"redis+socket://{socket_path}"
        fixed = {"broker_url": broker_url, "data_dir": folder, "queue_sample_interval_seconds": 10}
        settings = load_settings({**flags, **fixed, "log_level": "warning"}, environ={})
        _start_redis(socket_path, cleanup)
        parts = cleanup.enter_context(running_everything(settings, make_admin=True, is_demo=True))
        workload = Child(
            [sys.executable, "-P", "-m", "queuescope.cli.demo.workload", f"unix://{socket_path}"],
            orphan_signal=signal.SIGTERM,
            env=os.environ | {"CELERY_BROKER_URL": broker_url},
            cwd=folder,
        )
        cleanup.callback(workload.stop)
        click.echo(_TOUR)
        if not has_plugin():
            click.echo("To try what needs the worker plugin, install queuescope-worker beside Queuescope.")
        keep_running(parts)


def _start_redis(socket_path: Path, cleanup: ExitStack) -> None:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if not program:
        command = "brew install redis" if sys.platform == "darwin" else "sudo apt install redis-server"
        raise InvalidInput(f"The demo needs Redis, which is not installed. Run `{command}`.")
    server = Child(
        [program, "--port", "0", "--unixsocket", socket_path, "--save", ""],
        cwd=socket_path.parent,
        stdout=subprocess.DEVNULL,
    )
    cleanup.callback(server.kill)
    while not socket_path.exists():
        if not server.running:
            raise BrokerUnavailable(f"{program} did not start.")
        time.sleep(POLL_SECONDS)
