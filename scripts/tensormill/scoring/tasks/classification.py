"""Top-1 and top-5 accuracy, against the export's own labels."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import NonNegativeInt

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.core.records import write_json
from tensormill.core.tables import path_cell, write_table
from tensormill.scoring.chance import ChanceTest
from tensormill.scoring.class_names import folded
from tensormill.scoring.heads.base import Expected, softmax
from tensormill.scoring.heads.vectors import ClassScores
from tensormill.scoring.lazy import Array, Export, np
from tensormill.scoring.metrics import TOP1_AGREEMENT, Metric
from tensormill.scoring.options import KINDS, parsed_as, validated_by
from tensormill.scoring.outputs import BadResultError, Named
from tensormill.scoring.real_positions import is_stream
from tensormill.scoring.runners.base import ModelNeeds
from tensormill.scoring.tasks.base import (
    PREDICTIONS,
    ClassResult,
    Decoded,
    Measures,
    Task,
    UnitResult,
)
from tensormill.scoring.tasks.clip_windows import WindowJoiner

_TOP = 5
_ZOO_SCORE = "result.json"
_WITH_BACKGROUND = 1001
_NONE = -2  # no label, and no class at a place in the ranking. -1 is the background
_KEEP_TO_SUBSET = (
    "To score a subset of its classes, as for ImageNet-A and -R, give the dataset the model's full "
    "list as `classes` and set `subset: true`, or list their indexes as `subset`."
)


def _subset(value: Any) -> Any:
    expected = "true, false, or a list of two or more different indexes"
    subset = parsed_as(bool | list[NonNegativeInt], value, expected)
    if isinstance(subset, list) and not len(set(subset)) == len(subset) > 1:
        raise ValueError(f"expected {expected}")
    return subset


class Classification(Task):
    name = "classification"
    metrics = (
        Metric(name="top1", title="top-1", spec=".2%"),
        Metric(name="top5", title="top-5", spec=".2%"),
        Metric(name="f1"),
        Metric(name="matthews", low=-1),
    )
    comparison_metrics = (TOP1_AGREEMENT,)
    takes_mirrored = True
    heads = (ClassScores,)
    kinds = KINDS
    model_needs = ModelNeeds(
        batch=32,
        timm_output="logits",
        architectures="For(Image|Sequence|Audio)Classification",
        outputs=("logits",),
    )
    is_heavy = False
    is_brief = True
    class_metric = metrics[0]
    model_keys = ("background", "logits")

    class Options(Task.Options):
        background: bool | None = None
        """Whether the first output is a background class. By default, of 1,001."""
        subset: Annotated[bool | list[int] | None, validated_by(_subset, bool | list[int])] = None
        """Keep to the classes that have images, or to a list of the model's."""

    options: Options
    head: ClassScores

    def load_truth(self) -> Expected:
        _require_classifiable(self.export)
        self._right = _right_labels(self.export)
        self._joined = WindowJoiner(self.export)
        self._labels = self._right[:, 0]
        self._present = np.unique(self._right[self._right >= 0])
        self._names = {label: name for label, name in self.export.classes.items() if name}
        self._ranking = np.full((len(self.sources), _TOP), _NONE)
        self._columns = 0  # of the outputs, once the first has been seen
        self._ties = 0
        self._hits_among_present = 0
        self._softmax_applied = False
        self._is_by_name = False
        self._largest_label = max(int(self._right.max()), 0)
        self._classes = max(self._largest_label + 1, self.export.manifest.summary["classes"])
        return Expected(
            inputs=self.input_kind,
            classes=self._classes,
            min_classes=max(self._largest_label + 1, 2),
        )

    def _settle_columns(self, count: int) -> None:
        """Which outputs are scored, and the label that each of them stands for."""
        self._columns = count
        subset = self.options.subset
        if subset in (None, True) and not self.options.background:
            columns = self._columns_by_name()
            if columns:
                self._settle_by_name(columns)
                return
        has_background = self.options.background
        if has_background is None:
            has_background = count == _WITH_BACKGROUND and self._classes < count
        self.record(background=has_background, subset=self.options.subset)
        self._offset = int(has_background)

        classes = count - self._offset
        largest = max(subset) if isinstance(subset, list) else self._largest_label
        if largest >= classes:
            besides = " besides its `background`" if has_background else ""
            remedy = "Check that the model belongs to this dataset."
            if not self._names and not isinstance(subset, list):
                remedy += (
                    " If the labels count from 1, set the dataset's `first_label`. If they are "
                    "codes, list them in a file in the model's order, as the dataset's `classes`."
                )
            raise UserError(
                f"the model scores {counted(classes, 'class', 'classes')}{besides}, but "
                f"{self.export.folder} has labels up to {largest:,}. {remedy}"
            )
        self._numbered_apart = bool(self._names) and self._classes < classes
        if subset is True and (self._numbered_apart or not len(self._present)):
            raise self._other_classes()

        self._kept = np.arange(count)
        self._label_of = self._kept - self._offset
        if subset:
            self._label_of = self._present if subset is True else np.array(subset)
            self._kept = self._label_of + self._offset
        if isinstance(subset, list) and len(subset) == self._classes:
            self._label_of = np.arange(len(subset))
        if not np.isin(self._present, self._label_of).all():
            raise UserError(
                f"`subset` lacks some labels of {self.export.folder}. List them all, or list one "
                f"output for each of its {self._classes:,} classes."
            )

    def _columns_by_name(self) -> list[int] | None:
        """The model's output for each of the dataset's classes, if it names every one of them."""
        theirs = [folded(name) for name in self.inputs.model.get("classes") or ()]
        ours = [folded(self._names.get(label, "")) for label in range(self._classes)]
        if len(theirs) != self._columns or ours == theirs:
            return None
        repeats = Counter(theirs)
        column_of = {name: column for column, name in enumerate(theirs) if repeats[name] == 1}
        columns = [column_of[name] for name in ours if name in column_of]
        if len(set(columns)) == len(ours):
            return columns
        self._doubt_numbers(ours, column_of)
        return None

    def _doubt_numbers(self, ours: Sequence[str], column_of: Mapping[str, int]) -> None:
        """Refuses if the names that both have show that the numbers do not pair."""
        shifts = {
            label: column_of[name] - label for label, name in enumerate(ours) if name in column_of
        }
        moved = [label for label, shift in shifts.items() if shift]
        has_background = self._columns in (len(ours) + 1, _WITH_BACKGROUND) and set(
            shifts.values()
        ) == {1}
        if 2 * len(moved) <= len(shifts) or has_background:
            return
        unknown = [
            self._names.get(label, str(label)) for label in range(len(ours)) if label not in shifts
        ]
        label = moved[0]
        raise UserError(
            f"'{self._names[label]}' is class {label:,} of {self.export.folder} and class "
            f"{label + shifts[label]:,} of the model, but the classes cannot go by name, as the "
            f"model has no one class called {examples(unknown)}. List the model's index for each "
            "of the dataset's classes as `subset`, or set `subset: false` to go by number."
        )

    def _settle_by_name(self, columns: list[int]) -> None:
        """The model's other classes are numbered after the dataset's, and are wrong answers."""
        self._is_by_name = True
        self._offset = 0
        self.record(background=False, subset=self.options.subset)
        others = sorted(set(range(self._columns)) - set(columns))
        self._kept = np.array(columns + others)
        self._label_of = np.arange(self._columns)
        for label, column in enumerate(others, len(columns)):
            self._names[label] = self.inputs.model["classes"][column]
        if self.options.subset and len(self._present):
            self._label_of = self._present
            self._kept = self._kept[self._present]
        pairs = [f"{self._names[label]} = {column}" for label, column in enumerate(columns[:3])]
        more = ", ..." if len(columns) > len(pairs) else ""
        self.notes.append(f"the classes go by name to the model's: {', '.join(pairs)}{more}")
        if others and not self.options.subset:
            self.notes.append(
                f"the model has {counted(len(others), 'other class', 'other classes')}. "
                "To leave them out, set `subset: true`"
            )

    def _other_classes(self) -> UserError:
        return UserError(
            f"{self.export.folder} numbers {counted(self._classes, 'class', 'classes')} from 0, "
            f"but the model scores {self._columns - self._offset:,}. {_KEEP_TO_SUBSET} If the "
            "numbers are right as they are, or only agreement matters, set `subset: false`."
        )

    def add(self, index: int, decoded: Decoded) -> None:
        scores = self._joined(index, decoded)
        if not self._columns:
            self._settle_columns(len(scores))
        if len(scores) != self._columns:
            raise BadResultError(f"wrong size, {len(scores):,} scores and not {self._columns:,}")
        kept = scores[self._kept]
        best = np.argsort(-kept, kind="stable")[:_TOP]  # a tie goes to the lower class
        self._ranking[index, : len(best)] = self._label_of[best]
        if len(best) > 1 and kept[best[0]] == kept[best[1]]:
            self._ties += 1

        label = int(self._labels[index])
        answer = int(self._ranking[index, 0])
        quality = 0.0
        if label >= 0:
            best_present = self._present[scores[self._present + self._offset].argmax()]
            if best_present in self._right[index]:
                self._hits_among_present += 1
            # Among the wrong answers, those that missed by most are the worst.
            margin = float(kept[self._label_of == label][0]) - float(kept[best[0]])
            quality = float(answer in self._right[index]) + math.tanh(margin / 10) / 100
        self.results[index] = UnitResult(
            index, self.sources[index], self._named(label), self._named(answer), quality
        )

    def right_columns(self, index: int) -> Array:
        """The model's outputs that stand for a right label of a sample that has been added."""
        right = self._right[index]
        columns: Array = self._kept[np.isin(self._label_of, right[right >= 0])]
        return columns

    def _named(self, label: int) -> str:
        return "" if label == _NONE else f"{label} {self._names.get(label, '')}".strip()

    def finish(self) -> None:
        units = list(self.results)
        count, hits = self._hits(units)
        unlabelled = len(units) - count
        self.facts |= {
            "count": count,
            "top1_hits": hits[0],
            "top5_hits": hits[-1],
            "unlabelled": unlabelled,
            "outputs": self._columns,
            "background": bool(self._offset),
            "ties": self._ties,
        }
        if not count:
            self.notes.append("no labels, so no accuracy")
            if any("truth" in text for text in self.export.texts):
                self.notes.append("the export has another kind of truth, so check `task`")
            elif self.export.manifest.stage == "audio":
                self.notes.append("for classes, give the dataset `label_type: classes`")
        elif unlabelled:
            self.notes.append(f"{counted(unlabelled, self.unit)} with no label, not counted")
        if self._right.shape[1] > 1:
            whose = "an image's" if self.unit == "image" else f"a {self.unit}'s"
            self.notes.append(f"any of {whose} several labels counts as right")
        if self._offset:
            self.notes.append(
                f"of the {self._columns:,} outputs, the first is taken for the background"
            )
        if self._ties:
            ties = counted(self._ties, "tie")
            self.notes.append(f"{ties} for the top score, given to the lower class")
        if self.options.subset:
            self.notes.append(f"kept to {len(self._kept):,} of the model's classes")
        elif self.options.subset is None and self._names and count and not self._is_by_name:
            self._doubt_classes(units, count, hits[0])

    def _doubt_classes(self, units: list[int], count: int, hits: int) -> None:
        classes = self._columns - self._offset
        if self._numbered_apart:
            if 2 * np.count_nonzero(self._ranking[units, 0] >= self._classes) > len(units):
                raise self._other_classes()
            self.notes.append(
                f"the model has {classes:,} classes, and the dataset's {self._classes:,} are "
                f"taken for its first. {_KEEP_TO_SUBSET}"
            )
        elif self._hits_among_present > hits:
            self.notes.append(
                f"only {len(self._present):,} of the {classes:,} classes have {self.unit}s. "
                "Kept to those, as ImageNet-A and -R are scored, top-1 is "
                f"{self._hits_among_present / count:.2%}: set `subset: true` for that, or false"
            )

    def unscored(self, left_out: list[str]) -> list[str]:
        """With no labels at all there is no accuracy, and every sample is compared."""
        if not len(self._present):
            return left_out
        return left_out + [self.sources[unit] for unit in self.results if self._labels[unit] < 0]

    def _hits(self, units: Sequence[int]) -> tuple[int, list[int]]:
        """The labelled samples, and how many have a right label among the best 1 to 5 classes."""
        right = self._right[units][:, None]
        found = ((self._ranking[units][:, :, None] == right) & (right >= 0)).any(axis=2)
        hits = np.logical_or.accumulate(found, axis=1).sum(axis=0)
        return int((self._labels[units] >= 0).sum()), hits.tolist()

    def measures(self, units: Sequence[int]) -> Measures:
        count, hits = self._hits(units)
        if not count:
            return {"top1": None, "top5": None}
        measures: Measures = {"top1": hits[0] / count, "top5": hits[-1] / count}
        if len(self._kept) == 2:
            labelled = [unit for unit in units if self._labels[unit] >= 0]
            positive = self._label_of.max()
            truth = self._labels[labelled] == positive
            said = self._ranking[labelled, 0] == positive
            both = int((truth & said).sum())
            measures["f1"] = 2 * both / max(int(truth.sum() + said.sum()), 1)
            both_vary = truth.std() > 0 and said.std() > 0
            measures["matthews"] = float(np.corrcoef(truth, said)[0, 1]) if both_vary else 0.0
        return measures

    def chance_test(self, measures: Measures) -> ChanceTest | None:
        top1 = measures["top1"]
        if top1 is None:
            return None
        guessing = 1 / len(self._kept)
        by_recall = self._chance_by_recall(guessing)
        if by_recall.is_conclusive:
            return by_recall
        return ChanceTest(value=top1, count=self.facts["count"], guessing=guessing, is_mean=True)

    def _chance_by_recall(self, guessing: float) -> ChanceTest:
        """A guess that favours the common classes has a high top-1, but no higher mean recall."""
        sizes, hits = self._hits_by_class(list(self.results))
        recalls = hits[sizes > 0] / sizes[sizes > 0]
        # The mean is no surer than if every class were as small as the smallest.
        count = len(recalls) * int(sizes[sizes > 0].min())
        return ChanceTest(value=float(recalls.mean()), count=count, guessing=guessing, is_mean=True)

    def _hits_by_class(self, units: Sequence[int]) -> tuple[Array, Array]:
        """For each label, how many samples have it, and how many of those are answered rightly."""
        labelled = [unit for unit in units if self._labels[unit] >= 0]
        is_right = (self._ranking[labelled, :1] == self._right[labelled]).any(axis=1)
        labels = self._labels[labelled]
        return np.bincount(labels), np.bincount(labels, weights=is_right)

    def class_results(self, units: Sequence[int]) -> Mapping[object, ClassResult]:
        sizes, hits = self._hits_by_class(units)
        return {
            label: ClassResult(
                self._named(label), int(sizes[label]), float(hits[label] / sizes[label])
            )
            for label in np.flatnonzero(sizes).tolist()
        }

    def always_perfect(self) -> list[str]:
        return ["top5"] if len(self._kept) <= _TOP else []

    def aligned(self, ours: Named, other: Self, theirs: Named) -> tuple[Named, Named]:
        """Without backgrounds. If only one side went through softmax, the other does too."""
        [(name, first)] = ours.items()
        [second] = theirs.values()
        first = self.head.class_scores(first).astype(np.float64)
        second = other.head.class_scores(second).astype(np.float64)
        # The cosine of a single logit would only be its sign.
        if any(head.gives_softmax or head.is_single for head in (self.head, other.head)):
            if self.head.gives_logits:
                first = softmax(first)
            if other.head.gives_logits:
                second = softmax(second)
            self._softmax_applied = self.head.gives_logits or other.head.gives_logits
        first, second = first[self._offset :], second[other._offset :]
        if len(first) != len(second):
            raise UserError(
                f"one score has {len(first):,} classes, and the one that it is set against "
                f"{len(second):,}. Check their models, `dtype` and `background`. If a device "
                "pads its results, give `signature` their `shape` and the `stored` one."
            )
        return {name: first}, {name: second}

    def compare_answers(self, changed: int, count: int) -> dict[str, Any]:
        return {
            "top1_agreement": (count - changed) / count,
            "softmax_applied": self._softmax_applied,
        }

    def sample_facts(self, index: int) -> dict[str, Any]:
        return {"top1": int(self._ranking[index, 0])}

    def write_files(self, folder: Path, partial: bool, failures: Sequence[str]) -> None:
        write_json(folder / _ZOO_SCORE, self._zoo_score(partial, failures))
        header = ["bin", "source", "label"] + [f"top{rank}" for rank in range(1, _TOP + 1)]
        write_table(folder / PREDICTIONS, header, self._prediction_rows())

    def _zoo_score(self, partial: bool, failures: Sequence[str]) -> dict[str, Any]:
        """As the Ascend model zoo's scoring script writes it."""
        count, hits = self._hits(list(self.results))
        values = {"Number of images": str(count), "Number of classes": str(self._columns)}
        if count:
            for top, found in enumerate(hits, 1):
                values[f"Top{top} accuracy"] = f"{round(found / count * 100, 2)}%"
        title = "Overall statistical evaluation"
        if partial:
            title += " (partial)"
        if failures:
            title += " (FAILED)"
            values["Failed"] = "; ".join(failures)
        pairs = [{"key": key, "value": value} for key, value in values.items()]
        return {"title": title, "value": pairs}

    def _prediction_rows(self) -> Iterator[list[object]]:
        for index in self.results:
            original = self.export.originals[index]
            stem = self.export.samples[original.rows[0]].stem
            best = [None if label == _NONE else label for label in self._ranking[index]]
            yield [f"{stem}.bin", path_cell(original.source), original.label, *best]


def _require_classifiable(export: Export) -> None:
    """This is the default task, so another may have been forgotten."""
    if is_stream(export):
        raise UserError(f"{export.folder} holds one long text. Set `task: language_model`.")
    is_separate = export.provided.get("huggingface", {}).get("pairs") == "separate"
    if is_separate and export.texts[0]["form"] != "words" and len(export.texts[0]["parts"]) == 2:
        raise UserError(
            f"{export.folder} holds the two texts of each pair apart, as an embedder takes them. "
            "Set `task` to similarity or ranking, or for a classifier export `pairs: together`."
        )


def _right_labels(export: Export) -> Array:
    """A row for each sample, filled up with _NONE."""
    rows = [export.samples[original.rows[0]].labels for original in export.originals]
    width = max(1, *map(len, rows))
    return np.array([row + (_NONE,) * (width - len(row)) for row in rows])
