"""Reading values out of a PaddleOCR config, with a message for each that is missing or wrong."""

from collections.abc import Iterator
from typing import Any, TypeVar, cast

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean
from tensormill.ocr.configs.yaml_text import Key, dotted

T = TypeVar("T")
Document = dict[str, Any]
_KINDS = {dict: "keys and values", list: "a list", str: "text", int: "a whole number"}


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
    raise UserError(f"{dotted(key)} must be {_KINDS[kind]}, not {value!r:.60}. Correct it.")


def required(document: Document, kind: type[T], *key: Any) -> T:
    if (value := optional(document, kind, *key)) is None:
        raise UserError(_missing(document, key))
    return value


def count(document: Document, *key: Any) -> int:
    if (value := required(document, int, *key)) < 1:
        raise UserError(f"{dotted(key)} is {value}. Make it at least 1.")
    return value


def flag(document: Document, *key: Any) -> bool:
    """PaddleOCR has no default for these."""
    if key[-1] not in required(document, dict, *key[:-1]):
        raise UserError(_missing(document, key))
    return bool(lookup(document, *key))


def texts(value: Any, key: Key = ()) -> Iterator[tuple[Key, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict | list):
        for part, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts(item, (*key, part))


def copied(value: T) -> T:
    """Unlike deepcopy, it gives each alias a value of its own."""
    if isinstance(value, dict):
        return cast("T", {key: copied(item) for key, item in value.items()})
    return cast("T", list(map(copied, value))) if isinstance(value, list) else value


def networks(document: Document) -> dict[str, Document]:
    """Each network's architecture, by the prefix of its tensors. Distillation has several."""
    models = optional(document, dict, "Architecture", "Models")
    if not models:
        return {"": required(document, dict, "Architecture")}
    return {f"{name}.": required(document, dict, "Architecture", "Models", name) for name in models}


def student(prefixes: list[str]) -> str:
    """The network whose results count."""
    return min(prefixes, key=lambda prefix: (prefix != "Student.", prefix.startswith("Teacher")))


def main_network(document: Document) -> Document:
    every = networks(document)
    return every[student(list(every))]


def _missing(document: Document, key: Key) -> str:
    beside = lookup(document, *key[:-1])
    others = [str(name) for name in beside if name != key[-1]] if isinstance(beside, dict) else []
    typo = did_you_mean(str(key[-1]), others).replace("Did you mean", "Is it misspelt as")
    return f"the config gives no {dotted(key)}, and training needs it.{typo or ' Add it.'}"
