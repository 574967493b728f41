"""What `dagster:` says of a pipeline, a source or a stage. None of it changes what comes out.

The rules for names are Dagster's. They are checked here, so that an error has its line and the
command finds it without importing Dagster.
"""

import re
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, field_validator

from seqassets.graph.operation import checked_cron, checked_timezone
from seqassets.settings import Settings

_WORD = "[A-Za-z0-9_.-]"
_WORD_RULE = "at most 63 letters, digits, _, . and -"
_OWNER = re.compile(r"team:.+|[A-Za-z0-9_][A-Za-z0-9._%+-]*@[A-Za-z0-9.-]+\.[A-Za-z]{2,7}")


class OnCron(Settings):
    """After each tick of a cron schedule, once the asset's inputs have been built since."""

    on_cron: str
    timezone: str = "UTC"

    @field_validator("on_cron")
    @classmethod
    def _is_cron(cls, cron: str) -> str:
        return checked_cron(cron)

    @field_validator("timezone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        return checked_timezone(name)


class DagsterAssetSettings(Settings):
    """What Dagster is told of an asset."""

    owners: list[str] = []
    tags: dict[str, str] = {}
    kinds: list[str] = Field([], max_length=10)
    automation_condition: Literal["eager", "on_missing"] | OnCron | None = None
    op_tags: dict[str, JsonValue] = {}

    def over(self, pipeline: "DagsterAssetSettings") -> Self:
        """With the pipeline's settings where these are silent. Tags are merged by their keys."""
        unset = type(self).model_fields.keys() - self.model_fields_set
        merged: dict[str, Any] = {name: getattr(pipeline, name) for name in unset}
        merged |= {"tags": pipeline.tags | self.tags, "op_tags": pipeline.op_tags | self.op_tags}
        return self.model_copy(update=merged)

    @field_validator("automation_condition", mode="before")
    @classmethod
    def _is_a_condition(cls, value: Any) -> Any:
        # pydantic's own error for a union would speak of its first member alone.
        if isinstance(value, dict) and "on_cron" in value:
            return OnCron.model_validate(value)
        if value not in ("eager", "on_missing", None):
            raise ValueError('expected eager, on_missing or {on_cron: "0 2 * * *"}')
        return value

    @field_validator("owners")
    @classmethod
    def _are_owners(cls, owners: list[str]) -> list[str]:
        for owner in owners:
            if not _OWNER.fullmatch(owner):
                raise ValueError(f'"{owner}" is no owner. Write an e-mail address, or team:NAME')
        return owners

    @field_validator("tags", "op_tags", "job_tags", check_fields=False)
    @classmethod
    def _have_tag_keys(cls, tags: dict[str, Any]) -> dict[str, Any]:
        for key in tags:
            if not re.fullmatch(f"({_WORD}{{1,63}}/)?{_WORD}{{1,63}}", key):
                raise ValueError(f'"{key}" is no key of a tag. Use {_WORD_RULE}, as in tier or a/b')
        return tags

    @field_validator("tags", "kinds")
    @classmethod
    def _are_words(cls, found: dict[str, str] | list[str]) -> dict[str, str] | list[str]:
        for word in found.values() if isinstance(found, dict) else found:
            if not re.fullmatch(f"{_WORD}{{0,63}}", word):
                raise ValueError(f'Dagster does not take "{word}" here. Use {_WORD_RULE}')
        return found


class DagsterPipelineSettings(DagsterAssetSettings):
    """What Dagster is told of each of a pipeline's assets, and of its jobs."""

    job_tags: dict[str, JsonValue] = {}
