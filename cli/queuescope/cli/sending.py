"""`queuescope send`."""

import uuid

import click

from queuescope.cli.client import segment
from queuescope.cli.confirming import Answer, Confirmer, with_confirmer


@click.command()
@click.argument("task_name")
@click.option("--args", metavar="JSON", default="[]", help="A list, as in '[42, \"eur\"]'.")
@click.option("--kwargs", metavar="JSON", default="{}", help="An object, as in '{\"force\": true}'.")
@click.option("--queue", help="By default, where the workers' own settings route it.")
@with_confirmer
def send(confirmer: Confirmer, task_name: str, **body: str | None) -> None:
    """Send a task that a worker has registered. Needs the admin role."""
    path = f"/api/task-types/{segment(task_name.strip())}/send"
    confirmer.request(path, body | {"task_id": str(uuid.uuid4())}, _describe)


def _describe(answer: Answer) -> list[str]:
    verb = "This would send" if answer["dry_run"] else "Sent"
    return [
        f"{verb} {answer['task_name']} to {answer['queue']}, as {answer['task_id']}.",
        *answer["warnings"],
    ]
