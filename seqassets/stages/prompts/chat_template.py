"""A chat template, rendered as transformers' `apply_chat_template` renders it.

Importing transformers takes seconds, and it copies a conversation three times for each rendering.
The tests hold this module to the same text, under the templates of many models.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from itertools import accumulate
from typing import Any

from seqassets.stage_api import SeqassetsError
from seqassets.stages.prompts.conversations import (
    REASONING_KEYS,
    Conversation,
    Message,
    has_parts,
    is_answer,
    text_of,
)
from seqassets.stages.prompts.encoder import unescaped
from seqassets.stages.prompts.rejecting import UnfitRow

# It goes on both sides of each {% generation %} block. No value can hold it.
_GENERATION_MARK = "\ud801"
_GENERATION_TAG = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")

# Each try is one more rendering, so a field that has had no effect this often is given up on.
_TRIES = 200
_CALL_KEYS = ("tool_calls", "function_call")
_REMEDY = "Set chat_template: to a template that prints it"
_WARNINGS = {
    "key": 'The chat template does not print "{}", which some messages have.',
    "variable": 'The chat template does not use "{}", which some rows have.',
}


class ChatTemplate:
    """A tokenizer's Jinja templates by name, and the special tokens that they can spell."""

    def __init__(self, sources: Mapping[str, str], tokens: Mapping[str, str]) -> None:
        # Jinja is slow to import, and templates of plain text do without it.
        from seqassets.stages.prompts.jinja_sandbox import MARK_VARIABLE, compiled

        usual, for_tools = sources["default"], sources.get("tool_use", sources["default"])
        self._usual, self._for_tools = compiled(usual), compiled(for_tools)
        self.has_generation_marks = bool(_GENERATION_TAG.search(usual + for_tools))
        self.end_token = tokens.get("eos_token")
        self._variables = {**self._usual.globals, **tokens, "tools": None, "documents": None}
        self._with_marks = {MARK_VARIABLE: _GENERATION_MARK}
        self._takes_parts = cache(self._probe_parts)

    def text(self, conversation: Conversation) -> str:
        """The whole conversation, or with no answer, the prompt that asks for one."""
        return self.render(conversation.messages, conversation.variables, not conversation.answer)

    def render(
        self, messages: list[Message], variables: Mapping[str, Any], prompting: bool = False
    ) -> str:
        """`prompting` is `add_generation_prompt`. A template's error raises `UnfitRow`."""
        context = {**self._variables, **variables, "add_generation_prompt": prompting}
        context["messages"] = [
            m if len(m) == 2 and "content" in m else _aliased(m) for m in messages
        ]
        template = self._for_tools if "tools" in variables else self._usual
        try:
            return "".join(template.root_render_func(template.new_context(context, shared=True)))
        # A template is a program, and can fail in any way that Python can.
        except Exception as error:
            raise UnfitRow("chat_template", f"the chat template refuses it: {error}") from error

    def generation_blocks(
        self, messages: list[Message], variables: Mapping[str, Any], text: str
    ) -> list[tuple[int, int]]:
        """The start and stop of each {% generation %} block in `text`, which is the messages'."""
        if not self.has_generation_marks:
            return []
        pieces = self.render(messages, {**variables, **self._with_marks}).split(_GENERATION_MARK)
        if "".join(pieces) != text or not len(pieces) % 2:
            raise cannot_label("changes text after it has marked it")
        places = list(accumulate(map(len, pieces[:-1])))
        return list(zip(places[::2], places[1::2], strict=True))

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


def cannot_label(cause: str) -> UnfitRow:
    return UnfitRow(
        "chat_template",
        f"its labels cannot be placed: the chat template {cause}. Give a chat_template with "
        "{% generation %} marks",
    )


def _aliased(message: Message) -> Message:
    """Templates know reasoning by one of two names, so it goes by both."""
    reasoning = next((message[key] for key in REASONING_KEYS if key in message), None)
    if reasoning is None:
        return message
    return {"thinking": reasoning, **message, "reasoning_content": reasoning}


