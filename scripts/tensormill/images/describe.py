"""What an export of images holds beside its tensors: geometry, runners' lists and other forms."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tensormill.core.atomic import FOLDER_MODE, plain_file_opener
from tensormill.core.console import say
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.progress import Progress
from tensormill.exports import lists
from tensormill.exports.calibration import write_calibration, write_file
from tensormill.exports.describe import Describer, Draft
from tensormill.exports.kind import Target
from tensormill.exports.ledger import Outcome, tensor_files
from tensormill.exports.lists import BIN, INFO, QNN_LIST, ListPaths, write_lines
from tensormill.recipes.check import check
from tensormill.recipes.steps import Aipp, Size, find, from_json

NPY, JPG, JPG_INFO, ORIGINAL_INFO = "npy", "jpg", "jpg.info", "original_size.info"
VAL_MAP, AIPP_CONFIG = "val_map.txt", "aipp.cfg"
# Every name that such a result may have at its top.
NAMES = (
    *(BIN, NPY, JPG, lists.CALIBRATION, INFO, JPG_INFO, ORIGINAL_INFO, QNN_LIST, AIPP_CONFIG),
    *(lists.VAL_LABELS, VAL_MAP, lists.SAMPLES_TABLE, lists.REJECTS_TABLE, lists.IGNORED_TABLE),
    *(lists.CLASSES_TABLE, lists.UNMATCHED_TABLE),
)
_JPEG_FORMATS = ("JPEG", "MPO")


class ImageDescriber(Describer):
    columns = (
        *("width", "height", "tensor_width", "tensor_height", "scale_x", "scale_y"),
        *("pad_left", "pad_top", "pad_right", "pad_bottom", "crop_left", "crop_top"),
    )
    notes: ClassVar[Mapping[str, str]] = {
        "exif": "with an EXIF rotation that was not applied",
        "rotated": "rotated as their EXIF data says",
        "16-bit": "in 16-bit grey, scaled to 8 bits",
        "alpha": "with transparency, which was dropped",
        "frames": "with several frames, of which the first was taken",
    }

    def __init__(self, target: Target, settings: Mapping[str, Any]) -> None:
        """`settings` are the dataset's."""
        self._recipe, self._settings = from_json(target.steps), settings
        self._kind = check(self._recipe)

    def cells(self, outcome: Outcome) -> Sequence[object]:
        details = outcome["details"]
        return _geometry(*details["source_size"], *details["size"], tuple(details["placement"]))

    def summary(self, first: Outcome) -> dict[str, Any]:
        kind = self._kind
        shape = kind.shape(kind.size) if kind.size else None
        return {
            "tensor": {
                "dtype": kind.dtype,
                "shape": shape,
                "layout": kind.order,
                "color": kind.color,
            }
        }

    def write_more(self, draft: Draft) -> None:
        result, outputs = draft.target.result, self._settings["outputs"]
        paths = ListPaths(result, self._settings["info_prefix"])

        def write_info(name: str, folder: str, suffix: str, size: str) -> None:
            outcomes = (sample.outcome for sample in draft.samples())
            entries = (
                (paths.of(folder, one["stem"] + suffix), one["details"][size]) for one in outcomes
            )
            _write_info(draft.folder / name, entries)

        if calibration := self._settings["calibration"]:
            write_calibration(draft, paths, is_one_shape=bool(self._kind.size), **calibration)
        if "jpg" in outputs:
            _write_jpgs(draft)
            write_info(JPG_INFO, JPG, ".jpg", "upright_size")
        if "npy" in outputs:
            self._write_npy(draft)
            draft.write_labels(VAL_MAP)
        if "original-size" in outputs:
            write_info(ORIGINAL_INFO, BIN, ".bin", "source_size")
        if "qnn" in outputs:
            write_lines(
                draft.folder / QNN_LIST, (paths.of(BIN, one.bin) for one in draft.samples())
            )
            if self._kind.order != "hwc":
                say(f"{result}: the tensors are CHW, and SNPE wants `layout: hwc`.")
            if self._kind.dtype != "float32":
                say(f"{result}: QNN needs --use_native_input_files for {self._kind.dtype}.")
        write_info(INFO, BIN, ".bin", "size")
        for aipp in find(self._recipe, Aipp):
            size = next(draft.samples()).outcome["details"]["size"]
            write_lines(draft.folder / AIPP_CONFIG, _aipp_config(aipp, self._kind.channels, size))

    def _write_npy(self, draft: Draft) -> None:
        """Named as in MLPerf's cache of preprocessed images, with no batch axis."""
        folder, shown = draft.folder / NPY, str(draft.target.result / NPY)
        size = sum(self._kind.bytes(one.outcome["details"]["size"]) for one in draft.samples())
        require_room(draft.folder, size, shown)
        folder.mkdir(FOLDER_MODE)
        for sample in Progress(shown, "files", draft.listing.count).counting(draft.samples()):
            [(path, tensor)] = tensor_files(sample.outcome)
            values = np.frombuffer(sample.read(path, tensor), tensor["dtype"])
            with open(folder / f"{sample.listed_name}.npy", "xb", opener=plain_file_opener) as file:
                np.save(file, values.reshape(tensor["shape"]))


