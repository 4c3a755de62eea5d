"""Gathers the runs of one workflow.

Events tie a run to its root. But each member of a group that no task sent is a root itself, and a chord's callback
takes the root of whichever member finished last. So roots are joined wherever a group is known.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Any

from queuescope.api.features.workflows.models import Group, Member
from queuescope.shared.base.database import Database
from queuescope.shared.base.resources import load_queries
from queuescope.shared.protocol.canvas import Outline

MOST_RUNS = 20_000
_MOST_ROUNDS = 6
_MANY_IDS = 200
_COLUMNS = Member.__match_args__.index("group_id")

queries = load_queries(__file__, "workflows")


def member_in(row: Any) -> Member:
    return Member(*row[:_COLUMNS])


def members_query(name: str) -> str:
    return queries["members"] + "\n" + queries[name]


async def fetch_members(database: Database, name: str, *arguments: Any) -> list[Member]:
    return list(map(member_in, await database.fetch(members_query(name), *arguments)))


async def _fetch_by_id(database: Database, task_ids: set[str]) -> list[Member]:
    """An id costs a look into every table. Many are a group's, sent together, so a sample shows where most are."""
    found: list[Member] = []
    if len(task_ids) > _MANY_IDS:
        sample = await fetch_members(database, "by_id", list(islice(task_ids, _MANY_IDS // 4)))
        if seen := [run.first_seen_at for run in sample if run.first_seen_at]:
            margin = (max(seen) - min(seen)) / 5
            span, most_read = (min(seen) - margin, max(seen) + margin), 10 * len(task_ids)
            found = await fetch_members(database, "by_id_around", list(task_ids), *span, most_read)
    if rest := task_ids - {run.task_id for run in found}:
        found += await fetch_members(database, "by_id", list(rest))
    return found


class Family:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.runs: dict[str, Member] = {}
        self.outlines: dict[str, Outline] = {}
        self.is_truncated = False
        self._roots: set[str] = set()
        self._read_groups: set[str] = set()
        # For a task id, its group and its chord.
        self._ties: dict[str, tuple[str, str | None]] = {}

    async def gather(self, task_ids: Collection[str], group_ids: Collection[str] = ()) -> None:
        """Adds all that is tied to these runs or roots, and to these groups or chords."""
        wanted, groups = set(task_ids), set(group_ids)
        for _ in range(_MOST_ROUNDS):
            wanted |= await self._read_members(groups - self._read_groups)
            if not (wanted := wanted - self._roots - self.runs.keys()):
                return
            added = await self._read_trees(wanted)
            if untied := [task_id for task_id in added if task_id not in self._ties]:
                self._tie(await self._database.fetch(queries["groups_of"], untied))
            groups = {group_id for group_id, _ in self._ties.values()}
        self.is_truncated = True

    async def take_messages(self, waiting: Sequence[tuple[str | None, Outline]]) -> None:
        """Keeps those that belong to it, each with the queue that it waits on, if it does."""
        if not waiting:
            return
        groups = {group_id for group_id, _ in self._ties.values()} | self._read_groups
        own = [each for each in waiting if each[1].root_id in self._roots]
        groups |= {outline.group_id for _, outline in own if outline.group_id}
        own += [each for each in waiting if each[1].group_id in groups and each[1].root_id not in self._roots]
        await self.gather({outline.root_id for _, outline in own}, groups)
        for queue, outline in own:
            run = self.runs.setdefault(
                outline.task_id,
                Member(outline.task_id, outline.task_name, "queued", outline.root_id, outline.parent_id),
            )
            if run.status != "succeeded":
                self.outlines[run.task_id] = outline
                run.queue = run.queue or queue
                if outline.group_id:
                    self._ties[run.task_id] = (outline.group_id, outline.chord_id)

    def groups(self) -> dict[str, Group]:
        """Also tells each member its group."""
        chords = {group_id: chord_id for group_id, chord_id in self._ties.values() if chord_id}
        members: dict[str | None, int] = defaultdict(int)
        for task_id, (group_id, chord_id) in self._ties.items():
            # A chord's callback carries the group's id too, and no chord's.
            if run := self.runs.get(task_id):
                run.group_id = group_id if chord_id or group_id not in chords else None
                members[run.group_id] += 1
        return {each: Group(each, chords.get(each), count) for each, count in members.items() if each}

    async def _read_members(self, groups: set[str]) -> set[str]:
        if not groups:
            return set()
        rows = await self._database.fetch(queries["in_groups"], list(groups), MOST_RUNS + 1)
        self._tie(rows)
        self._read_groups |= groups | {row[1] for row in rows}
        return {row[0] for row in rows} | {row[2] for row in rows if row[2]}

    def _tie(self, rows: Iterable[Any]) -> None:
        for task_id, group_id, chord_id in rows:
            self._ties.setdefault(task_id, (group_id, chord_id))

    async def _read_trees(self, task_ids: set[str]) -> list[str]:
        database = self._database
        found = await _fetch_by_id(database, task_ids)
        # An id that no run has may be the root of runs that are still recorded.
        roots = ({run.root_id for run in found} | (task_ids - {run.task_id for run in found})) - self._roots
        self._roots |= roots
        if unread := roots - task_ids:
            found += await _fetch_by_id(database, unread)
        room = max(MOST_RUNS - len(self.runs) - len(found), 0)
        query = "descendants_of_many" if len(roots) > _MANY_IDS else "descendants"
        # Each table's index wants the roots in order, and would sort them again.
        descendants = await fetch_members(database, query, sorted(roots), room + 1) if roots else []
        if len(descendants) > room or len(task_ids) > MOST_RUNS:
            self.is_truncated = True
            found += await fetch_members(database, "unsuccessful_descendants", list(roots), MOST_RUNS // 4)
        added = {run.task_id: run for run in (*found, *descendants) if run.task_id not in self.runs}
        self.runs |= added
        return list(added)
