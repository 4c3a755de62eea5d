"""Changes chosen messages of a RabbitMQ queue, as the whole queue comes back from the shelf."""

from collections.abc import Awaitable, Callable

from queuescope.shared.base.errors import Conflict
from queuescope.shared.brokers.ports.edit import Alteration, Edit, Expire, Remove, Reroute
from queuescope.shared.brokers.ports.journal import Journal
from queuescope.shared.brokers.rabbitmq.changer import RabbitChanger
from queuescope.shared.brokers.rabbitmq.foresight import Foresight, check_target, refused
from queuescope.shared.brokers.rabbitmq.order import layout_note
from queuescope.shared.brokers.rabbitmq.queue_rules import QueueRules
from queuescope.shared.brokers.rabbitmq.records import (
    RawMessage,
    as_envelope,
    identify,
    read_expiry,
    unpack_record,
    with_expiry,
)
from queuescope.shared.brokers.rabbitmq.rotation import Rotation, rotating
from queuescope.shared.brokers.rabbitmq.wire import WireRefusal
from queuescope.shared.protocol.entries import Identity, Selector, is_cancel_expiry


class RabbitEdit(RabbitChanger, Edit):
    async def apply(
        self,
        journal: Journal,
        selector: Selector,
        change: Alteration,
        *,
        only_first: bool = False,
        on_claimed: Callable[[], Awaitable[None]] | None = None,
    ) -> bool:
        async with rotating(self._foresight, journal) as rotation:
            if not rotation:
                return False
            if on_claimed:
                await on_claimed()
            await rotation.take_all()
            await _Dealer(rotation, self._foresight, selector, change, only_first).deal()
        return True


class _Dealer:
    """A parcel goes out in two parts: what is moved, and then what stays."""

    def __init__(
        self,
        rotation: Rotation,
        foresight: Foresight,
        selector: Selector,
        change: Alteration,
        only_first: bool,
    ) -> None:
        self._rotation = rotation
        self._steps = rotation.steps
        self._journal = rotation.steps.journal
        self._foresight = foresight
        self._selector = selector
        self._change = change
        self._only_first = only_first
        self._target_rules: QueueRules | None = None

    async def deal(self) -> None:
        steps, journal = self._steps, self._journal
        if journal.error and steps.progress.unchanged_from is None:
            number = steps.progress.parcels_done
            is_begun = (steps.progress.part, steps.progress.sent) > (2 * number, 0)
            await steps.save(
                unchanged_from=number + (is_begun or journal.chunks > steps.progress.chunks_done)
            )
        async for number, records in self._rotation.parcels():
            if records:
                await self._deal_parcel(number, records)
            else:
                await self._rotation.finish_parcel(number, [], None)

    async def _deal_parcel(self, number: int, records: list[bytes]) -> None:
        change, rotation = self._change, self._rotation
        messages = [unpack_record(record) for record in records]
        identities = [identify(message) for message in messages]
        matches = self._select(number, messages, identities)
        if isinstance(change, Expire):
            matches = self._expire(messages, matches, change.expiry)
        elif isinstance(change, Reroute):
            matches = matches[: await self._move(number, [messages[at] for at in matches], change.target)]
        gone = set() if isinstance(change, Expire) else set(matches)
        staying = [message for at, message in enumerate(messages) if at not in gone]
        await rotation.send(2 * number + 1, self._journal.queue, staying, rotation.rules)
        trash = note = None
        if isinstance(change, Remove) and not self._journal.permanent:
            trash = [records[at] for at in matches]
            kept_ids = (None if at in gone else task_id for at, (task_id, _) in enumerate(identities))
            note = layout_note(self._steps.progress.chunks_done if matches else None, kept_ids)
        await rotation.finish_parcel(number, [identities[at] for at in matches], trash, note)

    def _select(self, number: int, messages: list[RawMessage], identities: list[Identity]) -> list[int]:
        progress, selector = self._steps.progress, self._selector
        is_stopped = progress.unchanged_from is not None and number >= progress.unchanged_from
        if is_stopped or (self._only_first and progress.chunks_done):
            return []
        matches = [at for at, identity in enumerate(identities) if selector.admits(*identity)]
        if selector.needs_envelope:
            matches = [
                at for at in matches if selector.selects_envelope(identities[at], as_envelope(messages[at]))
            ]
        return matches[:1] if self._only_first else matches

    def _expire(self, messages: list[RawMessage], matches: list[int], expiry: str) -> list[int]:
        """Rewrites them in the list, and returns which it did."""
        rewritten = []
        for at in matches:
            if self._selector.skips_cancelled and is_cancel_expiry(read_expiry(messages[at])):
                continue
            if changed := with_expiry(messages[at], expiry):
                messages[at] = changed
                rewritten.append(at)
            else:
                self._journal.missed += 1
        return rewritten

    async def _move(self, number: int, messages: list[RawMessage], target: str) -> int:
        """Returns how many the target took. The rest stay, so that a full target never holds up the queue."""
        steps, part = self._steps, 2 * number
        if steps.progress.last_move is not None and steps.progress.unchanged_from == number + 1:
            return steps.progress.last_move
        try:
            if messages and steps.progress.part <= part:
                if not self._target_rules:
                    self._target_rules = await self._foresight.rules_of_target(steps.wire, target)
                    check_target(target, self._target_rules)
                await self._rotation.send(part, target, messages, self._target_rules)
            return len(messages)
        except (WireRefusal, Conflict) as refusal:
            moved = self._rotation.sent_of(part)
            await self._journal.give_up(f"{refused(refusal)} The other matches stay where they were.")
            await steps.save(unchanged_from=number + 1, last_move=moved, single_sends=0)
            return moved
