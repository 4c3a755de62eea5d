"""Alert channels. Their secrets go in and never come out."""

import re
import uuid
from datetime import datetime
from typing import Annotated, Any

import asyncpg
from pydantic import BeforeValidator, Field, create_model, model_validator

from queuescope.api.features.alerts.names import Name, refusing_taken_name
from queuescope.api.features.audit.log import record_audit
from queuescope.api.web.context import Call
from queuescope.api.web.inputs import AnySpelling, Input
from queuescope.api.web.outputs import Output
from queuescope.shared.alerts.incidents import note_attempt
from queuescope.shared.alerts.notices import Notice
from queuescope.shared.alerts.sending import Outcome, send_notice
from queuescope.shared.alerts.targets import SECRET_FIELDS, TARGETS, ChannelKind, SmtpSecurity
from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import InvalidField, InvalidInput, NotFound
from queuescope.shared.base.resources import load_queries

_queries = load_queries(__file__, "channels")
_CHECKED_TARGETS: dict[str, Any] = {
    kind: create_model(kind, __base__=(model, Input)) for kind, model in TARGETS.items()
}


def _split_addresses(value: Any) -> Any:
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        return value
    return [part for text in texts for part in re.split(r"[,;\r\n]", text) if part.strip()]


_Kind = Annotated[ChannelKind, AnySpelling]


class _TargetFields(Input):
    url: str | None = Field(
        None, repr=False, description="Webhook and Slack; optional for PagerDuty. A secret."
    )
    routing_key: str | None = Field(None, repr=False, description="PagerDuty: the integration key. A secret.")
    secret: str | None = Field(None, repr=False, description="Webhook: the key that signs each request.")
    smtp_host: str | None = None
    smtp_port: int | None = Field(None, description="By default 587, 465 with `tls`, or 25 with `none`.")
    smtp_security: Annotated[SmtpSecurity | None, AnySpelling] = None
    smtp_username: str | None = Field(None, repr=False, description="A secret.")
    smtp_password: str | None = Field(None, repr=False, description="A secret.")
    sender: str | None = None
    recipients: Annotated[list[str] | None, BeforeValidator(_split_addresses)] = None

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if value != "" or name not in _TARGET_FIELDS}


_TARGET_FIELDS = set(_TargetFields.model_fields)


class NewChannel(_TargetFields):
    """A webhook or Slack needs `url`, PagerDuty `routing_key`, and email `smtp_host`, `sender` and `recipients`."""

    name: Name
    kind: _Kind


class ChannelChange(_TargetFields):
    """A field that is left out or blank stays as it is, and null removes it. The kind cannot change."""

    name: Name | None = None
    kind: _Kind | None = None


class Channel(Output):
    id: int
    name: str
    kind: ChannelKind
    secrets_set: list[str] = Field(description="The names of the secret fields that have a value.")
    smtp_host: str | None = None
    smtp_port: int | None = None
    smtp_security: SmtpSecurity | None = None
    sender: str | None = None
    recipients: list[str] | None = None
    pending_deliveries: int
    last_attempt_at: datetime | None
    last_error: str | None = Field(description="Of the last attempt, which may be a test.")


async def list_channels(database: Database, channel_id: int | None = None) -> list[Channel]:
    return [_shown(row) for row in await database.fetch(_queries["list"], channel_id)]


async def read_channel(database: Database, channel_id: int) -> Channel:
    return _shown(_found(await database.fetchrow(_queries["list"], channel_id), channel_id))


async def create_channel(call: Call, channel: NewChannel) -> Channel:
    target = _checked_target(channel.kind, {}, channel)
    with refusing_taken_name("channel"):
        async with call.context.database.transaction() as connection:
            channel_id = await connection.fetchval(_queries["create"], channel.name, channel.kind, target)
            details = {"kind": channel.kind}
            await record_audit(connection, call.username, "create_alert_channel", channel.name, details)
    return await read_channel(call.context.database, channel_id)


async def change_channel(call: Call, channel_id: int, change: ChannelChange) -> Channel:
    with refusing_taken_name("channel"):
        async with call.context.database.transaction() as connection:
            stored = _found(await connection.fetchrow(_queries["lock"], channel_id), channel_id)
            if change.kind not in (None, stored["kind"]):
                raise InvalidField("kind", "cannot change. Make a new channel instead.")
            target = _checked_target(stored["kind"], stored["target"], change)
            await connection.execute(_queries["change"], channel_id, change.name or stored["name"], target)
            was = {"name": stored["name"]} | stored["target"]
            shown = change.model_fields_set - {*SECRET_FIELDS, "kind"}
            details = {
                "fields": sorted(change.model_fields_set),
                "before": {name: was.get(name) for name in shown},
            }
            await record_audit(connection, call.username, "change_alert_channel", stored["name"], details)
    return await read_channel(call.context.database, channel_id)


async def delete_channel(call: Call, channel_id: int) -> None:
    async with call.context.database.transaction() as connection:
        deleted = _found(await connection.fetchrow(_queries["lock_to_delete"], channel_id), channel_id)
        await connection.execute(_queries["keep_history"], channel_id, deleted["name"])
        await connection.execute(_queries["delete"], channel_id)
        await record_audit(connection, call.username, "delete_alert_channel", deleted["name"])


async def send_test(call: Call, channel_id: int) -> Outcome:
    database = call.context.database
    stored = _found(await database.fetchrow(_queries["list"], channel_id), channel_id)
    summary = f"{call.username} sent this test. Nothing is wrong."
    notice = Notice(delivery_id=uuid.uuid4(), event="test", rule=stored["name"], summary=summary)
    outcome = await send_notice(stored["kind"], stored["target"], notice.sent_from(call.context.settings))
    await note_attempt(database, channel_id, outcome)
    await record_audit(database, call.username, "test_alert_channel", stored["name"], outcome.model_dump())
    return outcome


def _checked_target(kind: ChannelKind, stored: dict[str, Any], fields: _TargetFields) -> dict[str, Any]:
    merged = stored | fields.model_dump(include=_TARGET_FIELDS, exclude_unset=True)
    values = {name: value for name, value in merged.items() if value is not None}
    if foreign := values.keys() - TARGETS[kind].model_fields.keys():
        raise InvalidInput(f"The field {min(foreign)} does not apply to {kind} channels. Leave it out.")
    target: dict[str, Any] = _CHECKED_TARGETS[kind].parse(values).model_dump(exclude_none=True)
    return target


def _shown(row: asyncpg.Record) -> Channel:
    """`Channel` has no field for a secret, so validation drops them."""
    secrets_set = [name for name in SECRET_FIELDS if name in row["target"]]
    return Channel.model_validate(row["target"] | dict(row) | {"secrets_set": secrets_set})


def _found(row: asyncpg.Record | None, channel_id: int) -> asyncpg.Record:
    if row is None:
        raise NotFound(f"There is no alert channel with the id {channel_id}.")
    return row
