"""What every runner gives: each sample's named outputs, read one sample at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

from tensormill.core.atomic import link_or_copy
from tensormill.core.disk import require_room
from tensormill.core.records import Record, write_json
from tensormill.scoring.lazy import Array, np
from tensormill.scoring.signature import OutputSignature

Named = dict[str, Array]
# What `Outputs.read` gives: a raw file's bytes, a text's numbers in a row, arrays with their shapes
# and types, or what needs no more settling.
Form = Literal["bytes", "text", "arrays", "final"]
_STORED = "outputs.bin"


class BadResultError(Exception):
    """What is wrong with one sample's outputs. All such are listed before the run fails."""


class Spec(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def __str__(self) -> str:
        sides = f"{self.shape[0]:,}" if len(self.shape) == 1 else "x".join(map(str, self.shape))
        return f"{sides or 1} {self.dtype}"


Layout = tuple[Spec, ...]  # of one sample's outputs


def layout_of(arrays: Iterable[Array]) -> Layout:
    return tuple(Spec(array.dtype.name, array.shape) for array in arrays)


def in_words(layout: Layout) -> str:
    return " + ".join(map(str, layout))


@dataclass(frozen=True, kw_only=True)
class OutputsRecord(Record):
    """What every runner leaves in its folder, beside its own files."""

    file_name = "outputs.json"

    origin: str  # the model or the folder of results, for messages
    sha256: str
    names: list[str]  # of the outputs
    versions: dict[str, str] = field(default_factory=dict)
    head: str | None = None  # if the model's own files say which it needs
    model: dict[str, Any] = field(default_factory=dict)  # what else they say: see `hub.model_facts`
    # What a model's file, or a vendor's description of it, says of the outputs that `names` lists.
    signature: list[OutputSignature] = field(default_factory=list)
    # Of the file that was run, if that is known. For a device, `sha256` is of its results.
    model_sha256: str | None = None
    model_bytes: int | None = None
    device: str | None = None  # cpu or cuda, for a model that we ran
    # The names of what is stored in place of the outputs, if a runner has condensed them.
    condensed: list[str] = field(default_factory=list)
    # As the device's own tool reports them.
    latency_ms: float | None = None  # the mean time of one inference
    throughput: float | None = None  # samples in a second

    def write(self, folder: Path) -> None:
        signature = [output.model_dump(mode="json") for output in self.signature]
        write_json(folder / self.file_name, vars(self) | {"signature": signature})

    @classmethod
    def read(cls, folder: Path) -> Self:
        record = super().read(folder)
        return replace(
            record, signature=list(map(OutputSignature.model_validate, record.signature))
        )


class Outputs(ABC):
    """A row is an index into the export's samples."""

    form: Form = "final"
    is_checked: ClassVar[bool] = False  # whether each result may be damaged, and must be checked

    def __init__(self, record: OutputsRecord) -> None:
        self.record = record
        self.origin = record.origin
        self.names = record.names
        self.strays: Sequence[str] = ()  # results that belong to no sample
        self.signature: Sequence[OutputSignature] = ()  # of the usual sample, once it is settled
        self.assumptions: list[str] = []

    def has(self, row: int) -> bool:
        return True

    def where(self, row: int) -> str | None:
        """The file to blame, if there is one."""
        return None

    def remedy(self, all_are_bad: bool) -> str:
        """For samples that have no good result."""
        return "Check the model, `task` and `head`"

    def is_native(self, index: int) -> bool:
        """Whether that output's files are QNN's, in the model's own type."""
        return False

    def announce(self, layout: Layout, noun: str) -> None:  # noqa: B027
        """Tell the user what has been found."""

    def real_part(self, row: int, name: str, values: Array) -> Array:
        """Without a text's or a clip's padding. `values` have the shape of that output."""
        return values

    def reading(self, row: int) -> Sequence[OutputSignature]:
        """How that sample's outputs are stored."""
        specs = zip(self.names, self.layout(row), strict=True)
        return [OutputSignature(name=name, **spec._asdict()) for name, spec in specs]

    @abstractmethod
    def layout(self, row: int) -> Layout: ...

    @abstractmethod
    def read(self, row: int) -> Named:
        """Raises a BadResultError. Once they are settled, the values are finite."""


@dataclass(frozen=True)
class _StoredLayouts(Record):
    file_name = "layouts.json"

    layouts: list[Layout]  # each different one
    of_rows: list[int]  # an index into those, for each sample


class StoredOutputs(Outputs):
    """A model's, as `store_outputs` left them. Each keeps a batch axis of 1 if it has one."""

    form: Form = "arrays"

    def __init__(self, folder: Path, record: OutputsRecord) -> None:
        super().__init__(record)
        if record.condensed:
            self.names = record.condensed
            self.form = "final"
        self._path = folder / _STORED
        stored = _StoredLayouts.read(folder)
        layouts = [
            tuple(Spec(dtype, tuple(shape)) for dtype, shape in layout) for layout in stored.layouts
        ]
        sizes = [sum(spec.nbytes for spec in layout) for layout in layouts]
        self._layouts = [layouts[index] for index in stored.of_rows]
        self._starts = [0, *accumulate(sizes[index] for index in stored.of_rows)]

    def layout(self, row: int) -> Layout:
        return self._layouts[row]

    def read(self, row: int) -> Named:
        with self._path.open("rb") as file:
            file.seek(self._starts[row])
            return {
                name: np.fromfile(file, spec.dtype, math.prod(spec.shape)).reshape(spec.shape)
                for name, spec in zip(self.names, self.layout(row), strict=True)
            }


def store_outputs(out: Path, count: int, samples: Iterable[Sequence[Array]]) -> None:
    layouts: dict[Layout, int] = {}
    of_rows = []
    with (out / _STORED).open("wb") as file:
        for arrays in samples:
            if not layouts:
                sample_bytes = sum(array.nbytes for array in arrays)
                require_room(out, count * sample_bytes, "Keeping the outputs")
            of_rows.append(layouts.setdefault(layout_of(arrays), len(layouts)))
            file.writelines(array.tobytes() for array in arrays)
    _StoredLayouts(list(layouts), of_rows).write(out)


def adopt_outputs(out: Path, file: Path, of_samples: Iterable[Layout]) -> None:
    """As `store_outputs`, for arrays that are in `file` already."""
    layouts: dict[Layout, int] = {}
    of_rows = [layouts.setdefault(layout, len(layouts)) for layout in of_samples]
    link_or_copy(file, out / _STORED)
    _StoredLayouts(list(layouts), of_rows).write(out)
