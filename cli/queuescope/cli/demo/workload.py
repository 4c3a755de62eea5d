"""Runs the demo's workers, and sends them work that goes wrong in familiar ways."""

import itertools
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from decimal import Decimal

from celery import group
from redis import Redis

from queuescope.cli.demo import tasks
from queuescope.cli.demo.deploys import deploy
from queuescope.cli.demo.plugin import has_plugin
from queuescope.cli.processes import Child, exit_on_signals

_SECONDS_BETWEEN_REPORTS = 45
_FLOOD_AT_START = 1_500
_INVOICES_IN_OUTAGE = 550
_DEEPEST_QUEUE = 20_000
_CELERY = (sys.executable, "-P", "-m", "celery", "--quiet", "--app", tasks.__name__)

# A story yields to let about a second pass.
Story = Iterator[None]


def _seconds(count: int) -> Story:
    return itertools.repeat(None, count)


def _until(condition: Callable[[], object]) -> Story:
    while not condition():
        yield


class Shop:
    def __init__(self, broker: Redis, cleanup: ExitStack) -> None:
        self._broker = broker
        self._children: dict[str, Child] = {}
        self._numbers = itertools.count(1000)
        cleanup.callback(self._close)

    def starve(self) -> Story:
        """Reports overlap, so some worker always hoards. The fleet never changes, so what-if can model it."""
        for number in (1, 2, 3):
            self._start_worker(f"reports-{number}", "reports", "--concurrency=1", "--prefetch-multiplier=12")
        for second in itertools.count():
            if self._has_room("reports"):
                if second % _SECONDS_BETWEEN_REPORTS == 0:
                    tasks.build_report.delay(account_id=next(self._numbers))
                for _ in range(2):
                    tasks.deliver_webhook.delay(url="https://example.com/hooks", order_id=next(self._numbers))
            yield

    def flood(self) -> Story:
        self._start_worker("mail-1", "emails", "--concurrency=2", "--pool=threads")
        for count in itertools.chain([_FLOOD_AT_START], itertools.repeat(5)):
            for index in range(count if self._has_room("emails") else 0):
                if index % 20 == 0:
                    order_id = next(self._numbers)
                    tasks.send_receipt.delay(order_id=order_id, to=f"customer{order_id}@example.com")
                tasks.sync_contact.delay(contact_id=42)
            yield

    def orphan(self) -> Story:
        doomed = self._start_worker("video-1", "video", "--concurrency=1")
        tasks.transcode_video.delay(video="launch.mov")
        yield from _until(lambda: not self._broker.exists("video"))
        # Long enough for the sampler to have met the worker.
        yield from _seconds(15)
        doomed.kill()
        self._start_worker("video-2", "video", "--concurrency=1", "--pool=threads")

    def trade(self) -> Story:
        self._start_worker("shop-1", "celery", "--concurrency=4", "--pool=threads")
        for second in itertools.count():
            if self._has_room("celery"):
                tasks.charge_card.delay(order_id=next(self._numbers), api_key="demo-key")
                currency, quantity = "CHF" if second % 23 == 5 else "EUR", second % 31
                tasks.price_order.delay(order_id=next(self._numbers), currency=currency, quantity=quantity)
                if second % 4 == 0:
                    tasks.sync_stock.delay(sku=f"SKU-{next(self._numbers)}")
                if second % 30 == 0:
                    tasks.send_reminder.apply_async(kwargs={"cart_id": next(self._numbers)}, countdown=150)
            yield

    def orchestrate(self) -> Story:
        """One chord is stuck for good, and others fail now and then at their last step."""
        sums = [tasks.sum_sales.si(region=region) for region in ("north", "south")]
        sums.append(tasks.sum_refunds.si().set(queue="finance"))
        (tasks.fetch_prices.si() | group(sums) | tasks.close_books.si()).delay()
        while True:
            if self._has_room("celery"):
                pages = group(tasks.convert_prices.si(page=page) for page in range(12))
                (tasks.fetch_prices.si() | pages | tasks.publish_prices.si()).delay()
            yield from _seconds(20)

    def keep_time(self) -> Story:
        """A deploy restarts beat, and loses one of its entries."""
        beat = self._start_beat("")
        # Late enough for a second schedule to be learned. With only one, beat itself would seem to have stopped.
        yield from _seconds(100)
        beat.kill()
        self._start_beat(tasks.export_ledger.name)

    def outage(self) -> Story:
        """The vendor comes back once all have failed, so a retry succeeds."""
        self._broker.set(tasks.OUTAGE_KEY, 1)
        for _ in range(_INVOICES_IN_OUTAGE):
            number = next(self._numbers)
            # Without the plugin, only plain arguments can be rebuilt for a retry.
            total = Decimal(number).scaleb(-2) if has_plugin() else number / 100
            tasks.file_invoice.delay(order_id=number, total=total)
        yield from _until(lambda: not self._broker.exists("celery"))
        yield from _seconds(2)
        self._broker.delete(tasks.OUTAGE_KEY)

    def _has_room(self, queue: str) -> bool:
        return self._broker.llen(queue) < _DEEPEST_QUEUE

    def _start_worker(self, name: str, queue: str, *options: str) -> Child:
        quiet = ["--without-mingle", "--without-gossip", "--loglevel=CRITICAL"]
        plugin = ["--include=queuescope_worker"] if has_plugin() else []
        self._children[name] = Child(
            [*_CELERY, "worker", *quiet, *plugin, f"--hostname={name}@demo", f"--queues={queue}", *options],
            env=os.environ | {"C_FORCE_ROOT": "1", "PYTHONWARNINGS": "ignore"},
            stdout=subprocess.DEVNULL,
        )
        return self._children[name]

    def _start_beat(self, lost_entry: str) -> Child:
        self._children["beat"] = Child(
            # This scheduler keeps no file.
            [*_CELERY, "beat", "--loglevel=CRITICAL", "--scheduler=celery.beat:Scheduler"],
            env=os.environ | {"SHOP_LOST_ENTRY": lost_entry, "PYTHONWARNINGS": "ignore"},
            stdout=subprocess.DEVNULL,
        )
        return self._children["beat"]

    def _close(self) -> None:
        for child in self._children.values():
            child.kill()


def main(redis_url: str) -> None:
    exit_on_signals()
    broker = Redis.from_url(redis_url)
    # Redis keeps no events, so nothing is sent before ingest listens.
    while not broker.pubsub_numpat() and not broker.pubsub_channels():
        time.sleep(0.2)
    with ExitStack() as cleanup:
        shop = Shop(broker, cleanup)
        for _ in itertools.zip_longest(
            shop.starve(),
            shop.orphan(),
            shop.trade(),
            shop.outage(),
            deploy(),
            shop.flood(),
            shop.orchestrate(),
            shop.keep_time(),
        ):
            # Customers keep no rhythm.
            time.sleep(random.uniform(0.4, 1.6))


if __name__ == "__main__":
    with suppress(SystemExit):
        main(sys.argv[1])
    # In an ordinary exit, each chord's result would try to unsubscribe from Redis, and print a traceback.
    os._exit(0)
