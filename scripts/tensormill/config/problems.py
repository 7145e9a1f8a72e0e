"""pydantic's findings, as one line each: the key's path, the cause and a suggestion."""

import re
import reprlib
import types
import typing
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tensormill.config.fields import Section
from tensormill.core.phrases import did_you_mean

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


def problem_lines(model: type[BaseModel], error: ValidationError) -> Iterator[str]:
    findings = error.errors()
    # A list whose entries are all wrong is not also too short.
    with_entries = {one["loc"][:length] for one in findings for length in range(len(one["loc"]))}
    findings = [
        one for one in findings if one["type"] != "too_short" or one["loc"] not in with_entries
    ]
    # `sorce:` is one mistake, not an unknown key and a missing one.
    misspelt = {
        (one["loc"][:-1], did_you_mean(str(one["loc"][-1]), _keys_at(model, one["loc"][:-1])))
        for one in findings
        if one["type"] == "extra_forbidden"
    }
    lines = []
    for one in findings:
        parent, key = one["loc"][:-1], str(one["loc"][-1]) if one["loc"] else ""
        if one["type"] != "missing" or (parent, did_you_mean(key, [key])) not in misspelt:
            lines.append((one["loc"], _cause(model, one)))
    # `size: big` stands for [big, big], and is one mistake too.
    repeats = Counter((place[:-1], cause) for place, cause in lines if isinstance(place[-1], int))
    yield from dict.fromkeys(
        f"{_key_path(place[:-1] if repeats[place[:-1], cause] > 1 else place)}: {cause}"
        for place, cause in lines
    )


def _key_path(location: tuple[int | str, ...]) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    return "".join(part for part in parts if part != ".[key]").removeprefix(".")


def _cause(model: type[BaseModel], finding: ErrorDetails) -> str:
    kind, given, context = finding["type"], finding["input"], finding.get("ctx", {})
    if kind == "extra_forbidden":
        keys = _keys_at(model, finding["loc"][:-1])
        suggestion = did_you_mean(str(finding["loc"][-1]), keys)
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
    if expected := _EXPECTED.get(kind.split("_")[0]):
        return f"expected {expected}, got {_shown(given)}.{_reshaped(model, finding)}"
    return f"{finding['msg'].replace('Input should', 'must')}, not {_shown(given)}."


def _reshaped(model: type[BaseModel], finding: ErrorDetails) -> str:
    """A suggestion for a single value that stands where a list or a section should."""
    if not isinstance(finding["input"], str):
        return ""
    if finding["type"] == "list_type":
        return f" Did you mean [{finding['input']}]?"
    if finding["type"] == "model_type":
        return f" The keys here are: {', '.join(_keys_at(model, finding['loc']))}."
    return ""


def _shown(value: Any) -> str:
    # A list or a mapping may be large, and is better named than printed.
    named = {dict: "keys and values", list: "a list", type(None): "nothing"}
    return named.get(type(value)) or reprlib.repr(value)


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    """The keys that the section at `location` may have."""
    kind: Any = model
    for part in location:
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            fields = kind.all_fields() if issubclass(kind, Section) else kind.model_fields
            kind = _bare(fields[str(part)].annotation)
        else:  # a name in a mapping, or a place in a list
            kind = _bare(typing.get_args(kind)[-1])
    return list(kind.model_fields)


def _bare(kind: Any) -> Any:
    """The type without `Annotated` and `| None`."""
    while typing.get_origin(kind) in (typing.Annotated, typing.Union, types.UnionType):
        kind = typing.get_args(kind)[0]
    return kind
