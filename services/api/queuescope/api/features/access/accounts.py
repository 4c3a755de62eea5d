"""Users. Each change is audited under `actor`, in the same transaction."""

import itertools
import re
import secrets
import unicodedata
from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from queuescope.api.features.access.hashing import hash_password
from queuescope.api.features.audit.log import record_audit
from queuescope.api.web.inputs import Input
from queuescope.api.web.outputs import Output
from queuescope.api.web.roles import Role
from queuescope.shared.base.database import Connection, Database
from queuescope.shared.base.errors import Conflict, InvalidInput, NotFound
from queuescope.shared.base.resources import load_queries

_queries = load_queries(__file__, "users")


def normal_username(typed: str) -> str:
    return unicodedata.normalize("NFKC", typed).strip().lower()


def _valid_username(typed: str) -> str:
    username = normal_username(typed)
    # No colon: in the audit log, "token:" and "cli:" mark callers that are not users.
    if not re.fullmatch(r"\w[\w.@+-]{0,99}", username):
        raise ValueError("use up to 100 letters, digits and . _ @ + -, starting with a letter or digit")
    return username


TypedUsername = Annotated[str, Field(max_length=1024), AfterValidator(normal_username)]
TypedPassword = Annotated[str, Field(max_length=1024)]
NewPassword = Annotated[str, Field(min_length=8, max_length=1024)]


class NewUser(Input):
    username: Annotated[str, AfterValidator(_valid_username)]
    password: NewPassword
    role: Role = Role.VIEWER


class UserChange(Input):
    role: Role | None = None
    password: NewPassword | None = None


class User(Output):
    username: str
    role: Role
    created_at: datetime
    last_sign_in_at: datetime | None


async def list_users(database: Database) -> list[User]:
    return [User(**row) for row in await database.fetch(_queries["list"])]


async def add_user(database: Database, actor: str, user: NewUser) -> User:
    password_hash = await hash_password(user.password)
    async with database.transaction() as connection:
        row = await connection.fetchrow(_queries["add"], user.username, password_hash, user.role)
        if row is None:
            raise Conflict(f"The user {user.username} already exists.")
        await record_audit(connection, actor, "add_user", user.username, {"role": user.role})
    return User(**row)


async def change_user(
    database: Database, actor: str, username: str, change: UserChange, keep_session: bytes | None = None
) -> User:
    """A new password ends the user's sessions, except `keep_session`."""
    if not change.role and not change.password:
        raise InvalidInput("Give a role, a password or both.")
    password_hash = await hash_password(change.password) if change.password else None
    async with database.transaction() as connection:
        user = await _lock_user(connection, username, ends_admin=change.role not in (None, Role.ADMIN))
        await connection.execute(_queries["change"], user.username, change.role, password_hash)
        if change.role and change.role != user.role:
            details = {"from": user.role, "to": change.role}
            await record_audit(connection, actor, "set_role", user.username, details)
        if password_hash:
            await connection.execute(_queries["end_sessions"], user.username, keep_session)
            await record_audit(connection, actor, "set_password", user.username)
    return user.model_copy(update={"role": change.role or user.role})


async def remove_user(database: Database, actor: str, username: str) -> None:
    async with database.transaction() as connection:
        user = await _lock_user(connection, username, ends_admin=True)
        await connection.execute(_queries["remove"], user.username)
        await record_audit(connection, actor, "remove_user", user.username, {"role": user.role})


async def ensure_first_admin(database: Database) -> tuple[str, str] | None:
    """Makes an admin if there is none. Only the one caller that made it gets its username and password."""
    async with database.transaction() as connection:
        await connection.execute(_queries["lock"])
        if await connection.fetchval(_queries["count_admins"]):
            return None
        taken = {row["username"] for row in await connection.fetch(_queries["list"])}
        names = itertools.chain(["admin"], (f"admin{number}" for number in itertools.count(2)))
        username = next(name for name in names if name not in taken)
        password = secrets.token_hex(12)
        await connection.execute(_queries["add"], username, await hash_password(password), Role.ADMIN)
    return username, password


async def _lock_user(connection: Connection, username: str, ends_admin: bool) -> User:
    await connection.execute(_queries["lock"])
    row = await connection.fetchrow(_queries["get"], normal_username(username))
    if row is None:
        raise NotFound(f"There is no user {username}.")
    user = User(**row)
    if ends_admin and user.role is Role.ADMIN and await connection.fetchval(_queries["count_admins"]) == 1:
        raise Conflict(f"{user.username} is the last admin. Make another admin first.")
    return user
