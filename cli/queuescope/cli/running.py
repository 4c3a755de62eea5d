"""How commands find an `up` or a demo that the same system user runs on this machine.

It keeps a note in a private folder, and a lock on that note. So a note that outlives it is never believed,
and its token never goes to whoever has the port next.
"""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, Field

from queuescope.cli.processes import temporary_folder, temporary_folders

_PURPOSE = "running"
_NOTE = "note.json"


def _home() -> str:
    return os.environ.get("XDG_DATA_HOME") or str(Path.home())


class Running(BaseModel):
    url: str
    token: str = Field(repr=False)
    database_url: str = Field(repr=False)
    data_dir: Path
    # A command with another home has another default data directory, and so is not meant for this one.
    home: str = Field(default_factory=_home)


@contextmanager
def announced(running: Running) -> Iterator[None]:
    with temporary_folder(_PURPOSE) as folder, (folder / _NOTE).open("x") as note:
        note.write(running.model_dump_json())
        note.flush()
        fcntl.flock(note, fcntl.LOCK_EX)
        yield


def find_running() -> list[Running]:
    notes = map(_read, temporary_folders(_PURPOSE))
    return sorted((each for each in notes if each and each.home == _home()), key=lambda each: each.url)


def _read(folder: Path) -> Running | None:
    try:
        status = folder.lstat()
        # Anyone can make a folder of this name, to be handed a password that is meant for ours.
        if status.st_uid != os.geteuid() or status.st_mode != stat.S_IFDIR | 0o700:
            return None
        with (folder / _NOTE).open() as note:
            try:
                fcntl.flock(note, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return Running.model_validate_json(note.read())
    except (OSError, ValueError):
        pass
    return None
