"""The prefixes, such as `Student.`, that distillation puts before a network's tensors."""

from collections.abc import Iterable

from tensormill.ocr.configs.document import student
from tensormill.ocr.weights.files import Arrays

PARTS = ("transform", "backbone", "neck", "head")


def prefix_and_part(name: str) -> tuple[str, str]:
    first, second, *_ = (*name.split("."), "")
    if first not in PARTS and second in PARTS:
        return f"{first}.", second
    return "", first if first in PARTS else "other"


def prefixes_in(names: Iterable[str]) -> list[str]:
    pairs = map(prefix_and_part, names)
    return list(dict.fromkeys(prefix for prefix, part in pairs if part in PARTS))


def with_prefixes(arrays: Arrays, wanted: list[str]) -> Arrays:
    """The file's student, under each of the `wanted` prefixes."""
    taken = student(prefixes_in(arrays))
    own = {
        name[len(taken) :]: one for name, one in arrays.items() if prefix_and_part(name)[0] == taken
    }
    return {prefix + name: one for prefix in wanted for name, one in own.items()}
