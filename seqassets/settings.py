"""The base of everything that is written in a project file."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from typing import Annotated, Any, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator, model_validator

from seqassets.errors import remember_secret

CREDENTIAL_NAME = re.compile(
    r"(?i)secret|passw|credential|authorization|cookie|(api|access|private)[-_]?key"
    r"|(^|[-_])auth$"
    # Any token is taken for a credential, but for a tokenizer's special ones.
    r"|^(?!(bos|eos|pad|unk|sep|cls|mask|start|end|stop)_).*token$"
)
RUN_ONLY_MARK = "\0run only"
"""Given to `model_dump` as its context, it takes the place of each `RunOnly` value."""
ENGINE_SETTINGS = ("input", "checks", "revision", "device")
"""The `RunOnly` settings that the engine itself reads, and may name in a message."""

_CREDENTIALS_IN_URL = re.compile(
    r"(?i)://[^/:@]*:([^/]+)@|[?&][\w-]*(?:key|token|secret|password|sig|signature)=([^&#]+)"
)
_LONGEST_WORD = 11
_NO_BOOLEAN = "true or false does not fit here; if you meant text, quote it"
_NOT_BOOLEAN_TYPES = {int, float, str, type(None), ...}


class Settings(BaseModel):
    """Typed, immutable settings that refuse unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, protected_namespaces=())

    @classmethod
    def setting_names(cls) -> list[str]:
        """The keys as they are written."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        # pydantic would quietly take `min_length: yes` or `sizes: [true]` for 1.
        if isinstance(value, bool) and info.field_name:
            kind = cls.model_fields[info.field_name].annotation
            choices = [kind, *get_args(kind)]
            # `StrictBool` is `bool` inside `Annotated`.
            choices += [get_args(each)[0] for each in choices if get_origin(each) is Annotated]
            if bool not in choices and Any not in choices:
                raise ValueError(_NO_BOOLEAN)
        elif isinstance(value, list | dict) and info.field_name:
            items = value.values() if isinstance(value, dict) else value
            kinds = set(leaf_types(cls.model_fields[info.field_name].annotation))
            if kinds <= _NOT_BOOLEAN_TYPES and any(isinstance(item, bool) for item in items):
                raise ValueError(_NO_BOOLEAN)
        return value

    @model_validator(mode="after")
    def _remember_secrets(self) -> Self:
        if not type(self).__module__.startswith("seqassets."):
            remember_secrets_in(self)
            # No validator sees a default, so `RunOnly` ones are remembered as they are marked.
            self.model_dump(exclude=set(ENGINE_SETTINGS), context=RUN_ONLY_MARK, warnings=False)
        return self


def leaf_types(annotation: Any) -> Iterator[Any]:
    """The types at the bottom of an annotation, such as `int` for `list[int]`."""
    if get_origin(annotation) is None:
        yield annotation
    for inner in get_args(annotation):
        if isinstance(inner, type) or get_origin(inner) or inner is ...:
            yield from leaf_types(inner)


def remember_keys_in_environment() -> None:
    """A client that a user's function calls takes its key from there, and its errors repeat it."""
    for name, value in os.environ.items():
        is_named = CREDENTIAL_NAME.search(name) or name.upper().endswith("_KEY")
        # A path or a plain word under such a name is no key, and messages may need it.
        if is_named and len(value) > _LONGEST_WORD and not value.startswith(("/", "~/", "./")):
            remember_secret(value)


def remember_secrets_in(value: Any, *, is_secret: bool = False) -> None:
    """Keep pydantic's secrets, and text under a name such as `api_key`, out of messages."""
    if hasattr(value, "get_secret_value"):
        remember_secrets_in(value.get_secret_value(), is_secret=True)
    elif isinstance(value, BaseModel) or is_dataclass(value):
        remember_secrets_in(getattr(value, "__dict__", {}), is_secret=is_secret)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            is_named = bool(CREDENTIAL_NAME.search(str(name)))
            remember_secrets_in(item, is_secret=is_secret or is_named)
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            remember_secrets_in(item, is_secret=is_secret)
    elif is_secret and isinstance(value, str):
        remember_secret(value)
        # Of `Bearer KEY`, a service's error may repeat only the key.
        remember_secret(re.sub(r"(?i)^(bearer|basic|token) ", "", value))
        # Of a URL, a client's error may repeat only the login, or only the path and the query.
        for password, argument in _CREDENTIALS_IN_URL.findall(value):
            remember_secret(password or argument)
