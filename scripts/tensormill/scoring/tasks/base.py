"""What every task must define. A task is listed in `TASKS` and in the catalog."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.core.tables import path_cell, write_table
from tensormill.exports.geometry import Array, Frame
from tensormill.scoring.export import ScoredExport
from tensormill.scoring.heads import make_head
from tensormill.scoring.heads.base import Expected, Settings
from tensormill.scoring.image_export import ImageExport
from tensormill.scoring.proofs import PREDICTIONS
from tensormill.scoring.runners.outputs import Named
from tensormill.scoring.truth import Truth

Measures = dict[str, float | None]
Parts = Sequence[tuple[Any, Frame]]  # what the head gave for each of an image's tensors
Pairs = list[tuple[str, Array, Array]]  # an output's name, our values and the reference's


class Result(NamedTuple):
    """Of one unit: an image, or for some tasks a query or a pair."""

    place: int  # of the image to show
    name: str
    truth: str
    answer: str  # two runs differ on a unit if these do
    quality: float  # higher is better


class Task(ABC):
    unit = ""  # by default, what the export calls a sample
    libraries: ClassVar[Sequence[str]] = ()  # that do the measuring, for the manifest

    def __init__(
        self,
        export: ScoredExport,
        settings: Settings,
        given: Mapping[str, Truth],
        model: Mapping[str, Any],
    ) -> None:
        """`model` has what a Hugging Face model's own files say: see `hub.model_facts`."""
        self.export, self.settings, self.given, self.model = export, settings, given, model
        self.unit = self.unit or export.noun
        self.sources = [one.source for one in export.originals]
        self.notes: list[str] = []
        self.facts: dict[str, Any] = {}  # for score.json, beside the measures
        self.results: dict[int, Result] = {}
        self.with_truth: Container[int] = range(len(self.sources))
        self.head = make_head(settings, self.load_truth())

    @abstractmethod
    def load_truth(self) -> Expected:
        """Narrows `with_truth`, where images may lack it."""

    @abstractmethod
    def add(self, place: int, parts: Parts) -> None:
        """Keeps what it needs of one image, which must be small. May raise a BadResultError."""

    @abstractmethod
    def finish(self) -> None:
        """After the last image. From here on `results` is complete."""

    @abstractmethod
    def measures(self, units: Sequence[int]) -> Measures:
        """Over some of the keys of `results`."""

    @abstractmethod
    def is_at_chance(self, measures: Measures) -> bool: ...

    def picture(self, unit: int, seen: Image.Image, parts: Parts | None) -> Image.Image:
        """The answer drawn on what the model saw, or with no `parts` the truth."""
        return seen

    def pictures(self) -> ImageExport:
        """For a task that must know where each pixel came from."""
        if not isinstance(self.export, ImageExport):
            raise UserError(
                f"the recipe of {self.export.folder} does not say where an image lies in its "
                f"tensors, which {self.settings['task']} needs. Export with `steps` or a preset."
            )
        return self.export

    def own_truth(self, what: str) -> dict[int, Any]:
        """That which an export of texts or audio holds."""
        texts = enumerate(self.export.texts)
        self.with_truth = found = {place: one["truth"] for place, one in texts if "truth" in one}
        if not found:
            raise UserError(f"{self.export.folder} has no {what}. Check `task`, and the dataset.")
        return found

    def token_places(self, place: int) -> list[list[Any]]:
        """For each of a text's windows, the part of the text that each token stands for."""
        if not self.export.tokens:
            raise UserError(
                f"{self.export.folder} does not say where its tokens lie in the texts. "
                "Export with a `huggingface` or `vocab` recipe."
            )
        return [self.export.tokens[row]["places"] for row in self.export.originals[place].rows]

    def alternatives(self) -> Iterator[dict[str, Any]]:
        """Other settings, to try if the results are at chance."""
        return iter(())

    def write_files(self, folder: Path, partial: bool) -> None:
        rows = ((path_cell(one.name), one.truth, one.answer) for one in self.results.values())
        write_table(folder / PREDICTIONS, ("source", "truth", "answer"), rows)

    def comparable(self, ours: Named, other: "Task", theirs: Named) -> Pairs | None:
        """None if the two are outputs of different forms."""
        names = list(ours) if ours.keys() == theirs.keys() else list(theirs)
        pairs = [
            (name, a, theirs[key]) for (name, a), key in zip(ours.items(), names, strict=False)
        ]
        is_alike = len(ours) == len(theirs) and all(_is_alike(a, b) for _, a, b in pairs)
        return pairs if is_alike else None

    def paired_truth(self, names: Sequence[str]) -> dict[int, int]:
        """Each image's place in `names`, which are those of the truth."""
        truth = self.given["truth"]
        self.with_truth = paired = truth.pair(names, self.sources)
        if unused := len(names) - len(paired):
            self.facts["truth_not_exported"] = unused
            self.notes.append(
                f"{truth.origin} has {counted(unused, 'image')} that the export lacks"
            )
        return paired


def _is_alike(first: Array, second: Array) -> bool:
    """A flat output fits any shape of its size."""
    shapes = [np.squeeze(one).shape for one in (first, second)]
    return first.size == second.size and (shapes[0] == shapes[1] or min(map(len, shapes)) <= 1)


def joined_vector(parts: Parts) -> Array:
    """The mean over an image's windows."""
    vector: Array = parts[0][0] if len(parts) == 1 else np.mean([one for one, _ in parts], axis=0)
    return vector
