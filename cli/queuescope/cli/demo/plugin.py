"""The demo's workers use the plugin, which is a distribution of its own."""

from importlib.util import find_spec


def has_plugin() -> bool:
    return find_spec("queuescope_worker") is not None
