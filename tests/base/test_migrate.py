import asyncio

import pytest

from queuescope.shared.base.database import Database
from queuescope.shared.base.errors import Conflict
from queuescope.shared.base.migrate import MIGRATIONS, migrate


async def test_services_that_start_together_migrate_once(empty_database_url):
    async with Database(empty_database_url) as database:
        applied = await asyncio.gather(*(migrate(database) for _ in range(5)))
    assert sorted(applied) == [[]] * 4 + [[path.stem for path in MIGRATIONS]]


async def test_a_newer_schema_is_refused(database):
    await database.execute("INSERT INTO queuescope_migrations VALUES (9999)")
    with pytest.raises(Conflict, match="Upgrade Queuescope"):
        await migrate(database)
