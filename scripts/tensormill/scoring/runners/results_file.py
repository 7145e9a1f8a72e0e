"""A device's results as one JSON file in COCO's form, in place of each sample's raw outputs."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.core.records import Record
from tensormill.core.text import read_text
from tensormill.fields import LongLocation
from tensormill.scoring.lazy import Array, Export, np
from tensormill.scoring.outputs import Layout, Named, Outputs, OutputsRecord, layout_of
from tensormill.scoring.runners.base import OutputsSource, RunnerInputs
from tensormill.scoring.runners.history import SeenFile, require_same_tensors
from tensormill.sources.staged import Staged, data_root

RESULTS_HEAD = "coco_results"  # by name, so that a change to a head runs no model again
_MAX_BYTES = 1500 * 10**6
_COLUMNS = "columns.npz"
_MASKS = "masks.jsonl"
_FORM = '[{"image_id": 42, "category_id": 1, "bbox": [x, y, width, height], "score": 0.9}, ...]'


@dataclass(slots=True)
class _Result:
    image_id: int | str
    category_id: Annotated[int, Field(ge=-(2**31), lt=2**31)]
    score: FiniteFloat
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | tuple[()] | None = None
    segmentation: dict[str, Any] | list[Any] | None = None
    file_name: str | None = None  # Ultralytics adds it


@dataclass(frozen=True, kw_only=True)
class _Images(Record):
    """The images of the results, in the order of the stored columns, and those of the export."""

    file_name = "images.json"

    ids: list[int | str]
    file_names: list[str | None]
    starts: list[int]  # of each one's rows in the columns, and then their end
    mask_starts: list[int]  # of each one's line of masks
    sources: list[str]
    first_rows: list[int]  # among the export's samples, for each of `sources`


def is_results_file(location: LongLocation | Mapping[str, Any] | str) -> bool:
    """By its name, so that a config can be checked before the file exists."""
    keys = {"url": location} if isinstance(location, str | Path) else location
    fields = dict(keys) if isinstance(keys, LongLocation | Mapping) else {}
    return str(fields.get("inside") or fields.get("url")).lower().endswith(".json")


def store_results(
    location: LongLocation, staged: Path, accept: str | None, inputs: RunnerInputs, out: Path
) -> OutputsRecord:
    """Check the file, and keep its results image by image."""
    origin = Staged.read(staged).origin
    path = data_root(staged, location.inside)
    files = [path] if path.is_file() else [file for file in path.iterdir() if file.is_file()]
    if len(files) != 1:
        raise UserError(f"{origin} is a folder. Name the file of results in it.")
    text = read_text(files[0], _MAX_BYTES, origin, location.encoding, "set its `encoding`")
    by_image: dict[tuple[int | str, str | None], list[_Result]] = defaultdict(list)
    for result in _parsed(origin, text):
        by_image[result.image_id, result.file_name].append(result)
    images = sorted(by_image, key=str)
    results = [result for image in images for result in by_image[image]]

    columns = _columns(origin, results)
    np.savez(out / _COLUMNS, allow_pickle=False, **columns)
    digest = hashlib.sha256(json.dumps(images).encode())
    for column in columns.values():
        digest.update(column.tobytes())
    mask_starts = []
    if _all_have(origin, results, "segmentation"):
        with (out / _MASKS).open("wb") as file:
            for image in images:
                line = json.dumps([result.segmentation for result in by_image[image]]).encode()
                mask_starts.append(file.tell())
                file.write(line + b"\n")
                digest.update(line)
    export = inputs.export
    _Images(
        ids=[image_id for image_id, _ in images],
        file_names=[file_name for _, file_name in images],
        starts=np.cumsum([0] + [len(by_image[image]) for image in images]).tolist(),
        mask_starts=mask_starts,
        sources=[original.source for original in export.originals],
        first_rows=[original.rows[0] for original in export.originals],
    ).write(out)

    names = [*columns, "segmentation"] if mask_starts else list(columns)
    record = OutputsRecord(origin=origin, sha256=digest.hexdigest(), names=names)
    # Only the truth says which results are whose, so each sample is tied to all of them.
    require_same_tensors(export, record, seen_together(export, record), inputs.result, accept)
    return record


def seen_together(export: Export, record: OutputsRecord) -> list[SeenFile]:
    """For the history of results that are one file."""
    return [
        SeenFile(f"the results for {sample.stem}", record.sha256[:16], row)
        for row, sample in enumerate(export.samples)
    ]


def _parsed(origin: str, text: str) -> list[_Result]:
    try:
        results = TypeAdapter(list[_Result]).validate_json(text)
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        if first["type"] == "json_invalid":
            raise UserError(
                f"{origin} is not valid JSON ({first['ctx']['error']}). Correct it, or check "
                "that the device finished writing it."
            ) from None
        cause = "it is not a list"
        if first["loc"]:
            number, *keys = first["loc"]
            about = f"`{keys[0]}`: " if keys else ""
            cause = f"result {int(number) + 1:,}: {about}{first['msg'].lower()}"
        raise UserError(f"{origin} is not COCO's results ({cause}). Write {_FORM}.") from None
    if not results:
        raise UserError(f"{origin} holds no detection. Check the device and its threshold.")
    return results


def _columns(origin: str, results: Sequence[_Result]) -> dict[str, Array]:
    columns = {
        "score": np.array([result.score for result in results]),
        "category_id": np.array([result.category_id for result in results]),
    }
    if _all_have(origin, results, "bbox"):
        columns["bbox"] = np.array([result.bbox for result in results])
    elif not _all_have(origin, results, "segmentation"):
        raise UserError(f"{origin} has neither `bbox` nor `segmentation`. Write {_FORM}.")
    return columns


def _all_have(
    origin: str, results: Sequence[_Result], key: Literal["bbox", "segmentation"]
) -> bool:
    """False if none has. Some writers put an empty list for what they lack."""
    if not any(getattr(result, key) for result in results):
        return False
    for result in results:
        value = getattr(result, key)
        is_blank_mask = key == "segmentation" and value == []
        if not (value or is_blank_mask):
            raise UserError(
                f"{origin} has a result for image {result.image_id} with no `{key}`, while others "
                "have one. Give it in all of them or in none."
            )
    return True


class _Reading(NamedTuple):
    """One way to tell which image each of the results' ids means."""

    samples: dict[int, int]  # from an index into the ids to one into the export's originals
    unknown: list[str]


