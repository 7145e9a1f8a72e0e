"""Which of a segmenter's classes each value of a mask stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean, examples, printable
from tensormill.scoring.class_names import Names, first_pairs, folded, is_placeholder, pair_by_name
from tensormill.scoring.tasks.labelmaps import Labelmap

CITYSCAPES = Labelmap(
    "Cityscapes",
    {
        7: "road",
        8: "sidewalk",
        11: "building",
        12: "wall",
        13: "fence",
        17: "pole",
        19: "traffic light",
        20: "traffic sign",
        21: "vegetation",
        22: "terrain",
        23: "sky",
        24: "person",
        25: "rider",
        26: "car",
        27: "truck",
        28: "bus",
        31: "train",
        32: "motorcycle",
        33: "bicycle",
    },
)
USUALLY_IGNORED = 255
_VOID_NAMES = {"void", "ignore", "ignored", "unlabeled", "unlabelled"}


@dataclass
class MaskClasses:
    names: list[str]  # of the model's classes; empty where nothing names one
    of_value: dict[int, int]  # for each value that is scored
    ignored: list[int]
    notes: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)


def model_classes(given: int | Names | None, own: Sequence[str] | None) -> list[str]:
    """From `classes` and the model's own names. One output stands for two classes."""
    if isinstance(given, dict):
        names = [given.get(number, "") for number in range(max(given) + 1)]
    elif own and given in (None, len(own)):
        names = list(own)
    else:
        names = [""] * given if given else []
    if len(names) == 1:
        return ["background" if names[0] else "", *names]
    return names


def ignored_values(ignore: Sequence[int | str], names: Names) -> list[int]:
    """`ignore` may have the names of the masks' values."""
    values = []
    for item in ignore:
        if isinstance(item, int):
            values.append(item)
            continue
        named = [value for value, name in names.items() if folded(name) == folded(item)]
        if not named:
            remedy = did_you_mean(item, names.values()) or " Give its value in the masks."
            raise UserError(f"`ignore` has '{printable(item)}', which is no class.{remedy}")
        values += named
    return values


def plain_classes(names: list[str], first: int, ignore: Sequence[int | str] | None) -> MaskClasses:
    """For masks that hold the model's own numbers, counted from `first`."""
    if not names:
        raise UserError("segmentation needs `classes`: their number, or a list of names.")
    by_value = dict(enumerate(names, first))
    if ignore is None:
        ignore = [] if USUALLY_IGNORED in by_value else [USUALLY_IGNORED]
    ignored = ignored_values(ignore, by_value)
    of_value = {value: value - first for value in by_value if value not in ignored}
    return MaskClasses(names, of_value, ignored)


def binary_classes(
    names: list[str], ignore: Sequence[int | str], labelmap: Labelmap | None
) -> MaskClasses:
    """For masks of 0 and 255. Of a labelmap's two classes, the darker is 0."""
    if labelmap and len(labelmap.names) == 2:
        by_level = [labelmap.colours[colour] for colour in sorted(labelmap.colours, key=sum)]
        dark, light = (labelmap.names[value] for value in by_level or labelmap.names)
        return listed_classes(names, 0, ignore, Labelmap(labelmap.origin, {0: dark, 255: light}))
    names = names or ["", ""]
    if len(names) != 2:
        raise UserError(
            f"black and white masks have two classes, and the model has {len(names):,}. Check "
            "`mask_ids`, or say which two in a `labelmap`, with lines such as `255, person`."
        )
    black, white = (1, 0) if is_background(names[1]) else (0, 1)
    ignored = ignored_values(ignore, {0: names[black], 255: names[white]})
    of_value = {value: label for value, label in ((0, black), (255, white)) if value not in ignored}
    return MaskClasses(names, of_value, ignored)


def is_background(name: str) -> bool:
    return folded(name) in ("background", "bg")


def listed_classes(
    names: list[str], first: int, ignore: Sequence[int | str] | None, labelmap: Labelmap
) -> MaskClasses:
    """For masks whose values have names of their own."""
    listed = {value: name for value, name in labelmap.names.items() if value >= first}
    void = [value for value, name in listed.items() if folded(name) in _VOID_NAMES]
    names = names or [""] * len(listed.keys() - {USUALLY_IGNORED}.intersection(void))
    pairs = _pairs(listed, names)
    if ignore is None:
        # A class with a name such as `void` is scored only if the model has it too.
        is_spare = len(listed) > len(names) or bool(pairs)
        ignore = [value for value in void if is_spare and value not in pairs]
        if USUALLY_IGNORED not in listed:
            ignore = [*ignore, USUALLY_IGNORED]
    ignored = ignored_values(ignore, labelmap.names)
    scored = {value: name for value, name in listed.items() if value not in ignored}
    pairs = {value: number for value, number in pairs.items() if value in scored}
    in_order = _in_order(list(listed), list(scored), first, len(names))

    classes = MaskClasses(list(names), pairs, ignored)
    if len(pairs) < len(scored) and in_order and pairs.items() <= in_order.items():
        classes.of_value = in_order
        for value, number in in_order.items():
            classes.names[number] = names[number] or scored[value]
        classes.assumptions += _order_assumed(labelmap, names, scored, in_order)
    elif any(not is_placeholder(scored[value]) for value in pairs):
        by_number = {number: scored[value] for value, number in pairs.items()}
        paired = first_pairs(dict(sorted(by_number.items())))
        classes.notes.append(f"the classes of {labelmap.origin} are paired by name: {paired}")
    else:
        raise UserError(
            f"{labelmap.origin} has {len(scored):,} classes to score "
            f"({examples(list(map(printable, scored.values())))}), which cannot be paired with "
            f"the model's {len(names):,}. Give the model's `classes` as a list of such names, or "
            "check `ignore`, `reduce_zero_label` and `mask_ids`."
        )
    return classes


def _pairs(listed: Names, names: Sequence[str]) -> dict[int, int]:
    """By name. Two backgrounds are a pair, however each is called."""
    pairs = pair_by_name(listed, {number: name for number, name in enumerate(names) if name})
    ours = [value for value, name in listed.items() if is_background(name)]
    if ours and any(names) and is_placeholder(names[0]) and 0 not in pairs.values():
        pairs.setdefault(ours[0], 0)
    return pairs


def _in_order(listed: list[int], scored: list[int], first: int, count: int) -> dict[int, int]:
    """The classes by number, if the model has as many or one more. Otherwise empty."""
    span = max(scored, default=first) + 1 - first
    if span <= count <= max(span, len(listed)) + 1 and len(listed) != count:
        return {value: value - first for value in scored}
    for values in (listed, scored):
        if count - len(values) in (0, 1):
            return {value: number for number, value in enumerate(values) if value in scored}
    return {}


def _order_assumed(
    labelmap: Labelmap, names: Sequence[str], scored: Names, in_order: dict[int, int]
) -> list[str]:
    if not any(names):
        if labelmap is CITYSCAPES:
            return []
        pairs = first_pairs({number: scored[value] for value, number in in_order.items()})
        return [
            f"the model's classes are in the order of {labelmap.origin}: {pairs} "
            "(list their names in `classes`)"
        ]
    differing = [
        f"{printable(scored[value])} is {printable(names[number]) or number}"
        for value, number in in_order.items()
        if folded(scored[value]) != folded(names[number])
    ]
    return [
        f"by their order, {examples(differing)} (spell the names in `classes` as in "
        f"{labelmap.origin})"
    ]
