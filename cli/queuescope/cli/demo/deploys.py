"""A deploy that makes one task seven times slower, and marks its moment as a deploy script would."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from queuescope.cli.client import Client
from queuescope.cli.demo import tasks
from queuescope.cli.running import find_running
from queuescope.shared.base.errors import QueuescopeError

# Late enough for a whole minute of runs to lie before it.
_DEPLOY_AT_SECOND = 120


def deploy() -> Iterator[None]:
    for second in itertools.count():
        if second == _DEPLOY_AT_SECOND:
            _mark("Deploy 2.0")
        tasks.resize_image.delay(image_id=second, sizes=1 if second < _DEPLOY_AT_SECOND else 7)
        yield


def _mark(label: str) -> None:
    """The demo runs in its data directory, which tells it from another Queuescope on this machine."""
    for running in find_running():
        if running.data_dir == Path.cwd():
            # The shop goes on, even if the API is restarting just now.
            with suppress(QueuescopeError):
                Client(running.url, running.token, is_local=True).request(
                    "POST", "/api/marks", {"label": label}
                )
