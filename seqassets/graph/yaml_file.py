"""A YAML file that remembers the line of each key, so that errors can point at it."""

import os
import re
from itertools import pairwise
from pathlib import Path

import yaml

from seqassets.errors import UsageError
from seqassets.graph.document import THOUSANDS, Document, Place

_MAX_REPEATED = 250_000
_TEXT = "tag:yaml.org,2002:str"
# YAML takes 042 for 34, 1:30 for 90, and 2024-01-02 and = for types that no setting has. As text,
# 042 is still 42 where a number is wanted.
_MEANT_AS_TEXT = re.compile(r"[-+]?0[\d_]+|[-+]?\d[\d_]*(:\d+)+(\.\d*)?|\d{4}-\d\d?-\d.*|=")
_FROM_ENVIRONMENT = "!env"
# In a list these are far more often labels or languages. A list of booleans still takes the text.
_WORDS_FOR_BOOLEANS = ("yes", "no", "on", "off")
_PASTED = {
    re.compile(r"^[ -]*\xa0|:\xa0"): "a no-break space. Type a plain one.",
    re.compile(r"^```"): "a Markdown fence. Remove it.",
    re.compile(r"^[\u201c\u2018].*[\u201d\u2019]$"): 'curly quotes. Type straight ones: ".',
}


class _Loader(yaml.SafeLoader):
    """A class of its own, so that the tag means nothing in other YAML that the process reads."""


_Loader.add_constructor(_FROM_ENVIRONMENT, lambda _, node: os.environ[node.value])


