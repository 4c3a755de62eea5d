"""The commands that run one service."""

import gc
import pkgutil

import click

from queuescope.cli.options import with_settings
from queuescope.shared.base.service import DEFAULT_PORTS, run_service
from queuescope.shared.base.settings import Settings

# Batches are many short-lived objects with no cycles, and at the default threshold looking for cycles takes a tenth
# of the time. The API's threshold is lower because a cycle there can hold a whole response.
_OBJECTS_BETWEEN_COLLECTIONS = {"ingest": 200_000, "sampler": 100_000, "api": 10_000}


def run_named_service(name: str, settings: Settings) -> None:
    serve = pkgutil.resolve_name(f"queuescope.{name}.service:serve")
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS[name])
    run_service(name, settings, lambda: serve(settings))


def _command(name: str, summary: str) -> click.Command:
    @click.command(name, help=f"{summary} Listens on port {DEFAULT_PORTS[name]} unless --port is set.")
    @with_settings
    def command(settings: Settings) -> None:
        run_named_service(name, settings.model_copy(update={"port": settings.port or DEFAULT_PORTS[name]}))

    return command


ingest = _command("ingest", "Record Celery's events as runs.")
sampler = _command("sampler", "Sample queues, poll workers and prune history.")
api = _command("api", "Serve the dashboard and the HTTP API.")
