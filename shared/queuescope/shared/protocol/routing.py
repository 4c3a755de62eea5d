"""Which queue a message goes to, and which queues a configuration names."""

import re
import secrets
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from queuescope.shared.protocol.messages import label

_OUR_OWN = re.compile(r"queuescope\..*|queuescopereply\w+.*", re.DOTALL)
# Control, event and delay queues.
_INTERNAL_QUEUE = re.compile(r".*\.pidbox|celeryev\..*|amq\..*|celery_delayed_\d+", re.DOTALL)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# The queues that each worker makes for itself: with worker_direct, and for a Broadcast.
_ONE_WORKERS_QUEUE = re.compile(r".*@.*(?=\.dq2?$)|(?<=^bcast\.)[0-9a-f-]{36}$")
_DELAY_DIGITS = re.compile(r"^(?:[01]\.){28}")


class Binding(NamedTuple):
    exchange: str
    kind: str
    routing_key: str
    queue: str


def new_inbox_name() -> str:
    """For a queue of our own that lasts a moment. Letters and digits only, so that no separator splits it."""
    return f"queuescopereply{secrets.token_hex(8)}"


def is_our_own(name: str) -> bool:
    return bool(_OUR_OWN.fullmatch(name))


def is_task_queue(name: str) -> bool:
    return bool(name) and not _INTERNAL_QUEUE.fullmatch(name) and not is_our_own(name)


def has_plain_name(name: str) -> bool:
    """Whether the name alone shows a task queue. The rpc result backend names its reply queues with a UUID."""
    return is_task_queue(name) and not _UUID.fullmatch(name)


def without_worker(queue: str) -> str:
    """`*.dq2` or `bcast.*` for a queue that is new with every worker, and any other name as it is."""
    return _ONE_WORKERS_QUEUE.sub("*", queue)


class Routes:
    def __init__(self, bindings: Iterable[Binding] = ()) -> None:
        self._by_exchange: dict[str, set[Binding]] = defaultdict(set)
        for binding in bindings:
            self._by_exchange[binding.exchange].add(binding)
        self.queue_for = lru_cache(maxsize=4096)(self._queue_for)

    def _queue_for(self, exchange: str, routing_key: str, claimed: str | None = None) -> str | None:
        """The one queue that gets the message, or None.

        `claimed` is what task-sent says. It is the default queue whenever the sender gave an exchange
        and a routing key, so it counts only where they agree with it.
        """
        if not exchange:
            return label(routing_key) if routing_key else None
        candidates: Iterable[Binding] = self._by_exchange.get(exchange, ())
        if exchange.startswith("celery_delayed_"):
            routing_key = _DELAY_DIGITS.sub("", routing_key)
            candidates = [b for group in self._by_exchange.values() for b in group if b.kind == "topic"]
        queues = {binding.queue for binding in candidates if _accepts(binding, routing_key)}
        if len(queues) == 1:
            return queues.pop()
        return label(claimed) if not queues and claimed == exchange == routing_key else None


def _accepts(binding: Binding, routing_key: str) -> bool:
    if binding.kind != "topic":
        return binding.kind == "fanout" or binding.routing_key == routing_key
    wildcards = {"*": r"\.[^.]+", "#": r"(?:\.[^.]*)*"}
    pattern = "".join(wildcards.get(word, rf"\.{re.escape(word)}") for word in binding.routing_key.split("."))
    return re.fullmatch(pattern, f".{routing_key}") is not None


def configured_queues(task_queues: Any) -> set[str]:
    entries = task_queues if isinstance(task_queues, list | dict) else ()
    names = (entry.get("name") if isinstance(entry, dict) else entry for entry in entries)
    # A worker reports a Queue object by its repr.
    plain = (re.sub(r"^<(?:unbound )?Queue (.*?) -> .*", r"\1", n) for n in names if isinstance(n, str))
    return {label(name) for name in plain if name}


def named_routes(task_routes: Any) -> list[tuple[str, str]]:
    """Pairs of a task name or pattern and its queue, in the order in which Celery tries them.

    It reads dicts, lists of dicts and lists of pairs. A router function names none.
    """
    if isinstance(task_routes, dict):
        targets = {
            name: route.get("queue") if isinstance(route, dict) else route
            for name, route in task_routes.items()
        }
        pairs = [
            (label(name), queue) for name, target in targets.items() for queue in configured_queues([target])
        ]
        return sorted(pairs, key=lambda pair: "*" in pair[0])
    if not isinstance(task_routes, list):
        return []
    match task_routes:
        case [str(pattern), dict(route)] if isinstance(route.get("queue"), str):
            return named_routes({pattern: route})
    return [pair for entry in task_routes for pair in named_routes(entry)]


def routed_queues(task_routes: Any) -> set[str]:
    return {queue for _, queue in named_routes(task_routes)}
