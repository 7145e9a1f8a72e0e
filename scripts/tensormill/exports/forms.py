"""The lists and other forms in which device runners take a result's tensors."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tensormill.core.atomic import FOLDER_MODE, plain_file_opener
from tensormill.core.console import say
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.progress import Progress
from tensormill.exports.calibration import total_bytes, write_calibration
from tensormill.exports.describe import Describer, Draft, Exported
from tensormill.exports.kind import Target
from tensormill.exports.ledger import tensor_files
from tensormill.exports.lists import (
    BIN,
    INFO,
    NPY,
    NPY_BATCH,
    QNN_LIST,
    VAL_MAP,
    ListPaths,
    write_lines,
)


class RunnerForms(Describer):
    """`settings` are the dataset's."""

    forms: tuple[str, ...] = ("npy", "npy-batch", "qnn", "checksums")

    def __init__(self, target: Target, settings: Mapping[str, Any]) -> None:
        self.target, self.settings = target, settings

    def write_more(self, draft: Draft) -> None:
        outputs = self.settings["outputs"]
        if others := [one for one in outputs if one not in self.forms]:
            raise UserError(
                f"{self.target.name} does not say how an image lies in its tensors. "
                f"Remove {others[0]} from `outputs`, or give that recipe a dataset of its own."
            )
        self.paths = paths = ListPaths(draft.target.result, self.settings["info_prefix"])
        if calibration := self.settings["calibration"]:
            write_calibration(draft, paths, is_one_shape=self.is_one_shape(draft), **calibration)
        if "npy" in outputs:  # as in MLPerf's cache of preprocessed samples
            _write_npy(draft, NPY, (), self.listed_name)
            draft.write_labels(VAL_MAP, self.listed_name)
        if "npy-batch" in outputs:
            _write_npy(draft, NPY_BATCH, (1,), lambda sample: sample.outcome["stem"])
        if "qnn" in outputs:
            lines = (paths.qnn_line(BIN, one.files) for one in draft.samples())
            write_lines(draft.folder / QNN_LIST, lines)
            tensors = next(draft.samples()).outcome["tensors"].values()
            if others := sorted({one["dtype"] for one in tensors} - {"float32"}):
                say(f"{draft.target.result}: QNN needs --use_native_input_files for {others[0]}.")
        write_lines(draft.folder / INFO, self.info_lines(draft))

    def is_one_shape(self, draft: Draft) -> bool:
        return all(len(shapes) == 1 for shapes in draft.gathering.shapes.values())

    def info_lines(self, draft: Draft) -> Iterator[str]:
        """A sample's index is repeated for each of its inputs."""
        for index, sample in enumerate(draft.samples()):
            yield from (f"{index} {self.paths.of(BIN, path)}" for path in sample.files.values())

    def advice(self, draft: Draft) -> list[str]:
        names = list(next(draft.samples()).files)
        is_one_shape = self.is_one_shape(draft)
        if not (is_one_shape or "npy-batch" in self.settings["outputs"]):
            return ["the shapes differ, so for ais_bench add npy-batch to `outputs`"]
        top = BIN if is_one_shape else NPY_BATCH
        folders = [self.paths.of(top, name * (len(names) > 1)).rstrip("/") for name in names]
        flags = f"--input {shlex.quote(','.join(folders))}"
        flags += "" if is_one_shape else " --auto_set_dymshape_mode 1"
        order = ["those folders must be in the order of the model's inputs"] * (len(names) > 1)
        return [f"for ais_bench: {flags}", *order]


def _write_npy(
    draft: Draft, top: str, batch: tuple[int, ...], name_of: Callable[[Exported], str]
) -> None:
    shown = str(draft.target.result / top)
    require_room(draft.folder, total_bytes(draft.samples()), shown)
    (draft.folder / top).mkdir(FOLDER_MODE)
    for sample in Progress(shown, "files", draft.listing.count).counting(draft.samples()):
        for path, tensor in tensor_files(sample.outcome):
            values = np.frombuffer(sample.read(path, tensor), tensor["dtype"])
            out = (draft.folder / top / path).with_name(f"{name_of(sample)}.npy")
            out.parent.mkdir(FOLDER_MODE, exist_ok=True)
            with open(out, "xb", opener=plain_file_opener) as file:
                np.save(file, values.reshape((*batch, *tensor["shape"])))
