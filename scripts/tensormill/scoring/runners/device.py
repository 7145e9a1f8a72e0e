"""What the runners of a device's files share, and the runner `outputs`, which only reads them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import TypeAdapter

from tensormill.core.errors import UserError
from tensormill.fields import AnyLocation, LongLocation
from tensormill.scoring.options import one_of, validated_by
from tensormill.scoring.outputs import Outputs, OutputsRecord
from tensormill.scoring.runners.base import (
    ChosenOutputs,
    ModelNeeds,
    OutputsSource,
    Runner,
    RunnerInputs,
    signature_for,
)
from tensormill.scoring.runners.device_files import (
    ResultFiles,
    chosen_outputs,
    find_results,
    only_file,
    result_digests,
)
from tensormill.scoring.runners.device_outputs import DeviceOutputs
from tensormill.scoring.runners.device_signature import (
    matched_outputs,
    with_shapes,
    with_signature_file,
)
from tensormill.scoring.runners.device_speed import with_reported_speed, without_summaries
from tensormill.scoring.runners.history import require_same_tensors
from tensormill.scoring.runners.listed_texts import ListedOutputs, ListedTexts, read_listed
from tensormill.scoring.runners.predict import HEADS_IN_METADATA
from tensormill.scoring.runners.results_file import (
    RESULTS_HEAD,
    ResultsFile,
    is_results_file,
    seen_together,
    store_results,
)
from tensormill.scoring.signature import TYPES, OutputSignature, Stated, typed_signature
from tensormill.sources.staged import Staged, data_root
from tensormill.tables.dialects import TextFile

_SHAPE = re.compile(rf"(?:(?:{'|'.join(TYPES)}) )?(?:-1|[1-9]\d*)(?:x(?:-1|[1-9]\d*))*")


def _dtype(value: Any) -> str | None:
    return None if value is None else one_of(value, TYPES, "type")


def _shape(value: Any) -> str:
    text = "x".join(map(str, value)) if isinstance(value, list) else " ".join(str(value).split())
    if not _SHAPE.fullmatch(text) or text.count("-1") > 1:
        raise ValueError(f"'{text}' is no shape; write 100x92, 'int64 100', or -1x6")
    return text


def _shapes(value: Any) -> list[str] | dict[str, str]:
    if isinstance(value, dict):
        return {str(name): _shape(shape) for name, shape in value.items()}
    if isinstance(value, list) and not all(type(side) is int for side in value):
        return [_shape(shape) for shape in value]
    return [_shape(value)]


def _signature(value: Any) -> LongLocation | tuple[OutputSignature, ...]:
    is_long_form = isinstance(value, dict) and isinstance(value.get("url"), str)
    if is_long_form or isinstance(value, str | LongLocation):
        location: LongLocation = TypeAdapter(AnyLocation).validate_python(value)
        return location
    return typed_signature(value)


class DeviceRunner(Runner):
    """Its outputs are the files that a device's own tool wrote."""

    env = "scores"  # which can read a model as the `signature`
    runs_model = False
    known_heads = HEADS_IN_METADATA

    class Options(Runner.Options):
        output: ChosenOutputs = ()
        signature: Annotated[
            Any, validated_by(_signature, str | LongLocation | dict[str, OutputSignature])
        ] = ()
        """What the outputs are: an .onnx or .tflite file, a vendor's JSON, or {NAME: {...}}."""
        dtype: Annotated[Any, validated_by(_dtype, Literal[*TYPES])] = None
        """Short for a `signature` that gives each output this type."""
        shapes: Annotated[Any, validated_by(_shapes, str | list[Any] | dict[str, Any])] = None
        """Short for a `signature` of raw or text results' shapes: [100x92, float16 100x4]."""

    options: Options

    def relevant_needs(self, needs: ModelNeeds) -> ModelNeeds:
        return ModelNeeds(generators=needs.generators)

    def listed_texts(
        self, root: Path, origin: str, inputs: RunnerInputs, encoding: str | None = None
    ) -> ListedTexts | None:
        """If the task is one of generated texts, and they are all in one file."""
        stems = [sample.stem for sample in inputs.export.samples]
        path = only_file(root, stems) if inputs.needs.generators else None
        if path is None:
            return None
        origin = origin if origin.endswith(path.name) else f"{origin}/{path.name}"
        for key in ("output", "signature", "dtype", "shapes"):
            if getattr(self.options, key):
                raise UserError(f"{origin} is one file of texts, so remove `{key}`.")
        remedy = "save it as UTF-8, or set its `encoding` in a config"
        return read_listed(TextFile.open(path, origin, encoding, remedy), inputs.export)

    def result_files(self, folder: Path, origin: str, staged: Mapping[str, Path]) -> ResultFiles:
        """Those of the outputs that are scored. `folder` is the one that `write_outputs` filled."""
        return self._chosen(origin, ResultFiles.read(folder), staged)

    def _chosen(self, origin: str, found: ResultFiles, staged: Mapping[str, Path]) -> ResultFiles:
        return chosen_outputs(origin, found, self._wanted(origin, found.all_outputs, staged))

    def _wanted(self, origin: str, found: list[str], staged: Mapping[str, Path]) -> Sequence[str]:
        """`output`, with the files' numbers in place of the names that `signature` gives them."""
        wanted, outputs = self.options.output, self.options.signature
        if all(map(str.isdecimal, wanted)) or not all(map(str.isdecimal, found)):
            return wanted
        record = OutputsRecord(origin=origin, sha256="", names=found)
        is_file = isinstance(outputs, LongLocation)
        if is_file:
            outputs = with_signature_file(record, staged["signature"], outputs).signature
        if not {output.name for output in outputs} & set(wanted):
            return wanted
        matched = matched_outputs(record, found, outputs, is_file)
        numbers = {output.name: number for number, output in matched.items()}
        return [numbers.get(name, name) for name in wanted]

    def describe(
        self, folder: Path, record: OutputsRecord, staged: Mapping[str, Path]
    ) -> tuple[OutputsRecord, Stated]:
        if ListedTexts.is_in(folder):
            return super().describe(folder, record, staged)
        files = self.result_files(folder, record.origin, staged)
        record = replace(record, names=files.names)
        given = self.options.signature
        is_file = isinstance(given, LongLocation)
        if is_file:
            record = with_signature_file(record, staged["signature"], given)
        outputs = record.signature if is_file else given
        matched = matched_outputs(record, files.all_outputs, outputs, is_file)
        names = [matched[name].name if name in matched else name for name in record.names]
        by_name = {output.name: output for output in matched.values()}
        order = names
        if len(matched) == len(names) and not self.options.output:
            order = [output.name for output in outputs if output.name in by_name]
        stated = signature_for(names, {} if is_file else by_name)
        if self.options.shapes and not files.endings[0].endswith(".npy"):
            stated = with_shapes(record, stated, self.options.shapes)
        described = Stated(
            outputs=stated,
            declared=signature_for(names, by_name if is_file else {}),
            order=order,
            dtype=self.options.dtype,
            key="shapes" if self.options.shapes else "signature",
        )
        return replace(record, names=names), described.without_bfloat16()


