"""Bearer tokens for programs. A token has a role of its own, and outlives the user who made it."""

import secrets
from datetime import UTC, datetime
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from queuescope.api.features.access.hashing import hash_secret
from queuescope.api.features.audit.log import record_audit
from queuescope.api.web.inputs import EndMoment, Input, printable_name
from queuescope.api.web.outputs import Output
from queuescope.api.web.roles import Role
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import Conflict, InvalidField, NotFound
from queuescope.shared.base.resources import load_queries

ADMIN_TOKEN_NAME = "admin_token"

_queries = load_queries(__file__, "tokens")


def _valid_name(typed: str) -> str:
    name = printable_name(typed)
    if name.lower() == ADMIN_TOKEN_NAME:
        raise ValueError(f"{ADMIN_TOKEN_NAME} is the name of the token in the settings")
    return name


class NewToken(Input):
    name: Annotated[str, Field(max_length=100), AfterValidator(_valid_name)]
    role: Role = Role.VIEWER
    expires_at: EndMoment | None = None


class Token(Output):
    id: int
    name: str
    role: Role
    created_by: str
    created_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None


class CreatedToken(Token):
    statuses: ClassVar[tuple[int, ...]] = (201,)

    token: str = Field(description="The secret. It is never shown again.", repr=False)


async def list_tokens(database: Database) -> list[Token]:
    return [Token(**row) for row in await database.fetch(_queries["list"])]


async def create_token(database: Database, actor: str, token: NewToken) -> CreatedToken:
    if token.expires_at and not datetime.now(UTC) < token.expires_at < datetime(9999, 1, 1, tzinfo=UTC):
        raise InvalidField("expires_at", "must lie in the future. Leave it out for no expiry.")
    secret = f"qs_{secrets.token_urlsafe(32)}"
    async with database.transaction() as connection:
        row = await connection.fetchrow(
            _queries["create"], token.name, hash_secret(secret), token.role, actor, token.expires_at
        )
        if row is None:
            raise Conflict(f"A token called {token.name} already exists. Revoke it, or choose another name.")
        details = {"role": token.role, "expires_at": token.expires_at}
        await record_audit(connection, actor, "create_token", token.name, details)
    return CreatedToken(**row, token=secret)


async def revoke_token(database: Database, actor: str, token_id: int) -> None:
    async with database.transaction() as connection:
        name = await connection.fetchval(_queries["revoke"], token_id)
        if name is None:
            raise NotFound(f"There is no token with the id {token_id}.")
        await record_audit(connection, actor, "revoke_token", name)


async def use_token(database: Database, secret: str) -> Token | None:
    row = await database.fetchrow(_queries["find"], hash_secret(secret))
    if row and row["last_use_is_old"]:
        await database.execute(_queries["note_use"], row["id"])
    return Token(**row) if row else None
