"""Gives a command a flag for every setting."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from queuescope.shared.base.settings import ENV_PREFIX, Settings, load_settings

_ALIASES = {"broker_url": ("-b", "--broker"), "celery_app": ("-A", "--app")}


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Goes below `@click.command`, and passes `settings: Settings`."""

    @functools.wraps(command)
    def run(*, config: Path | None, **options: Any) -> None:
        flags = {name: options.pop(name) for name in Settings.model_fields}
        command(settings=load_settings(flags, config), **options)

    decorated: Callable[..., None] = run
    for name in reversed(Settings.model_fields):
        decorated = _flag(name)(decorated)
    return click.option(
        "--config",
        envvar=f"{ENV_PREFIX}CONFIG",
        type=click.Path(path_type=Path),
        help=f"A TOML file of settings; also {ENV_PREFIX}CONFIG.",
    )(decorated)


def _flag(name: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Values stay text, so that Settings checks a flag as it checks the environment."""
    field = Settings.model_fields[name]
    flag = name.replace("_", "-")
    is_switch = field.annotation is bool
    default = f" [default: {field.default}]" if field.default or is_switch else ""
    return click.option(
        *_ALIASES.get(name, ()),
        f"--{flag}/--no-{flag}" if is_switch else f"--{flag}",
        name,
        default=None,
        metavar=None if is_switch else "VALUE",
        help=f"{ENV_PREFIX}{name.upper()}{default}",
    )
