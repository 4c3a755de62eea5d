"""Incidents, rules and channels."""

from typing import Any

from aiohttp import web
from pydantic import ConfigDict

from queuescope.api.features.alerts import channels, incidents, rules
from queuescope.api.features.alerts.channels import ChannelChange, NewChannel
from queuescope.api.features.alerts.incidents import IncidentQuery
from queuescope.api.features.alerts.rules import NewRule, RuleChange, Silence
from queuescope.api.pages.frame import Confirmable, Editing, Pages, ask, done, link, render
from queuescope.api.web.context import Call
from queuescope.api.web.inputs import Input
from queuescope.api.web.roles import Role
from queuescope.shared.alerts.kinds import EVERY_QUEUE, PARAMETERS, RuleKind
from queuescope.shared.alerts.targets import SECRET_FIELDS, ChannelKind

routes = Pages()


class RuleChoice(Input):
    kind: RuleKind
    id: int | None = None


class RuleForm(Editing):
    """Every other field is a parameter of the rule's kind."""

    model_config = ConfigDict(extra="allow")

    name: str = ""
    queue_pattern: str = EVERY_QUEUE
    channels: list[int] = []
    enabled: bool = False
    open_after_seconds: float | None = None
    resolve_after_seconds: float | None = None


class SilenceForm(Confirmable, Silence):
    pass


class ChannelChoice(Input):
    kind: ChannelKind
    id: int | None = None


class ChannelForm(Editing, ChannelChange):
    forget_credentials: bool = False


@routes.page("/alerts")
async def incidents_page(call: Call, query: IncidentQuery) -> web.Response:
    listed = await incidents.list_incidents(call.context, query)
    return render(
        call, "incidents", incidents=listed, rules=await rules.list_rules(call.context), query=query
    )


@routes.page("/alerts/incidents/{incident_id}")
async def incident_page(call: Call, incident_id: int) -> web.Response:
    incident = await incidents.read_incident(call.context, incident_id)
    rule = await rules.read_rule(call.context, incident.rule_id) if incident.rule_id else None
    return render(call, "incident", incident=incident, rule=rule)


@routes.post("/alerts/rules/{rule_id}/silence", role=Role.OPERATOR)
async def silence(call: Call, rule_id: int, form: SilenceForm) -> web.Response:
    if not form.confirmed:
        return render(call, "sheets/silence", rule=await rules.read_rule(call.context, rule_id))
    rule = await rules.silence_rule(call, rule_id, Silence(minutes=form.minutes))
    return done(call, f"Silenced {rule.name}" if rule.silenced_until else f"{rule.name} notifies again")


@routes.page("/alerts/rules")
async def rules_page(call: Call) -> web.Response:
    return render(call, "rules", rules=await rules.list_rules(call.context), **await _rule_choices(call))


@routes.page("/alerts/channels")
async def channels_page(call: Call) -> web.Response:
    return render(call, "channels", channels=await channels.list_channels(call.context.database))


@routes.post("/alerts/rules", role=Role.ADMIN)
async def save_rule(call: Call, query: RuleChoice, form: RuleForm) -> web.Response:
    if not form.confirmed:
        stored = await rules.read_rule(call.context, query.id) if query.id else None
        return render(
            call,
            "sheets/rule",
            rule=stored,
            query=query,
            defaults=NewRule.model_fields,
            **await _rule_choices(call),
        )
    values = form.model_dump(include=set(RuleForm.model_fields) - {"confirmed", "changed"}, exclude_none=True)
    parameters = form.model_extra or {}
    if query.id:
        # A blank parameter is not posted, and means the default.
        parameters = form.only_changed(dict.fromkeys(PARAMETERS[query.kind].model_fields) | parameters)
        values = form.only_changed(values) | {"parameters": parameters or None}
        rule = await rules.change_rule(call, query.id, RuleChange.parse(values))
    else:
        rule = await rules.create_rule(
            call, NewRule.parse(values | {"kind": query.kind, "parameters": parameters})
        )
    return done(
        call,
        f"Saved {rule.name}",
        "" if rule.channels else "It has no channel, so its incidents show only here.",
    )


@routes.post("/alerts/rules/{rule_id}/delete", role=Role.ADMIN)
async def delete_rule(call: Call, rule_id: int, form: Confirmable) -> web.Response:
    rule = await rules.read_rule(call.context, rule_id)
    if not form.confirmed:
        detail = f"Its open incidents ({rule.open_incidents}) resolve, and stay in the list."
        return ask(
            call, f"Delete {rule.name}?", detail, "Delete rule", link(call, f"/alerts/rules/{rule_id}/delete")
        )
    await rules.delete_rule(call, rule_id)
    return done(call, f"Deleted {rule.name}")


@routes.post("/alerts/channels", role=Role.ADMIN)
async def save_channel(call: Call, query: ChannelChoice, form: ChannelForm) -> web.Response:
    stored = await channels.read_channel(call.context.database, query.id) if query.id else None
    if not form.confirmed:
        return render(call, "sheets/channel", channel=stored, query=query)
    values = form.model_dump(exclude={"confirmed", "changed", "forget_credentials"}, exclude_unset=True)
    if not stored:
        channel = await channels.create_channel(call, NewChannel.parse(values | {"kind": query.kind}))
    else:
        # The form shows the port, so a blank one was cleared on purpose. It never shows a secret.
        removed = ["smtp_port"] if "smtp_port" in form.changed else []
        if form.forget_credentials:
            removed += [name for name in SECRET_FIELDS if name != "url" and name in stored.secrets_set]
        channel = await channels.change_channel(
            call, stored.id, ChannelChange.parse(dict.fromkeys(removed) | form.only_changed(values))
        )
    return done(call, f"Saved {channel.name}", "Only the rules that list it notify it.")


@routes.post("/alerts/channels/{channel_id}/test", role=Role.ADMIN)
async def send_test(call: Call, channel_id: int) -> web.Response:
    outcome = await channels.send_test(call, channel_id)
    if outcome.delivered and outcome.error:
        return done(call, "The test reached only some recipients", outcome.error)
    return done(
        call, f"The test was {'delivered' if outcome.delivered else 'not delivered'}", outcome.error or ""
    )


@routes.post("/alerts/channels/{channel_id}/delete", role=Role.ADMIN)
async def delete_channel(call: Call, channel_id: int, form: Confirmable) -> web.Response:
    channel = await channels.read_channel(call.context.database, channel_id)
    if not form.confirmed:
        names = [rule.name for rule in await rules.list_rules(call.context) if channel_id in rule.channels]
        detail = f"These rules stop notifying it: {', '.join(names)}." if names else "No rule notifies it."
        action = link(call, f"/alerts/channels/{channel_id}/delete")
        return ask(call, f"Delete {channel.name}?", detail, "Delete channel", action)
    await channels.delete_channel(call, channel_id)
    return done(call, f"Deleted {channel.name}")


async def _rule_choices(call: Call) -> dict[str, Any]:
    return {
        "kinds": {kind.kind: kind for kind in rules.KINDS},
        "channels": await channels.list_channels(call.context.database),
    }
