"""The kinds of alert rule, each as the model of its parameters."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, Field, field_validator

RuleKind = Literal[
    "queue_backlog",
    "queue_wait",
    "queue_growing",
    "broker_unreachable",
    "broker_memory",
    "failure_rate",
    "task_silent",
    "doctor",
    "ingest_stalled",
    "new_failure",
]
EVERY_QUEUE = "*"

_WindowMinutes = Annotated[float, Field(gt=0, le=1440, description="The window, in minutes")]
_MinRuns = Annotated[int, Field(ge=1, description="The fewest runs to judge by")]


def _joined(names: Any) -> Any:
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        names = ",".join(names)
    if not isinstance(names, str):
        return names
    return ", ".join(filter(None, (name.strip() for name in names.replace("\n", ",").split(","))))


_TaskNames = Annotated[
    str,
    Field(min_length=1, max_length=2000, description="Task names or patterns, separated by commas"),
    BeforeValidator(_joined),
]


class Parameters(BaseModel):
    takes_queue_pattern: ClassVar[bool] = True
    needs_workers: ClassVar[bool] = False

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans(cls, value: Any) -> Any:
        if isinstance(value, bool):
            raise ValueError("it must be a number")
        return value


class Lasting(Parameters):
    minutes: float = Field(2, ge=0, le=1440, description="How long it must last, in minutes")


class QueueBacklog(Parameters):
    """A queue holds too many ready messages."""

    depth: int = Field(1000, ge=1, description="Ready messages")


class QueueWait(Parameters):
    """The p95 wait, or the age of the oldest waiting message, is too long."""

    seconds: float = Field(60, gt=0, description="The wait, in seconds")
    minutes: _WindowMinutes = 15
    min_runs: _MinRuns = 5
    task_names: _TaskNames = "*"


class QueueGrowing(Parameters):
    """A queue's depth climbs steadily."""

    minutes: _WindowMinutes = 15
    min_increase: int = Field(50, ge=1, description="The least rise, in messages")


class BrokerUnreachable(Lasting):
    """The broker does not answer."""

    takes_queue_pattern = False


class BrokerMemory(Parameters):
    """Redis is near maxmemory, or RabbitMQ has raised its memory alarm."""

    takes_queue_pattern = False
    percent: float = Field(80, gt=0, le=100, description="Percent of maxmemory")


class FailureRate(Parameters):
    """Too many of a queue's runs fail."""

    needs_workers = True
    percent: float = Field(20, gt=0, le=100, description="Percent of the runs that succeeded or failed")
    minutes: _WindowMinutes = 15
    min_runs: _MinRuns = 10
    task_names: _TaskNames = "*"


class TaskSilent(Parameters):
    """A task has not succeeded for too long."""

    takes_queue_pattern = False
    needs_workers = True
    task_names: _TaskNames
    minutes: float = Field(60, gt=0, le=100 * 1440, description="The longest silence, in minutes")


class NewFailure(Parameters):
    """A cause of failure is new, or is back after it was resolved."""

    needs_workers = True
    minutes: float = Field(60, gt=0, le=1440, description="How long it counts as new, in minutes")
    min_retries: int = Field(50, ge=1, description="The fewest retries, if no run has failed of it")
    task_names: _TaskNames = "*"


class DoctorFinding(Lasting):
    """The doctor has a finding."""

    needs_workers = True


class IngestStalled(Lasting):
    """No ingest replica is both listening for events and able to store them."""

    takes_queue_pattern = False
    needs_workers = True


PARAMETERS: dict[RuleKind, type[Parameters]] = {
    "queue_backlog": QueueBacklog,
    "queue_wait": QueueWait,
    "queue_growing": QueueGrowing,
    "broker_unreachable": BrokerUnreachable,
    "broker_memory": BrokerMemory,
    "failure_rate": FailureRate,
    "task_silent": TaskSilent,
    "doctor": DoctorFinding,
    "ingest_stalled": IngestStalled,
    "new_failure": NewFailure,
}
