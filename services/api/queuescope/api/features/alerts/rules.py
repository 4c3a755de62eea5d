"""Alert rules: what to watch, and which channels to tell."""

import inspect
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, create_model

from queuescope.api.features.alerts.names import Name, refusing_taken_name
from queuescope.api.features.audit.log import record_audit
from queuescope.api.web.context import Call, Context
from queuescope.api.web.inputs import AnySpelling, Input
from queuescope.api.web.outputs import Output
from queuescope.shared.alerts.incidents import Ending, read_open_incidents, resolve_incidents
from queuescope.shared.alerts.kinds import EVERY_QUEUE, PARAMETERS, Lasting, RuleKind
from queuescope.shared.base.database import Connection
from queuescope.shared.base.errors import InvalidField, NotFound
from queuescope.shared.base.resources import load_queries
from queuescope.shared.queues.snapshots import fresh_seconds

NO_SAMPLER = "No sampler has checked this rule lately."

_queries = load_queries(__file__, "rules")
# Nested, so that a fault is named as `parameters.depth`.
_CHECKED_PARAMETERS: dict[str, type[Input]] = {
    kind: create_model(
        "Checked", __base__=Input, parameters=(create_model(kind, __base__=(model, Input)), ...)
    )
    for kind, model in PARAMETERS.items()
}

_Kind = Annotated[RuleKind, AnySpelling]
_Pattern = Annotated[
    str,
    Field(max_length=300, description="Names, or patterns with `*`, `?` and `[…]`, separated by commas."),
    AfterValidator(lambda typed: typed.strip() or EVERY_QUEUE),
]
_Parameters = Annotated[
    dict[str, Any], Field(description="`/api/alerts/kinds` lists them. Null means the default.")
]
_Channels = Annotated[list[int], Field(max_length=100, description="The ids of the channels to notify.")]


_OpenAfter = Annotated[
    float,
    Field(
        ge=0, le=86_400, description="How long trouble must last. A kind whose `minutes` say that ignores it."
    ),
]
_ResolveAfter = Annotated[float, Field(ge=0, le=86_400, description="How long it must stay clear.")]


class Silence(Input):
    minutes: float = Field(60, ge=0, le=30 * 1440, description="0 ends the silence.")


class NewRule(Input):
    name: Name
    kind: _Kind
    queue_pattern: _Pattern = EVERY_QUEUE
    parameters: _Parameters = {}
    channels: _Channels = []
    enabled: bool = True
    open_after_seconds: _OpenAfter = 60
    resolve_after_seconds: _ResolveAfter = 120


class RuleChange(Input):
    """What is left out stays as it is, also within `parameters`. The kind cannot change."""

    name: Name | None = None
    kind: _Kind | None = None
    queue_pattern: _Pattern | None = None
    parameters: _Parameters | None = None
    channels: _Channels | None = None
    enabled: bool | None = None
    open_after_seconds: _OpenAfter | None = None
    resolve_after_seconds: _ResolveAfter | None = None


class Rule(Output):
    id: int
    name: str
    kind: RuleKind
    queue_pattern: str
    parameters: dict[str, int | float | str]
    channels: list[int]
    enabled: bool
    open_after_seconds: float
    resolve_after_seconds: float
    silenced_until: datetime | None
    state: Literal["ok", "pending", "firing", "could_not_check", "not_applicable", "disabled"]
    reason: str | None = Field(
        description="Why all or part of the rule could not be checked, or why it cannot apply."
    )
    open_incidents: int
    checked_at: datetime | None


class KindParameter(Output):
    name: str
    description: str
    default: int | float | str | None = Field(description="Null when it must be given.")


class Kind(Output):
    kind: RuleKind
    description: str
    takes_queue_pattern: bool
    lasts_by_minutes: bool = Field(description="Its `minutes` take the place of `open_after_seconds`.")
    parameters: list[KindParameter]


KINDS = [
    Kind(
        kind=kind,
        description=inspect.getdoc(model) or "",
        takes_queue_pattern=model.takes_queue_pattern,
        lasts_by_minutes=issubclass(model, Lasting),
        parameters=[
            KindParameter(
                name=name,
                description=field.description or "",
                default=None if field.is_required() else field.default,
            )
            for name, field in model.model_fields.items()
        ],
    )
    for kind, model in PARAMETERS.items()
]


async def list_rules(context: Context, rule_id: int | None = None) -> list[Rule]:
    rules = []
    for row in await context.database.fetch(_queries["list"], rule_id, fresh_seconds(context.settings)):
        reason = row["unchecked_reason"] if row["checked_lately"] else NO_SAMPLER
        states = {
            "disabled": not row["enabled"],
            "firing": row["open_incidents"] > row["unchecked_incidents"] and row["checked_lately"],
            "could_not_check": reason,
            "not_applicable": row["inapplicable_reason"],
            "pending": row["pending"],
            "ok": True,
        }
        worked_out = {
            "parameters": _shown_parameters(row["kind"], row["parameters"]),
            "state": next(state for state, holds in states.items() if holds),
            "reason": reason or row["inapplicable_reason"] if row["enabled"] else None,
            "silenced_until": row["silenced_until"] if row["is_silenced"] else None,
        }
        rules.append(Rule.model_validate(dict(row) | worked_out))
    return rules


