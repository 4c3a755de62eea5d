"""What the commands that change something share: a preview, a question, and following the operation."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import click
from rich.console import Console
from rich.progress import Progress

from queuescope.cli.browsing import print_task_counts
from queuescope.cli.client import Client, with_client
from queuescope.cli.terminal import plain, print_json, print_lines
from queuescope.shared.base.errors import Conflict, InvalidInput, Unavailable

Answer = dict[str, Any]

# How long a command keeps following its operation while the API restarts.
_PATIENCE_SECONDS = 60
_PHASES = {"broker": "Changing the queue", "runs": "Updating the runs", None: "Done"}


@dataclass(frozen=True)
class Confirmer:
    """Shows what a request would do, asks, sends it, and says what it did."""

    client: Client
    as_json: bool
    yes: bool
    dry_run: bool

    def request(self, path: str, body: Answer, describe: Callable[[Answer], list[str]]) -> None:
        if not (self.yes or self.dry_run):
            preview = self.client.request("POST", path, body | {"dry_run": True})
            print_lines(describe(preview), err=True)
            if not (preview.get("matched", 1) or preview.get("held_cancelled") or preview.get("unrecorded")):
                if self.as_json:
                    print_json(preview)
                return
            if "limit_to_confirm" in preview:
                if not preview["limit_to_confirm"]:
                    raise InvalidInput("Nothing was changed.")
                body = body | {"limit": preview["limit_to_confirm"]}
            if preview.get("kind") == "retry":
                body = body | {"unless_retried_since": preview["created_at"]}
            if not sys.stdin.isatty():
                raise InvalidInput(
                    "Nothing was changed: there is no terminal to ask on. Add --yes to go ahead."
                )
            environment = self.client.get("/api/whoami")["environment"]
            question = f"Go ahead on {plain(environment)}?" if environment else "Go ahead?"
            click.confirm(question, abort=True, err=True)
        answer = self._follow(path, body | {"dry_run": self.dry_run})
        if self.as_json:
            print_json(answer)
        else:
            print_task_counts(answer.get("tasks") or [])
            print_lines(describe(answer))
        if answer.get("state") == "failed":
            raise Conflict(plain(answer["error"]))

    def _follow(self, path: str, body: Answer) -> Answer:
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task("Working", total=None)
            answer: Answer = self.client.request("POST", path, body)
            heard_at = time.monotonic()
            while answer.get("state") == "running":
                phase = "Retrying" if answer["error"] else _PHASES[answer["phase"]]
                progress.update(bar, description=phase, total=1, completed=answer["progress"])
                try:
                    time.sleep(0.2)
                    answer = self.client.get(f"/api/operations/{answer['operation_id']}")
                    heard_at = time.monotonic()
                except (Unavailable, KeyboardInterrupt) as error:
                    if (
                        isinstance(error, KeyboardInterrupt)
                        or time.monotonic() - heard_at > _PATIENCE_SECONDS
                    ):
                        raise Unavailable(
                            f"{error} The operation {answer['operation_id']} goes on in the API.".strip()
                        ) from None
        return answer


def with_confirmer(command: Callable[..., None]) -> Callable[..., None]:
    @click.option("--dry-run", is_flag=True, help="Only say what would happen.")
    @click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
    @with_client
    @wraps(command)
    def run(*, client: Client, as_json: bool, yes: bool, dry_run: bool, **options: Any) -> None:
        command(Confirmer(client, as_json, yes, dry_run), **options)

    return run
