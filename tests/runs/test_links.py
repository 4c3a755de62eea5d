import pytest

from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.base.settings import load_settings
from tests.support.events import store, whole_run


async def test_a_run_links_to_other_tools_and_its_text_stays_text(redis_url, stack, database):
    links = {
        "Logs": "https://logs.example.com/?q={task_name}&from={from}&at={from_ms}",
        "Trace": "https://t.example.com/{queue}",
    }
    api = await stack(redis_url, services=["api"], run_links=links)
    await store(database, whole_run("one", 1_800_000_060, name='a&b "c"')[1:])
    page = await api.get("/task", id="one")
    assert (
        'href="https://logs.example.com/?q=a%26b%20%22c%22&amp;from=2027-01-15T08%3A00%3A00Z&amp;at=18000000'
        in page
    )
    assert "Trace" not in page


@pytest.mark.parametrize(
    ("link", "cause"), [("javascript:alert(1)", "must start with"), ("https://x/{id}", "none of task_id")]
)
def test_a_bad_link_is_refused(link, cause):
    with pytest.raises(InvalidInput, match=cause):
        load_settings({"run_links": {"Logs": link}}, environ={})
