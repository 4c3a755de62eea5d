"""Finds PostgreSQL's server programs, and the account that may run them."""

import os
import pwd
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

OLDEST_MAJOR_VERSION = 14

_USUAL_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/local/pgsql/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)


def installed_servers(*more_folders: Path) -> dict[int, Path]:
    """The folder of programs for each supported major version. PATH wins among equals."""
    folders = [
        Path(found).resolve().parent for name in ("initdb", "postgres") if (found := shutil.which(name))
    ]
    if pg_config := shutil.which("pg_config"):
        folders.append(Path(_output(pg_config, "--bindir").strip()))
    folders += [folder for pattern in _USUAL_FOLDERS for folder in Path("/").glob(pattern)]
    servers: dict[int, Path] = {}
    for folder in dict.fromkeys([*folders, *more_folders]):
        if os.access(folder / "postgres", os.X_OK) and os.access(folder / "initdb", os.X_OK):
            version = re.search(r"\d+", _output(folder / "postgres", "--version"))
            if version and int(version[0]) >= OLDEST_MAJOR_VERSION:
                servers.setdefault(int(version[0]), folder)
    return servers


def _output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, cwd="/").stdout


def hand_to_server(*paths: Path) -> dict[str, Any]:
    """PostgreSQL refuses to run as root. Gives `paths` to another account; returns the Popen options."""
    if os.geteuid() != 0:
        return {}
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    owner = paths[0].stat()
    # Data that has an owner keeps it, even after a `postgres` account appears.
    user, group = (owner.st_uid, owner.st_gid) if owner.st_uid else (account.pw_uid, account.pw_gid)
    for path in paths:
        os.chown(path, user, group)
    return {"user": user, "group": group, "extra_groups": []}
