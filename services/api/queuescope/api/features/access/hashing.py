"""Argon2 for passwords, and SHA-256 for secrets that are too random to guess."""

import asyncio
import functools
import hashlib
import secrets
import threading
import unicodedata
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import argon2

from queuescope.shared.base.errors import Throttled

# Argon2id at 19 MiB on two threads: a flood of sign-ins can take 38 MiB and no more.
_hasher = argon2.PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)
_threads = ThreadPoolExecutor(2, thread_name_prefix="argon2")
_places_in_line = threading.Semaphore(64)

_T = TypeVar("_T")


def hash_secret(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="backslashreplace")).digest()


async def hash_password(password: str) -> str:
    return await _off_the_loop(lambda: _hasher.hash(_composed(password)))


async def password_matches(password: str, password_hash: str | None) -> bool:
    """Takes as long without a hash, so that timing does not tell which usernames exist."""
    try:
        return await _off_the_loop(lambda: _hasher.verify(password_hash or _decoy(), _composed(password)))
    except argon2.exceptions.VerifyMismatchError:
        return False


def _composed(password: str) -> str:
    """Keyboards differ in how they encode an accented letter."""
    return unicodedata.normalize("NFC", password)


@functools.cache
def _decoy() -> str:
    return _hasher.hash(secrets.token_bytes())


async def _off_the_loop(work: Callable[[], _T]) -> _T:
    if not _places_in_line.acquire(blocking=False):
        raise Throttled("Too many sign-ins are under way. Try again in a moment.")
    try:
        return await asyncio.get_running_loop().run_in_executor(_threads, work)
    finally:
        _places_in_line.release()
