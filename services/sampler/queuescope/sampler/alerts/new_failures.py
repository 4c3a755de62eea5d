"""Checks `new_failure`: a cause of failure that is new, or is back after it was resolved."""

from datetime import timedelta

from asyncpg import Record

from queuescope.sampler.alerts.checks import Assessment, Check, matches
from queuescope.sampler.alerts.facts import AlertFacts
from queuescope.shared.alerts import kinds
from queuescope.shared.base.database import Database
from queuescope.shared.base.masking import cut
from queuescope.shared.base.resources import load_queries
from queuescope.shared.base.wording import counted
from queuescope.shared.runs.causes import id_of
from queuescope.shared.runs.conversion import conversion_progress

# A bad deploy can break every task at once. The rest then share one incident.
MOST_INCIDENTS = 10
_MESSAGE_CHARACTERS = 200

_queries = load_queries(__file__, "new_failures")


async def check_new_failures(
    database: Database, parameters: kinds.NewFailure, queue_pattern: str, facts: AlertFacts
) -> Check:
    if await conversion_progress(database):
        return Check({}, Assessment(None, "Older runs are being converted, so any cause may seem new."))
    since = facts.taken_at - timedelta(minutes=parameters.minutes)
    groups = [
        group
        for group in await database.fetch(_queries["appeared"], since, parameters.min_retries)
        if matches(queue_pattern, group["queue"]) and matches(parameters.task_names, group["task_name"])
    ]
    unresolved = [group for group in groups if not group["resolved_by"]]
    verdicts = {
        id_of(group["id"]): Assessment(False, f"{group['resolved_by']} marked it as resolved.")
        for group in groups
        if group["resolved_by"]
    }
    for group in unresolved[:MOST_INCIDENTS]:
        verdicts[id_of(group["id"])] = Assessment(
            True, _told(group), group["queue"] or None, group["appeared_at"]
        )
    if rest := unresolved[MOST_INCIDENTS:]:
        text = f"Besides those with an incident of their own, {counted(len(rest), 'more cause')} of failure appeared."
        verdicts |= {id_of(each["id"]): Assessment(False, "It now shares an incident.") for each in rest}
        verdicts["more"] = Assessment(True, text, None, rest[0]["appeared_at"])
    if not any(replica.subscribed for replica in facts.ingest.replicas):
        return Check(verdicts, Assessment(None, "Ingest is not receiving events, so failures are unknown."))
    return Check(
        verdicts, Assessment(False, "It no longer counts as new, which does not mean that it is fixed.")
    )


def _told(group: Record) -> str:
    error = ": ".join(filter(None, (group["exception_type"], cut(group["message"], _MESSAGE_CHARACTERS))))
    place = f" at {group['location']}" if group["location"] else ""
    return (
        f"{'A resolved failure is back' if group['returned_at'] else 'A new failure'} in "
        f"{group['task_name'] or 'an unnamed task'}{place}, with {counted(group['failed'], 'failure')} and "
        f"{counted(group['retried'], 'retried attempt')} in all. {error}"
    ).strip()
