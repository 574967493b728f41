"""What a project is defined by, with ways to check parts of it and to say where an error is."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from seqassets.errors import HIDDEN, UsageError, suggest
from seqassets.settings import CREDENTIAL_NAME, ENGINE_SETTINGS, leaf_types
from seqassets.sources.secrets import OPTIONS, redacted
from seqassets.stage_api.setting_types import Role, setting_notes
from seqassets.store.records import without_credentials

Place = tuple[str | int, ...]
M = TypeVar("M", bound=BaseModel)

THOUSANDS = "Write thousands as 100_000, and fractions as 0.5."


class Document:
    """Mappings and lists as they were written. `YamlFile` adds their lines to its errors."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def error(self, place: Place, problem: str) -> UsageError:
        return UsageError(self._message(place, problem))

    def environment_values(self, place: Place) -> list[str]:
        """The values at or below this place that were taken from environment variables."""
        return []

    def validate(self, model: type[M], value: Any, place: Place) -> M:
        """`value` as a `model`, or an error that lists each thing wrong with it."""
        if not isinstance(value, Mapping):
            keys = ", ".join(f"{name}:" for name in list(model.model_fields)[-3:])
            raise self.error(place, f"expected settings such as {keys}, but found {_shown(value)}.")
        try:
            return model.model_validate(value)
        except ValidationError as failure:
            problems: dict[Place, str] = {}
            # A misspelt key also shows up as a missing one, so the unknown keys go first.
            for error in sorted(failure.errors(), key=lambda e: e["type"] != "extra_forbidden"):
                inner = _written_part(error["loc"], value, error["type"] == "missing")
                problems.setdefault((*place, *inner), _problem(error, model))
            lines = [self._message(where, problem) for where, problem in problems.items()]
            raise UsageError("\n".join(lines)) from None

    def _message(self, place: Place, problem: str) -> str:
        return f"{'.'.join(map(str, place))}: {problem}" if place else problem


def _written_part(location: Place, value: Any, missing: bool) -> Place:
    """The steps of an error's location that are in the file; pydantic adds others for unions."""
    steps: list[str | int] = []
    for step in location:
        children = dict(enumerate(value)) if isinstance(value, list) else value
        if isinstance(children, Mapping) and step in children:
            steps.append(step)
            value = children[step]
    return (*steps, location[-1]) if missing else tuple(steps)


def _problem(error: Mapping[str, Any], model: type[BaseModel]) -> str:
    kind, found = error["type"], error["input"]
    shown = HIDDEN if _may_be_secret(model, error["loc"]) else _shown(found)
    if kind == "extra_forbidden":
        names = _field_names(model, error["loc"][:-1])
        return f"there is no such setting. {suggest(str(error['loc'][-1]), names)}"
    if kind == "missing":
        return "this setting is needed. Add it."
    if kind == "value_error":
        text = str(error["ctx"]["error"])
        return text if text.endswith((".", "?")) else f"{text}."
    if kind == "literal_error":
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{shown} is not allowed. {suggest(str(found), choices)}"
    if OPTIONS in error["loc"]:
        return "expected a mapping, such as {anon: true}."
    expected = error["msg"].partition(", unable")[0].replace("Input should be", "expected")
    hint = " Put it in quotes." if kind == "string_type" and isinstance(found, int | float) else ""
    if kind in ("int_parsing", "float_parsing") and re.match(r"[-+]?\d", found):
        hint = f" {THOUSANDS}"
    return f"{expected[0].lower()}{expected[1:]}, but found {shown}.{hint}"


def _may_be_secret(model: type[BaseModel], location: Place) -> bool:
    """Whether the setting is `RunOnly` or a secret, or a user's own model, which may hold one."""
    names = {field.alias or name: name for name, field in model.model_fields.items()}
    name = names.get(str(location[0])) if location else None
    if name is None or name in ENGINE_SETTINGS:
        return False
    if (name, Role.RUN_ONLY) in setting_notes(model, Role) or CREDENTIAL_NAME.search(name):
        return True
    return any(
        hasattr(kind, "get_secret_value")
        or (getattr(kind, "__annotations__", None) and not kind.__module__.startswith("seqassets."))
        for kind in leaf_types(model.model_fields[name].annotation)
    )


def _field_names(model: type[BaseModel], location: Place) -> list[str]:
    for step in location:
        if field := model.model_fields.get(str(step)):
            model = _model_within(field.annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_within(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_within, get_args(annotation))), None)


def _shown(value: Any) -> str:
    if value is None:
        return "nothing"
    value = without_credentials(redacted(value))
    return f'"{value[:60]}"' if isinstance(value, str) else repr(value)[:60]
