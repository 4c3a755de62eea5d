"""Prometheus's text format. prometheus_client builds an object for each line, too slow for 60,000 of them."""

from collections.abc import Iterable, Mapping

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Labels = Mapping[str, str]
# An unknown value is None, and has no line.
Sample = tuple[Labels, float | None]

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


def label_text(labels: Labels) -> str:
    return ",".join([f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items()])


def header(name: str, kind: str, description: str) -> str:
    return f"# HELP {name} {description}\n# TYPE {name} {kind}\n"


def line(name: str, labels: str, value: float) -> str:
    return f"{name}{{{labels}}} {value:.15g}\n" if labels else f"{name} {value:.15g}\n"


def family(name: str, description: str, samples: Iterable[Sample]) -> str:
    lines = [line(name, label_text(labels), value) for labels, value in samples if value is not None]
    kind = "counter" if name.endswith("_total") else "gauge"
    return header(name, kind, description) + "".join(lines) if lines else ""


def single(name: str, description: str, value: float | None) -> str:
    return family(name, description, [({}, value)])


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "replace")
