from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import wait_until


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [each for family in text_string_to_metric_families(text) for each in family.samples]

    def by(self, label, metric):
        return {each.labels[label]: each.value for each in self.samples if each.name == metric}

    def total(self, metric, **labels):
        """None when there is no such series."""
        values = [s.value for s in self.samples if s.name == metric and labels.items() <= s.labels.items()]
        return sum(values) if values else None

    @property
    def counters(self):
        return {(s.name, *sorted(s.labels.items())): s.value for s in self.samples if "celery_task" in s.name}


async def scrape(api):
    return Scrape(await api.get("/metrics"))


async def scrape_when(api, metric, value, **labels):
    async def reached():
        found = await scrape(api)
        assert found.total(metric, **labels) == value
        return found

    return await wait_until(reached, timeout=60, interval=0.2)
