"""One score's outputs on their way through its head and task. Every sample is accounted for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.records import read_json
from tensormill.scoring.export import ScoredExport
from tensormill.scoring.heads.base import Settings
from tensormill.scoring.proofs import OUTPUTS_RECORD
from tensormill.scoring.runners.device import DeviceOutputs
from tensormill.scoring.runners.device_files import several_outputs
from tensormill.scoring.runners.outputs import BadResultError, Named, Outputs, StoredOutputs
from tensormill.scoring.tasks import TASKS
from tensormill.scoring.tasks.base import Parts
from tensormill.scoring.truth import Truth
from tensormill.sources.staged import data_root


@dataclass(frozen=True)
class RunInputs:
    name: str
    export: ScoredExport
    outputs: Path  # the folder that its runner wrote
    settings: Mapping[str, Any]  # its entry in the config
    staged: Mapping[str, Path] = field(default_factory=dict)  # its locations, by their keys
    max_entries: int = 10**7


class Run:
    def __init__(self, inputs: RunInputs, reference: "Run | None" = None) -> None:
        self.inputs, self.reference = inputs, reference
        self.name, self.export = inputs.name, inputs.export
        self.settings = settings = Settings(inputs.settings)
        given = {
            key: Truth(inputs.staged[key], settings[key], inputs.max_entries)
            for key in ("truth", "dictionary")
            if settings[key]
        }
        record = read_json(inputs.outputs / OUTPUTS_RECORD)
        settings["head"] = settings["head"] or record.get("head")
        if settings["task"] == "detection" and not settings["head"]:
            raise UserError(f"{record['from']} is no detector that we know. Give it a `head`.")
        # A device is taken to run the model that it is set against, or else the recipe's.
        known = (record, reference.outputs.record if reference else {}, self.export.provided)
        model: Mapping[str, Any] = next((one["model"] for one in known if one.get("model")), {})
        self.task = TASKS[settings["task"]](self.export, settings, given, model)
        self.outputs: Outputs = self._open(record)
        self.left_out: list[str] = []  # by `partial`
        self._problems: list[str] = []
        self._lacks_truth = False

    def _open(self, record: Mapping[str, Any]) -> Outputs:
        if len(record["names"]) > 1 and not self.task.head.takes_several:
            raise several_outputs(record["from"], record.get("endings", record["names"]))
        if not self.settings["outputs"]:
            return StoredOutputs(self.inputs.outputs, record)
        root = data_root(self.inputs.staged["outputs"], self.settings["outputs"]["inside"])
        other = self.reference
        like = other.outputs if other and other.export.frames == self.export.frames else None
        return DeviceOutputs(record, root, self.export.frames, self.task.head, like)

    def with_settings(self, changes: Mapping[str, Any]) -> "Run":
        settings = {**self.inputs.settings, **changes}
        return Run(replace(self.inputs, settings=settings), self.reference)

    def parts(self, place: int) -> Parts:
        rows = self.export.originals[place].rows
        return self._decoded(rows, [self.outputs.read(row) for row in rows])

    def _decoded(self, rows: range, outputs: list[Named]) -> Parts:
        frames = (self.export.frames[row] for row in rows)
        pairs = zip(outputs, frames, strict=True)
        return [(self.task.head.decode(one, frame), frame) for one, frame in pairs]

    def add(self, place: int) -> list[Named]:
        """Score one original. Returns the outputs of its tensors, or none if it was not scored."""
        source, _, rows = self.export.originals[place]
        gaps = [
            f"missing: {self.export.samples[row].stem} (sample {row}, {source})"
            for row in rows
            if not self.outputs.has(row)
        ]
        if place not in self.task.with_truth:
            gaps.append(f"no truth: {source}")
            self._lacks_truth = True
        if gaps:
            if self.settings["partial"]:
                self.left_out.append(source)
            else:
                self._problems += gaps
            return []
        outputs = []
        try:
            for row in rows:
                outputs.append(self.outputs.read(row))
            self.task.add(place, self._decoded(rows, outputs))
        except BadResultError as error:
            self._problems.append(f"{self.outputs.where(row) or source}: {error}")
            return []
        return outputs

    def finish(self) -> None:
        extra = [f"extra: {name}" for name in self.outputs.record.get("extra", ())]
        if problems := self._problems + extra:
            raise UserError(self._refusal(problems), problems)
        if len(self.left_out) < len(self.export.originals):
            self.task.finish()
        if not self.task.results:
            raise UserError(
                f"{self.outputs.origin} leaves no {self.task.unit} to score. Check the truth."
            )

    def _refusal(self, problems: list[str]) -> str:
        gaps = sum(one.startswith(("missing: ", "no truth: ")) for one in problems)
        trial = " For a trial run, set `partial: true`" if gaps else ""
        if gaps == len(problems) and self._lacks_truth:
            empty = ", which for a YOLO image with no object is an empty file" * (
                self.settings["task"] == "detection"
            )
            return (
                f"some {self.export.noun}s of {self.export.folder} have no truth. "
                f"Add it{empty}.{trial}:"
            )
        remedy = "Check the model, `task` and `head`"
        if self.settings["outputs"]:
            remedy = "Run the device again into an empty folder"
            if len(problems) == len(self.export.originals) and not gaps:
                remedy = "Check `task`, `head` and `output`, or run the device again"
        return (
            f"{self.outputs.origin} does not hold one good result for each of the "
            f"{len(self.export.samples):,} samples of {self.export.folder}. "
            f"{remedy}{'.' if trial else ''}{trial}:"
        )
