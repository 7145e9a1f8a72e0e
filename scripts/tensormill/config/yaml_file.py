"""Reading a config file as people save it, with none of YAML's surprises."""

import re
from pathlib import Path
from typing import Any

import yaml

from tensormill.core.errors import UserError
from tensormill.core.text import read_text
from tensormill.core.yaml_errors import explained

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000  # with aliases expanded
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
# No-break spaces where YAML needs plain ones: in an indent, and after a colon, comma or dash.
_PASTED_SPACE = re.compile(r"(?m)^[ \xa0]+|(?<=[:,])\xa0|(?<=^-)\xa0|(?<= -)\xa0")


class _ShallowLoader(yaml.SafeLoader):
    """Refuses deep nesting as it parses, before recursion can run out."""

    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _error_at(self.get_mark(), f"nesting is deeper than {MAX_DEPTH} levels")
        try:
            return super().compose_node(parent, index)
        finally:
            self._depth -= 1


class _ValueBuilder:
    """Leaves scalars as text for the schema to read, so `no`, `010` and `1e3` stay as typed."""

    def __init__(self) -> None:
        self._values = 0

    def build(self, node: yaml.Node, depth: int = 0) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise _error_at(
                node.start_mark, "there are too many values, or an alias refers to itself"
            )
        if not re.fullmatch(r"tag:yaml\.org,2002:\w+", node.tag):
            raise _error_at(node.start_mark, f"the tag {node.tag} is not supported")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        return None if node.tag == _NULL else node.value

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for key, value_node in node.value:
            value = self.build(value_node, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise _error_at(key.start_mark, "a value that starts with a brace needs quotes")
            if key.tag == _MERGE:
                parents = value if isinstance(value, list) else [value]
                for parent in parents:
                    if not isinstance(parent, dict):
                        raise _error_at(key.start_mark, "<< takes keys and values")
                    inherited = parent | inherited
            elif key.value in own:
                raise _error_at(
                    key.start_mark, f"'{key.value}' is given twice, and one would be lost"
                )
            else:
                own[key.value] = value
        return inherited | own


def read_yaml(path: Path) -> dict[str, Any]:
    return parse_yaml(read_text(path, MAX_BYTES), str(path))


def parse_yaml(text: str, origin: str) -> dict[str, Any]:
    text = _tidied(text)
    try:
        documents = [_ValueBuilder().build(node) for node in yaml.compose_all(text, _ShallowLoader)]
    except yaml.YAMLError as error:
        raise UserError(f"{origin}: {explained(error, text)}") from None
    documents = [document for document in documents if document is not None]
    if len(documents) > 1:
        raise UserError(f"{origin} holds several YAML documents. Remove the `---` between them.")
    if documents and not isinstance(documents[0], dict):
        raise UserError(f"{origin} must hold keys and values, written as `key: value`.")
    return documents[0] if documents else {}


def _tidied(text: str) -> str:
    """Undo what pasting and editors do, where only one reading is possible. Lines stay in place."""
    text = re.sub(r"(?m)^```\w*$", "", text)  # Markdown's fences
    text = _PASTED_SPACE.sub(lambda spaces: " " * len(spaces[0]), text)
    text = re.sub(r"(?m)(?<![ \t])[ \t]+$", "", text)  # trailing blanks
    is_indented_with_spaces = re.search(r"(?m)^ +[^ #]", text)
    if not is_indented_with_spaces:  # beside spaces, a tab's width could only be guessed
        text = re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), text)
    return text


def _error_at(mark: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