class YamlFile(Document):
    """A project file. It refuses what YAML would misread, and names a line in each error."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Place, int] = {}
        self._variables: dict[Place, str] = {}
        try:
            data = path.read_bytes()
            loader = _Loader(data)
            root = loader.get_single_node()
            if root:
                self._check_aliases(root)
                self._record_lines(root, ())
            self.content = loader.construct_document(root) if root else None
        except OSError as error:
            raise UsageError(
                f"{path} cannot be read: {error.strerror}. Name a project file with -f, or make "
                "one with `seqassets init`."
            ) from error
        except yaml.YAMLError as error:
            raise UsageError(self._syntax_message(error, data)) from error
        except (ValueError, KeyError, AttributeError, RecursionError) as error:
            raise UsageError(
                f"{path.name} is nested too deeply, or has a value that does not fit its !!tag or "
                "its 0x. Put that value in quotes."
            ) from error

    def _message(self, place: Place, problem: str) -> str:
        known = (place[:depth] for depth in range(len(place), 0, -1))
        line = next((self._lines[start] for start in known if start in self._lines), 1)
        if name := self._variables.get(place):
            problem += f" The value is that of the environment variable {name}."
        return f"{self.path.name}, line {line}: {super()._message(place, problem)}"

    def environment_values(self, place: Place) -> list[str]:
        named = self._variables.items()
        return [os.environ[name] for inner, name in named if inner[: len(place)] == place]

    def _check_aliases(self, root: yaml.Node) -> None:
        """Refuse aliases that repeat too much. All later steps visit each repeat."""
        sizes: dict[yaml.Node, int | None] = {}
        repeated = 0

        def size_of(node: yaml.Node, parent: yaml.Node) -> int:
            nonlocal repeated
            if node not in sizes:
                sizes[node] = None
                # A long text is as much work as many values.
                own = 1 + (len(node.value) // 100 if isinstance(node, yaml.ScalarNode) else 0)
                total = sizes[node] = own + sum(size_of(child, node) for child in _children(node))
                return total
            where = f"{self.path.name}, line {parent.start_mark.line + 1}"
            if (size := sizes[node]) is None:
                raise UsageError(f"{where}: an alias refers to itself. Write the value out.")
            repeated += size
            if repeated > _MAX_REPEATED:
                raise UsageError(
                    f"{where}: aliases repeat more than the limit of {_MAX_REPEATED:,} keys and "
                    "values. Use fewer aliases inside values that are themselves repeated."
                )
            return size

        size_of(root, root)

    def _record_lines(self, node: yaml.Node, place: Place) -> None:
        children: list[tuple[str | int, yaml.Node, yaml.Node]] = []
        if node.tag.lower() == _FROM_ENVIRONMENT:
            self._check_variable(node, place)
        elif isinstance(node, yaml.ScalarNode) and not node.style:
            self._check_unquoted(node, place)
        elif isinstance(node, yaml.SequenceNode):
            self._check_items(node.value, place)
            children = [(index, item, item) for index, item in enumerate(node.value)]
        elif isinstance(node, yaml.MappingNode):
            for index, (key, value) in enumerate(node.value):
                if key.value == "<<":
                    # Its keys get a place of their own, since the mapping may override them.
                    self._record_lines(value, (*place, "<<", index))
                elif isinstance(key, yaml.ScalarNode):
                    # Keys are always names, so `on:` and `2024:` stay text.
                    key.tag = _TEXT
                    children.append((key.value, key, value))
        for name, start, value in children:
            earlier = self._lines.get((*place, name))
            self._lines[*place, name] = start.start_mark.line + 1
            if earlier:
                raise self.error((*place, name), f"line {earlier} has this key too. Keep one.")
            is_bare = isinstance(value, yaml.ScalarNode) and not (value.value or value.style)
            if is_bare and isinstance(name, str) and re.fullmatch(r"\d{3}", name):
                raise self.error((*place, name), f"a comma has cut a number in two. {THOUSANDS}")
            if isinstance(name, str) and (pasted := _pasted(name)):
                raise self.error((*place, name), pasted)
            self._record_lines(value, (*place, name))

    def _check_variable(self, node: yaml.Node, place: Place) -> None:
        name, node.tag = node.value, _FROM_ENVIRONMENT
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise self.error(place, "give the bare name of a variable, as in !env API_KEY.")
        if not os.environ.get(name):
            raise self.error(
                place,
                f"the environment variable {name} is {'empty' if name in os.environ else 'not set'}"
                f". Set it, as in: export {name}=...",
            )
        self._variables[place] = name

    def _check_items(self, items: list[yaml.Node], place: Place) -> None:
        bare = [item for item in items if isinstance(item, yaml.ScalarNode) and not item.style]
        for item in bare:
            if item.tag.endswith(":bool") and item.value.lower() in _WORDS_FOR_BOOLEANS:
                item.tag = _TEXT
        for first, second in pairwise(bare):
            has_no_space = second.start_mark.index == first.end_mark.index + 1
            if has_no_space and re.fullmatch(
                r"[1-9]\d{0,2},0\d\d", f"{first.value},{second.value}"
            ):
                raise self.error(place, f"a comma has cut a number in two. {THOUSANDS}")

    def _check_unquoted(self, node: yaml.ScalarNode, place: Place) -> None:
        if pasted := _pasted(node.value):
            raise self.error(place, pasted)
        if re.fullmatch(r"[1-9]\d{0,2}\.000", node.value):
            raise self.error(place, f"{node.value} may be meant as thousands. {THOUSANDS}")
        if _MEANT_AS_TEXT.fullmatch(node.value):
            node.tag = _TEXT

    def _syntax_message(self, error: yaml.YAMLError, data: bytes) -> str:
        if isinstance(error, yaml.reader.ReaderError) and error.encoding != "unicode":
            line = data.count(b"\n", 0, error.position) + 1
            return f"{self.path.name}, line {line}: this is not UTF-8. Save the file as UTF-8."
        if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
            return f"{self.path.name} is not valid YAML: {' '.join(str(error).split())}."
        line = error.problem_mark.line + 1
        # The parser may stumble only on a later line.
        for number, written in enumerate((error.problem_mark.buffer or "").splitlines()[:line], 1):
            if pasted := _pasted(written.lstrip("\ufeff").partition("#")[0]):
                return f"{self.path.name}, line {number}: {pasted}"
        remedy = (
            "Indent with spaces, not tabs."
            if "'\\t'" in str(error.problem)
            else "Check the indentation, the brackets and the space after each colon, and quote "
            "text that holds any of * : # { [."
        )
        return f"{self.path.name}, line {line}: this is not valid YAML ({error.problem}). {remedy}"


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _pasted(text: str) -> str | None:
    """What a word processor or a web page has left in the text, if anything."""
    return next((f"this has {what}" for mark, what in _PASTED.items() if mark.search(text)), None)
