"""The one reader of an export's result, of any kind. It needs only the documented files."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from heapq import nsmallest
from itertools import groupby, zip_longest
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.core import upgrade
from tensormill.core.digests import digest_like, value_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import Manifest
from tensormill.core.tables import path_of_cell, read_table
from tensormill.exports.geometry import Frame, Size
from tensormill.exports.info import Info, frame_of
from tensormill.exports.ledger import tensor_path
from tensormill.exports.lists import (
    BIN,
    CLASSES_TABLE,
    FUNCTION_INFO,
    SAMPLE_FILES,
    SAMPLES_TABLE,
    TEXTS,
    TOKENS,
    sample_noun,
)

Shape = tuple[int, ...]

_CAPTION_LENGTH = 300
_LABEL_KEYS = ("labels", "classes", "first_label")
_geometry_cells = itemgetter(
    "tensor_height",
    "tensor_width",
    "height",
    "width",
    "scale_y",
    "scale_x",
    "pad_top",
    "pad_left",
    "crop_top",
    "crop_left",
)


class Sample(NamedTuple):
    """A row of samples.tsv: what a model takes in one run."""

    stem: str
    source: str
    label: int | None
    source_sha256: str
    notes: str
    shapes: tuple[Shape, ...]  # one for each input
    labels: tuple[int, ...] = ()  # all that are right, of which `label` is the first
    frame: Frame | None = None  # where its image lies in the tensor, if that is known


class Original(NamedTuple):
    """An image, a text or a clip."""

    source: str
    label: int | None
    rows: range  # its indexes in `samples`: one, or one for each window


class Export:
    def __init__(self, folder: Path, manifest: Manifest | None = None) -> None:
        self.folder = folder
        self.manifest = manifest or Manifest.read(folder)
        if SAMPLES_TABLE not in self.manifest.outputs:
            raise UserError(f"{folder} is a result of `{self.manifest.stage}`. Name an export.")

    def __str__(self) -> str:
        """Its tensors, for messages."""
        if self.image_format and len(self.dtypes) == 1:
            return _image_format_in_words(self.image_format)
        shapes = {
            name: {sample.shapes[index] for sample in self.samples}
            for index, name in enumerate(self.dtypes)
        }
        return tensors_in_words(self.dtypes, shapes)

    @property
    def noun(self) -> str:
        """What messages call one of `originals`."""
        return sample_noun(self.manifest)

    @property
    def provided(self) -> dict[str, Any]:
        """The recipe as its provider resolved it. Empty if the recipe is a list of steps."""
        steps = self.manifest.settings["steps"]
        return steps if isinstance(steps, dict) else {}

    @property
    def image_format(self) -> Mapping[str, Any] | None:
        """The manifest's `dtype`, `shape`, `layout` and `color`, if the recipe states them."""
        return self.manifest.summary.get("tensor")

    @cached_property
    def dtypes(self) -> dict[str, str]:
        """By the names of the inputs."""
        summary = self.manifest.summary
        return dict(summary.get("tensors") or {"input": summary["tensor"]["dtype"]})

    @cached_property
    def samples(self) -> list[Sample]:
        samples = [self._sample(row) for row in self.rows()]
        if "picture" in self.manifest.summary:  # a user's function has given the geometry
            for index, info in enumerate(self.infos):
                shapes = dict(zip(self.dtypes, samples[index].shapes, strict=True))
                samples[index] = samples[index]._replace(frame=frame_of(info, shapes))
        return samples

    @cached_property
    def infos(self) -> list[Info]:
        """For each of `samples`, if a user's function returned any. Else empty."""
        return [json.loads(line)["info"] for line in self._lines(FUNCTION_INFO)]

    def info(self, sample: Sample) -> Info:
        return self._infos_by_stem.get(sample.stem, {})

    @cached_property
    def _infos_by_stem(self) -> dict[str, Info]:
        return dict(zip((sample.stem for sample in self.samples), self.infos, strict=False))

    @property
    def has_views(self) -> bool:
        """Whether some sample was made as a list of views or windows, if only of one."""
        return "windows" in self.manifest.summary

    def source_files(self, index: int) -> list[str]:
        """The names, inside the source, of the files that one of `originals` was made from."""
        if self._file_lines:
            return list(json.loads(self._file_lines[index])["files"])
        return [self.originals[index].source]

    def given_label(self, index: int) -> Any:
        """Of one of `originals`: what a `samples` function yielded, or else its class."""
        is_renumbered = any(self.manifest.settings.get(key) is not None for key in _LABEL_KEYS)
        if self._file_lines and not is_renumbered:
            return json.loads(self._file_lines[index])["label"]
        return self.originals[index].label

    @cached_property
    def _file_lines(self) -> list[bytes]:
        return self._lines(SAMPLE_FILES)

    @cached_property
    def originals(self) -> list[Original]:
        originals = []
        start = 0
        for (source, label), windows in groupby(self.samples, lambda s: (s.source, s.label)):
            stop = start + len(list(windows))
            originals.append(Original(source, label, range(start, stop)))
            start = stop
        return originals

    @cached_property
    def has_geometry(self) -> bool:
        """Whether every sample says where its image lies in its tensor."""
        return all(sample.frame for sample in self.samples)

    @property
    def is_mirrored(self) -> bool:
        """Whether each image has a second tensor, with left and right swapped."""
        steps = self.manifest.settings["steps"]
        return isinstance(steps, list) and any("mirror" in step for step in steps)

    @cached_property
    def frames(self) -> list[Frame]:
        """For each of `samples`. A tensor with no geometry counts as rows of its last axis."""
        frames = [sample.frame or _frame_of_rows(sample.shapes[0]) for sample in self.samples]
        for index, info in enumerate(self.infos):
            frames[index] = frames[index]._replace(info=info)
        return frames

    @cached_property
    def classes(self) -> dict[int, str]:
        """The name of each label. It is empty where the dataset gave only a number."""
        if CLASSES_TABLE not in self.manifest.outputs:
            return {}
        return {int(row["label"]): row["name"] for row in self.rows(CLASSES_TABLE)}

    @cached_property
    def texts(self) -> list[dict[str, Any]]:
        """For each of `originals`, if it has words or a transcript. Else empty."""
        return [json.loads(line) for line in self._lines(TEXTS)]

    @cached_property
    def tokens(self) -> list[dict[str, Any]]:
        """For each of `samples`: where its tokens lie in its text, if a task needs that."""
        return [json.loads(line) for line in self._lines(TOKENS)]

    @cached_property
    def identity(self) -> str:
        """A digest of the tensors and their labels, by which a score names what it is about."""
        outputs = self.manifest.outputs
        tables = [
            outputs[name] for name in (SAMPLES_TABLE, TEXTS, FUNCTION_INFO) if name in outputs
        ]
        return value_digest([*tables, *self._digests()])

    @cached_property
    def tensors_digest(self) -> str:
        """Of the tensors alone, in their order."""
        return value_digest(list(self._digests()))

    @cached_property
    def in_version_1(self) -> "Export":
        """As the records of that format version knew it. This reads all its tensors."""
        return Export(self.folder, upgrade.in_version_1(self.folder, self.manifest))

    def rows(self, table: str = SAMPLES_TABLE) -> Iterator[dict[str, str]]:
        """Of samples.tsv, for the columns that a kind of sample adds, or of another table."""
        self._checked(table)
        return read_table(self.folder / table)

    def tensors(self, sample: Sample) -> dict[str, NDArray[Any]]:
        """By the names of the inputs. Each is checked against the manifest."""
        return {
            name: np.frombuffer(self._checked(self.file(sample, name)), dtype).reshape(shape)
            for (name, dtype), shape in zip(self.dtypes.items(), sample.shapes, strict=True)
        }

    def file(self, sample: Sample, name: str = "") -> str:
        """The path, inside the result, of the input `name` or of the only one."""
        return f"{BIN}/{tensor_path(sample.stem, name, len(self.dtypes))}"

    def digest(self, sample: Sample) -> str:
        """Of its first input."""
        first_input = next(iter(self.dtypes))
        return self.manifest.outputs[self.file(sample, first_input)]

    def words(self, index: int) -> str:
        """The start of the text or transcript of one of `originals`."""
        if not self._text_lines:
            return ""
        record = json.loads(self._text_lines[index])
        parts = record.get("parts") or [record.get("truth", "")]
        separator = " / " if len(parts) == 2 else " "
        text = separator.join(parts)
        if len(text) > _CAPTION_LENGTH:
            return text[:_CAPTION_LENGTH] + "..."
        return text

    @cached_property
    def _text_lines(self) -> list[bytes]:
        """Not parsed, since a report shows only a few."""
        return self._lines(TEXTS)

    def _sample(self, row: dict[str, str]) -> Sample:
        frame = _parsed_frame(*_geometry_cells(row)) if row.get("scale_x") else None
        if frame and self.image_format and "shapes" not in row:
            shapes = _image_shapes(
                frame.size, self.image_format["layout"], self.image_format["color"]
            )
        else:
            shapes = _parsed_shapes(row["shapes"])
        labels = row.get("labels") or row["label"]
        return Sample(
            stem=row["bin"].removesuffix(".bin"),
            source=path_of_cell(row["source"]),
            label=int(row["label"]) if row["label"] else None,
            source_sha256=row["source_sha256"],
            notes=row["notes"],
            shapes=shapes,
            labels=tuple(map(int, labels.split())),
            frame=frame,
        )

    def _lines(self, name: str) -> list[bytes]:
        return self._checked(name).splitlines() if name in self.manifest.outputs else []

    def _digests(self) -> Iterator[str]:
        outputs = self.manifest.outputs
        return (outputs[self.file(sample, name)] for sample in self.samples for name in self.dtypes)

    def _checked(self, name: str) -> bytes:
        data = (self.folder / name).read_bytes()
        digest = self.manifest.outputs[name]
        if digest_like(digest, data) != digest:
            raise UserError(
                f"{self.folder / name} has changed since the export. Delete it and export again."
            )
        return data


