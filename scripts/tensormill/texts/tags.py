"""The names of words' tags, which the hub's files give as numbers."""

from collections.abc import Iterator, Mapping
from typing import Any

from tensormill.core.errors import UserError
from tensormill.labels.classes import ClassList
from tensormill.labels.indexes import by_class_list
from tensormill.texts.read import Texts

_WITHHELD = -1


def named_tags(origin: str, found: Texts, classes: ClassList | None) -> Iterator[list[Any] | None]:
    """Each sentence's tags. They stay numbers if neither `classes` nor the file names them."""
    names = _names(origin, found, classes)
    return (
        None if _is_withheld(text.label) else [names.get(str(tag), tag) for tag in text.label]
        for text in found.texts
    )


def _is_withheld(tags: list[Any] | None) -> bool:
    return tags is None or set(tags) == {_WITHHELD}


def _names(origin: str, found: Texts, classes: ClassList | None) -> Mapping[str, str]:
    if not classes and not found.label_names:
        return {}
    first_lines: dict[str, str] = {}
    for text in found.texts:
        if not _is_withheld(text.label):
            for tag in text.label:
                first_lines.setdefault(str(tag), f"{text.where}: ")
    if classes:
        indexes = by_class_list(origin, first_lines, classes)
        return {tag: classes.names[index] for tag, index in indexes.of_label.items()}
    names = {str(number): name for number, name in enumerate(found.label_names)}
    unnamed = [f"{where}{tag}" for tag, where in first_lines.items() if tag not in names]
    if unnamed:
        raise UserError(
            f"{origin} names {len(names):,} tags, but has these too. Correct them, or list all "
            "the names in `classes`:",
            unnamed,
        )
    return names
