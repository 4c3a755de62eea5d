import pytest

from tests.support.waiting import wait_until


@pytest.mark.chaos
@pytest.mark.timeout(400)
async def test_the_demo_shows_a_starvation_a_runaway_task_and_an_orphan(start_service):
    demo = await start_service("demo")

    async def shows_them():
        found = {
            (finding["kind"], finding["queue"]) for finding in (await demo.get("/api/doctor"))["findings"]
        }
        assert found == {
            ("prefetch_starvation", "reports"),
            ("mixed_runtimes", "reports"),
            ("orphaned_messages", "video"),
            ("no_consumer", "finance"),
            ("schedule_late", "celery"),
        }
        return True

    await wait_until(shows_them, timeout=300, interval=2)
    stuck = (await demo.get("/api/workflows"))["workflows"][0]
    assert "its member shop.sum_refunds on the queue finance, which has no worker" in stuck["summary"]
    queued = await demo.get("/api/tasks", queue="emails", status="queued", limit=100)
    assert sum(run["task_name"] == "shop.sync_contact" for run in queued["items"]) > 70
    assert "multiplier_1" in (await demo.post("/api/queues/reports/what-if"))["summary"]
