"""The key `classes`, the files that list a model's classes, and pairing two lists by name."""

import json
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, TypeAdapter

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples, printable
from tensormill.fields import AnyLocation, Count, LongLocation
from tensormill.scoring.options import MAX_CLASSES, parsed_as, validated_by

if TYPE_CHECKING:
    from tensormill.scoring.truth import Truth

Names = dict[int, str]  # by the classes' numbers, in their order

_FORMS = f"a number from 1 to {MAX_CLASSES:,}, a list of names, or a file that lists them"
_PLACEHOLDERS = {"", "???", "n/a", "background", "bg", "ignore"}
# Darknet's list of COCO's classes has VOC's words too.
_VOC_SPELLINGS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}
_NUMBERED_LINE = re.compile(r"([0-9]{1,5}) ([^\W\d].*|[?_].*)")
_COLOURED_LINE = re.compile(r"([^:]+):(?:[0-9]+, *[0-9]+, *[0-9]+(?::.*)?|:.*)")
_PBTXT_ITEM = re.compile(r"(?m)^\s*item\s*:?\s*\{")
_PBTXT_FIELD = re.compile(r"""\b(id|name|display_name)\s*:\s*(?:([0-9]{1,9})|"(.*?)"|'(.*?)')""")


def _classes(value: Any) -> Any:
    count_type = Annotated[Count, Field(le=MAX_CLASSES)]
    is_path = isinstance(value, str) and not re.fullmatch(r"[-+\d\s.]*", value)
    if is_path or isinstance(value, LongLocation) or (isinstance(value, dict) and "url" in value):
        return TypeAdapter(AnyLocation).validate_python(value)
    if isinstance(value, dict):  # as Ultralytics lists them
        if set(map(str, value)) == set(map(str, range(len(value)))):
            value = {key: value[key] for key in sorted(value, key=int)}
        value = list(value.values())
    if not isinstance(value, list):
        return parsed_as(count_type, value, _FORMS)
    parsed_as(count_type, len(value), _FORMS)
    return [str(name) for name in value]


Classes = Annotated[Any, validated_by(_classes, int | list[str] | str | LongLocation)]


def given_classes(value: Any, files: Mapping[str, "Truth"]) -> int | Names | None:
    """The value of `classes`, with its file read if it names one."""
    if isinstance(value, LongLocation):
        file = files["classes"]
        name = file.only()
        return read_class_names(file.shown(name), file.text(name))
    if isinstance(value, list):
        return dict(enumerate(value))
    count: int | None = value
    return count


def read_class_names(origin: str, text: str) -> Names:
    from tensormill.labels.classes import read_class_list

    if origin.lower().endswith((".yaml", ".yml")):
        return names_in(origin, load_yaml(origin, text))
    if _PBTXT_ITEM.search(text):
        return _from_pbtxt(origin, text)
    with suppress(ValueError, RecursionError):
        document = json.loads(text)
        if isinstance(document, dict) and isinstance(document.get("id2label"), dict):
            return _numbered(origin, list(document["id2label"].items()))
    lines = _filled_lines(text)
    if _is_labelmap(lines):
        return one_a_line(text)
    entries = [(match[1], match[2]) for match in map(_NUMBERED_LINE.fullmatch, lines) if match]
    names = {name for _, name in entries}
    if len(entries) == len(lines) and len(names) > 1:  # its numbers may have gaps
        return _numbered(origin, entries)
    return dict(enumerate(read_class_list(origin, text, first=1).names))


def one_a_line(text: str) -> Names:
    """A list that an annotation tool wrote, so every line is a class."""
    lines = _filled_lines(text)
    if _is_labelmap(lines):
        lines = [line.partition(":")[0].strip() for line in lines]
    return dict(enumerate(lines))


def _filled_lines(text: str) -> list[str]:
    lines = (tidy(line) for line in text.split("\n"))
    return [line for line in lines if line and not line.startswith("# ")]


def _is_labelmap(lines: list[str]) -> bool:
    """CVAT's, whose lines are NAME:R,G,B:PARTS:ACTIONS."""
    return bool(lines) and all(map(_COLOURED_LINE.fullmatch, lines))


def load_yaml(origin: str, text: str) -> dict[str, Any]:
    """Every value stays text, so that a class may be called `no` or `010`."""
    import yaml

    from tensormill.core.yaml_errors import explained

    try:
        document = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{origin}: {explained(error, text)}") from None
    return document if isinstance(document, dict) else {}


def names_in(origin: str, data_yaml: Mapping[str, Any]) -> Names:
    names = data_yaml.get("names")
    if isinstance(names, list) and names:
        return _numbered(origin, list(enumerate(names)))
    if isinstance(names, dict) and names:
        return _numbered(origin, list(names.items()))
    raise UserError(f"{origin} lists no classes. Add them, as in `names: [cat, dog]`.")


def _from_pbtxt(origin: str, text: str) -> Names:
    """TensorFlow's label map. An item's own fields come before those of its keypoints."""
    entries = []
    for item in _PBTXT_ITEM.split(re.sub(r"(?m)^\s*#.*", "", text))[1:]:
        fields: dict[str, str] = {}
        for key, *values in _PBTXT_FIELD.findall(item):
            fields.setdefault(key, "".join(values))
        entries.append((fields.get("id"), fields.get("display_name") or fields.get("name")))
    return _numbered(origin, entries)


def _numbered(origin: str, entries: list[tuple[Any, Any]]) -> Names:
    names = {}
    for position, (number, name) in enumerate(entries, 1):
        is_number = re.fullmatch("[0-9]{1,5}", str(number))
        if not is_number or not isinstance(name, str) or int(number) in names:
            raise UserError(
                f"{origin}: entry {position} is not a name with a number of its own. Correct it."
            )
        names[int(number)] = tidy(name)
    return dict(sorted(names.items()))


def tidy(name: str) -> str:
    """With plain single spaces."""
    return " ".join(name.split())


def folded(name: str) -> str:
    """Without what differs between two spellings of one class."""
    word = re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold()) or name.strip()
    return _VOC_SPELLINGS.get(word, word)


def is_placeholder(name: str) -> bool:
    """Whether it only keeps a number free, for the background or for an id that is not used."""
    return folded(name) in _PLACEHOLDERS


def pair_by_name(ours: Mapping[int, str], theirs: Mapping[int, str]) -> dict[int, int]:
    """For each of ours that they have, their number. The same spelling comes before a like one."""
    same: dict[str, int] = {}
    alike: dict[str, int] = {}
    taken = set(ours.values())
    for number, name in theirs.items():
        same.setdefault(name, number)
        if name not in taken:  # `a` is not `A` in a list that has both
            alike.setdefault(folded(name), number)
    pairs = {number: same.get(name, alike.get(folded(name))) for number, name in ours.items()}
    return {number: other for number, other in pairs.items() if other is not None}


def first_pairs(names: Mapping[int, str]) -> str:
    return examples([f"{number} {printable(name)}" for number, name in names.items()])
