"""Purges a Redis queue in one step, and then fills the trash."""

from collections.abc import Callable, Collection, Mapping

from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.ports.edit import Remove
from queuescope.shared.brokers.ports.journal import Journal
from queuescope.shared.brokers.ports.purge import INTERRUPTED_EARLY, Purge
from queuescope.shared.brokers.ports.queues import Extent, KnownQueue
from queuescope.shared.brokers.ports.unacked import UnackedMessages
from queuescope.shared.brokers.redis.edit import EditAttempt
from queuescope.shared.brokers.redis.fence import FENCE, Fence
from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.brokers.redis.lists import measure_lists
from queuescope.shared.brokers.redis.receipts import drop_receipts, read_receipt
from queuescope.shared.brokers.redis.staging import Staging
from queuescope.shared.brokers.redis.trash import RedisTrash
from queuescope.shared.protocol.entries import Identity, Selector, identify

_PURGE = FENCE + load_script(__file__, "purge")


class RedisPurge(Purge):
    def __init__(self, keyspace: RedisKeys, unacked: UnackedMessages) -> None:
        self._keyspace = keyspace
        self.trash = RedisTrash(keyspace, unacked)

    async def measure(self, queue: KnownQueue) -> Extent:
        return await measure_lists(self._keyspace, queue)

    async def clean_up(self, journal: Journal) -> None:
        await Fence(self._keyspace, journal).drop_state()

    async def read_receipt(self, removal_id: str) -> Mapping[int, int] | None:
        return await read_receipt(self._keyspace, removal_id)

    async def drop_receipts(self, removal_ids: Collection[str]) -> None:
        await drop_receipts(self._keyspace, removal_ids)

    async def empty(self, journal: Journal) -> None:
        fence = Fence(self._keyspace, journal)
        if not (progress := await fence.claim()):
            return
        staging = Staging(fence, holds_messages=True)
        await staging.settle(progress)
        has_staged = progress.lists_done == len(journal.list_keys)
        if not has_staged and journal.attempt == 1:
            await _stage_all(fence, staging)
        elif not has_staged and journal.chunks:
            # Redis has forgotten the purge. By now the queue may hold messages that were sent after it was asked
            # for, so only those that count as removed are removed again.
            await EditAttempt(fence, staging, _Those(staging.is_stored), Remove()).run(progress)
        elif not has_staged:
            await journal.give_up(INTERRUPTED_EARLY)
        for index in range(len(journal.list_keys)):
            while entries := await staging.peek(index):
                journal.scanned = journal.affected + len(entries)
                journal.total = max(journal.total, journal.scanned)
                await staging.store(index, entries)
        lost = await staging.close()
        if journal.rolled_back and (rest := journal.total - journal.affected - lost) > 0:
            await journal.give_up(
                f"Redis went back to a time before the purge. {rest:,} of the {journal.total:,} messages are not in "
                "the trash: they are in the queue again, unless Redis lost them too. Look, and purge again."
            )


async def _stage_all(fence: Fence, staging: Staging) -> None:
    journal = fence.journal
    pairs = [key for index, source in enumerate(journal.list_keys) for key in (source, staging.key(index))]
    journal.total = await fence.run_for_number(_PURGE, pairs)
    journal.note_queue_changed()
    await journal.renew()


class _Those(Selector):
    def __init__(self, is_wanted: Callable[[bytes], bool]) -> None:
        super().__init__()
        self._is_wanted = is_wanted

    def select(self, entries: list[bytes]) -> list[tuple[int, Identity]]:
        return [(index, identify(raw)) for index, raw in enumerate(entries) if self._is_wanted(raw)]