def _shown_parameters(kind: RuleKind, stored: dict[str, Any]) -> dict[str, Any]:
    """Every limit, and `task_names` only where they narrow the rule."""
    parameters = PARAMETERS[kind].model_validate(stored)
    return parameters.model_dump(exclude={"task_names"}) | parameters.model_dump(exclude_defaults=True)


async def read_rule(context: Context, rule_id: int) -> Rule:
    if rules := await list_rules(context, rule_id):
        return rules[0]
    raise _not_found(rule_id)


async def create_rule(call: Call, rule: NewRule) -> Rule:
    rule = _checked(rule)
    with refusing_taken_name("rule"):
        async with call.context.database.transaction() as connection:
            rule_id = await connection.fetchval(_queries["create"], rule.kind, *_columns(rule))
            await _set_channels(connection, rule_id, rule.channels)
            await record_audit(connection, call.username, "create_alert_rule", rule.name, rule.model_dump())
    return await read_rule(call.context, rule_id)


async def change_rule(call: Call, rule_id: int, change: RuleChange) -> Rule:
    given = change.model_dump(exclude_none=True)
    with refusing_taken_name("rule"):
        async with call.context.database.transaction() as connection:
            stored = await _lock(connection, rule_id)
            if change.kind not in (None, stored.kind):
                raise InvalidField("kind", "cannot change. Make a new rule instead.")
            parameters = stored.parameters | (change.parameters or {})
            rule = _checked(stored.model_copy(update=given | {"parameters": parameters}))
            await connection.execute(_queries["change"], rule_id, *_columns(rule))
            if change.channels is not None:
                await _set_channels(connection, rule_id, change.channels)
            if not rule.enabled:
                await _resolve_all(connection, rule_id, "The rule was disabled.")
            # A built-in rule stores no parameters, so its old values are the defaults.
            before = _checked(stored).model_dump(include=set(given))
            details = rule.model_dump(include=set(given)) | {"before": before}
            await record_audit(connection, call.username, "change_alert_rule", stored.name, details)
    return await read_rule(call.context, rule_id)


async def silence_rule(call: Call, rule_id: int, silence: Silence) -> Rule:
    async with call.context.database.transaction() as connection:
        name = await connection.fetchval(_queries["silence"], rule_id, silence.minutes * 60 or None)
        if name is None:
            raise _not_found(rule_id)
        await record_audit(connection, call.username, "silence_alert_rule", name, silence.model_dump())
    return await read_rule(call.context, rule_id)


async def delete_rule(call: Call, rule_id: int) -> None:
    async with call.context.database.transaction() as connection:
        rule = await _lock(connection, rule_id)
        await _resolve_all(connection, rule_id, "The rule was deleted.")
        await connection.execute(_queries["delete"], rule_id)
        await record_audit(connection, call.username, "delete_alert_rule", rule.name, {"kind": rule.kind})


def _checked(rule: NewRule) -> NewRule:
    if rule.queue_pattern != EVERY_QUEUE and not PARAMETERS[rule.kind].takes_queue_pattern:
        raise InvalidField("queue_pattern", f"does not apply to {rule.kind} rules. Leave it out.")
    given = {name: value for name, value in rule.parameters.items() if value not in (None, "")}
    return rule.model_copy(update=_CHECKED_PARAMETERS[rule.kind].parse({"parameters": given}).model_dump())


def _columns(rule: NewRule) -> tuple[Any, ...]:
    return (
        rule.name,
        rule.queue_pattern,
        rule.parameters,
        rule.enabled,
        rule.open_after_seconds,
        rule.resolve_after_seconds,
    )


async def _lock(connection: Connection, rule_id: int) -> NewRule:
    if row := await connection.fetchrow(_queries["lock"], rule_id):
        return NewRule(**row)
    raise _not_found(rule_id)


async def _set_channels(connection: Connection, rule_id: int, channel_ids: list[int]) -> None:
    await connection.execute(_queries["clear_channels"], rule_id)
    await connection.execute(_queries["cancel_deliveries"], rule_id, channel_ids)
    added = await connection.fetch(_queries["add_channels"], rule_id, channel_ids)
    if missing := set(channel_ids) - {row["channel_id"] for row in added}:
        raise InvalidField("channels", f"is invalid: there is no channel with the id {min(missing)}.")


async def _resolve_all(connection: Connection, rule_id: int, reason: str) -> None:
    incidents = await read_open_incidents(connection, rule_id)
    await resolve_incidents(connection, dict.fromkeys(incidents.values(), Ending(reason)))


def _not_found(rule_id: int) -> NotFound:
    return NotFound(f"There is no alert rule with the id {rule_id}.")
