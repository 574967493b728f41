"""Warning of what a conversation has and its chat template does not print."""

from collections import Counter
from collections.abc import Callable, Collection

from seqassets.stages.prompts.chat_template import ChatTemplate
from seqassets.stages.prompts.conversations import Conversation
from seqassets.stages.prompts.encoder import unescaped
from seqassets.stages.prompts.rejecting import UnfitRow

# Each try is one more rendering, so a field that has had no effect this often is given up on.
_TRIES = 200
_REMEDY = "Set chat_template: to a template that prints it, if the model should see it."
_WARNINGS = {
    "key": 'The chat template does not print "{}", which some messages have.',
    "role": 'The chat template does not print messages of the role "{}".',
    "variable": 'The chat template does not use "{}", which some rows have.',
}


class UnusedFields:
    """Renders some rows again without a field. If the text never differs, the field is lost."""

    def __init__(self, template: ChatTemplate, understood: Collection[str] = ()) -> None:
        """`understood` are the keys of a message that the stage itself acts on."""
        self._template = template
        self._settled = {
            "key": {"role", "content", *understood},
            "role": set[str](),
            "variable": set[str](),
        }
        self._failures: Counter[tuple[str, str]] = Counter()

    def watch(self, conversation: Conversation, text: str) -> None:
        messages = conversation.messages
        self._try("key", set().union(*messages), conversation, text)
        self._try("role", {message["role"] for message in messages}, conversation, text)
        if conversation.variables:
            self._try("variable", set(conversation.variables), conversation, text)

    def report(self, warn: Callable[[str], None]) -> None:
        for kind, name in sorted(self._failures):
            warn(f"{_WARNINGS[kind].format(unescaped(name))} {_REMEDY}")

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
        elif kind == "role":
            messages = [m | {"content": "zq7"} if m["role"] == name else m for m in messages]
        else:
            variables = {key: value for key, value in variables.items() if key != name}
        try:
            return self._template.render(messages, variables, not conversation.answer) != text
        except UnfitRow:
            return True
