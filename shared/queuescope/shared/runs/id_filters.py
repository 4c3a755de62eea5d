"""Bloom filters of the ids in sealed segments. With them, a new run costs the same however long the history."""

from collections.abc import Iterable
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

# Each id sets a few bits of one word. The format is stored.
Words = NDArray[np.uint64]
_WORD = np.dtype("<u8")
_IDS_PER_WORD = 4
_BITS_PER_ID = 5


class Fingerprints:
    def __init__(self, task_ids: Iterable[bytes]) -> None:
        mixed = np.fromiter(map(crc32, task_ids), np.uint64)
        for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
            mixed *= np.uint64(factor)
            mixed ^= mixed >> np.uint64(29)
        self._places = (mixed >> np.uint64(32)).astype(np.int64)
        self._bits = np.zeros_like(mixed)
        for index in range(_BITS_PER_ID):
            self._bits |= np.uint64(1) << (mixed >> np.uint64(6 * index) & np.uint64(63))

    def add_to(self, words: Words) -> None:
        np.bitwise_or.at(words, self._places & len(words) - 1, self._bits)

    def perhaps_in(self, words: Words) -> list[int]:
        """The positions of the ids that the filter does not rule out."""
        found: list[int] = np.flatnonzero(
            words[self._places & len(words) - 1] & self._bits == self._bits
        ).tolist()
        return found


def empty_filter(ids: int) -> Words:
    return np.zeros(1 << (ids // _IDS_PER_WORD).bit_length(), _WORD)


def read_filter(packed: bytes) -> Words:
    return np.frombuffer(packed, _WORD)


def halved(words: Words) -> Words:
    """Half the memory, for more false alarms. It still misses no id."""
    half = len(words) // 2
    return words[:half] | words[half:]
