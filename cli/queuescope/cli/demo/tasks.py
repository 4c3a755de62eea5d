"""A small shop's Celery app. Its tasks only sleep, so that the demo needs little CPU."""

import os
import random
import time
from typing import Any

from celery import Celery
from celery.schedules import crontab

app = Celery("shop")
app.conf.update(
    task_send_sent_event=True,
    worker_send_task_events=True,
    broker_connection_retry_on_startup=True,
    # Keeps the orphaned message in place until somebody restores it.
    broker_transport_options={"visibility_timeout": 12 * 3600},
    # Only a chord's members need their results kept.
    result_backend=os.environ.get("CELERY_BROKER_URL"),
    task_ignore_result=True,
    result_expires=3600,
    task_routes={
        "shop.build_report": {"queue": "reports"},
        "shop.deliver_webhook": {"queue": "reports"},
        "shop.send_receipt": {"queue": "emails"},
        "shop.sync_contact": {"queue": "emails"},
        "shop.transcode_video": {"queue": "video"},
    },
)


# While this key exists in the demo's Redis, the tax vendor is down. The demo's image cannot write a file.
OUTAGE_KEY = "shop:vendor-is-down"


def _file_invoice(**_arguments: object) -> str:
    if app.backend.client.exists(OUTAGE_KEY):
        raise ConnectionError("The tax vendor answered 503 Service Unavailable.")
    return "filed"


def _resize_image(sizes: int, **_arguments: object) -> str:
    time.sleep(0.05 * sizes * random.uniform(0.9, 1.1))
    return "resized"


def _define(
    name: str, seconds: float, error: Exception | None = None, odds: float = 0, **options: Any
) -> Any:
    def work(**_arguments: object) -> str:
        time.sleep(seconds * random.uniform(0.9, 1.1))
        if error and random.random() < odds:
            raise type(error)(*error.args)
        return "done"

    return app.task(work, name=f"shop.{name}", **options)


file_invoice = app.task(_file_invoice, name="shop.file_invoice")
resize_image = app.task(_resize_image, name="shop.resize_image")
build_report = _define("build_report", 65)
deliver_webhook = _define("deliver_webhook", 0.05)
send_receipt = _define("send_receipt", 0.2)
sync_contact = _define("sync_contact", 0.7)
transcode_video = _define("transcode_video", 45, acks_late=True)
send_reminder = _define("send_reminder", 0.1)
charge_card = _define("charge_card", 0.5, ValueError("The card was declined."), odds=0.15)
sync_stock = _define(
    "sync_stock",
    0.3,
    ConnectionError("The warehouse did not answer."),
    odds=0.5,
    autoretry_for=[ConnectionError],
    default_retry_delay=5,
)
fetch_prices = _define("fetch_prices", 1.5)
convert_prices = _define("convert_prices", 0.3, ignore_result=False)
publish_prices = _define("publish_prices", 0.8, LookupError("The catalogue has no such product."), odds=0.3)
sum_sales = _define("sum_sales", 0.6, ignore_result=False)
sum_refunds = _define("sum_refunds", 0.6, ignore_result=False)
close_books = _define("close_books", 0.4)
refresh_prices = _define("refresh_prices", 0.4, TimeoutError("The price feed timed out."), odds=0.1)
expire_carts = _define("expire_carts", 0.2)
export_ledger = _define("export_ledger", 0.3)


@app.task(name="shop.price_order")  # type: ignore[untyped-decorator]
def price_order(order_id: int, currency: str, quantity: int) -> float:
    """Two rare bugs, among a vendor's errors that never read the same twice."""
    if random.random() < 0.4:
        raise TimeoutError(f"https://rates.example.com/{order_id} took {random.uniform(5, 9):.2f} s")
    return {"EUR": 19.0, "USD": 21.0}[currency] / quantity


app.conf.beat_schedule = {
    task.name: {"task": task.name, "schedule": schedule}
    for task, schedule in ((refresh_prices, 10), (expire_carts, crontab()), (export_ledger, 5))
    if task.name != os.environ.get("SHOP_LOST_ENTRY")
}
