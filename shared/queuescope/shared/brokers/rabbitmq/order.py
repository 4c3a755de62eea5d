"""Remembers where removed messages stood, and weaves them back in among those that still wait."""

import hashlib
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence

import msgpack

_MARK_BYTES = 5
_REMOVED = bytes(_MARK_BYTES)
# A mark and a position share 64 bits. Past that many messages, the order is no longer kept.
_POSITION_BITS = 24
_LAST_POSITION = (1 << _POSITION_BITS) - 1


def _mark(task_id: str) -> bytes:
    return hashlib.blake2b(task_id.encode(), digest_size=_MARK_BYTES).digest()


def layout_note(chunk_number: int | None, kept_ids: Iterable[str | None]) -> bytes:
    """For one parcel: its chunk of the trash, and for each message a mark of its id, or zeros if removed."""
    marks = b"".join(_REMOVED if task_id is None else _mark(task_id) for task_id in kept_ids)
    return bytes(msgpack.packb([chunk_number, marks]))


class FormerOrder:
    """The queue as a removal found it. Without notes, as after a purge, all of the trash is oldest."""

    def __init__(self) -> None:
        self._length = 0
        self._removed: dict[int, Sequence[int]] = {}
        # Split by the mark's first byte, so that sorting never needs many Python numbers at once.
        self._kept = [array("Q") for _ in range(256)]

    def add(self, note: bytes) -> None:
        chunk_number, marks = msgpack.unpackb(note)
        removed = array("I")
        for start in range(0, len(marks), _MARK_BYTES):
            mark = marks[start : start + _MARK_BYTES]
            if mark == _REMOVED:
                removed.append(self._length)
            elif self._length <= _LAST_POSITION:
                self._kept[mark[0]].append(int.from_bytes(mark) << _POSITION_BITS | self._length)
            self._length += 1
        if removed:
            self._removed[chunk_number] = removed

    def seal(self) -> None:
        self._kept = [array("Q", sorted(each)) for each in self._kept]

    def removed_positions(self, chunk_number: int, size: int) -> Sequence[int]:
        return self._removed.get(chunk_number) or [-1] * size

    def position_of(self, task_id: str, start: int = 0) -> int | None:
        """The first at or after `start`, since ids can repeat. None for a message that came later."""
        mark = _mark(task_id)
        kept, key = self._kept[mark[0]], int.from_bytes(mark)
        at = bisect_left(kept, key << _POSITION_BITS | min(start, _LAST_POSITION))
        return kept[at] & _LAST_POSITION if at < len(kept) and kept[at] >> _POSITION_BITS == key else None
