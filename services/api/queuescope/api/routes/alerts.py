"""Alert rules, the channels that they notify, and their incidents."""

from queuescope.api.features.alerts import channels, incidents, rules
from queuescope.api.features.alerts.channels import Channel, ChannelChange, NewChannel
from queuescope.api.features.alerts.incidents import IncidentPage, IncidentQuery
from queuescope.api.features.alerts.rules import Kind, NewRule, Rule, RuleChange
from queuescope.api.web.context import Call
from queuescope.api.web.endpoints import Endpoints
from queuescope.api.web.outputs import Output
from queuescope.api.web.roles import Role
from queuescope.shared.alerts.sending import Outcome

routes = Endpoints()


class KindList(Output):
    items: list[Kind]


class RuleList(Output):
    items: list[Rule]


class ChannelList(Output):
    items: list[Channel]


@routes.get("/api/alerts/kinds", role=Role.VIEWER)
async def list_kinds(call: Call) -> KindList:
    """The kinds of rule, with their parameters and defaults."""
    return KindList(items=rules.KINDS)


@routes.get("/api/alerts/rules", role=Role.VIEWER)
async def list_rules(call: Call) -> RuleList:
    return RuleList(items=await rules.list_rules(call.context))


@routes.post("/api/alerts/rules", role=Role.ADMIN, status=201)
async def create_rule(call: Call, body: NewRule) -> Rule:
    return await rules.create_rule(call, body)


@routes.get("/api/alerts/rules/{rule_id}", role=Role.VIEWER)
async def read_rule(call: Call, rule_id: int) -> Rule:
    return await rules.read_rule(call.context, rule_id)


@routes.patch("/api/alerts/rules/{rule_id}", role=Role.ADMIN)
async def change_rule(call: Call, rule_id: int, body: RuleChange) -> Rule:
    """Disabling a rule resolves its open incidents."""
    return await rules.change_rule(call, rule_id, body)


@routes.delete("/api/alerts/rules/{rule_id}", role=Role.ADMIN)
async def delete_rule(call: Call, rule_id: int) -> None:
    """Its open incidents resolve, and stay in the list."""
    await rules.delete_rule(call, rule_id)


@routes.post("/api/alerts/rules/{rule_id}/silence", role=Role.OPERATOR)
async def silence_rule(call: Call, rule_id: int, body: rules.Silence) -> Rule:
    """Incidents still open meanwhile. Channels hear of those that are open when the silence ends."""
    return await rules.silence_rule(call, rule_id, body)


@routes.get("/api/alerts/channels", role=Role.VIEWER)
async def list_channels(call: Call) -> ChannelList:
    return ChannelList(items=await channels.list_channels(call.context.database))


@routes.post("/api/alerts/channels", role=Role.ADMIN, status=201)
async def create_channel(call: Call, body: NewChannel) -> Channel:
    return await channels.create_channel(call, body)


@routes.get("/api/alerts/channels/{channel_id}", role=Role.VIEWER)
async def read_channel(call: Call, channel_id: int) -> Channel:
    return await channels.read_channel(call.context.database, channel_id)


@routes.patch("/api/alerts/channels/{channel_id}", role=Role.ADMIN)
async def change_channel(call: Call, channel_id: int, body: ChannelChange) -> Channel:
    return await channels.change_channel(call, channel_id, body)


@routes.delete("/api/alerts/channels/{channel_id}", role=Role.ADMIN)
async def delete_channel(call: Call, channel_id: int) -> None:
    """Also takes it off every rule, and stops its deliveries. Their history stays."""
    await channels.delete_channel(call, channel_id)


@routes.post("/api/alerts/channels/{channel_id}/test", role=Role.ADMIN)
async def send_test(call: Call, channel_id: int) -> Outcome:
    """Sends one test notification, and waits up to 10 seconds. Answers 200 also when it was not delivered."""
    return await channels.send_test(call, channel_id)


@routes.get("/api/alerts/incidents", role=Role.VIEWER)
async def list_incidents(call: Call, query: IncidentQuery) -> IncidentPage:
    """The open ones first, then the most recently resolved."""
    return await incidents.list_incidents(call.context, query)


@routes.get("/api/alerts/incidents/{incident_id}", role=Role.VIEWER)
async def read_incident(call: Call, incident_id: int) -> incidents.Incident:
    return await incidents.read_incident(call.context, incident_id)
