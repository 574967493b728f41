"""When a pipeline is built, and where. None of this changes what comes out."""

from typing import Any, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import Field, field_validator, model_validator

from seqassets.errors import UsageError, suggest
from seqassets.settings import Settings

ON_CHANGE = "on_change"


class Schedule(Settings):
    """When the due shards are built, while Dagster's daemon runs."""

    cron: str | None = None
    timezone: str = "UTC"
    on_change: bool = False
    quiet_seconds: float = Field(60, ge=0)
    max_attempts: int = Field(3, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {ON_CHANGE: True} if value == ON_CHANGE else {"cron": value}
        return value

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, cron: str | None) -> str | None:
        return cron if cron is None else checked_cron(cron, f", or {ON_CHANGE}")

    @field_validator("timezone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        return checked_timezone(name)

    @model_validator(mode="after")
    def _has_one_trigger(self) -> Self:
        if self.on_change == (self.cron is not None):
            raise ValueError("give either cron: or on_change: true")
        if self.on_change and self.timezone != "UTC":
            raise ValueError("timezone: applies only to cron:. Remove it")
        return self


def checked_cron(cron: str, alternative: str = "") -> str:
    from croniter import CroniterBadDateError, croniter

    if not croniter.is_valid(cron) or len(cron.split()) > 5:
        raise ValueError(
            f'expected five cron fields, as in "0 2 * * *" for 02:00 daily{alternative}'
        )
    try:
        croniter(cron).get_next()
    except CroniterBadDateError:
        raise ValueError(
            f'"{cron}" names a date that never comes. The fields are the minute, the hour, the '
            "day of the month, the month and the day of the week"
        ) from None
    return cron


def checked_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        nearest = suggest(name, available_timezones())
        hint = nearest if nearest.endswith("?") else "Use a name such as Europe/Berlin."
        raise ValueError(f'there is no time zone "{name}". {hint}') from None
    return name


class Compute(Settings):
    """Where shards are built: in so many local processes, or on a Dask cluster."""

    workers: int | None = Field(None, ge=1)
    scheduler: str | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if self.workers and self.scheduler:
            raise ValueError("a cluster has its own workers. Give workers or scheduler, not both")
        return self


def choose_compute(default: Compute, workers: int | None, scheduler: str | None) -> Compute:
    """What the caller of a build asks for, or else what the project file says."""
    if workers is not None and workers < 1:
        raise UsageError(f"workers is {workers}. Give 1 or more.")
    if workers and scheduler:
        raise UsageError("A cluster has its own workers. Give --workers or --scheduler, not both.")
    return Compute(workers=workers, scheduler=scheduler) if workers or scheduler else default