class ResultsFile(Outputs):
    """An image's results are the outputs of its first tensor."""

    def __init__(self, reading: OutputsSource) -> None:
        super().__init__(reading.record)
        if reading.head.name != RESULTS_HEAD:
            raise UserError(
                f"{self.origin} holds finished detections, which no head decodes. Remove `head`."
            )
        self._head = reading.head
        self._folder = reading.folder
        self._images = _Images.read(reading.folder)
        with np.load(reading.folder / _COLUMNS) as stored:
            self._columns = dict(stored)

        self._of_rows: dict[int, list[int]] = defaultdict(list)
        samples = self._paired()
        for image, sample in samples.items():
            self._of_rows[self._images.first_rows[sample]].append(image)
        self._account_for_images(samples)

    def _paired(self) -> dict[int, int]:
        """COCO's results give the truth's ids, but a device often knows only the files' names."""
        readings = {"truth": self._by_truth(), "names": self._by_names()}
        preferred = ["names", "truth"] if all(self._images.file_names) else ["truth", "names"]
        given = self._head.options.given().get("image_ids")
        way = given or min(preferred, key=lambda way: len(readings[way].unknown))
        self._head.record(image_ids=way)
        samples, unknown = readings[way]
        if unknown or not samples:
            unknown = unknown or [str(image_id) for image_id in self._images.ids]
            remedy = "Check `image_ids`" if given else "Give the truth's ids or the files' names"
            raise UserError(
                f"{self.origin} has results for {counted(len(unknown), 'image')} that the export "
                f"lacks: {examples(unknown)}. The export holds {examples(self._images.sources)}. "
                f"{remedy}, and check that the device was given this export."
            )
        is_in_doubt = readings["truth"] != readings["names"] and not any(
            reading.unknown or not reading.samples for reading in readings.values()
        )
        if is_in_doubt and not given:
            meanings = {"truth": "the truth's ids", "names": "the names of their files"}
            self._head.assume(
                f"results name their images by {meanings[way]}. "
                f"If by {meanings[preferred[1]]}, set `image_ids: {preferred[1]}`"
            )
        return samples

    def _by_truth(self) -> _Reading:
        known = self._truth_ids()
        samples = {}
        unknown = []
        for image, image_id in enumerate(self._images.ids):
            if _plain(image_id) not in known:
                unknown.append(str(image_id))
            elif (sample := known[_plain(image_id)]) is not None:
                samples[image] = sample
        return _Reading(samples, unknown)

    def _by_names(self) -> _Reading:
        from tensormill.tables.names import closest_matcher

        pairs = zip(self._images.ids, self._images.file_names, strict=True)
        names = [file_name or str(image_id) for image_id, file_name in pairs]
        matcher = closest_matcher(names, self._images.sources)
        known = self._truth_ids()
        samples = {}
        unknown = []
        for image, name in enumerate(names):
            match = matcher.find(name)
            image_id = _plain(self._images.ids[image])
            is_not_exported = image_id in known and known[image_id] is None
            if match and len(match.samples) == 1:
                samples[image] = match.samples[0]
            elif match or not is_not_exported:
                unknown.append(name)
        return _Reading(samples, unknown)

    def _truth_ids(self) -> dict[str, int | None]:
        ids = self._head.expected.image_ids
        return {_plain(image_id): sample for image_id, sample in ids.items()}

    def _account_for_images(self, samples: Mapping[int, int]) -> None:
        images = self._images
        total = counted(images.starts[-1], "detection")
        others = [str(name) for image, name in enumerate(images.ids) if image not in samples]
        unscored = ""
        if others:
            unscored = f"; not scored, since the export lacks them: {examples(others)}"
        say(f"{self.origin}: {total} in {counted(len(images.ids), 'image')}{unscored}")
        with_results = set(samples.values())
        without = [name for index, name in enumerate(images.sources) if index not in with_results]
        if without:
            self._head.assume(
                f"the device found nothing in {counted(len(without), 'image')} with no result "
                f"({examples(without)}). If it was not given those, export only the others"
            )

    def remedy(self, all_are_bad: bool) -> str:
        return "Correct the results"

    def layout(self, row: int) -> Layout:
        return layout_of(self.read(row).values())

    def read(self, row: int) -> Named:
        images = self._of_rows.get(row, [])
        starts = self._images.starts
        rows = [row for image in images for row in range(starts[image], starts[image + 1])]
        named = {name: column[rows] for name, column in self._columns.items()}
        if self._images.mask_starts:
            masks = []
            with (self._folder / _MASKS).open("rb") as file:
                for image in images:
                    file.seek(self._images.mask_starts[image])
                    masks += json.loads(file.readline())
            named["segmentation"] = np.frombuffer(json.dumps(masks).encode(), np.uint8)
        return named


def _plain(image_id: int | str) -> str:
    """42, "42" and "000042" are one id."""
    text = str(image_id).strip()
    return (text.lstrip("0") or "0") if text.isdecimal() else text
