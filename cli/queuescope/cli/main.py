"""The `queuescope` command."""

import pkgutil
from typing import Any, cast

import click

from queuescope.shared.base.errors import QueuescopeError

# Imported on use, so that client commands start fast and a service loads only its own code.
COMMANDS = {
    "up": "queuescope.cli.up:up",
    "demo": "queuescope.cli.demo.command:demo",
    "ingest": "queuescope.cli.services:ingest",
    "sampler": "queuescope.cli.services:sampler",
    "api": "queuescope.cli.services:api",
    "check": "queuescope.cli.check:check",
    "queues": "queuescope.cli.queues:queues",
    "tasks": "queuescope.cli.tasks:tasks",
    "workflows": "queuescope.cli.workflows:workflows",
    "failures": "queuescope.cli.failures:failures",
    "peek": "queuescope.cli.browsing:peek",
    "census": "queuescope.cli.operations:census",
    "remove": "queuescope.cli.operations:remove",
    "purge": "queuescope.cli.operations:purge",
    "undo": "queuescope.cli.operations:undo",
    "cancel": "queuescope.cli.operations:cancel",
    "retry": "queuescope.cli.retries:retry",
    "stop": "queuescope.cli.retries:stop",
    "send": "queuescope.cli.sending:send",
    "give-back": "queuescope.cli.plugin:give_back",
    "run-now": "queuescope.cli.plugin:run_now",
    "trends": "queuescope.cli.trends:trends",
    "compare": "queuescope.cli.trends:compare",
    "mark": "queuescope.cli.trends:mark",
    "doctor": "queuescope.cli.doctor:doctor",
    "schedules": "queuescope.cli.schedules:schedules",
    "prune": "queuescope.cli.prune:prune_command",
    "migrate": "queuescope.cli.migrate:migrate_command",
    "moved": "queuescope.cli.installation:moved",
    "copied": "queuescope.cli.installation:copied",
    "restored": "queuescope.cli.installation:restored",
    "detach": "queuescope.cli.installation:detach",
    "user": "queuescope.cli.accounts:user",
    "token": "queuescope.cli.accounts:token",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return cast(click.Command, pkgutil.resolve_name(COMMANDS[cmd_name]))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except QueuescopeError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="queuescope")
def cli() -> None:
    """See what waits in your Celery queues and why, and fix it safely."""


def main() -> None:
    cli(prog_name="queuescope")
