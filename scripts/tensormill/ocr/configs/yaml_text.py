"""YAML as PaddleOCR reads it, surprises included, but with no tag that runs code."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tensormill.core.errors import UserError
from tensormill.core.text import detect_encoding, is_utf8, read_text
from tensormill.core.yaml_errors import explained
from tensormill.ocr.findings import Findings

MAX_BYTES = 1_000_000
MAX_DEPTH = 30
MAX_VALUES = 100_000  # with aliases expanded

Key = tuple[Any, ...]  # the keys and list places that lead to a value


@dataclass
class Parsed:
    value: Any = None
    anchored: list[list[Key]] = field(default_factory=list)  # the places of each shared value
    repeated: list[Key] = field(default_factory=list)


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)[1:]


def read_config(path: Path, findings: Findings) -> Parsed:
    text = read_text(path, MAX_BYTES)
    data = path.read_bytes()
    if is_utf8(data):
        text = data.decode("utf-8-sig")  # untidied, as PaddleOCR gets it
    elif detect_encoding(data) != "utf-16":  # PyYAML reads that, which has a byte-order mark
        message = f"{path.name} is not in UTF-8, so PaddleOCR cannot load it."
        findings.error("config", message, "the config is saved as UTF-8")
    if path.suffix not in (".yml", ".yaml"):
        message = f"PaddleOCR wants a config's name to end in .yml or .yaml, unlike {path.name}."
        findings.error("config", message, "the config's name ends in .yml")
    return parse(text, str(path))


def parse(text: str, origin: str) -> Parsed:
    try:
        _require_shallow(text)
        loader = yaml.SafeLoader(text)
        if (top := loader.get_single_node()) is None:
            return Parsed()
        parsed, places = Parsed(), defaultdict(list)
        for count, (key, node) in enumerate(_nodes(top, (), parsed.repeated)):
            if count > MAX_VALUES or len(key) > MAX_DEPTH:
                raise ValueError("there are too many values, or an alias refers to itself")
            places[id(node)].append(key)
        parsed.anchored = [keys for keys in places.values() if len(keys) > 1]
        parsed.value = loader.construct_document(top)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        raise UserError(f"{origin}: {explained(error, text)}") from None
    return parsed


def _require_shallow(text: str) -> None:
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise ValueError(f"nesting is deeper than {MAX_DEPTH} levels")


def _nodes(node: yaml.Node, key: Key, repeated: list[Key]) -> Iterator[tuple[Key, yaml.Node]]:
    yield key, node
    if isinstance(node, yaml.SequenceNode):
        for place, item in enumerate(node.value):
            yield from _nodes(item, (*key, place), repeated)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for name, item in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise ValueError(f"line {name.start_mark.line + 1} has a key that is not text")
            if name.value in seen:
                repeated.append((*key, name.value))
            seen.add(name.value)
            yield from _nodes(item, (*key, name.value), repeated)
