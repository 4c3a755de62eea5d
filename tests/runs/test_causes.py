"""Tracebacks come from code that really runs, in files that move and change as in a deploy."""

import itertools
import linecache
import traceback

import pytest

from queuescope.shared.runs.causes import cause_of

SHOP = """
import json, decimal

class VendorError(Exception):
    pass

class Quiet(Exception):
    def __repr__(self):
        return "<an error>"

def require(value):
    if not value:
        raise ValueError("missing")

def vendor(message):
    raise VendorError(message)

def work(bug, n):
    order = {"id": n}
    if bug == "sku":
        return order["sku"]
    if bug in ("price", "tax"):
        return order[bug]
    if bug == "none_here":
        return order.get("customer").email
    if bug == "none_there":
        return order.get("seller").email
    if bug == "first_caller":
        require(order.get("street"))
    if bug == "second_caller":
        require(order.get("city"))
    if bug == "int":
        return int(["abc", "n/a", "twelve", "1,5"][n % 4])
    if bug == "json":
        return json.loads(" " * n + "{")
    if bug == "decimal":
        return decimal.Decimal(f"x{n}")
    if bug == "file":
        return open(f"/nowhere/{'abc'[n % 3]}/invoice-{n}.pdf")
    if bug == "outage":
        vendor(f"HTTP {502 + n % 3} from https://pay.example.com/v1/c/{'abc'[n % 3]}?at={n} after {n / 7:.2f}s")
    if bug == "refusal":
        vendor(f"HTTP {401 + n % 3} from https://pay.example.com/v1/c/{'abc'[n % 3]}?at={n} after {n / 7:.2f}s")
    if bug == "declined":
        vendor(f"Card of {'abc'[n % 3]}@example.com declined: ch_{['NfGkLmPqRsTu', '3Nf9xQ'][n % 2]}, {list(range(n))}")
    if bug == "expired":
        vendor(f"Session {n * 0x9E3779B1:08x}-dead-4eef-8000-{n:012} at {order!r} of <Cart at {hex(n * 4099)}> ended")
    if bug == "duplicate":
        vendor(f'duplicate key violates "users_email_key"\\nDETAIL: Key (name)=({"xyz"[n % 3]}) already exists.')
    if bug == "other_duplicate":
        vendor(f'duplicate key violates "users_phone_key"\\nDETAIL: Key (name)=({"xyz"[n % 3]}) already exists.')
    if bug.startswith("wrapped"):
        try:
            order["total"] if bug == "wrapped_key" else 1 / 0
        except Exception as error:
            raise VendorError("sync failed") from error
    if bug == "quiet":
        raise Quiet(f"order {n}")
    if bug == "recursion":
        return work(bug, n) if n % 2 else work(bug, n + 2)
    if bug == "group":
        raise ExceptionGroup(f"{n} failed", [KeyError(n)])
"""
BUGS = (
    *(
        "sku",
        "price",
        "tax",
        "none_here",
        "none_there",
        "first_caller",
        "second_caller",
        "int",
        "json",
        "decimal",
    ),
    *("file", "outage", "refusal", "declined", "expired", "duplicate", "other_duplicate", "wrapped_key"),
    *("wrapped_zero", "quiet", "recursion", "group"),
)


def deployed(directory, release):
    path, source = f"{directory}/{release}/shop/tasks.py", "\n" * release + SHOP
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    exec(compile(source, path, "exec"), module := {"__name__": "shop.tasks"})
    return module["work"]


def cause(work, bug, n):
    try:
        work(bug, n)
    except Exception as error:
        text = "".join(traceback.format_exception(type(error), error, error.__traceback__.tb_next))
        return cause_of("shop.work", repr(error), text)


@pytest.mark.parametrize("directory", ["/srv/releases", "/venv/lib/python3.12/site-packages"])
def test_each_bug_is_one_cause_and_no_two_share_one(directory):
    releases = [deployed(directory, release) for release in (1, 40)]
    keys = {
        bug: {cause(work, bug, n).key for work, n in itertools.product(releases, (1, 2, 3, 12))}
        for bug in BUGS
    }
    assert [bug for bug, found in keys.items() if len(found) != 1] == []
    assert [pair for pair in itertools.combinations(BUGS, 2) if keys[pair[0]] == keys[pair[1]]] == []


def test_a_cause_names_the_users_own_line():
    work = deployed("/srv", 0)
    assert cause(work, "json", 1)[3:] == (
        "JSONDecodeError",
        "Expecting property name enclosed in double quotes: line 1 column 3 (char 2)",
        "shop/tasks.py:35 in work",
    )
    assert cause(work, "wrapped_key", 1)[3:] == ("VendorError", "sync failed", "shop/tasks.py:54 in work")
    assert cause(work, "quiet", 1).exception_type == "Quiet"


def test_without_a_traceback_the_message_decides():
    def key(exception, name="a"):
        return cause_of(name, exception, "").key

    assert key("Timeout('order 1 took 2.5 s')") == key("Timeout('order 4711 took 31 s')")
    assert key("Error: connect ECONNREFUSED 10.0.0.1:5432") == key(
        "Error: connect ECONNREFUSED 10.0.3.7:5433"
    )
    others = [
        "KeyError('sku')",
        "KeyError('price')",
        "Timeout('read')",
        "Timeout('connect')",
        "Timeout()",
        "",
    ]
    assert len({*map(key, others), key("Timeout()", "b")}) == 7


def test_a_time_limit_is_one_cause_wherever_it_strikes():
    frame = 'Traceback (most recent call last):\n  File "/app/t.py", line 3, in {0}\n    {0}()\nSoftTimeLimitExceeded'
    assert len({cause_of("a", "SoftTimeLimitExceeded()", frame.format(each)).key for each in "fg"}) == 1


@pytest.mark.parametrize(
    "text", ["a" * 2000, "'" * 2000, "1-" * 1000, 'File "' * 3000, " " * 20_000, "a." * 10_000]
)
def test_any_text_has_a_cause(text):
    assert cause_of("a", f"E({text[:2000]})", text).exception_type == "E"
