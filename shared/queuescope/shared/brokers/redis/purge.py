"""Purges a Redis queue in one step, and puts messages from the trash back."""

from queuescope.shared.base.errors import Conflict
from queuescope.shared.base.resources import load_script
from queuescope.shared.brokers.ports.journal import Journal
from queuescope.shared.brokers.ports.purge import FOREIGN_TRASH, INTERRUPTED_EARLY, Purge
from queuescope.shared.brokers.ports.queues import Extent, KnownQueue
from queuescope.shared.brokers.redis.fence import FENCE, Fence
from queuescope.shared.brokers.redis.keys import RedisKeys
from queuescope.shared.brokers.redis.lists import measure_lists
from queuescope.shared.brokers.redis.staging import Staging

_PURGE = FENCE + load_script(__file__, "purge")
_RESTORE = FENCE + load_script(__file__, "restore")


class RedisPurge(Purge):
    def __init__(self, keyspace: RedisKeys) -> None:
        self._keyspace = keyspace
        self.trash = RedisTrash(keyspace)

    async def measure(self, queue: KnownQueue) -> Extent:
        return await measure_lists(self._keyspace, queue)

    async def clean_up(self, journal: Journal) -> None:
        await Fence(self._keyspace, journal).drop_state()

    async def empty(self, journal: Journal) -> None:
        fence = Fence(self._keyspace, journal)
        if not (progress := await fence.claim()):
            return
        staging = Staging(fence, holds_messages=True)
        await staging.settle(progress)
        if not progress.lists_done:
            await _stage_all(fence, staging)
        for index in range(len(journal.list_keys)):
            while entries := await staging.peek(index):
                journal.scanned = journal.affected + len(entries)
                journal.total = max(journal.total, journal.scanned)
                await staging.store(index, entries)


async def _stage_all(fence: Fence, staging: Staging) -> None:
    journal = fence.journal
    if journal.attempt > 1:
        # By now the queue may hold messages that were sent after the purge was asked for.
        if not journal.chunks:
            await journal.give_up(INTERRUPTED_EARLY)
        return
    pairs = [key for index, source in enumerate(journal.list_keys) for key in (source, staging.key(index))]
    journal.total = await fence.run_for_number(_PURGE, pairs)
    journal.note_queue_changed()


class RedisTrash:
    def __init__(self, keyspace: RedisKeys) -> None:
        self._keyspace = keyspace

    async def check_restorable(self, queue: str, list_keys: list[str]) -> None:
        if not list_keys:
            raise Conflict(FOREIGN_TRASH)
        async with self._keyspace.link.attempt() as client:
            await client.ping()

    async def restore(self, journal: Journal) -> None:
        """They are older than all that waits now, so they go to the front: the last chunk first."""
        fence = Fence(self._keyspace, journal)
        if not (progress := await fence.claim()):
            return
        for number in reversed(await journal.trash_numbers()):
            # Even a failed undo takes out of the trash what Redis has accepted.
            if journal.error and journal.chunks >= (progress.chunks_settled or 0):
                return
            chunk = await journal.trash_chunk(number)
            key = journal.list_keys[chunk.list_index]
            try:
                await fence.run_step(_RESTORE, [key], journal.chunks, *reversed(chunk.messages))
            except Conflict as refusal:
                await journal.give_up(str(refusal))
                return
            await journal.note_restored(chunk)
