"""A stage's settings as fingerprints and records hold them, which is without `RunOnly` values."""

from typing import Any

from seqassets.graph.code_hashes import computed_defaults
from seqassets.settings import RUN_ONLY_MARK, leaf_types
from seqassets.sources.secrets import redacted
from seqassets.stage_api.per_row import RowFunction
from seqassets.stage_api.setting_types import (
    OnlyFor,
    Role,
    setting_notes,
    settings_in_role,
)
from seqassets.stage_api.stage import Stage
from seqassets.store.hashing import digest
from seqassets.store.records import without_credentials


def fingerprint_settings(stage: Stage) -> dict[str, Any]:
    """The settings that change the output, less those that name files, whose content counts.

    A setting at its default is left out, so a release that adds one rebuilds nothing. A default
    that is computed stays in, since it can change while the stage's code does not.
    """
    files = set(settings_in_role(stage, Role.FILE, Role.PRETRAINED, Role.UPSTREAM))
    kept = computed_defaults(type(stage)) | _mistaken_for_defaults(stage)
    # A function's `version` hides edits to its code, but a new default is a changed setting.
    if isinstance(stage, RowFunction) and "version" in vars(type(stage)):
        kept |= set(stage.signature.settings)
    settings = _as_json(stage, files, include=kept) | _as_json(stage, files, exclude_defaults=True)
    return dict(sorted(_without_marked(_comparable(stage, settings)).items()))


def full_settings(stage: Stage, use: str) -> dict[str, Any]:
    """Every setting that has an effect on the output, defaults too, in a form that may be shown."""
    rules = setting_notes(stage, OnlyFor)
    idle = {name for name, rule in rules if getattr(stage, rule.setting) not in rule.values}
    return safe_to_show(_without_marked(_as_json(stage, idle)), use)


def safe_to_show(settings: dict[str, Any], use: str) -> dict[str, Any]:
    """Only a user's stage can have a credential among its ordinary settings."""
    return without_credentials(redacted(settings)) if ":" in use else settings


def _mistaken_for_defaults(stage: Stage) -> set[str]:
    """pydantic compares with `==`, by which the number 1 is a default of True, and 0 of False."""
    return {
        name
        for name, field in type(stage).model_fields.items()
        if {type(getattr(stage, name)), type(field.default)} == {int, bool}
        and bool in leaf_types(field.annotation)
        and int in leaf_types(field.annotation)
    }


def _as_json(stage: Stage, left_out: set[str], **options: Any) -> dict[str, Any]:
    run_only = {name for name, role in setting_notes(stage, Role) if role is Role.RUN_ONLY}
    return stage.model_dump(
        mode="json", exclude=left_out | run_only, context=RUN_ONLY_MARK, **options
    )


def _without_marked(value: Any) -> Any:
    """Drop the `RunOnly` fields of the models that a setting holds."""
    if isinstance(value, dict):
        return {key: _without_marked(item) for key, item in value.items() if item != RUN_ONLY_MARK}
    if isinstance(value, list):
        return [_without_marked(item) for item in value if item != RUN_ONLY_MARK]
    return value


def _comparable(value: Any, as_json: Any) -> Any:
    """A setting's JSON, mended where it hides a secret or lists a set in this process's order."""
    if as_json == RUN_ONLY_MARK:
        return as_json
    if hasattr(value, "get_secret_value"):
        return digest(repr(value.get_secret_value()))
    if isinstance(value, set | frozenset) and isinstance(as_json, list):
        return sorted(as_json, key=repr)
    if isinstance(value, dict) and isinstance(as_json, dict) and len(value) == len(as_json):
        return dict(zip(as_json, map(_comparable, value.values(), as_json.values()), strict=True))
    if isinstance(value, list | tuple) and isinstance(as_json, list) and len(value) == len(as_json):
        return list(map(_comparable, value, as_json))
    if isinstance(as_json, dict):
        return {key: _comparable(getattr(value, key, None), item) for key, item in as_json.items()}
    return as_json
