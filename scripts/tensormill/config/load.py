"""From files and overrides to a checked Config, or to one line for each mistake in them."""

import re
import reprlib
import types
import typing
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tensormill.config.model import Config
from tensormill.config.yaml_file import read_yaml
from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean
from tensormill.fields import Section

_KeyPath = tuple[int | str, ...]
# By the first word of the type of pydantic's error.
_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "text",
    "list": "a list",
    "tuple": "a list",
    "dict": "keys and values",
    "model": "keys and values",
}


def load_config(files: Sequence[Path], overrides: Mapping[str, Any] | None = None) -> Config:
    """Later files, then the overrides, are merged into the first, as Snakemake merges them."""
    document: dict[str, Any] = {}
    for file in files:
        document = _merged(document, read_yaml(file))
    origins = [str(file) for file in files]
    if overrides:
        document = _merged(document, overrides)
        origins.append("--config")
    return check_config(document, " + ".join(origins))


def check_config(document: Mapping[str, Any], origin: str) -> Config:
    try:
        config = Config.model_validate(document)
        problems = list(config.problems())
    except ValidationError as error:
        problems = _problem_lines(error.errors())
    if len(problems) == 1:
        raise UserError(f"{origin}: {problems[0]}")
    if problems:
        raise UserError(f"{origin} has {len(problems)} mistakes:", problems)
    return config


def _merged(base: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in layer.items():
        both_nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merged(merged[key], value) if both_nested else value
    return merged


def _problem_lines(errors: list[ErrorDetails]) -> list[str]:
    """Each has the key's path, the cause and a suggestion."""
    mistakes = [(error["loc"], _cause(error)) for error in _without_side_effects(errors)]
    # `size: big` stands for [big, big], and is one mistake, which is reported for the list.
    in_lists = Counter((path[:-1], cause) for path, cause in mistakes if isinstance(path[-1], int))
    lines = []
    for path, cause in mistakes:
        parent = path[:-1]
        shown = parent if in_lists[parent, cause] > 1 else path
        lines.append(f"{_dotted(shown)}: {cause}")
    return list(dict.fromkeys(lines))


def _without_side_effects(errors: list[ErrorDetails]) -> list[ErrorDetails]:
    """Leave out the errors that only follow from another."""
    holders: set[_KeyPath] = set()  # of the values that are wrong
    suggested = set()  # for the keys that are not known, each with its section
    for error in errors:
        path = error["loc"]
        holders.update(path[:length] for length in range(len(path)))
        if error["type"] == "extra_forbidden":
            section = path[:-1]
            suggested.add((section, did_you_mean(str(path[-1]), _keys_at(section))))
    kept = []
    for error in errors:
        path = error["loc"]
        if error["type"] == "too_short" and path in holders:
            continue  # a list whose entries are all wrong is not also too short
        if error["type"] == "missing":
            key = str(path[-1])
            if (path[:-1], did_you_mean(key, [key])) in suggested:
                continue  # `sorce:` is one mistake, not an unknown key and a missing one
        kept.append(error)
    return kept


def _dotted(path: _KeyPath) -> str:
    text = ""
    for part in path:
        if isinstance(part, int):
            text += f"[{part}]"
        elif part != "[key]":  # pydantic's mark for a mistake in a name, and not in its value
            text += f".{part}"
    return text.removeprefix(".")


def _cause(error: ErrorDetails) -> str:
    kind = error["type"]
    given = error["input"]
    context = error.get("ctx", {})
    if kind == "extra_forbidden":
        keys = _keys_at(error["loc"][:-1])
        suggestion = did_you_mean(str(error["loc"][-1]), keys)
        return "unknown key." + (suggestion or f" The keys here are: {', '.join(keys)}.")
    if kind == "missing":
        return "this key is required. Add it."
    if kind == "value_error":
        message = str(context["error"])
        return message if message.endswith("?") else f"{message}."
    if kind == "literal_error":
        suggestion = did_you_mean(str(given), re.findall("'([^']*)'", context["expected"]))
        return f"expected {context['expected']}, got {_shown(given)}.{suggestion}"
    if kind == "too_short":
        return "has too few entries. Add one, or remove the key."
    expected = _EXPECTED.get(kind.partition("_")[0])
    if expected:
        return f"expected {expected}, got {_shown(given)}.{_shape_hint(error)}"
    return f"{error['msg'].replace('Input should', 'must')}, not {_shown(given)}."


def _shape_hint(error: ErrorDetails) -> str:
    """A suggestion for a single value that stands where a list or a section should."""
    if not isinstance(error["input"], str):
        return ""
    if error["type"] == "list_type":
        return f" Did you mean [{error['input']}]?"
    if error["type"] == "model_type":
        return f" The keys here are: {', '.join(_keys_at(error['loc']))}."
    return ""


def _shown(value: Any) -> str:
    # A list or a mapping may be large, and is better named than printed.
    named = {dict: "keys and values", list: "a list", type(None): "nothing"}
    return named.get(type(value)) or reprlib.repr(value)


def _keys_at(path: _KeyPath) -> list[str]:
    """The keys that the section at `path` may have."""
    kind: Any = Config
    for part in path:
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            fields = kind.all_fields() if issubclass(kind, Section) else kind.model_fields
            kind = _bare(fields[str(part)].annotation)
        else:  # a name in a mapping, or an index in a list
            kind = _bare(typing.get_args(kind)[-1])
    return list(kind.model_fields)


def _bare(kind: Any) -> Any:
    """The type without `Annotated` and `| None`."""
    while typing.get_origin(kind) in (typing.Annotated, typing.Union, types.UnionType):
        kind = typing.get_args(kind)[0]
    return kind
