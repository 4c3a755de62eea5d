"""JSON logs, readable on a terminal, with secrets masked."""

import logging
import sys

import structlog
from structlog.typing import EventDict, WrappedLogger

from queuescope.shared.base.masking import mask_secrets


def _mask(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
    return {key: mask_secrets(value) if isinstance(value, str) else value for key, value in event.items()}


def configure_logs(service: str, level: str) -> None:
    structlog.contextvars.bind_contextvars(service=service)
    common: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
        _mask,
    ]
    renderer: structlog.typing.Processor = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback, repr_native_str=True)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[*common, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=common))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    # redis-py warns at each connection whose credential provider is not async.
    logging.getLogger("redis.credentials").setLevel(logging.ERROR)
    # The adapters report connection trouble once, in their own words.
    for library in ("aiormq", "aio_pika", "kombu"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
