"""Finding what a conversation has and its chat template does not print.

An answer makes no sense without the messages, calls and tools that led to it, so every row is
tested for those. Other keys, such as a speaker's name, are tried on some rows and get a warning.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from seqassets.stage_api import SeqassetsError
from seqassets.stages.prompts.chat_template import ChatTemplate
from seqassets.stages.prompts.conversations import Conversation, Message, is_answer, text_of
from seqassets.stages.prompts.encoder import unescaped
from seqassets.stages.prompts.rejecting import UnfitRow

# Each try is one more rendering, so a field that has had no effect this often is given up on.
_TRIES = 200
_CALL_KEYS = ("tool_calls", "function_call")
_REMEDY = "Set chat_template: to a template that prints it"
_WARNINGS = {
    "key": 'The chat template does not print "{}", which some messages have.',
    "variable": 'The chat template does not use "{}", which some rows have.',
}


class UnusedFields:
    """Renders a row again without a field. If the text is the same, the field is lost."""

    def __init__(
        self, template: ChatTemplate, warn: Callable[[str], None], understood: Collection[str] = ()
    ) -> None:
        """`understood` are the keys of a message that the stage itself acts on."""
        self._template, self._warn = template, warn
        self._settled = {
            "key": {"role", "content", *_CALL_KEYS, *understood},
            "variable": {"tools"},
        }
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
        if kind in self._seen_printed and all(name in text for name in names):
            return
        if not self._has_effect(*kind, conversation, text):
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
