"""Which of the truth's categories each of a detector's classes is.

Names settle it where both sides have them. Otherwise it is the numbering that fits the model's
classes. Where several do, the boxes that lie on objects tell them apart, and they also show when
none is right.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, did_you_mean, examples, printable
from tensormill.scoring.class_names import Names, is_placeholder, pair_by_name
from tensormill.scoring.tasks.annotations.objects import Annotations

ClassIds = Literal[
    "names",
    "order",
    "order-from-1",
    "order-no-parents",
    "ids",
    "ids-minus-1",
    "coco80",
    "coco90",
    "coco91",
]
NUMBERINGS: dict[ClassIds, str] = {
    "order": "the model's class 0 is the first category, and so on",
    "order-from-1": "class 0 is the background, and 1 the first category",
    "order-no-parents": "as order, without unused categories that only head others",
    "ids": "a class is the category's id",
    "ids-minus-1": "a class is the category's id minus 1, as in TFLite's SSD",
    "coco80": "the model has COCO's 80 classes, and the truth COCO's names or ids",
    "coco91": "the model gives COCO's ids, and the truth has COCO's names or its 80 in order",
    "coco90": "as coco91, but the model gives COCO's ids minus 1",
}
COCO_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
COCO_NAMES = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat",
    "traffic light", "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog",
    "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella",
    "handbag", "tie", "suitcase", "frisbee", "skis", "snowboard", "sports ball", "kite",
    "baseball bat", "baseball glove", "skateboard", "surfboard", "tennis racket", "bottle",
    "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple", "sandwich", "orange",
    "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch", "potted plant",
    "bed", "dining table", "toilet", "tv", "laptop", "mouse", "remote", "keyboard", "cell phone",
    "microwave", "oven", "toaster", "sink", "refrigerator", "book", "clock", "vase", "scissors",
    "teddy bear", "hair drier", "toothbrush",
)  # fmt: skip
_STAND_IN = re.compile(r"(?i)(class|label)?[ _]?[0-9]+|item")  # for a name that was not known
_RENAME = "give those with `rename_classes: {TRUTH_CLASS: MODEL_CLASS}`"
_ONLY_SOME = "list them in the truth's words as `classes`, and set `other_classes: skip`"
_MOSTLY = 0.8
_SEVERAL = 3  # objects, for a class that is astray to be no accident
_MIN_ASTRAY = 0.1  # of the found objects. Any model confuses a few rare classes
_MIN_OUTVOTED = 0.25  # of the found categories, since each weighs the same in the AP
_BEYOND_ACCIDENT = 20  # objects with a box on them


class Numbering(NamedTuple):
    name: ClassIds
    category_of: dict[int, int | None]  # None for a class that the truth lacks
    classes: int  # that a model has if it is numbered so


class _Fit(IntEnum):
    EXACT = 0
    LOOSE = 1  # it has the range of the classes that occur, but not each of them
    IF_SHOWN = 2  # it is taken only if the boxes bear it out


@dataclass(frozen=True, kw_only=True)
class ModelClasses:
    """What the outputs show of them."""

    count: int | None
    seen: Collection[int]
    is_plain_list: bool  # with no background and no unused ids
    counts_from_zero: bool
    are_ids: bool  # as COCO's format for results prescribes
    # For each object that has a box on it: the class of the best such box, and its own category.
    found: Counter[tuple[int, int]]
    objects: int

    @property
    def finds_objects(self) -> bool:
        """If not, as when a device is broken, its classes say nothing of their numbering."""
        enough = min(self.objects / 2, max(self.objects / 10, _BEYOND_ACCIDENT))
        return bool(self.found) and self.found.total() >= enough

    def right(self, numbering: Numbering) -> set[tuple[int, int]]:
        return {pair for pair in self.found if numbering.category_of.get(pair[0]) == pair[1]}

    def total(self, pairs: Collection[tuple[int, int]]) -> int:
        return sum(self.found[pair] for pair in pairs)

    @cached_property
    def evident(self) -> dict[int, int]:
        """The classes that lie mostly on one category, which is mostly found by them."""
        of_label: Counter[int] = Counter()
        of_category: Counter[int] = Counter()
        for (label, category), count in self.found.items():
            of_label[label] += count
            of_category[category] += count
        return {
            label: category
            for (label, category), count in sorted(self.found.items())
            if count >= _MOSTLY * max(of_label[label], of_category[category])
        }

    def astray(self, numbering: Numbering, min_objects: int) -> list[tuple[int, int]]:
        """The evident pairs that it does not have, if too many to be the model's errors."""
        pairs = [
            (label, category)
            for label, category in self.evident.items()
            if numbering.category_of.get(label) != category
            and self.found[label, category] >= min_objects
        ]
        return pairs if self.total(pairs) >= _MIN_ASTRAY * self.found.total() else []

    def outvoted(self, numbering: Numbering) -> list[tuple[int, int]]:
        """The categories that another class finds far more often than their own, each with that
        class, if they are too many to be the model's errors."""
        own = Counter({pair[1]: self.found[pair] for pair in self.right(numbering)})
        commonest: dict[int, int] = {}
        for (label, category), _ in self.found.most_common():
            commonest.setdefault(category, label)
        pairs = [
            (label, category)
            for category, label in sorted(commonest.items())
            if self.found[label, category] >= max(_SEVERAL, 2 * own[category])
        ]
        return pairs if len(pairs) >= _MIN_OUTVOTED * len(commonest) else []


