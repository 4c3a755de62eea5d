"""The commands that run one service."""

import pkgutil

import click

from queuescope.cli.options import with_settings
from queuescope.shared.base.service import DEFAULT_PORTS, run_service
from queuescope.shared.base.settings import Settings


def run_named_service(name: str, settings: Settings) -> None:
    serve = pkgutil.resolve_name(f"queuescope.{name}.service:serve")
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