def tensors_in_words(dtypes: Mapping[str, str], shapes: Mapping[str, set[Shape]]) -> str:
    """Such as "input_ids int64 128, attention_mask int64 128". N is a side that varies."""
    described = []
    for name, dtype in dtypes.items():
        axes = zip_longest(*shapes[name])
        sides = [str(lengths[0]) if len(set(lengths)) == 1 else "N" for lengths in axes]
        described.append(f"{name} {dtype} {'x'.join(sides)}".strip())
    return ", ".join(described)


def seeded(samples: Sequence[Sample], count: int | None, seed: int = 0) -> list[Sample]:
    """The same choice on every machine, in the samples' own order. None takes them all."""
    if count is None:
        return list(samples)

    def rank(index: int) -> str:
        return value_digest([seed, samples[index].source])

    chosen = nsmallest(count, range(len(samples)), key=rank)
    return [samples[index] for index in sorted(chosen)]


# Most samples have the same shapes and frame. The caches let a million of them share one copy.


@lru_cache(1024)
def _parsed_shapes(cell: str) -> tuple[Shape, ...]:
    return tuple(tuple(shape) for shape in json.loads(cell).values())


@lru_cache(1024)
def _image_shapes(size: Size, layout: str, color: str) -> tuple[Shape, ...]:
    """For a table that gives a height and a width in place of `shapes`."""
    height, width = size
    channels = 1 if color == "grey" else 3
    shapes = {
        "chw": (channels, height, width),
        "hwc": (height, width, channels),
        "nv12": (height * 3 // 2, width),
    }
    return (shapes[layout],)


@lru_cache(65536)
def _parsed_frame(*cells: str) -> Frame:
    tensor_height, tensor_width, height, width = map(int, cells[:4])
    scale_y, scale_x, pad_top, pad_left, crop_top, crop_left = map(float, cells[4:])
    return Frame(
        size=(tensor_height, tensor_width),
        source_size=(height, width),
        scale_y=scale_y,
        scale_x=scale_x,
        top=pad_top - crop_top,
        left=pad_left - crop_left,
    )


@lru_cache(1024)
def _frame_of_rows(shape: Shape) -> Frame:
    rows, columns = math.prod(shape[:-1]), math.prod(shape[-1:])
    return Frame.whole((rows, columns))


def _image_format_in_words(image_format: Mapping[str, Any]) -> str:
    """Such as "float32 3x224x224 RGB". H and W are sides that vary."""
    dtype, shape, layout, color = itemgetter("dtype", "shape", "layout", "color")(image_format)
    if layout == "nv12":
        sides = f"{shape[0] * 2 // 3}x{shape[1]}" if shape else "HxW"
        return f"{dtype} {sides} NV12"
    if not shape:
        channels = 1 if color == "grey" else 3
        shape = (channels, "H", "W") if layout == "chw" else ("H", "W", channels)
    color_name = color if color == "grey" else color.upper()
    return f"{dtype} {'x'.join(map(str, shape))} {color_name}"
