"""`queuescope user` and `queuescope token`."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import TypeVar

import click
from pydantic import BaseModel

from queuescope.api.features.access import accounts, tokens
from queuescope.api.web.roles import Role
from queuescope.cli.terminal import plain, print_json, print_table
from queuescope.cli.upkeep import actor, migrated_database, with_database
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import NotFound
from queuescope.shared.base.masking import storable
from queuescope.shared.base.settings import Settings

_T = TypeVar("_T")

_role_option = click.option("--role", default=Role.VIEWER.value, show_default=True, help=", ".join(Role))
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group()
def user() -> None:
    """Manage the people who may sign in."""


@user.command("add")
@click.argument("username")
@_role_option
@with_database
def add_user(settings: Settings, username: str, role: str) -> None:
    """Add a user. Prompts for the password, or reads it from a pipe."""
    new = accounts.NewUser.parse({"username": username, "role": role, "password": _read_password()})
    _run(settings, lambda database: accounts.add_user(database, actor(), new))
    click.echo(f"Added {new.username} with the {new.role} role.")


@user.command("list")
@_json_option
@with_database
def list_users(settings: Settings, as_json: bool) -> None:
    """List the users."""
    _show(accounts.User, _run(settings, accounts.list_users), as_json)


@user.command("remove")
@click.argument("username", type=storable)
@with_database
def remove_user(settings: Settings, username: str) -> None:
    """Remove a user and end their sessions."""
    _require_user(settings, username)
    _run(settings, lambda database: accounts.remove_user(database, actor(), username))
    click.echo(f"Removed {accounts.normal_username(username)}.")


@user.command("set-role")
@click.argument("username", type=storable)
@click.argument("role")
@with_database
def set_role(settings: Settings, username: str, role: str) -> None:
    """Make a user a viewer, an operator or an admin."""
    _require_user(settings, username)
    change = accounts.UserChange.parse({"role": role})
    changed = _run(settings, lambda database: accounts.change_user(database, actor(), username, change))
    click.echo(f"{changed.username} has the {changed.role} role.")


@user.command("set-password")
@click.argument("username", type=storable)
@with_database
def set_password(settings: Settings, username: str) -> None:
    """Set a password and end the user's sessions. Prompts for it, or reads it from a pipe."""
    _require_user(settings, username)
    change = accounts.UserChange.parse({"password": _read_password()})
    changed = _run(settings, lambda database: accounts.change_user(database, actor(), username, change))
    click.echo(f"Set the password of {changed.username}.")


@click.group()
def token() -> None:
    """Manage the bearer tokens that programs use."""


@token.command("create")
@click.argument("name")
@_role_option
@click.option("--expires-at", metavar="DATE", help="By default it never expires.")
@with_database
def create_token(settings: Settings, name: str, role: str, expires_at: str | None) -> None:
    """Create a token and print it. It is never shown again."""
    new = tokens.NewToken.parse({"name": name, "role": role, "expires_at": expires_at})
    click.echo(_run(settings, lambda database: tokens.create_token(database, actor(), new)).token)


@token.command("list")
@_json_option
@with_database
def list_tokens(settings: Settings, as_json: bool) -> None:
    """List the tokens, without their secrets."""
    _show(tokens.Token, _run(settings, tokens.list_tokens), as_json)


@token.command("revoke")
@click.argument("name")
@with_database
def revoke_token(settings: Settings, name: str) -> None:
    """Revoke a token, given its name or its id."""

    async def revoke(database: Database) -> str:
        listed = await tokens.list_tokens(database)
        known = {str(each.id): each for each in listed} | {each.name.lower(): each for each in listed}
        found = known.get(" ".join(name.lower().split()))
        if found is None:
            raise NotFound("No token has that name or id. `queuescope token list` shows them.")
        await tokens.revoke_token(database, actor(), found.id)
        return found.name

    click.echo(f"Revoked {_run(settings, revoke)}.")


def _run(settings: Settings, work: Callable[[Database], Awaitable[_T]]) -> _T:
    async def run() -> _T:
        async with migrated_database(settings) as database:
            return await work(database)

    return asyncio.run(run())


def _require_user(settings: Settings, typed: str) -> None:
    """Comes before any prompt, so that nobody types a password in vain."""
    username, users = accounts.normal_username(typed), _run(settings, accounts.list_users)
    if not users:
        raise NotFound(
            f"There is no user {plain(username)}, nor any other: none is made when admin_token is set or "
            "password_sign_in is off. To add one, run `queuescope user add admin --role admin`."
        )
    if username not in {each.username for each in users}:
        raise NotFound(
            f"There is no user {plain(username)}. "
            "`queuescope user list` shows the users, and `queuescope user add` adds one."
        )


def _read_password() -> str:
    """Never a flag, which would leave it in the shell's history and the process list."""
    if sys.stdin.isatty():
        return str(click.prompt("Password", hide_input=True, confirmation_prompt=True))
    return sys.stdin.buffer.readline().decode("utf-8-sig", "surrogateescape").rstrip("\r\n")


def _show(model: type[BaseModel], items: Sequence[BaseModel], as_json: bool) -> None:
    if as_json:
        print_json({"items": [item.model_dump(mode="json") for item in items]})
        return
    headings = [name.replace("_", " ") for name in model.model_fields]
    print_table(headings, ([_cell(value) for _, value in item] for item in items))


def _cell(value: object) -> str:
    return f"{value:%Y-%m-%d %H:%M} UTC" if isinstance(value, datetime) else str(value or "never")
