"""What every task must define."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.core.tables import path_cell, write_table
from tensormill.core.user_code import Dependencies
from tensormill.fields import AnyLocation
from tensormill.recipes.check import TensorKind
from tensormill.scoring.chance import ChanceTest, Doubt
from tensormill.scoring.heads.base import Expected, Head
from tensormill.scoring.lazy import Array, Export, Frame, Picture, PixelView, np, pixel_view
from tensormill.scoring.metrics import Metric
from tensormill.scoring.options import ScorePart, UserCode
from tensormill.scoring.outputs import Named
from tensormill.scoring.runners.base import ModelNeeds

if TYPE_CHECKING:
    from tensormill.scoring.requests import RunFolders
    from tensormill.scoring.truth import Truth

PREDICTIONS = "predictions.tsv"
Measures = dict[str, float | None]  # by the names of a task's metrics
Decoded = Sequence[tuple[Any, Frame]]  # what the head gave for each of a sample's tensors


class UnitResult(NamedTuple):
    """Of one unit: a sample, or for some tasks a query or a pair."""

    sample: int  # the one to show, as an index into the export's originals
    name: str
    truth: str
    answer: str  # two runs differ on a unit if these do
    quality: float  # higher is better


class ClassResult(NamedTuple):
    name: str
    size: int  # how much of the truth is of this class
    value: float  # higher is better


class Replicates(NamedTuple):
    """The measures of each of some subsets, for an interval."""

    measures: list[Measures]
    problem: str | None = None  # why there are none, or some lack a metric


@dataclass(frozen=True, kw_only=True)
class TaskInputs:
    export: Export
    files: Mapping[str, "Truth"]  # the locations among its options, by their keys
    model: Mapping[str, Any]  # what a Hugging Face model's own files say: see `hub.model_facts`
    allows_partial: bool
    folders: "RunFolders"
    user_code: Mapping[str, UserCode]
    decoded: Callable[[int], Decoded]  # reads one of the export's originals again, after `add`
    reference: "Task | None" = None  # that of the score in `against`, with its truth loaded


class Task(ScorePart, ABC):
    metrics: Sequence[Metric]  # the main one first. A user's metric names them as it runs
    comparison_metrics: ClassVar[Sequence[Metric]] = ()  # that `compare_answers` gives
    heads: ClassVar[Sequence[type[Head]]]  # the first is the default
    needs_head: ClassVar[bool] = False  # whether it has no default
    # The head that takes what a user's function returns, if not the first.
    head_after_python: ClassVar[type[Head] | None] = None
    kinds: ClassVar[Sequence[str]] = ("images",)
    model_needs: ClassVar[ModelNeeds] = ModelNeeds()
    # Whether a sample has a value for each pixel or box, and so takes far more time and memory.
    is_heavy: ClassVar[bool] = True
    # Whether a unit's `answer` is what the model said, and not a summary such as "mIoU 0.5".
    has_plain_answers: ClassVar[bool] = True
    has_answers: ClassVar[bool] = True  # whether a unit's `answer` says anything
    keeps_outputs: ClassVar[bool] = True  # or else `compared` is of no use to another task
    has_truth: ClassVar[bool] = True  # false for one that stands in where a score has none
    takes_mirrored: ClassVar[bool] = False  # whether it can use an image's mirrored copy
    is_brief: ClassVar[bool] = False  # whether an export's report leaves out its worst samples
    class_metric: ClassVar[Metric | None] = None  # that `class_results` gives
    class_unit: ClassVar[str] = "samples"  # what a class's `size` counts
    # Its and its heads' settings that only say how to read a model. Any other moves the measures
    # of every model, so scores that differ in one are not comparable.
    model_keys: ClassVar[Sequence[str]] = ()
    libraries: ClassVar[Sequence[str]] = ()  # that do the measuring, for the manifest
    no_truth_remedy: ClassVar[str] = "Add it"
    unit = ""  # by default, what the export calls a sample

    head: Head  # from just after `load_truth`

    def __init__(self, options: ScorePart.Options, inputs: TaskInputs) -> None:
        super().__init__(options)
        self.inputs = inputs
        self.export = inputs.export
        if self.export.is_mirrored and not self.takes_mirrored:
            raise UserError(
                f"{self.export.folder} has a mirrored copy of each image, which {self.name} cannot "
                "use. Export without `mirror`."
            )
        self.unit = self.unit or self.export.noun
        self.sources = [original.source for original in self.export.originals]
        self.notes: list[str] = []
        self.facts: dict[str, Any] = {}  # for score.json, beside the measures
        self.results: dict[int, UnitResult] = {}
        self.with_truth: Container[int] = range(len(self.sources))

    @cached_property
    def main_metric(self) -> Metric:
        """What a plain `drop` is about. `load_truth` may set another of the same range."""
        return self.metrics[0]

    @classmethod
    def needs(cls, options: ScorePart.Options) -> ModelNeeds:
        """`model_needs`, with what these keys add."""
        return cls.model_needs

    @classmethod
    def for_kind(cls, kind: str) -> "type[Task]":
        """Where a kind of sample has its own measures, the subclass that takes them."""
        return cls

    @classmethod
    def problems(cls, options: ScorePart.Options, kind: str) -> Iterator[str]:
        """What no one key shows. `kind` is that of the export."""
        return iter(())

    @classmethod
    def lacks_truth(cls, options: ScorePart.Options, kind: str) -> bool:
        """Whether a score with these options can only show its answers."""
        return False

    @classmethod
    def export_has_truth(cls, export: Export) -> bool:
        """Of an export of texts or audio."""
        return any("truth" in text for text in export.texts)

    @classmethod
    def scores_windows(cls, export: Export) -> bool:
        """Whether each window counts as a sample of its own: see blocks.py."""
        return False

    @classmethod
    def as_configured(cls, options: ScorePart.Options, require: Mapping[str, Any]) -> "type[Task]":
        """With the metrics that a score with these keys will have, as far as they are known."""
        return cls

    @classmethod
    def as_scored(cls, score: Mapping[str, Any]) -> "type[Task]":
        """With the metrics of this score.json."""
        return cls if score.get("has_truth", True) else cls.with_metrics(())

    @classmethod
    def with_metrics(cls, metrics: Sequence[Metric]) -> "type[Task]":
        return type(cls.__name__, (cls,), {"metrics": metrics})

    def likely_head(self) -> str | None:
        """Where neither the score nor a model names one, and the first would not do."""
        return None

    @abstractmethod
    def load_truth(self) -> Expected:
        """Narrows `with_truth`, where samples may lack it."""

    def condensed(self, row: int, decoded: Any) -> Any:
        """What `add` gets of what the head gave for one tensor. May raise a BadResultError."""
        return decoded

    @abstractmethod
    def add(self, index: int, decoded: Decoded) -> None:
        """Keeps what it needs of one sample, which must be small. May raise a BadResultError."""

    def finish(self) -> None:
        """After the last sample. From here on `results` is complete."""

    @abstractmethod
    def measures(self, units: Sequence[int]) -> Measures:
        """Over some of the keys of `results`."""

    @abstractmethod
    def chance_test(self, measures: Measures) -> ChanceTest | None:
        """How the results compare with guessing. None if there is no truth to tell by."""

    def doubt(self) -> Doubt | None:
        """A sign, other than chance, that the outputs are not what the task takes them for."""
        return None

    def replicates(self, units: Sequence[int], subsets: Sequence[Sequence[int]]) -> Replicates:
        """`subsets` are parts of `units`."""
        return Replicates([self.measures(subset) for subset in subsets])

    def dependencies(self) -> Dependencies:
        """What it has read through a user's function."""
        return Dependencies()

    def unscored(self, left_out: list[str]) -> list[str]:
        """The units that the measures leave out, given the samples that never reached `add`."""
        return left_out

    def always_perfect(self) -> list[str]:
        """The metrics that no model could do badly on here, and that so can take no limit."""
        return []

    def alternatives(self) -> Iterator[dict[str, Any]]:
        """Other values of its own or its head's keys, to try if the results are at chance."""
        return iter(())

    def is_clearly_right(self) -> bool:
        """False if the results show that a setting is still wrong, however well it scores.

        Such an alternative is never advised.
        """
        return True

    # Comparing two runs.

    def compared(self, outputs: Named, decoded: Any) -> Named:
        """What is set beside another run's, for one tensor."""
        return outputs

    def aligned(self, ours: Named, other: Self, theirs: Named) -> tuple[Named, Named]:
        """Two runs' outputs of the same tensor, without differences that mean nothing."""
        return ours, theirs

    def compare_sample(self, index: int, other: Self) -> None:
        """Just after both have added that sample, for what is too large to keep until the end."""

    def compare_answers(self, changed: int, count: int) -> dict[str, Any]:
        """More for score.json's `against`, given how many of the answers differ."""
        return {}

    def class_results(self, units: Sequence[int]) -> Mapping[object, ClassResult]:
        """For each class that the truth of these units has, by a key that every run shares."""
        return {}

    def sample_facts(self, index: int) -> dict[str, Any]:
        """For the list of the samples that are furthest from the reference's."""
        return {}

    # The result's files.

    def picture(self, unit: int, seen: Picture, decoded: Decoded | None) -> Picture:
        """The answer drawn on what the model saw, or with no `decoded` the truth."""
        return seen

    def legend(self, unit: int, runs: Sequence[tuple[Self, Decoded]]) -> list[tuple[str, str]]:
        """For the pictures of the truth and of these runs' answers: see `drawing.legend`."""
        return []

    def write_files(self, folder: Path, partial: bool, failures: Sequence[str]) -> None:
        results = self.results.values()
        rows = ((path_cell(result.name), result.truth, result.answer) for result in results)
        write_table(folder / PREDICTIONS, ("source", "truth", "answer"), rows)

    # For subclasses.

    @cached_property
    def view(self) -> PixelView | None:
        """None unless the tensors are pictures."""
        return pixel_view.drawable(self.export)

    @property
    def input_kind(self) -> TensorKind | None:
        return self.view.kind if self.view else None

    def require_geometry(self) -> None:
        if not self.export.has_geometry:
            raise UserError(
                f"the recipe of {self.export.folder} does not say where an image lies in its "
                "tensors, which this task needs. Export with `steps` or a preset, or let your "
                "function return `(tensors, info)` with the geometry."
            )

    def first_frame(self, index: int) -> Frame:
        return self.export.frames[self.export.originals[index].rows[0]]

    def own_truth(self, what: str) -> dict[int, Any]:
        """That which an export of texts or audio holds."""
        texts = enumerate(self.export.texts)
        truths = {index: text["truth"] for index, text in texts if "truth" in text}
        if not truths:
            raise UserError(f"{self.export.folder} has no {what}. Check `task`, and the dataset.")
        self.with_truth = truths
        return truths

    def token_places(self, index: int) -> list[list[Any]]:
        """For each of a text's windows, the part of the text that each token stands for."""
        if not self.export.tokens:
            raise UserError(
                f"{self.export.folder} does not say where its tokens lie in the texts. "
                "Export with a `huggingface` or `vocab` recipe, or let your function's `info` "
                "hold `word_ids` or `offsets`."
            )
        return [self.export.tokens[row]["places"] for row in self.export.originals[index].rows]


