"""For commands that work straight on the database, which may be the private one of `queuescope up`."""

import functools
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from queuescope.cli.options import with_settings
from queuescope.cli.private_postgres import cluster_folder, private_postgres, running_server_url
from queuescope.shared.base.settings import Settings


def with_database(command: Callable[..., None]) -> Callable[..., None]:
    """`with_settings`, where `database_url` falls back on the private server, started if need be."""

    @functools.wraps(command)
    def run(*, settings: Settings, **options: Any) -> None:
        with ExitStack() as cleanup:
            url, data_dir = settings.database_url, settings.data_dir
            if not url and os.access(cluster_folder(data_dir), os.F_OK):
                url = running_server_url(data_dir) or cleanup.enter_context(private_postgres(data_dir)).url
            command(settings=settings.model_copy(update={"database_url": url}), **options)

    return with_settings(run)
