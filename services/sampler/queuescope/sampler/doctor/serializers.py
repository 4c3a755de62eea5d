"""Workers that refuse every serializer in which Queuescope could address them."""

from collections.abc import Iterator

from queuescope.sampler.doctor.facts import LISTED, Facts
from queuescope.sampler.doctor.wording import some_of
from queuescope.shared.brokers.ports.control import Dialect
from queuescope.shared.doctor.findings import Finding, Fix


def find_refused_commands(facts: Facts, dialect: Dialect) -> Iterator[Finding]:
    unasked = facts.seen.poll.unasked
    # Where each worker can be addressed alone, one that takes only msgpack is no trouble.
    refusing = sorted(
        name for name, spoken in dialect.by_worker.items() if spoken is None or (unasked and spoken != "json")
    )
    if not refusing:
        return
    effect = (
        "so Queuescope asks no worker: on this broker each would log a traceback for every command that it refuses"
        if unasked
        else "so Queuescope does not ask them what they run"
    )
    yield Finding(
        kind="commands_refused",
        severity="warning",
        worker=refusing[0] if len(refusing) == 1 else None,
        summary=f"No answer comes from {some_of(refusing)} to a command in JSON, {effect}. "
        "Their accept_content lacks 'json', or their remote control is off.",
        evidence={"setting": "accept_content", "workers": refusing[:LISTED], "polls_stopped": bool(unasked)},
        fixes=[
            Fix(
                title="Add JSON to the serializers that those workers accept",
                setting="accept_content = [*accept_content, 'json']",
                cost="A restart. Tasks keep their serializer, but replies are read only if it is JSON or msgpack.",
            )
        ],
        key="commands_refused",
    )
