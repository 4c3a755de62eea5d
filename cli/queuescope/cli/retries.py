"""`queuescope retry` and `stop`."""

from collections.abc import Sequence
from typing import Any

import click

from queuescope.cli.client import Client, segment, with_client
from queuescope.cli.confirming import Answer, Confirmer, with_confirmer
from queuescope.cli.selecting import selection_of, task_ids_argument, with_run_filters
from queuescope.cli.terminal import print_json, print_lines
from queuescope.shared.base.wording import counted


@click.command()
@task_ids_argument
@with_run_filters
@click.option("--per-second", metavar="NUMBER", help="Send no faster than this.")
@click.option("--send-to", metavar="QUEUE", help="Send them to this queue instead of their own.")
@click.option(
    "--from-shown-arguments",
    is_flag=True,
    help="Where nothing else holds the arguments, rebuild them from the run's text, if that is provably whole.",
)
@with_confirmer
def retry(
    confirmer: Confirmer,
    task_ids: Sequence[str],
    per_second: str | None,
    send_to: str | None,
    from_shown_arguments: bool,
    **wanted: Any,
) -> None:
    """Send failed, lost and rejected runs again, each once."""
    body = {"per_second": per_second, "queue": send_to, "from_shown_arguments": from_shown_arguments}
    confirmer.request("/api/tasks/retry-bulk", body | selection_of(task_ids, wanted), _describe)


@click.command()
@click.argument("operation_id")
@with_client
def stop(client: Client, as_json: bool, operation_id: str) -> None:
    """Stop a retry. The runs that it has not reached stay as they are."""
    answer = client.request("POST", f"/api/operations/{segment(operation_id.strip())}/stop", {})
    if as_json:
        print_json(answer)
    else:
        print_lines(_describe(answer))


def _describe(operation: Answer) -> list[str]:
    verb = "This would retry" if operation["dry_run"] else "Retried"
    lines = [f"{verb} {counted(operation['count'], 'task')}{' so far' * (operation['state'] == 'running')}."]
    lines += (f"  {each['count']:,}: {each['text']}" for each in operation["by_source"])
    lines += (f"  {each['count']:,} skipped: {each['text']}" for each in operation["skipped"])
    if operation["stopped_by"]:
        left = counted(operation["total"] - operation["scanned"], "run")
        lines.append(f"Stopped by {operation['stopped_by']}, with {left} left as they were.")
    return [*lines, *operation["warnings"]]
