"""A chat template, rendered as transformers' `apply_chat_template` renders it.

Importing transformers takes seconds, and it copies a conversation three times for each rendering.
The tests hold this module to the same text, under the templates of many models.
"""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from seqassets.stage_api import SeqassetsError
from seqassets.stages.prompts.conversations import (
    REASONING_KEYS,
    Conversation,
    Message,
    has_parts,
    text_of,
)
from seqassets.stages.prompts.rejecting import UnfitRow

# With `marked`, it goes on both sides of each {% generation %} block. No value can hold it.
GENERATION_MARK = "\ud801"
_MARK_VARIABLE = "seqassets_generation_mark"
_GENERATION_TAG = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")
_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_POSITIONS = frozenset({"first", "last", "index", "index0"})


class ChatTemplate:
    """A tokenizer's Jinja templates by name, and the special tokens that they can spell."""

    def __init__(self, sources: Mapping[str, str], tokens: Mapping[str, str]) -> None:
        usual, for_tools = sources["default"], sources.get("tool_use", sources["default"])
        try:
            self._usual, self._for_tools = _compiled(usual), _compiled(for_tools)
        except TemplateSyntaxError as error:
            cause = f"The chat template is not valid Jinja at line {error.lineno}: {error.message}"
            raise SeqassetsError(cause, setting="chat_template") from error
        self.has_generation_marks = bool(_GENERATION_TAG.search(usual + for_tools))
        self.end_token = tokens.get("eos_token")
        self._variables = {
            **self._usual.globals,
            **tokens,
            "tools": None,
            "documents": None,
            _MARK_VARIABLE: "",
        }
        self._takes_parts = cache(self._probe_parts)

    def text(self, conversation: Conversation) -> str:
        """The whole conversation, or with no answer, the prompt that asks for one."""
        return self.render(conversation.messages, conversation.variables, not conversation.answer)

    def render(
        self,
        messages: list[Message],
        variables: Mapping[str, Any],
        prompting: bool = False,
        *,
        marked: bool = False,
    ) -> str:
        """`prompting` is `add_generation_prompt`. A template's error raises `UnfitRow`."""
        context = {**self._variables, **variables, "add_generation_prompt": prompting}
        context["messages"] = [
            m if len(m) == 2 and "content" in m else _aliased(m) for m in messages
        ]
        if marked:
            context[_MARK_VARIABLE] = GENERATION_MARK
        template = self._for_tools if "tools" in variables else self._usual
        try:
            return "".join(template.root_render_func(template.new_context(context, shared=True)))
        # A template is a program, and can fail in any way that Python can.
        except Exception as error:
            raise UnfitRow("chat_template", f"the chat template refuses it: {error}") from error

    def adapted(self, conversation: Conversation) -> Conversation:
        """The conversation, with text parts joined wherever the template takes only a string."""
        if list not in [type(message.get("content")) for message in conversation.messages]:
            return conversation
        prompt, answer = (list(map(self._adapted, part)) for part in conversation[:2])
        return conversation._replace(prompt=prompt, answer=answer)

    def _adapted(self, message: Message) -> Message:
        if has_parts(message) and not self._takes_parts(message["role"]):
            return {**message, "content": text_of(message)}
        return message

    def _probe_parts(self, role: str) -> bool:
        """Given parts, many templates fail, print nothing, or print Python's list."""
        asked = {"role": "user", "content": "Hello"}
        probe = {"role": role, "content": [{"type": "text", "text": "seqassetsprobe"}]}
        call = {"type": "function", "id": "a" * 9, "function": {"name": "f", "arguments": {}}}
        calling = {"role": "assistant", "content": "", "tool_calls": [call]}
        settings: dict[str, list[Message]] = {
            "system": [probe, asked],
            "user": [probe],
            "tool": [asked, calling, probe],
        }
        try:
            text = self.render(settings.get(role, [asked, probe]), {})
        except UnfitRow:
            return False
        return "seqassetsprobe" in text and "'seqassetsprobe'" not in text


def _aliased(message: Message) -> Message:
    """Templates know reasoning by one of two names, so it goes by both."""
    reasoning = next((message[key] for key in REASONING_KEYS if key in message), None)
    if reasoning is None:
        return message
    return {"thinking": reasoning, **message, "reasoning_content": reasoning}


class _GenerationBlocks(Extension):
    """The tag by which a template says which of its text is the assistant's."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        before, after = (nodes.Output([nodes.Name(_MARK_VARIABLE, "load")]) for _ in range(2))
        return nodes.Scope([before, *body, after]).set_lineno(line)


class _Namespace(Namespace):
    """A template from the hub is not trusted, and may not define Python's special attributes."""

    def __init__(self, /, *values: Any, **named: Any) -> None:
        super().__init__()
        for name, value in dict(*values, **named).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise TemplateError(f"a namespace cannot have the attribute {name}")
        super().__setitem__(name, value)


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """The sandbox's checks would take most of a rendering's time, and these two always pass."""
        if type(obj) is dict and attribute in obj and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute]
        if type(obj) is LoopContext and attribute in _LOOP_POSITIONS:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)


def _compiled(source: str) -> Template:
    environment = _Sandbox(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationBlocks, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {
        "raise_exception": _refuse,
        "strftime_now": lambda form: datetime.now().strftime(form),
        "namespace": _Namespace,
    }
    return environment.from_string(source)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter would sort the keys and escape for HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _refuse(cause: str) -> NoReturn:
    raise TemplateError(cause)
