"""One score's outputs on their way through its head and task. Every sample is accounted for."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.user_code import UserFunction
from tensormill.exports.result import Export
from tensormill.recipes import sentence_models
from tensormill.scoring.blocks import Blocks
from tensormill.scoring.entry import Score
from tensormill.scoring.heads.base import Head
from tensormill.scoring.heads.python import PythonHead
from tensormill.scoring.outputs import BadResultError, Layout, Named, Outputs, OutputsRecord
from tensormill.scoring.real_positions import RealPositions
from tensormill.scoring.requests import RunFolders
from tensormill.scoring.runners.base import OutputsSource, several_outputs
from tensormill.scoring.settling.sequences import WithoutPadding
from tensormill.scoring.settling.settled import SettledOutputs
from tensormill.scoring.signature import BFLOAT16, plain_name
from tensormill.scoring.survey import Survey
from tensormill.scoring.tasks import WITHOUT_TRUTH
from tensormill.scoring.tasks.base import Decoded, Measures, Task, TaskInputs
from tensormill.scoring.truth import Truth
from tensormill.scoring.user_process import UserProcess

_MANY_VALUES = 64
_LISTED = 12


class Sameness:
    """Which different tensors have had exactly the same outputs."""

    def __init__(self) -> None:
        self.outputs: Named = {}  # the first
        # By the checksum of the outputs: the first tensor that had them, and its sample.
        self._first: dict[int, tuple[str, str]] = {}
        # For outputs that have come again: a sample for each tensor that had them.
        self._repeats: dict[int, dict[str, str]] = {}
        self._may_repeat: dict[int, bool] = {}

    def add(self, source: str, tensor_digest: str, outputs: Named, are_decisions: bool) -> None:
        """`are_decisions` is whether the outputs may be class maps, lists of boxes or the like."""
        self.outputs = self.outputs or outputs
        checksum = 0
        for values in outputs.values():
            # Values that were multiplied by 0 keep their signs, and so differ as bytes.
            data = values.tobytes() if values.any() else bytes(values.nbytes)
            checksum = zlib.crc32(data, checksum)
        first_digest, first_source = self._first.setdefault(checksum, (tensor_digest, source))
        if first_digest == tensor_digest:
            return
        if checksum not in self._repeats:
            self._repeats[checksum] = {first_digest: first_source}
            self._may_repeat[checksum] = _are_coarse(outputs, are_decisions)
        self._repeats[checksum].setdefault(tensor_digest, source)

    @property
    def count(self) -> int:
        """Of the tensors, if all had the same outputs. It is 0 if any outputs have differed."""
        if len(self._first) != 1:
            return 0
        return max(map(len, self._repeats.values()), default=1)

    @property
    def stuck(self) -> list[str]:
        """The most samples that share outputs which no working model gives twice."""
        groups = [group for key, group in self._repeats.items() if not self._may_repeat[key]]
        return list(max(groups, key=len).values()) if groups else []


def _are_coarse(outputs: Named, are_decisions: bool) -> bool:
    """Whether they hold so little that a sound model, if quantised or saturated, repeats them."""
    values = np.concatenate([array.ravel() for array in outputs.values()])
    levels = len(np.unique(values))
    is_blank = levels == 1 and values.size >= _MANY_VALUES and not are_decisions
    return levels < _MANY_VALUES and not is_blank


class _SomeRows(Outputs):
    """Outputs that were stored one after another, under the rows that they belong to."""

    def __init__(self, stored: Outputs, rows: Sequence[int]) -> None:
        super().__init__(stored.record)
        self.form = stored.form
        self._stored = stored
        self._places = {row: place for place, row in enumerate(rows)}

    def has(self, row: int) -> bool:
        return row in self._places

    def layout(self, row: int) -> Layout:
        return self._stored.layout(self._places[row])

    def read(self, row: int) -> Named:
        return self._stored.read(self._places[row])


class Run:
    def __init__(
        self,
        name: str,
        score: Score,
        folders: RunFolders,
        max_entries: int,
        reference: "Run | None" = None,
        rows: Sequence[int] | None = None,
    ) -> None:
        """`rows` are those that the stored outputs belong to, if not all of the export's."""
        self.name = name
        self.score = score
        self.reference = reference
        self._folders = folders
        self._max_entries = max_entries
        self._rows = rows
        self.export = Export(folders.export)
        if score.parts.task.scores_windows(self.export):
            self.export = Blocks(self.export)
        self.positions = RealPositions(self.export)
        self.left_out: list[str] = []  # the samples that `partial` let pass
        self.sameness = Sameness()
        self._problems: list[str] = []  # in the order of the samples
        self._gaps = 0  # those of the problems that `partial` would allow
        self._lacks_truth = False

        runner = score.runner
        record = OutputsRecord.read(folders.outputs)
        record, stated = runner.describe(folders.outputs, record, folders.staged)
        self._widened = stated.widened
        task_options = score.options_of(score.parts.task.Options)
        self.files = {
            key: Truth(folders.staged[key], vars(location), max_entries)
            for key, location in task_options.locations()
        }
        inputs = TaskInputs(
            export=self.export,
            files=self.files,
            model=self._model_facts(record),
            allows_partial=score.partial,
            folders=folders,
            user_code=score.user_code,
            decoded=self.decoded,
            reference=reference.task if reference else None,
        )
        self.task: Task = self._task_class()(task_options, inputs)
        head_class = self._head_class(record)
        expected = replace(
            self.task.load_truth(), model=inputs.model, input_names=tuple(self.export.dtypes)
        )
        self.task.head = head_class(score.options_of(head_class.Options), expected)
        self.python_head = self._python_head()
        self.head = self.python_head or self.task.head

        reading = OutputsSource(
            folder=folders.outputs,
            record=record,
            staged=folders.staged,
            frames=self.export.frames,
            head=self.head,
            stated=stated,
        )
        self.outputs: Outputs = runner.open(reading)
        if rows is not None:
            self.outputs = _SomeRows(self.outputs, rows)
        if len(record.names) > 1 and not self.head.takes_several:
            raise several_outputs(record.origin, record.names)
        if self.outputs.form != "final":
            like = self._like_outputs()
            self.outputs = SettledOutputs(
                self.outputs, stated, self.head, self.export.frames, like, self.positions
            )
        # A model may hear something in the silence that pads a clip.
        self._cuts_frames = self.head.has_positions and self.positions.is_audio
        if self._cuts_frames and self.positions.padded_rows:
            self.task.notes.append("the frames of a clip's padding are not decoded")
        surveyed = WithoutPadding(self.outputs) if self._cuts_frames else self.outputs
        self.head.settle(Survey(surveyed, self.export.frames, self.positions))

    def _task_class(self) -> type[Task]:
        task = self.score.parts.task
        lacks_truth = task.lacks_truth(self.score.options_of(task.Options), self.score.kind)
        is_in_export = self.score.kind != "images" and not (lacks_truth or "truth" in self.files)
        if task in WITHOUT_TRUTH and is_in_export:
            lacks_truth = not task.export_has_truth(self.export)
        if not lacks_truth:
            return task
        if task not in WITHOUT_TRUTH:
            raise UserError(f"{task.name} needs `truth`; check `task`.")
        return WITHOUT_TRUTH[task]

    def _python_head(self) -> PythonHead | None:
        code = self.score.user_code.get("head")
        if code is None:
            return None
        if code.env:
            return PythonHead(UserProcess(code, "head", self._folders), self.task.head)
        return PythonHead(UserFunction(code.python, "head"), self.task.head)

    def _like_outputs(self) -> Outputs | None:
        """The reference's, if they are a model's outputs for tensors of the same sizes."""
        reference = self.reference
        if reference and reference.export.frames == self.export.frames:
            return reference.outputs if reference.outputs.signature else None
        return None

    def _model_facts(self, record: OutputsRecord) -> Mapping[str, Any]:
        """A device is taken to run the model that it is set against, or else the recipe's."""
        if record.model:
            return record.model
        of_recipe = self.export.provided.get("model") or {}
        if not self.reference:
            return of_recipe
        # An embedder may be set against another, whose pooling is not its own.
        is_embedder = sentence_models.FACT in of_recipe
        if is_embedder and of_recipe != self.reference.export.provided.get("model"):
            return of_recipe
        return self.reference.outputs.record.model or of_recipe

    def _head_class(self, record: OutputsRecord) -> type[Head]:
        """The user's choice, or else the one that the model's own files call for."""
        parts = self.score.parts
        if self.score.head:
            return parts.head
        name = record.head or (self.reference and self.reference.outputs.record.head)
        name = name or self.task.likely_head()
        for head in parts.task.heads:
            if head.name == name:
                return head
        if parts.task.needs_head:
            raise UserError(
                f"{record.origin} is no model for {parts.task.name} that we know. Give it a `head`."
            )
        return parts.head

    def with_keys(self, changes: Mapping[str, Any]) -> "Run":
        score = self.score.with_keys(changes)
        return Run(self.name, score, self._folders, self._max_entries, self.reference, self._rows)

    def decoded(self, index: int) -> Decoded:
        """Of one of the export's originals."""
        rows = self.export.originals[index].rows
        return [
            (self._decode(row, self.outputs.read(row)), self.export.frames[row]) for row in rows
        ]

    def compared(self, row: int) -> Named:
        """What `add` returns for one tensor."""
        outputs = self.outputs.read(row)
        return self.task.compared(outputs, self._decode(row, outputs))

    def _decode(self, row: int, outputs: Named) -> Any:
        if self._cuts_frames:
            outputs = {name: self.outputs.real_part(row, name, outputs[name]) for name in outputs}
        return self.task.condensed(row, self.head.decode(outputs, self.export.frames[row]))

    def add(self, index: int) -> list[Named]:
        """Score one original. Returns what to compare for each of its tensors, if it was scored."""
        if self._has_gaps(index):
            return []
        source, _, rows = self.export.originals[index]
        outputs = []
        decoded = []
        try:
            for row in rows:
                outputs.append(self.outputs.read(row))
                decoded.append((self._decode(row, outputs[-1]), self.export.frames[row]))
            self.task.add(index, decoded)
        except BadResultError as error:
            self._problems.append(f"{self.outputs.where(row) or source}: {error}")
            return []
        tensor_digest = self.export.digest(self.export.samples[rows[0]])
        self.sameness.add(source, tensor_digest, outputs[0], self.head.may_repeat)
        pairs = zip(outputs, decoded, strict=True)
        return [self.task.compared(named, value) for named, (value, _) in pairs]

    def _has_gaps(self, index: int) -> bool:
        """Whether it lacks a result or its truth."""
        source, _, rows = self.export.originals[index]
        gaps = [
            f"missing: {self.export.samples[row].stem} (sample {row}, {source})"
            for row in rows
            if not self.outputs.has(row)
        ]
        if index not in self.task.with_truth:
            gaps.append(f"no truth: {source}")
            self._lacks_truth = True
        if gaps and self.score.partial:
            self.left_out.append(source)
        else:
            self._problems += gaps
            self._gaps += len(gaps)
        return bool(gaps)

    @property
    def has_problems(self) -> bool:
        """Whether `finish` will refuse some sample's result."""
        return bool(self._problems)

    def finish(self) -> None:
        problems = self._problems + [f"extra: {name}" for name in self.outputs.strays]
        if problems:
            raise UserError(self._refusal(len(problems)), self._listed(problems))
        if len(self.left_out) < len(self.export.originals):
            self.task.finish()
        if not self.task.results:
            raise UserError(
                f"{self.outputs.origin} leaves no {self.task.unit} to score. Check the truth."
            )

    def _listed(self, problems: list[str]) -> list[str]:
        """A fault that every sample has needs no list of them."""
        causes = {problem.partition(": ")[2] for problem in problems}
        if len(causes) > 1 or not _LISTED < len(problems) == len(self.export.originals):
            return problems
        return [problems[0], f"and the same for the other {len(problems) - 1:,}"]

    def _refusal(self, problems: int) -> str:
        trial = ". For a trial run, set `partial: true`" if self._gaps else ""
        if self._gaps == problems and self._lacks_truth:
            return (
                f"some {self.export.noun}s of {self.export.folder} have no truth. "
                f"{self.task.no_truth_remedy}{trial}:"
            )
        all_are_bad = problems == len(self.export.originals) and not self._gaps
        remedy = self.outputs.remedy(all_are_bad)
        if all_are_bad and self.score.function:
            remedy = f"Check what {self.score.function} is given, and what it returns"
        return (
            f"{self.outputs.origin} does not give one good result for each of the "
            f"{len(self.export.samples):,} samples of {self.export.folder}. "
            f"{remedy}{trial}:"
        )

    # Once it has finished.

    @cached_property
    def measures(self) -> Measures:
        return self.task.measures(list(self.task.results))

    @property
    def settings(self) -> dict[str, Any]:
        """The value of each option of its task and its head that took effect."""
        function = self.score.function
        head = {"python": function} if function else self.task.head.name
        files = {key: truth.origin for key, truth in self.files.items()}
        return dict(
            sorted({"head": head, **files, **self.task.head.used, **self.task.used}.items())
        )

    @property
    def assumptions(self) -> list[str]:
        return self.outputs.assumptions + self.task.head.assumptions + self.task.assumptions

    @property
    def signature(self) -> dict[str, Any]:
        """How the outputs were read, in the form of the key `signature`."""
        widened = set(map(plain_name, self._widened))
        outputs = [
            output.changed(dtype=BFLOAT16) if plain_name(output.name) in widened else output
            for output in self.outputs.signature
        ]
        return {output.name: output.typed() for output in outputs}

    def unused_keys(self) -> list[str]:
        """Options that the user gave, and that these outputs and this truth have no use for."""
        parts = self.score.parts
        own = parts.task.Options.model_fields | parts.head.Options.model_fields
        return [key for key in self.score.given() if key in own and key not in self.settings]
