"""A YAML file that remembers the line of each key, so that errors can point at it."""

import codecs
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from seqassets.config.secrets import OPTIONS, redacted
from seqassets.errors import UsageError, suggest

Place = tuple[str | int, ...]
M = TypeVar("M", bound=BaseModel)


class YamlFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Place, int] = {}
        try:
            loader = yaml.SafeLoader(self._text())
            root = loader.get_single_node()
            if root:
                self._note_lines(root, (), ())
            self.content = loader.construct_document(root) if root else None
        except yaml.YAMLError as error:
            raise UsageError(self._syntax_message(error)) from error

    def error(self, place: Place, problem: str) -> UsageError:
        return UsageError(self._message(place, problem))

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
        known = (place[:depth] for depth in range(len(place), 0, -1))
        line = next((self._lines[start] for start in known if start in self._lines), 1)
        dotted = ".".join(map(str, place))
        return f"{self.path.name}, line {line}: {dotted}{': ' if dotted else ''}{problem}"

    def _text(self) -> str:
        try:
            data = self.path.read_bytes()
        except OSError as error:
            raise UsageError(
                f"{self.path} cannot be read: {error.strerror}. Name a project file with -f, or "
                "make one with `seqassets init`."
            ) from error
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            text = data.decode("utf-16" if wide else "utf-8-sig")
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise UsageError(
                f"{self.path.name}, line {line}: this is not UTF-8. Save the file as UTF-8."
            ) from error
        return text

    def _note_lines(self, node: yaml.Node, place: Place, above: Sequence[yaml.Node]) -> None:
        if node in above:
            raise self.error(place, "this alias refers to itself. Write the value out.")
        children: list[tuple[str | int, yaml.Node, yaml.Node]] = []
        if isinstance(node, yaml.SequenceNode):
            children = [(index, item, item) for index, item in enumerate(node.value)]
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                    # Keys are always names, so `on:` and `2024:` stay text.
                    key.tag = "tag:yaml.org,2002:str"
                    children.append((key.value, key, value))
        for name, start, value in children:
            earlier = self._lines.get((*place, name))
            self._lines[*place, name] = start.start_mark.line + 1
            if earlier:
                raise self.error((*place, name), f"line {earlier} has this key too. Keep one.")
            self._note_lines(value, (*place, name), (*above, node))

    def _syntax_message(self, error: yaml.YAMLError) -> str:
        if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
            return f"{self.path.name} is not valid YAML: {' '.join(str(error).split())}."
        remedy = (
            "Indent with spaces, not tabs."
            if "'\\t'" in str(error.problem)
            else "Check the indentation and brackets, and quote text that holds any of * : # { [."
        )
        line = error.problem_mark.line + 1
        return f"{self.path.name}, line {line}: this is not valid YAML ({error.problem}). {remedy}"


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
        return f"{_shown(found)} is not allowed. {suggest(str(found), choices)}"
    if OPTIONS in error["loc"]:
        return "expected a mapping, such as {anon: true}."
    expected = error["msg"].partition(", unable")[0].replace("Input should be", "expected")
    hint = " Put it in quotes." if kind == "string_type" and isinstance(found, int | float) else ""
    return f"{expected[0].lower()}{expected[1:]}, but found {_shown(found)}.{hint}"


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
    value = redacted(value)
    return f'"{value[:60]}"' if isinstance(value, str) else repr(value)[:60]
