"""Settings, each from a flag, else the environment, else a TOML file, else the Celery app."""

import difflib
import os
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError

from queuescope.shared.base.dashboard_settings import DashboardSettings
from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.base.setting_types import JsonText, ListText
from queuescope.shared.base.sign_in_settings import SignInSettings

ENV_PREFIX = "QUEUESCOPE_"
# Read by the command line itself.
_CLIENT_NAMES = {"url", "token", "config"}


def _as_url_prefix(value: str) -> str:
    return f"/{value.strip('/')}" if value.strip("/") else ""


def _join_urls(value: Any) -> Any:
    return ";".join(map(str, value)) if isinstance(value, list | tuple) else value


_LowerCase = BeforeValidator(lambda value: str(value).lower())
_NotNegative = Annotated[float, Field(ge=0, le=1_000_000)]


class Settings(DashboardSettings, SignInSettings):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    broker_url: Annotated[str | None, BeforeValidator(_join_urls)] = Field(None, repr=False)
    celery_app: str | None = None
    broker_user: str | None = None
    broker_password: str | None = Field(None, repr=False)
    broker_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    broker_vhost: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    broker_login_method: str | None = None
    broker_transport_options: Annotated[dict[str, Any], JsonText] = Field({}, repr=False)
    broker_use_ssl: Annotated[bool | dict[str, Any], JsonText] = Field(False, repr=False)
    task_default_queue: str = "celery"
    task_queues: Annotated[list[str | dict[str, Any]] | dict[str, Any], JsonText] = []
    task_routes: Annotated[list[Any] | dict[str, Any], JsonText] = []
    event_exchange: str = "celeryev"
    event_queue_prefix: str = "celeryev"
    control_exchange: str = "celery"
    rabbitmq_management_url: str | None = Field(None, repr=False)
    result_backend: str | None = Field(None, repr=False)
    result_backend_transport_options: Annotated[dict[str, Any], JsonText] = Field({}, repr=False)
    bus_url: str | None = Field(None, repr=False)
    event_buffer_megabytes: Annotated[float, Field(gt=0)] | None = None

    database_url: str | None = Field(None, repr=False)
    data_dir: Annotated[Path, AfterValidator(Path.expanduser)] = platformdirs.user_data_path("queuescope")

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    url_prefix: Annotated[str, Field(pattern=r"^[\w/.~-]*$"), AfterValidator(_as_url_prefix)] = ""
    admin_token: str | None = Field(None, repr=False)
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _LowerCase] = "info"

    queue_sample_interval_seconds: _NotNegative = 60
    worker_poll_interval_seconds: Annotated[float, Field(ge=0.1, le=3600)] = 5
    worker_silence_seconds: Annotated[float, Field(ge=1, le=86_400)] = 60
    queue_sample_retention_days: Annotated[float, Field(ge=0, le=36_500)] = 14
    run_retention_days: Annotated[float, Field(ge=0, le=36_500)] = 30
    succeeded_run_retention_days: Annotated[float, Field(ge=0, le=36_500)] | None = None
    trash_retention_hours: _NotNegative = 72

    auto_give_back: Annotated[list[str], ListText] = []

    queue_browser_show_args: bool = True
    store_args: bool = True
    enable_events: bool = False
    queue_browser_amqp: bool = False

    @property
    def needs_first_admin(self) -> bool:
        return self.password_sign_in and not self.admin_token

    def require_broker_url(self) -> str:
        if not self.broker_url:
            raise InvalidInput("No broker is set. Pass --broker, or set QUEUESCOPE_BROKER_URL.")
        return self.broker_url

    def require_database_url(self) -> str:
        if not self.database_url:
            raise InvalidInput(
                "No database is set. Pass --database-url or set QUEUESCOPE_DATABASE_URL, "
                "or use `queuescope up`, which runs a private PostgreSQL."
            )
        return self.database_url


def load_settings(
    flags: Mapping[str, Any], config_file: Path | None = None, environ: Mapping[str, str] = os.environ
) -> Settings:
    values = _from_file(config_file) if config_file else {}
    values |= _from_environment(environ) | _given(flags)
    if app_name := values.get("celery_app"):
        # Importing Celery costs a tenth of a second and 20 MB, so only -A pays for it.
        from queuescope.shared.base.celery_app import read_celery_app

        values = read_celery_app(str(app_name)) | values
    else:
        # As in Celery. Tasks wait on the broker that workers read from.
        for name in ("CELERY_BROKER_READ_URL", "CELERY_BROKER_URL"):
            values = _given({"broker_url": environ.get(name)}) | values
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        which = f"The setting {problem['loc'][0]} is invalid: " if problem["loc"] else ""
        raise InvalidInput(f"{which}{reason}.") from None


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    stripped = {name: value.strip() if isinstance(value, str) else value for name, value in values.items()}
    return {name: value for name, value in stripped.items() if value is not None and value != ""}


def _from_environment(environ: Mapping[str, str]) -> dict[str, Any]:
    values = {
        name.upper().removeprefix(ENV_PREFIX).lower(): value
        for name, value in environ.items()
        if name.upper().startswith(ENV_PREFIX) and not _is_service_link(name, value)
    }
    values = {name: value for name, value in values.items() if name not in _CLIENT_NAMES}
    _refuse_unknown(values, "the environment", lambda name: ENV_PREFIX + name.upper())
    return _given(values)


def _is_service_link(name: str, value: str) -> bool:
    """Kubernetes sets QUEUESCOPE_PORT=tcp://… and the like for any Service called queuescope*."""
    return value.startswith("tcp://") or "_SERVICE_" in name or "_TCP_" in name


def _from_file(path: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InvalidInput(f"Cannot read {path} as UTF-8 TOML: {error}") from None
    values = {_setting_name(name): value for name, value in document.items()}
    _refuse_unknown(values, str(path), str)
    for name, value in values.items():
        _refuse_misplaced(name, value, path)
    return _given(values)


def _setting_name(written: str) -> str:
    return written.strip().lower().replace("-", "_")


def _refuse_misplaced(table: str, content: Any, path: Path) -> None:
    """In TOML, every line below a [table] heading belongs to that table."""
    for item in content if isinstance(content, list) else ():
        _refuse_misplaced(table, item, path)
    for key, value in content.items() if isinstance(content, dict) else ():
        # A queue or a task may share a setting's name, and has a table as its value.
        names_a_queue = table in ("task_queues", "task_routes") and isinstance(value, dict)
        if _setting_name(key) in Settings.model_fields and not names_a_queue:
            raise InvalidInput(
                f"The setting {key} in {path} stands below [{table}], which makes it a part of that table. "
                "Move it above the first table."
            )
        _refuse_misplaced(f"{table}.{key}", value, path)


def _refuse_unknown(names: Iterable[str], source: str, spell: Callable[[str], str]) -> None:
    for name in names:
        if name not in Settings.model_fields:
            close = difflib.get_close_matches(name, Settings.model_fields, n=1)
            hint = f" Did you mean {spell(close[0])}?" if close else ""
            raise InvalidInput(f"Unknown setting {spell(name)} in {source}.{hint}")
