"""Searches runs. Ids and numbers are indexed; other text is read newest first, for as long as one answer may take."""

import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from queuescope.api.features.runs.matching import (
    EXACT_TOTAL,
    Conditions,
    are_few,
    estimate,
    in_index_order,
    is_indexed_without_order,
    matching_query,
    queries,
    start_of_affordable,
)
from queuescope.api.features.runs.search_terms import search_terms
from queuescope.shared.base.database import Database
from queuescope.shared.protocol.search import Search

# The first stretch is always read. Each is four times the last, up to the longest.
FIRST_STRETCH_RUNS = 10_000
_LONGEST_STRETCH_RUNS = 80_000
READING_SECONDS = 0.25
# For a filter without text, which people expect to be as quick as the list.
_FILTERING_SECONDS = 0.02
_MICROSECOND = timedelta(microseconds=1)


class Place(NamedTuple):
    """Where in the list a run is. Later places are older, and compare as less."""

    first_seen_at: datetime
    task_id: str


class Cursor(NamedTuple):
    after: Place
    # How many matches lie before it, and whether every run that matches by its id is among them.
    passed: int = 0
    has_passed_ids: bool = False


@dataclass
class Found:
    task_ids: list[str]
    total: int
    total_is_estimate: bool
    next: Cursor | None
    # Set when the search stopped before it had filled its page. Older runs are yet to be read.
    searched_back_to: datetime | None = None


class Candidates(NamedTuple):
    """Runs that a search's other conditions leave. With `since`, only the newest were counted."""

    counted: int
    shortened: int
    since: datetime | None


def up_to(cursor: Cursor | None, conditions: Conditions) -> Conditions:
    if not cursor:
        return conditions
    until = cursor.after.first_seen_at
    return conditions._replace(until=min(until, conditions.until or until))


async def count_candidates(database: Database, conditions: Conditions) -> Candidates:
    unsearched = conditions._replace(search=None)
    since = await start_of_affordable(database, unsearched, EXACT_TOTAL - 1)
    within = unsearched._replace(since=since or conditions.since)
    counted, shortened = (await database.fetch(matching_query(queries["shortened"]), *within))[0]
    return Candidates(counted, shortened, since)


async def filter_runs(
    database: Database, conditions: Conditions, cursor: Cursor | None, limit: int, offset: int
) -> Found:
    """For a filter without text that no index gives in order, such as a pattern of names."""
    conditions, pages = up_to(cursor, conditions), _Pages(database, cursor, limit, offset)
    if not is_indexed_without_order(conditions):
        return await pages.read_back(conditions, [], _FILTERING_SECONDS)
    if await are_few(database, conditions):
        return pages.cut(pages.in_order(await pages.some(conditions)))
    found = await pages.read_back(conditions, [], _FILTERING_SECONDS, enough=0)
    if found.total_is_estimate:
        found.total = (cursor.passed if cursor else 0) + max(
            await estimate(database, conditions), EXACT_TOTAL + 1
        )
    return found


async def search_runs(
    database: Database, q: str, conditions: Conditions, cursor: Cursor | None, limit: int, offset: int
) -> Found:
    wants_ids = not (cursor and cursor.has_passed_ids)
    conditions = up_to(cursor, conditions._replace(search=search_terms(q, ids=wants_ids)))
    pages = _Pages(database, cursor, limit, offset)
    by_id: list[Place] = []
    if Search(q).is_number or await are_few(database, conditions._replace(search=None)):
        if len(matches := await pages.some(conditions)) <= EXACT_TOTAL:
            return pages.cut(pages.in_order(matches))
    elif wants_ids:
        by_id = pages.in_order(await pages.some(conditions._replace(search=search_terms(q, texts=False))))
    # Whoever pastes an id waits for that run, and not for the rare text that mentions it.
    is_lookup = 0 < len(by_id) <= limit and not offset
    return await pages.read_back(conditions, by_id if is_lookup else [], 0 if is_lookup else READING_SECONDS)


@dataclass
class _Pages:
    database: Database
    cursor: Cursor | None
    limit: int
    offset: int

    async def some(self, conditions: Conditions) -> list[Place]:
        """All the matches, unless there are more than EXACT_TOTAL."""
        rows = await self.database.fetch(matching_query(queries["some"]), *conditions, EXACT_TOTAL + 1)
        return list(map(Place._make, rows))

    def in_order(self, matches: list[Place]) -> list[Place]:
        return sorted((each for each in matches if not self.cursor or each < self.cursor.after), reverse=True)

    def cut(self, matches: list[Place], total: int | None = None) -> Found:
        _, passed, has_passed_ids = self.cursor or (None, 0, False)
        end = self.offset + self.limit
        following = Cursor(matches[end - 1], passed + end, has_passed_ids) if len(matches) > end else None
        task_ids = [each.task_id for each in matches[self.offset : end]]
        return Found(task_ids, passed + (len(matches) if total is None else total), False, following)

    async def read_back(
        self, conditions: Conditions, by_id: list[Place], seconds: float, enough: int = EXACT_TOTAL
    ) -> Found:
        """With its page full, it reads on only to count, until it has seen more than `enough` matches."""
        deadline = time.monotonic() + seconds
        unsearched = in_index_order(conditions)
        after = self.cursor.after if self.cursor else (None, None)
        wanted = self.offset + self.limit + 1
        matches: list[Place] = []
        count = read = 0
        until, stretch = conditions.until, FIRST_STRETCH_RUNS
        while True:
            since = await self.database.fetchval(
                matching_query(queries["start_of_newest"]), *unsearched._replace(until=until), stretch
            )
            within = conditions._replace(since=since or conditions.since, until=until)
            query = matching_query(queries["search"])
            times, task_ids, found = (
                await self.database.fetch(query, *within, *after, wanted - len(matches))
            )[0]
            matches += map(Place, times or (), task_ids or ())
            count, read = count + found, read + stretch
            if not since:
                return self.cut(matches, count)
            is_full = len(matches) == wanted
            # A cursor cannot say how much of an offset is left, so the search goes on until that is used up.
            if (is_full and count > enough) or (time.monotonic() > deadline and len(matches) >= self.offset):
                break
            until, stretch = since - _MICROSECOND, min(stretch * 4, _LONGEST_STRETCH_RUNS)
            if is_full:
                # Only the count is still wanted, so it reads little more than should pass the exact limit.
                stretch = min(stretch, (EXACT_TOTAL - count) * read // count + FIRST_STRETCH_RUNS // 2)
        scale = max(await estimate(self.database, unsearched) / read, 1)
        older_ids = [each for each in by_id if each.first_seen_at < since]
        guess = count + round(max(count - len(by_id) + len(older_ids), 0) * (scale - 1)) + len(older_ids)
        takes_ids = bool(by_id) and len(matches) + len(older_ids) < wanted
        matches += older_ids if takes_ids else []
        answer = self.cut(matches, guess)
        answer.total_is_estimate = True
        if not answer.next:
            _, passed, has_passed_ids = self.cursor or (None, 0, False)
            answer.next = Cursor(Place(since, ""), passed + len(matches), has_passed_ids or takes_ids)
            answer.searched_back_to = since
        return answer