def _write_jpgs(draft: Draft) -> None:
    """Copies under plain names, since a list cannot name most files where they lie."""
    if "window" in next(draft.samples()).outcome:
        raise UserError(f"{draft.target.result}: a JPEG has no windows. Remove jpg from `outputs`.")
    others, size = [], 0
    for outcome, _, _ in draft.samples():
        others += [outcome["source"]] * (outcome["details"]["source_format"] not in _JPEG_FORMATS)
        with draft.tree.open(outcome["source"]) as file:
            size += file.seek(0, 2)
    if others:
        raise UserError(
            f"{draft.listing.origin}: the jpg output is for runners that decode JPEG, and these "
            "are in other formats. Convert them, or remove jpg from `outputs`:",
            others,
        )
    require_room(draft.folder, size, str(draft.target.result / JPG))
    for outcome, _, _ in draft.samples():
        data = draft.tree.read(outcome["source"])
        if hashlib.sha256(data).hexdigest() != outcome["source_sha256"]:
            raise UserError(
                f"{draft.listing.origin}: {outcome['source']} has just changed. Run again."
            )
        write_file(draft.folder / JPG / f"{outcome['stem']}.jpg", [data])


def _write_info(path: Path, entries: Iterable[tuple[str, Size]]) -> None:
    numbered = enumerate(entries)
    write_lines(path, (f"{i} {name} {width} {height}" for i, (name, (height, width)) in numbered))


def _aipp_config(aipp: Aipp, channels: int, size: Size) -> list[str]:
    """The chip crops, then computes (pixel - min_chn) * var_reci_chn."""
    (height, width), (crop_height, crop_width) = size, aipp.crop
    keys: dict[str, object] = {
        "aipp_mode": "static",
        "input_format": "RGB888_U8",  # three interleaved bytes, passed on in the order they come
        "src_image_size_w": width,
        "src_image_size_h": height,
        "crop": "true",
        "load_start_pos_w": (width - crop_width) // 2,
        "load_start_pos_h": (height - crop_height) // 2,
        "crop_size_w": crop_width,
        "crop_size_h": crop_height,
    }
    mean, std = (values * (channels // len(values)) for values in (aipp.mean, aipp.std))
    keys |= {f"min_chn_{i}": f"{255 * value:.10g}" for i, value in enumerate(mean)}
    keys |= {f"var_reci_chn_{i}": f"{1 / (255 * value):.10f}" for i, value in enumerate(std)}
    return ["aipp_op {", *(f"    {key} : {value}" for key, value in keys.items()), "}"]


@lru_cache(1024)
def _geometry(
    height: int, width: int, tensor_height: int, tensor_width: int, placement: tuple[float, ...]
) -> tuple[str, ...]:
    """A point of the image lies in the tensor at x * scale_x + pad_left - crop_left."""
    top, left, placed_height, placed_width = placement
    right, bottom = tensor_width - left - placed_width, tensor_height - top - placed_height
    margins = (round(max(value, 0), 6) for value in (left, top, right, bottom, -left, -top))
    cells = (
        *(width, height, tensor_width, tensor_height, placed_width / width, placed_height / height),
        *(int(value) if value == int(value) else value for value in margins),
    )
    return tuple(map(str, cells))