class ClassList:
    """Numbered classes, which are the truth's or those of a model's list, and the ways in which a
    model may count them."""

    def __init__(self, names: Names, parents: Collection[int], needed: Collection[int]) -> None:
        ids = list(names)
        real = {key: name for key, name in names.items() if key not in parents}
        by_coco_name = pair_by_name(dict(enumerate(COCO_NAMES)), real)
        self.has_coco_names = bool(needed) and set(needed) <= set(by_coco_name.values())
        self._ids = ids
        if self.has_coco_names:
            by_id = by_order = [by_coco_name.get(label) for label in range(len(COCO_IDS))]
        else:
            by_id = [key if key in names else None for key in COCO_IDS]
            by_order = [ids[label] if label < len(ids) else None for label in range(len(COCO_IDS))]
        coco = dict(zip(COCO_IDS, by_order, strict=True))
        last = max(ids, default=0)
        numberings = [
            Numbering("order", dict(enumerate(ids)), len(ids)),
            Numbering("order-from-1", dict(enumerate(ids, 1)), len(ids) + 1),
            Numbering("order-no-parents", dict(enumerate(real)), len(real)),
            Numbering("ids", {key: key for key in ids}, last + 1),
            Numbering("ids-minus-1", {key - 1: key for key in ids if key > 0}, last),
            Numbering("coco80", dict(enumerate(by_id)), 80),
            Numbering("coco91", coco, 91),
            Numbering("coco90", {key - 1: category for key, category in coco.items()}, 90),
        ]
        self.numberings = {numbering.name: numbering for numbering in numberings}

    def fitting(self, model: ModelClasses, may_be_coco: bool) -> Iterator[tuple[_Fit, Numbering]]:
        """By the number of the model's classes where that shows, and else by those that occur."""
        counts_from_one = self._ids == list(range(1, len(self._ids) + 1))
        for name, numbering in self.numberings.items():
            has_background = name == "order-from-1" or (name == "ids" and counts_from_one)
            if (has_background and model.is_plain_list) or not numbering.category_of:
                continue
            labels = numbering.category_of.keys()
            if model.count:
                fits = model.count == numbering.classes
            else:
                first, last = min(labels), max(labels)
                fits = all(first <= label <= last for label in model.seen)
            if fits and not name.startswith("coco"):
                is_exact = model.count or labels >= set(model.seen)
                yield _Fit.EXACT if is_exact else _Fit.LOOSE, numbering
            elif fits and (self.has_coco_names or (may_be_coco and name != "coco80")):
                yield _Fit.IF_SHOWN, numbering