class PrintCheck:
    """Finds what a conversation has and the template does not print, by rendering it without that.

    An answer makes no sense without the messages, calls and tools that led to it, so every row is
    tested for those. Other keys, such as a speaker's name, are tried on some rows, and warned of.
    """

    def __init__(
        self, template: ChatTemplate, warn: Callable[[str], None], understood: Collection[str] = ()
    ) -> None:
        """`understood` are the keys of a message that the stage itself acts on."""
        self._template, self._warn = template, warn
        keys = {"role", "content", *_CALL_KEYS, *understood}
        self._settled = {"key": keys, "variable": {"tools"}}
        self._failures: Counter[tuple[str, str]] = Counter()
        self._seen_printed: set[tuple[str, str]] = set()

    def watch(self, conversation: Conversation, text: str) -> None:
        """Raises `UnfitRow` if `text` lacks a message or a call, and stops if it lacks a column."""
        if "tools" in conversation.variables:
            self._require_tools(conversation, text)
        for number, message in enumerate(conversation.messages):
            if not is_answer(message):
                self._require(conversation, text, number, "content", [text_of(message).strip()])
            elif len(message) > 2 or "content" not in message:
                for key in filter(message.get, _CALL_KEYS):
                    self._require(conversation, text, number, key, list(_names_in(message[key])))
        self._try("key", set().union(*conversation.messages), conversation, text)
        if conversation.variables:
            self._try("variable", set(conversation.variables), conversation, text)

    def report(self) -> None:
        for kind, name in sorted(self._failures):
            problem = _WARNINGS[kind].format(unescaped(name))
            self._warn(f"{problem} {_REMEDY}, if the model should see it.")

    def _require_tools(self, conversation: Conversation, text: str) -> None:
        kind, names = ("variable", "tools"), _names_in(conversation.variables["tools"])
        is_found = kind in self._seen_printed and all(name in text for name in names)
        if not (is_found or self._has_effect(*kind, conversation, text)):
            raise _unprinted_column("tools")
        self._seen_printed.add(kind)

    def _require(
        self, conversation: Conversation, text: str, number: int, key: str, words: list[str]
    ) -> None:
        """Finding `words` in the text is enough once the template has printed such a field."""
        messages = conversation.messages
        message, kind = messages[number], (messages[number]["role"], key)
        if not message.get(key) or (kind in self._seen_printed and all(w in text for w in words)):
            return
        changed = {name: value for name, value in message.items() if name != key}
        messages[number] = changed | {"content": "zq7"} if key == "content" else changed
        if self._differs(messages, conversation.variables, conversation, text):
            self._seen_printed.add(kind)
            return
        if number == 0 and conversation.has_system_column:
            raise _unprinted_column("system")
        lost = (
            f'a message of the role "{unescaped(kind[0])[:40]}"' if key == "content" else f'"{key}"'
        )
        self._warn(f"Rows are set aside where the chat template does not print {lost}. {_REMEDY}.")
        raise UnfitRow("not_printed", f"the chat template does not print {lost}")

    def _try(self, kind: str, names: set[str], conversation: Conversation, text: str) -> None:
        for name in names - self._settled[kind]:
            if kind == "key" and all(m.get(name, "") in ("", []) for m in conversation.messages):
                continue
            if self._has_effect(kind, name, conversation, text):
                del self._failures[kind, name]
            else:
                self._failures[kind, name] += 1
            if self._failures[kind, name] in (0, _TRIES):
                self._settled[kind].add(name)

    def _has_effect(self, kind: str, name: str, conversation: Conversation, text: str) -> bool:
        messages, variables = conversation.messages, conversation.variables
        if kind == "key":
            messages = [{key: m[key] for key in m if key != name} for m in messages]
        else:
            variables = {key: value for key, value in variables.items() if key != name}
        return self._differs(messages, variables, conversation, text)

    def _differs(
        self, messages: list[Message], variables: Mapping[str, Any], whole: Conversation, text: str
    ) -> bool:
        try:
            return self._template.render(messages, variables, not whole.answer) != text
        except UnfitRow:
            return True


def _names_in(tools: Any) -> Iterator[str]:
    """The name of each tool in a list of tools or of calls, or in one call."""
    for tool in tools if type(tools) is list else [tools]:
        function = tool.get("function", tool) if type(tool) is dict else None
        if type(function) is dict and type(name := function.get("name")) is str:
            yield name


def _unprinted_column(name: str) -> SeqassetsError:
    return SeqassetsError(
        f'The chat template does not print the column "{name}". {_REMEDY}, or '
        f"fields: {{{name}: null}} to go without."
    )
