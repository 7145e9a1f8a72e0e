"""Top-1 and top-5 accuracy, against the export's own labels."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.core.records import write_json
from tensormill.core.tables import path_cell, read_table, write_table
from tensormill.exports.geometry import Array
from tensormill.exports.lists import CLASSES_TABLE
from tensormill.exports.result import Export
from tensormill.scoring.heads.base import Expected, softmax
from tensormill.scoring.proofs import PREDICTIONS, ZOO_SCORE
from tensormill.scoring.runners.outputs import BadResultError, Named
from tensormill.scoring.tasks.base import Measures, Pairs, Parts, Result, Task, joined_vector

TOP = 5
_WITH_BACKGROUND = 1001
_NONE = -2  # no label, and no class at a place in the ranking. -1 is the background
_ENOUGH_TO_JUDGE = 20
_KEEP_TO_SUBSET = (
    "To score a subset of its classes, as for ImageNet-A and -R, give the dataset the model's full "
    "list as `classes` and set `subset: true`, or list their indexes as `subset`."
)


class Classification(Task):
    def load_truth(self) -> Expected:
        export, images = self.export, self.export.originals
        self._right = _right_labels(export)
        self._labels = self._right[:, 0]
        self._present = np.unique(self._right[self._right >= 0])
        listed = CLASSES_TABLE in export.manifest.outputs
        rows = read_table(export.folder / CLASSES_TABLE) if listed else ()
        self._names = {int(row["label"]): row["name"] for row in rows if row["name"]}
        self.ranking = np.full((len(images), TOP), _NONE)
        self._columns = self._ties = self._best_of_present = 0
        self.softmax_applied = False
        self._least = max(int(self._right.max()), 0) + 1
        self._classes = max(self._least, export.manifest.summary["classes"])
        return Expected(export.kind, self._classes, max(self._least, 2))

    def _settle_columns(self, count: int) -> None:
        """Which outputs are scored, and the label that each of them stands for."""
        self._columns, subset = count, self.settings["subset"]
        if subset is None and (own := self._order_of_model(count)):
            subset = own
            self.notes.append("the model orders the classes differently, so they go by name")
        self._offset = int(
            self.settings.use("background", count == _WITH_BACKGROUND > self._classes)
        )
        classes = count - self._offset
        largest = max(subset) if isinstance(subset, list) else self._least - 1
        if largest >= classes:
            raise UserError(
                f"the model scores {classes:,} classes, but {self.export.folder} "
                f"has labels up to {largest:,}. Check that the model belongs to this dataset."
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

    def _order_of_model(self, count: int) -> list[int] | None:
        """Its index for each of the dataset's classes, if it has them in another order."""
        ours = [name.casefold() for _, name in sorted(self._names.items())]
        theirs = [name.casefold() for name in self.model.get("classes") or ()]
        is_same = len(set(ours)) == count and sorted(ours) == sorted(theirs)
        return list(map(theirs.index, ours)) if is_same and ours != theirs else None

    def _other_classes(self) -> UserError:
        return UserError(
            f"{self.export.folder} numbers {counted(self._classes, 'class', 'classes')} from 0, "
            f"but the model scores {self._columns - self._offset:,}. {_KEEP_TO_SUBSET} If the "
            "numbers are right as they are, or only agreement matters, set `subset: false`."
        )

    def add(self, place: int, parts: Parts) -> None:
        scores, label = joined_vector(parts), int(self._labels[place])
        if not self._columns:
            self._settle_columns(len(scores))
        if len(scores) != self._columns:
            raise BadResultError(f"wrong size, {len(scores):,} scores and not {self._columns:,}")
        kept = scores[self._kept]
        best = np.argsort(-kept, kind="stable")[:TOP]  # a tie goes to the lower class
        self.ranking[place, : len(best)] = self._label_of[best]
        self._ties += len(best) > 1 and bool(kept[best[0]] == kept[best[1]])
        margin = 0.0
        if label >= 0:
            best_present = self._present[scores[self._present + self._offset].argmax()]
            self._best_of_present += best_present in self._right[place]
            margin = float(kept[self._label_of == label][0]) - float(kept[best[0]])
        answer = int(self.ranking[place, 0])
        quality = (answer in self._right[place] and answer >= 0) + math.tanh(
            margin / 10
        ) / 100  # by how far it missed
        self.results[place] = Result(
            place, self.sources[place], self._named(label), self._named(answer), quality
        )

    def _named(self, label: int) -> str:
        return "" if label == _NONE else f"{label} {self._names.get(label, '')}".strip()

    def finish(self) -> None:
        units = list(self.results)
        count, hits = self._hits(units)
        self.facts |= {
            "count": count,
            "top1_hits": hits[0],
            "top5_hits": hits[-1],
            "unlabelled": len(units) - count,
            "outputs": self._columns,
            "background": bool(self._offset),
            "ties": self._ties,
        }
        if not count:
            self.notes.append("no labels, so no accuracy")
        elif count < len(units):
            self.notes.append(
                f"{counted(len(units) - count, self.unit)} with no label, not counted"
            )
        if self._right.shape[1] > 1:
            self.notes.append("any of an image's several labels counts as right")
        if self._offset:
            self.notes.append(
                f"of the {self._columns:,} outputs, the first is taken for the background"
            )
        if self._ties:
            ties = counted(self._ties, "tie")
            self.notes.append(f"{ties} for the top score, given to the lower class")
        is_in_order = not self._order_of_model(self._columns)
        if self.settings.use("subset", None):
            self.notes.append(f"kept to {len(self._kept):,} of the model's classes")
        elif self.settings["subset"] is None and self._names and count and is_in_order:
            self._doubt_classes(units, count, hits[0])

    def _doubt_classes(self, units: list[int], count: int, hits: int) -> None:
        classes = self._columns - self._offset
        if self._numbered_apart:
            if 2 * np.count_nonzero(self.ranking[units, 0] >= self._classes) > len(units):
                raise self._other_classes()
            self.notes.append(
                f"the model has {classes:,} classes, and the dataset's {self._classes:,} are "
                f"taken for its first. {_KEEP_TO_SUBSET}"
            )
        elif self._best_of_present > hits:
            self.notes.append(
                f"only {len(self._present):,} of the {classes:,} classes have images. Kept to "
                f"those, as ImageNet-A and -R are scored, top-1 is "
                f"{self._best_of_present / count:.2%}: set `subset: true` for that, or false"
            )

    def _hits(self, units: Sequence[int]) -> tuple[int, list[int]]:
        """The labelled images, and how many have a right label among the best 1 to 5 classes."""
        right = self._right[units][:, None]
        found = ((self.ranking[units][:, :, None] == right) & (right >= 0)).any(axis=2)
        hits = np.logical_or.accumulate(found, axis=1).sum(axis=0)
        return int((self._labels[units] >= 0).sum()), hits.tolist()

    def measures(self, units: Sequence[int]) -> Measures:
        count, hits = self._hits(units)
        if not count:
            return {"top1": None, "top5": None}
        measures: Measures = {"top1": hits[0] / count, "top5": hits[-1] / count}
        if len(self._kept) == 2:  # the higher label is the positive class
            labelled = [one for one in units if self._labels[one] >= 0]
            truth, said = (
                one[labelled] == self._label_of.max() for one in (self._labels, self.ranking[:, 0])
            )
            both, spread = int((truth & said).sum()), float(truth.std() * said.std())
            measures["f1"] = 2 * both / max(int(truth.sum() + said.sum()), 1)
            measures["matthews"] = float(np.corrcoef(truth, said)[0, 1]) if spread else 0.0
        return measures

    def is_at_chance(self, measures: Measures) -> bool:
        """No more hits than guessing gives, within three standard deviations."""
        count, chance = self.facts["count"], 1 / len(self._kept)
        most = count * chance + 3 * math.sqrt(count * chance * (1 - chance)) + 1
        return bool(count >= _ENOUGH_TO_JUDGE and self.facts["top1_hits"] <= most)

    def comparable(self, ours: Named, other: Task, theirs: Named) -> Pairs | None:
        """Without backgrounds. If only one side went through softmax, the other does too."""
        if not isinstance(other, Classification) or isinstance(self.settings["head"], dict):
            return super().comparable(ours, other, theirs)
        (name, first), second = next(iter(ours.items())), next(iter(theirs.values()))
        first, second = first.ravel().astype(np.float64), second.ravel().astype(np.float64)
        if (is_share := _are_probabilities(first)) != _are_probabilities(second):
            first, second = (first, softmax(second)) if is_share else (softmax(first), second)
            self.softmax_applied = True
        first, second = first[self._offset :], second[other._offset :]
        if len(first) != len(second):
            raise UserError(
                f"one score has {len(first):,} classes, and the one that it is set against "
                f"{len(second):,}. Check their models, `dtype` and `background`."
            )
        return [(name, first, second)]

    def write_files(self, folder: Path, partial: bool) -> None:
        count, hits = self._hits(list(self.results))
        values = {"Number of images": str(count), "Number of classes": str(self._columns)}
        for top, found in enumerate(hits if count else (), 1):
            values[f"Top{top} accuracy"] = f"{round(found / count * 100, 2)}%"
        title = "Overall statistical evaluation" + " (partial)" * partial
        pairs = [{"key": key, "value": value} for key, value in values.items()]
        write_json(folder / ZOO_SCORE, {"title": title, "value": pairs})
        header = ("bin", "source", "label", *(f"top{place + 1}" for place in range(TOP)))
        images = ((self.export.originals[place], self.ranking[place]) for place in self.results)
        rows = (
            (
                *(f"{self.export.samples[one.rows[0]].stem}.bin", path_cell(one.source), one.label),
                *(None if label == _NONE else label for label in best),
            )
            for one, best in images
        )
        write_table(folder / PREDICTIONS, header, rows)


def _right_labels(export: Export) -> Array:
    """A row for each image, filled up with _NONE."""
    rows = [export.samples[one.rows[0]].labels for one in export.originals]
    width = max(1, *map(len, rows))
    return np.array([row + (_NONE,) * (width - len(row)) for row in rows])


def _are_probabilities(scores: Array) -> bool:
    return bool(scores.min() >= 0 and abs(scores.sum() - 1) <= 0.02)
