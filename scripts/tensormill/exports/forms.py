"""The lists and other forms in which device runners and quantisers take a result's tensors."""

import math
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from tensormill.core.atomic import FOLDER_MODE, plain_file_opener
from tensormill.core.console import say
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.progress import Progress
from tensormill.core.tables import path_cell, write_table
from tensormill.exports.describe import Describer, Draft, Exported
from tensormill.exports.kind import Target
from tensormill.exports.ledger import tensor_files, tensor_path
from tensormill.exports.lists import (
    BIN,
    CALIBRATION,
    INFO,
    NPY,
    NPY_BATCH,
    QNN_LIST,
    SAMPLES_TABLE,
    VAL_MAP,
    write_lines,
)
from tensormill.exports.requests import CalibrationSubset
from tensormill.exports.selection import balanced


class RunnerForms(Describer):
    known_outputs: tuple[str, ...] = ("npy", "npy-batch", "qnn", "checksums")

    def __init__(self, target: Target) -> None:
        self.target = target

    def write_more(self, draft: Draft) -> None:
        outputs = draft.forms.outputs
        for output in outputs:
            if output not in self.known_outputs:
                raise UserError(
                    f"{self.target.name} does not say how an image lies in its tensors. "
                    f"Remove {output} from `outputs`, or give that recipe a dataset of its own."
                )
        if draft.forms.calibration:
            write_calibration(draft, draft.forms.calibration, is_one_shape=self.is_one_shape(draft))
        if "npy" in outputs:  # as in MLPerf's cache of preprocessed samples
            _write_npy(draft, NPY, self.listed_name, batch_axis=())
            draft.write_labels(VAL_MAP, self.listed_name)
        if "npy-batch" in outputs:
            _write_npy(draft, NPY_BATCH, lambda sample: sample.outcome["stem"], batch_axis=(1,))
        if "qnn" in outputs:
            _write_qnn_list(draft)
        write_lines(draft.folder / INFO, self.info_lines(draft))

    def is_one_shape(self, draft: Draft) -> bool:
        return all(len(shapes) == 1 for shapes in draft.gathering.shapes.values())

    def info_lines(self, draft: Draft) -> Iterator[str]:
        """A sample's index is repeated for each of its inputs."""
        for index, sample in enumerate(draft.samples()):
            for path in sample.files.values():
                yield f"{index} {draft.paths.of(BIN, path)}"

    def advice(self, draft: Draft) -> list[str]:
        is_one_shape = self.is_one_shape(draft)
        if not is_one_shape and "npy-batch" not in draft.forms.outputs:
            return ["the shapes differ, so for ais_bench add npy-batch to `outputs`"]
        inputs = list(draft.first.files)
        subfolders = inputs if len(inputs) > 1 else [""]
        top = BIN if is_one_shape else NPY_BATCH
        folders = [draft.paths.of(top, name).rstrip("/") for name in subfolders]
        flags = f"--input {shlex.quote(','.join(folders))}"
        if not is_one_shape:
            flags += " --auto_set_dymshape_mode 1"
        lines = [f"for ais_bench: {flags}"]
        if len(inputs) > 1:
            lines.append("those folders must be in the order of the model's inputs")
        return lines


def _write_qnn_list(draft: Draft) -> None:
    lines = (draft.paths.qnn_line(BIN, sample.files) for sample in draft.samples())
    write_lines(draft.folder / QNN_LIST, lines)
    dtypes = {tensor["dtype"] for tensor in draft.first.outcome["tensors"].values()}
    native = sorted(dtypes - {"float32"})
    if native:
        say(f"{draft.target.result}: QNN needs --use_native_input_files for {native[0]}.")


def _write_npy(
    draft: Draft, top: str, name_of: Callable[[Exported], str], batch_axis: tuple[int, ...]
) -> None:
    shown = str(draft.target.result / top)
    require_room(draft.folder, _total_bytes(draft.samples()), shown)
    (draft.folder / top).mkdir(FOLDER_MODE)
    for sample in Progress(shown, "files", draft.listing.count).counting(draft.samples()):
        for path, tensor in tensor_files(sample.outcome):
            values = np.frombuffer(sample.read(path, tensor), tensor["dtype"])
            out = (draft.folder / top / path).with_name(f"{name_of(sample)}.npy")
            out.parent.mkdir(FOLDER_MODE, exist_ok=True)
            with open(out, "xb", opener=plain_file_opener) as file:
                np.save(file, values.reshape(batch_axis + tuple(tensor["shape"])))


def write_calibration(draft: Draft, subset: CalibrationSubset, is_one_shape: bool) -> None:
    """A seeded, class-balanced subset. Tensors of several shapes make no batch."""
    result = draft.target.result
    labelled = ((sample.key, sample.label) for sample in draft.samples())
    keys = balanced(labelled, subset.count, subset.seed)
    if len(keys) < subset.count:
        raise UserError(
            f"{result} has {len(keys):,} samples, too few for a calibration subset of "
            f"{subset.count:,}. Lower calibration.count."
        )
    order = {key: index for index, key in enumerate(keys)}
    chosen = [sample for sample in draft.samples() if sample.key in order]
    chosen.sort(key=lambda sample: order[sample.key])
    require_room(draft.folder, 2 * _total_bytes(chosen), str(result / CALIBRATION))

    folder = draft.folder / CALIBRATION
    for sample in chosen:
        for path, tensor in tensor_files(sample.outcome):
            write_file(folder / BIN / path, [sample.read(path, tensor)])
    if is_one_shape:
        _write_batches(folder / "batches", chosen, subset.batch or subset.count)
    lines = (draft.paths.qnn_line(f"{CALIBRATION}/{BIN}", sample.files) for sample in chosen)
    write_lines(folder / QNN_LIST, lines)
    rows = ((sample.bin, path_cell(sample.outcome["source"]), sample.label) for sample in chosen)
    write_table(folder / SAMPLES_TABLE, ("bin", "source", "label"), rows)


def _write_batches(folder: Path, samples: list[Exported], size: int) -> None:
    inputs = list(samples[0].outcome["tensors"])
    for number, start in enumerate(range(0, len(samples), size)):
        for name in inputs:
            parts = (
                sample.read(sample.files[name], sample.outcome["tensors"][name])
                for sample in samples[start : start + size]
            )
            write_file(folder / tensor_path(f"batch_{number:04}", name, len(inputs)), parts)


def _total_bytes(samples: Iterable[Exported]) -> int:
    return sum(
        math.prod(tensor["shape"]) * np.dtype(tensor["dtype"]).itemsize
        for sample in samples
        for tensor in sample.outcome["tensors"].values()
    )


def write_file(path: Path, parts: Iterable[bytes]) -> None:
    _make_folder(path.parent)
    with open(path, "xb", opener=plain_file_opener) as file:
        file.writelines(parts)


def _make_folder(folder: Path) -> None:
    """`mkdir(parents=True)` would leave the mode of the parents to the umask."""
    if not folder.exists():
        _make_folder(folder.parent)
        folder.mkdir(FOLDER_MODE)
