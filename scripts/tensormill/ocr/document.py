"""A PaddleOCR config as a tree of values: parsing it, and reading values out of it.

The YAML is read as PaddleOCR reads it, surprises included, but with no tag that runs code.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import yaml

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean
from tensormill.core.yaml_errors import explained

MAX_DEPTH = 30
MAX_VALUES = 100_000  # with aliases expanded

T = TypeVar("T")
Document = dict[str, Any]
Key = tuple[Any, ...]  # the keys and list indexes that lead to a value
_TYPE_NAMES = {dict: "keys and values", list: "a list", str: "text", int: "a whole number"}


@dataclass
class ParsedYaml:
    value: Any = None
    anchored: list[list[Key]] = field(default_factory=list)  # the keys of each shared value
    repeated: list[Key] = field(default_factory=list)


def parse_yaml(text: str, origin: str) -> ParsedYaml:
    parsed = ParsedYaml()
    try:
        _require_shallow(text)
        loader = yaml.SafeLoader(text)
        top = loader.get_single_node()
        if top is None:
            return parsed
        keys_by_node = defaultdict(list)
        for index, (key, node) in enumerate(_nodes(top, (), parsed.repeated)):
            if index > MAX_VALUES or len(key) > MAX_DEPTH:
                raise ValueError("there are too many values, or an alias refers to itself")
            keys_by_node[id(node)].append(key)
        parsed.anchored = [keys for keys in keys_by_node.values() if len(keys) > 1]
        parsed.value = loader.construct_document(top)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        raise UserError(f"{origin}: {explained(error, text)}") from None
    return parsed


def _require_shallow(text: str) -> None:
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            raise ValueError(f"nesting is deeper than {MAX_DEPTH} levels")


def _nodes(node: yaml.Node, key: Key, repeated: list[Key]) -> Iterator[tuple[Key, yaml.Node]]:
    yield key, node
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield from _nodes(item, (*key, index), repeated)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for name, item in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise ValueError(f"line {name.start_mark.line + 1} has a key that is not text")
            if name.value in seen:
                repeated.append((*key, name.value))
            seen.add(name.value)
            yield from _nodes(item, (*key, name.value), repeated)


def dotted(key: Key) -> str:
    """Such as Train.dataset.transforms[0]."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)[1:]


def lookup(document: Any, *key: Any) -> Any:
    """None if there is no such value."""
    for part in key:
        if isinstance(document, dict):
            document = document.get(part)
        elif isinstance(document, list) and isinstance(part, int) and part < len(document):
            document = document[part]
        else:
            return None
    return document


def assign(document: Any, key: Key, value: Any) -> None:
    lookup(document, *key[:-1])[key[-1]] = value


def optional(document: Document, kind: type[T], *key: Any) -> T | None:
    value = lookup(document, *key)
    if value is None or type(value) is kind:
        return value
    raise UserError(f"{dotted(key)} must be {_TYPE_NAMES[kind]}, not {value!r:.60}. Correct it.")


def required(document: Document, kind: type[T], *key: Any) -> T:
    value = optional(document, kind, *key)
    if value is None:
        raise UserError(_missing_key(document, key))
    return value


def required_count(document: Document, *key: Any) -> int:
    value = required(document, int, *key)
    if value < 1:
        raise UserError(f"{dotted(key)} is {value}. Make it at least 1.")
    return value


def required_flag(document: Document, *key: Any) -> bool:
    """PaddleOCR has no default for these, but takes any value for true or false."""
    require_key(document, *key)
    return bool(lookup(document, *key))


def require_key(document: Document, *key: Any) -> None:
    """Its value may be anything, null included."""
    if key[-1] not in required(document, dict, *key[:-1]):
        raise UserError(_missing_key(document, key))


def _missing_key(document: Document, key: Key) -> str:
    section = lookup(document, *key[:-1])
    others = []
    if isinstance(section, dict):
        others = [str(name) for name in section if name != key[-1]]
    typo = did_you_mean(str(key[-1]), others).replace("Did you mean", "Is it misspelt as")
    return f"the config gives no {dotted(key)}, and training needs it.{typo or ' Add it.'}"


def texts(value: Any, key: Key = ()) -> Iterator[tuple[Key, str]]:
    """Every string in the tree, with its key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from texts(item, (*key, name))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from texts(item, (*key, index))


def copied(value: T) -> T:
    """Unlike deepcopy, it gives each alias a value of its own."""
    if isinstance(value, dict):
        return cast("T", {key: copied(item) for key, item in value.items()})
    if isinstance(value, list):
        return cast("T", [copied(item) for item in value])
    return value


def networks(document: Document) -> dict[str, Document]:
    """Each network's architecture, by the prefix of its tensors. Distillation has several."""
    models = optional(document, dict, "Architecture", "Models")
    if not models:
        return {"": required(document, dict, "Architecture")}
    return {f"{name}.": required(document, dict, "Architecture", "Models", name) for name in models}


def student(prefixes: list[str]) -> str:
    """The prefix of the network whose results count."""
    if "Student." in prefixes:
        return "Student."
    not_teachers = [prefix for prefix in prefixes if not prefix.startswith("Teacher")]
    return not_teachers[0] if not_teachers else prefixes[0]


def main_network(document: Document) -> Document:
    by_prefix = networks(document)
    return by_prefix[student(list(by_prefix))]