class DeviceResults(DeviceRunner):
    name = "outputs"

    class Options(DeviceRunner.Options):
        outputs: AnyLocation
        """What a device runner wrote, one file of generated texts, or COCO's results as .json."""
        accept: str | None = None
        """Allows results that have not changed although the tensors have. The refusal gives it."""

    options: Options

    @classmethod
    def own_head(cls, keys: Mapping[str, Any]) -> str | None:
        if not is_results_file(keys[cls.name]):
            return None
        for key in sorted(keys.keys() & cls.Options.model_fields.keys() - {cls.name, "accept"}):
            if keys[key] not in ([], (), {}):
                raise ValueError(f"{key} is for raw outputs, not for finished results; remove it")
        return RESULTS_HEAD

    def write_outputs(self, inputs: RunnerInputs, out: Path) -> OutputsRecord:
        """Record which files are whose. They are read where they lie, when they are scored."""
        staged = inputs.staged[self.name]
        if is_results_file(self.options.outputs):
            return store_results(self.options.outputs, staged, self.options.accept, inputs, out)
        origin = Staged.read(staged).origin
        root = data_root(staged, self.options.outputs.inside)
        listed = self.listed_texts(root, origin, inputs, self.options.outputs.encoding)
        if listed:
            record = listed.record(origin)
            # Other tensors may well give one sample the same text, so each is tied to all of them.
            seen = seen_together(inputs.export, record)
            require_same_tensors(inputs.export, record, seen, inputs.result, self.options.accept)
            listed.write(out)
            return record
        stems = [sample.stem for sample in inputs.export.samples]
        found = find_results(origin, root, stems, inputs.max_entries)
        files = self._chosen(origin, found, inputs.staged)
        digest, seen = result_digests(origin, root, files)
        record = OutputsRecord(origin=origin, sha256=digest, names=files.names)
        require_same_tensors(inputs.export, record, seen, inputs.result, self.options.accept)
        record = with_reported_speed(record, root, files)
        without_summaries(found, record).write(out)
        return record

    def describe(
        self, folder: Path, record: OutputsRecord, staged: Mapping[str, Path]
    ) -> tuple[OutputsRecord, Stated]:
        if is_results_file(self.options.outputs):
            return Runner.describe(self, folder, record, staged)
        return super().describe(folder, record, staged)

    def open(self, reading: OutputsSource) -> Outputs:
        if is_results_file(self.options.outputs):
            return ResultsFile(reading)
        if ListedTexts.is_in(reading.folder):
            return ListedOutputs(reading.folder, reading.record)
        root = data_root(reading.staged[self.name], self.options.outputs.inside)
        files = self.result_files(reading.folder, reading.record.origin, reading.staged)
        return DeviceOutputs(reading, root, files, self.options.outputs.encoding)
