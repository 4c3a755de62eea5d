import pytest


@pytest.fixture(params=[pytest.param(2, id="short"), pytest.param(60, id="long", marks=pytest.mark.chaos)])
def outage_seconds(request):
    return request.param


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("chaos") and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(600))