class ClassPairing:
    def __init__(self, origin: str, truth: Annotations) -> None:
        self._origin = origin
        self._truth = truth
        needed = truth.occurring if truth.has_names else ()
        self._categories = ClassList(truth.categories, truth.parents, needed)
        self.names: Names | None = None  # the model's, if they settle it
        self._by_name: dict[int, int] = {}
        self.lacking: list[int] = []  # categories that occur, and are none of those names
        self.assumptions: list[str] = []
        self.notes: list[str] = []

    def take_names(self, names: Names, are_given: bool, may_lack: bool) -> None:
        """`are_given` is whether they are the user's `classes`, and not from the model's files."""
        truth = self._truth
        real = truth.real_categories
        # Of two categories with one name, the one that occurs is meant.
        by_use = dict(sorted(real.items(), key=lambda entry: entry[0] not in truth.occurring))
        pairs = pair_by_name(names, by_use)
        lacking = sorted(truth.occurring - set(pairs.values()))
        if lacking and not (may_lack and pairs):
            labels = [label for label, name in names.items() if not is_placeholder(name)]
            by_position = dict(zip(labels, real, strict=False))
            are_renamed = len(labels) == len(real) and pairs.items() <= by_position.items()
            are_stand_ins = all(map(_STAND_IN.fullmatch, names.values()))
            says_nothing = not are_given and (are_stand_ins or not pairs)
            if not (says_nothing or (are_renamed and truth.has_order)):
                raise self._lacking_error(names, lacking)
            if not are_stand_ins:
                self.assumptions.append(
                    f"the model has no class called {self._named(lacking)}, so classes pair by "
                    "number. `classes` gives their names in the truth's words"
                )
        elif pairs:
            self.names = names
            self._by_name = pairs
            self.lacking = lacking

    def _lacking_error(self, names: Names, lacking: Sequence[int]) -> UserError:
        hint = did_you_mean(self._truth.categories[lacking[0]], names.values())
        return UserError(
            f"{self._origin} has objects of classes that the model lacks: "
            f"{self._named(lacking)}.{printable(hint)} The model has "
            f"{printable(examples(list(names.values()), 6))}. If it has them under other names, "
            f"{_RENAME}, or list its classes as `classes`, in its own order and the truth's words. "
            "If it does lack some, set `other_classes: skip` to leave their objects out, or "
            "`other_classes: missed` to count them."
        )

    def _named(self, categories: Sequence[int]) -> str:
        return printable(examples([f"'{self._truth.categories[key]}'" for key in categories]))

    @property
    def expected_classes(self) -> int:
        """The likeliest number of the model's classes, without a background."""
        if not self.names:
            return len(self._truth.real_categories)
        return len(self.names) - int(is_placeholder(next(iter(self.names.values()))))

    def stated(self, name: ClassIds, model: ModelClasses) -> Numbering:
        """The user's choice."""
        numbering = self._categories.numberings[name]
        in_order = self._categories.numberings["order"].category_of
        if name == "coco80" and model.count not in (None, 80, 81):
            labels = range(model.count or 0)
            if any(numbering.category_of.get(label) != in_order.get(label) for label in labels):
                raise UserError(
                    f"`class_ids: coco80` is for a model with 80 classes, and this one has "
                    f"{model.count:,}. Remove it, and give `classes` if the run then asks for them."
                )
        astray = model.astray(numbering, min_objects=_SEVERAL)
        if astray and model.finds_objects:
            label, category = max(astray, key=model.found.__getitem__)
            self.notes.append(
                f"`class_ids: {name}` looks wrong, as {self._lies_on(label, category, model)}. "
                "Without it the pairs are worked out"
            )
        return numbering

    def others_than(self, used: Numbering, model: ModelClasses) -> list[ClassIds]:
        """The numberings that would give other scores than this one, and than each other."""
        candidates = [used, *self._categories.numberings.values()]
        return [numbering.name for numbering in self._distinct(candidates, model)[1:]]

    def by_names(self, model: ModelClasses) -> Numbering:
        """A list may have a background or gaps that the model's numbers lack, or the reverse."""
        names = self.names or {}
        gaps = [key for key in names.keys() - self._by_name if is_placeholder(names[key])]
        listed = ClassList(names, gaps, needed=names.keys() - gaps)
        fitting = sorted(
            listed.fitting(model, may_be_coco=False),
            key=lambda entry: (entry[0], entry[1].name != "ids"),  # the list's own numbers first
        )
        candidates = []
        for _, numbering in fitting:
            entries = numbering.category_of.items()
            category_of = {
                label: self._by_name.get(key) for label, key in entries if key is not None
            }
            candidates.append(Numbering("names", category_of, numbering.classes))
        if not candidates:
            raise UserError(
                f"the model has {_in_words(model)}, and its list of names has {len(names):,}. "
                "Check `head`, or list every one of its classes as `classes`."
            )
        return self._clear_winner(candidates, model) or candidates[0]

    def by_numbers(self, model: ModelClasses) -> Numbering:
        fitting = sorted(self._fitting(model), key=lambda entry: entry[0])
        candidates = [numbering for _, numbering in fitting]
        if not candidates:
            raise self._undecided(model)
        best_fit = min(fitting[0][0], _Fit.LOOSE)
        likely = self._distinct([way for fit, way in fitting if fit == best_fit], model)
        chosen = self._clear_winner(candidates, model)
        if not chosen and len(likely) == 1:
            [chosen] = likely
        if not chosen:
            if model.finds_objects:
                raise self._undecided(model)
            chosen = max(candidates, key=lambda way: model.total(model.right(way)))
            self.assumptions.append(
                f"`class_ids: {chosen.name}`, though too few boxes lie on objects to show it"
            )
        # An order that is only alphabetical is a guess, which one object can refute.
        is_guess = not self._truth.has_order
        astray = model.astray(chosen, min_objects=1 if is_guess else _SEVERAL)
        if astray and (is_guess or model.finds_objects):
            raise self._astray_error(chosen, astray, model)
        # Bare numbers count from 0, also in a dataset that has only a few of the model's classes.
        classes = model.count or max(model.seen, default=0) + 1
        if self._truth.is_open and classes > len(self._truth.categories):
            outvoted = model.outvoted(chosen)
            if outvoted and model.finds_objects:
                raise self._astray_error(chosen, outvoted, model)
        self._note_few_classes(chosen, model)
        return chosen

    def _note_few_classes(self, numbering: Numbering, model: ModelClasses) -> None:
        occurring = self._truth.occurring
        answered = occurring & {numbering.category_of.get(label) for label in model.seen}
        if model.seen and 2 * len(model.seen) < len(occurring):
            self.notes.append(
                f"the results have only {len(answered):,} of the truth's {len(occurring):,} "
                f"classes. If the model has no others, {_ONLY_SOME}"
            )

    def _fitting(self, model: ModelClasses) -> Iterator[tuple[_Fit, Numbering]]:
        truth = self._truth
        ways = self._categories.numberings
        count = len(truth.categories)
        may_be_coco = count == len(COCO_IDS) or (truth.is_open and count < len(COCO_IDS))
        are_ids = model.are_ids and truth.form == "coco"
        # pycocotools passes over the ids that the truth lacks.
        are_ids = are_ids and (0 in truth.categories or 0 not in model.seen)
        if are_ids:
            yield _Fit.EXACT, ways["ids"]
        for fit, numbering in self._categories.fitting(model, may_be_coco):
            if are_ids:
                yield _Fit.IF_SHOWN, numbering
            elif not truth.is_open or fit == _Fit.IF_SHOWN:
                yield fit, numbering
        # YOLO's files number classes as their model does, which may have more than they show.
        is_coco = self._categories.has_coco_names and model.count == len(COCO_IDS)
        if truth.form == "yolo" and (model.count or count) >= count and not is_coco:
            from_zero = 0 in model.seen or not model.seen or model.counts_from_zero
            yield _Fit.EXACT if truth.is_open and from_zero else _Fit.IF_SHOWN, ways["order"]
            if not from_zero:
                yield _Fit.IF_SHOWN, ways["order-from-1"]

    def _distinct(self, candidates: Sequence[Numbering], model: ModelClasses) -> list[Numbering]:
        """Without those that would give an earlier one's score."""
        by_reading: dict[tuple[int | None, ...], Numbering] = {}
        for numbering in candidates:
            categories = map(numbering.category_of.get, model.seen)
            reading = tuple(key if key in self._truth.occurring else None for key in categories)
            by_reading.setdefault(reading, numbering)
        return list(by_reading.values())

    def _clear_winner(
        self, candidates: Sequence[Numbering], model: ModelClasses
    ) -> Numbering | None:
        """The one by which most boxes are right, if each rival is far worse where they differ."""
        candidates = self._distinct(candidates, model)
        best = max(candidates, key=lambda numbering: model.total(model.right(numbering)))
        right = model.right(best)
        if not right or 2 * model.total(right) < model.found.total():
            return None
        for rival in candidates:
            theirs = model.right(rival)
            if rival is not best and model.total(right - theirs) <= 3 * model.total(theirs - right):
                return None
        return best

    def _undecided(self, model: ModelClasses) -> UserError:
        ids = list(self._truth.categories)
        if model.count and model.count > 2 * len(ids) + 1 and self._truth.has_names:
            return UserError(
                f"the model has {_in_words(model)}, and {self._origin} has only "
                f"{self._named(ids)}. Check that they belong together, and `head`. If the model "
                f"has COCO's classes or names its own, and has these under other names, {_RENAME}. "
                "Otherwise list the model's classes in its own order as `classes`."
            )
        facts = f"the model has {_in_words(model)}, and {self._origin} has {len(ids):,}"
        if model.count and 2 * model.count < len(ids) and self._truth.has_names:
            return UserError(f"{facts}. Check `head`. If it has only some of those, {_ONLY_SOME}.")
        if not self._truth.has_order or not ids:
            return UserError(f"{facts}. Check `head`, or else {self._names_remedy(model)}.")
        by_names = f"{self._names_remedy(model)}, or " if self._truth.has_names else ""
        return UserError(
            f"{facts}, with ids from {ids[0]} to {ids[-1]}. Check `head`. Then {by_names}"
            "say how they pair up with `class_ids`:",
            [f"{name}: {meaning}" for name, meaning in NUMBERINGS.items()],
        )

    def _astray_error(
        self, chosen: Numbering, astray: Sequence[tuple[int, int]], model: ModelClasses
    ) -> UserError:
        return UserError(
            f"the model does not number its classes as {self._origin} does. Check `head` and its "
            f"keys, or {self._names_remedy(model)}. If the model is at fault, "
            f"`class_ids: {chosen.name}` scores it as it is:",
            [self._lies_on(label, category, model) for label, category in astray],
        )

    def _lies_on(self, label: int, category: int, model: ModelClasses) -> str:
        objects = counted(model.found[label, category], "object")
        return f"class {label} lies on {objects} of {self._named([category])}"

    def _names_remedy(self, model: ModelClasses) -> str:
        """With the list itself, if the boxes show every class."""
        if not self._truth.has_names:
            return (
                "put a classes.txt among the truth's files (or name its numbers, as in "
                "`rename_classes: {0: car}`), and list the model's as `classes` unless they are "
                "COCO's or in its file"
            )
        remedy = "list the model's classes in its own order as `classes`"
        count = model.count or max(model.seen, default=0) + 1
        evident: Mapping[int, int] = model.evident
        if len(evident) == count and set(evident.values()) >= self._truth.occurring:
            names = [self._truth.categories[category] for category in evident.values()]
            remedy += f" (its boxes point to `classes: {json.dumps(names, ensure_ascii=False)}`)"
        return remedy


def _in_words(model: ModelClasses) -> str:
    if model.count or not model.seen:
        return counted(model.count or 0, "class", "classes")
    return f"the classes {min(model.seen):,} to {max(model.seen):,}"
