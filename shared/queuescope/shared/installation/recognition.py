"""Whether a broker is the one that an installation's data belongs to."""

from enum import IntEnum

from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import BrokerUnavailable, Conflict
from queuescope.shared.brokers.ports.events import buffer_name
from queuescope.shared.brokers.ports.identity import BrokerIdentity, Server
from queuescope.shared.installation.record import Installation, note_broker, renew_id

# An event buffer goes after six hours unused, so until then its absence means something.
_BUFFER_LASTS_SECONDS = 5 * 3600
_UPTIME_ERROR_SECONDS = 2


class Likeness(IntEnum):
    """A higher one is better proof."""

    ANOTHER = 0
    # Nothing says which broker the data belongs to.
    UNCLAIMED = 1
    # Without the mark, as after a restart that kept no data, or while it is down.
    SAME_PLACE = 2
    MARKED = 3


async def recognise(installation: Installation, identity: BrokerIdentity) -> Likeness:
    """Raises BrokerUnavailable when only the broker could tell, and it does not answer."""
    known = installation.broker_place
    if known is None:
        return await _recognise_by_buffer(installation, identity)
    if known.space != identity.place.space:
        return Likeness.ANOTHER
    same_place = known.overlaps(identity.place)
    try:
        if await identity.is_marked(installation.id):
            return Likeness.MARKED
        # The servers of a failover list need not share their data.
        if not same_place or (
            len(known.servers) == 1 and _is_stranger(await identity.server(), installation)
        ):
            return Likeness.ANOTHER
    except BrokerUnavailable as error:
        if not same_place:
            raise BrokerUnavailable(
                f"{error} Its address is new, so it must answer before the data of {known} can be used."
            ) from None
    return Likeness.SAME_PLACE


async def require_own_broker(installation: Installation, identity: BrokerIdentity) -> Likeness:
    if likeness := await recognise(installation, identity):
        return likeness
    known, found = installation.broker_place, identity.place
    if known is None:
        difference = f"a broker on which it left an event buffer, and {found} has none"
    elif known.overlaps(found):
        difference = f"the broker that was at {known}, and another server answers there now"
    else:
        difference = f"the broker at {known}, and {found} is another"
    raise Conflict(
        f"This database belongs to {difference}. Give each broker a database of its own. "
        "If this broker has replaced that one, run `queuescope moved` with the same settings."
    )


async def accept_broker(database: Database, identity: BrokerIdentity) -> None:
    if await recognise(await Installation.load(database), identity) is Likeness.ANOTHER:
        # The old broker keeps its mark, and must not pass by it.
        await renew_id(database)
    await note_broker(database, identity)
    installation = await Installation.load(database)
    await identity.arrive(installation.id)
    await identity.leave(installation.id)


async def _recognise_by_buffer(installation: Installation, identity: BrokerIdentity) -> Likeness:
    unseen_seconds = installation.broker_unseen_seconds
    if unseen_seconds is None or unseen_seconds > _BUFFER_LASTS_SECONDS:
        return Likeness.UNCLAIMED
    buffer = await identity.first_buffer(buffer_name(installation.id))
    if buffer != "missing":
        return Likeness.UNCLAIMED if buffer == "unknown" else Likeness.MARKED
    server = await identity.server()
    return Likeness.UNCLAIMED if server and not _is_stranger(server, installation) else Likeness.ANOTHER


def _is_stranger(server: Server | None, installation: Installation) -> bool:
    """It was up already while ours was last seen, so it is not ours restarted. A tunnel can do that."""
    if server is None or installation.broker_unseen_seconds is None:
        return False
    known = set(installation.broker_server_names)
    is_unrelated = installation.predates_marks or (bool(known) and known.isdisjoint(server.names))
    return is_unrelated and server.uptime_seconds > installation.broker_unseen_seconds + _UPTIME_ERROR_SECONDS