class TaskWithTruth(Task):
    """A task whose truth, for images, is in files of the user's."""

    class Options(Task.Options):
        truth: AnyLocation | None = None
        """The annotations, masks, target images, texts or pairs."""

    options: Options

    @classmethod
    def problems(cls, options: ScorePart.Options, kind: str) -> Iterator[str]:
        if kind != "images" and "truth" in options.given():
            yield f"{cls.name} takes no `truth` for {kind}, whose export holds it"

    @classmethod
    def lacks_truth(cls, options: ScorePart.Options, kind: str) -> bool:
        return kind == "images" and "truth" not in options.given()

    @property
    def truth(self) -> "Truth":
        return self.inputs.files["truth"]

    def paired_truth(self, names: Sequence[str]) -> dict[int, int]:
        """Each sample's index in `names`, which are those of the truth."""
        paired = self.truth.pair(names, self.sources)
        self.with_truth = paired
        self.note_spare_truths(len(names) - len(paired))
        return paired

    def note_spare_truths(self, count: int) -> None:
        if count:
            self.facts["truth_not_exported"] = count
            images = counted(count, "image")
            self.notes.append(f"{self.truth.origin} has {images} that the export lacks")


def joined_vector(decoded: Decoded) -> Array:
    """The mean over a sample's windows."""
    vectors: list[Array] = [vector for vector, _ in decoded]
    if len(vectors) == 1:
        return vectors[0]
    mean: Array = np.mean(vectors, axis=0)
    return mean
