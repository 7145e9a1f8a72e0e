"""Intersection over union and Dice, with each class's pixels summed over the whole set."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples, printable
from tensormill.core.tables import write_table
from tensormill.exports.lists import CLASSES_TABLE
from tensormill.fields import ANY_CASE, AnyLocation, listed
from tensormill.scoring.chance import ChanceTest
from tensormill.scoring.class_names import Classes, given_classes
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.heads.dense import ClassMap
from tensormill.scoring.lazy import Array, Frame, Image, Picture, drawing, geometry, np
from tensormill.scoring.metrics import Metric
from tensormill.scoring.options import MAX_CLASSES, parsed_as, validated_by
from tensormill.scoring.outputs import BadResultError
from tensormill.scoring.runners.base import ModelNeeds
from tensormill.scoring.tasks import labelmaps, mask_classes, mask_files
from tensormill.scoring.tasks.base import Decoded, Measures, TaskWithTruth, UnitResult
from tensormill.scoring.tasks.mask_classes import CITYSCAPES, USUALLY_IGNORED, MaskClasses
from tensormill.scoring.tasks.mask_files import WHITE
from tensormill.scoring.tasks.orientation import RotatedPhotos, View

_IGNORED = -1
_UNKNOWN = -2
_MaskValue = Annotated[int, Field(ge=0, le=MAX_CLASSES)]


def _ignore(value: Any) -> Any:
    expected = f"values from 0 to {MAX_CLASSES:,}, or names of classes"
    return [
        item
        if isinstance(item, str) and item.strip("+-.0123456789 ")
        else parsed_as(_MaskValue, item, expected)
        for item in listed(value)
    ]


class _Pixels(NamedTuple):
    """For each class, how many."""

    both: Array
    truth: Array
    said: Array


class Segmentation(TaskWithTruth):
    name = "segmentation"
    metrics = (
        Metric(name="miou"),
        Metric(name="pixel_accuracy"),
        Metric(name="dice"),
        Metric(name="object_iou"),
        Metric(name="object_dice"),
        Metric(name="image_dice", in_summary=False),
    )
    heads = (ClassMap,)
    model_needs = ModelNeeds(architectures="ForSemanticSegmentation", outputs=("logits",))
    has_plain_answers = False

    class Options(TaskWithTruth.Options):
        classes: Classes = None
        """The number of the model's classes, their names, or a file that lists them."""
        ignore: Annotated[Any, validated_by(_ignore, int | str | list[int | str])] = None
        """The masks' values or classes that are not scored. By default 255, if it is no class."""
        reduce_zero_label: bool = False
        """0 is not scored, and the classes start at 1, as in ADE20K."""
        mask_ids: Annotated[Literal["classes", "binary", "cityscapes"], ANY_CASE] | None = None
        """What the masks hold. By default, what their names and values show."""
        labelmap: AnyLocation | None = None
        """A file with each class's colour or value in the masks. By default one inside `truth`."""
        score_size: Annotated[Literal["mask", "tensor"], ANY_CASE] = "mask"
        """Whether the answer is resized to the mask, or the mask to the model's input."""
        align_corners: bool = False
        """As in PyTorch, when logits are resized."""
        drawn_on: Annotated[View, ANY_CASE] | None = None
        """Whether photos with an EXIF rotation were annotated upright, or as stored."""

    options: Options

    def load_truth(self) -> Expected:
        self.require_geometry()
        images = self.truth.images()
        masks = mask_files.mask_names(images)
        self._refuse_exported_masks(masks, images)
        self._files = {index: masks[at] for index, at in self.paired_truth(masks).items()}
        given = given_classes(self.options.classes, self.inputs.files)
        names = mask_classes.model_classes(given, self.inputs.model.get("classes"))
        self._labelmap = self._read_labelmap()
        self._mask_ids = self.options.mask_ids or self._usual_mask_ids(names)
        self._settle_classes(names)
        self._settle_turns()
        self.record(mask_ids=self._mask_ids, score_size=self.options.score_size)
        if "classes" not in self.inputs.files:
            self.record(classes=self.options.classes or len(self._names))
        self._counts: dict[int, _Pixels] = {}
        self._cropped_pixels = 0
        self._blank_misfits: set[int] = set()
        self._ignored_values: set[int] = set()  # that have occurred
        return Expected(inputs=self.input_kind, classes=len(self._names))

    def _refuse_exported_masks(self, masks: list[str], images: list[str]) -> None:
        """As when a tool's whole folder is the dataset's source, and its truth too."""
        sources = set(self.sources)
        exported = [name for name in masks if name in sources]
        if exported and not sources.isdisjoint(set(images) - set(masks)):
            raise UserError(
                f"{self.export.folder} holds masks as well as photos, such as {exported[0]}. "
                "Export only the photos, with `inside` or `select`."
            )

    def _read_labelmap(self) -> labelmaps.Labelmap | None:
        if "labelmap" in self.inputs.files:
            file = self.inputs.files["labelmap"]
            name = file.only()
            labelmap = labelmaps.read_labelmap(file.shown(name), file.text(name))
            if len(labelmap.names) < 2 or self.options.mask_ids == "cityscapes":
                raise UserError(
                    f"{labelmap.origin}: a `labelmap` lists two or more classes, with the "
                    "background if there is one, and is not for Cityscapes' ids."
                )
            return labelmap
        found = labelmaps.labelmap_beside(self.truth, self._files.values())
        if found:
            self.record(labelmap=found.origin)
        return found

    def _usual_mask_ids(self, names: list[str]) -> str:
        files = list(self._files.values())
        if files[0].endswith("_labelIds.png") and "labelmap" not in self.inputs.files:
            return "cityscapes"
        count = len(self._labelmap.names if self._labelmap else names)
        ignore = self.options.ignore or ()
        if count > 2 or WHITE in ignore or self.options.reduce_zero_label:
            return "classes"
        if not mask_files.are_black_and_white(self.truth, files, ignore):
            return "classes"
        self.assume("the masks are black and white, and white is the object (`mask_ids`)")
        return "binary"

    def _classes(self, names: list[str], first: int) -> MaskClasses:
        ignore = self.options.ignore
        if self._mask_ids == "cityscapes":
            return mask_classes.listed_classes(names, first, ignore, CITYSCAPES)
        if self._mask_ids == "binary":
            return mask_classes.binary_classes(names, ignore or [], self._labelmap)
        if self._labelmap:
            return mask_classes.listed_classes(names, first, ignore, self._labelmap)
        return mask_classes.plain_classes(names, first, ignore)

    def _settle_classes(self, names: list[str]) -> None:
        first = 0
        if self._mask_ids == "classes":
            self.record(reduce_zero_label=self.options.reduce_zero_label)
            first = int(self.options.reduce_zero_label)
        classes = self._classes(names, first)
        self.record(ignore=classes.ignored)
        self.notes += classes.notes
        self.assumptions += classes.assumptions
        self._names = classes.names
        self._ignored = classes.ignored

        # It has one more entry than there are values, for any that lie beyond those.
        self._class_of = np.full(MAX_CLASSES + 2, _UNKNOWN, np.int32)
        if self._mask_ids == "cityscapes":
            self._class_of[:] = _IGNORED
            self._class_of[list(CITYSCAPES.names)] = _UNKNOWN
        self._class_of[[*range(first), *classes.ignored]] = _IGNORED
        self._class_of[list(classes.of_value)] = list(classes.of_value.values())

        self._is_scored = np.isin(range(len(self._names)), list(classes.of_value.values()))
        void = [self._called(label) for label in np.flatnonzero(~self._is_scored)]
        if void:
            self.notes.append(
                f"no scored pixel can be of the model's class {examples(void)}, so that is in no "
                "mean, and counts only as a miss"
            )

    def _called(self, label: int) -> str:
        return printable(self._names[label]) or str(label)

    def _settle_turns(self) -> None:
        photos = RotatedPhotos(self.export)
        sizes = [self.first_frame(index).source_size for index in range(len(self.sources))]
        stated = {
            index: self._image(index, is_rotated=True).size[::-1]
            for index in self._files
            if index in photos
        }
        views = photos.views_of_truth(stated, sizes, self.options.drawn_on)
        self._turns = {index: photos.turn(index, view).inverse for index, view in views.items()}
        if views:
            drawn_on = " or ".join(sorted(set(views.values())))
            self.record(drawn_on=drawn_on)
            if not self.options.drawn_on:
                rotated = counted(len(views), "photo")
                self.assume(f"`drawn_on: {drawn_on}` for the masks of {rotated} with EXIF rotation")

    def _image(self, index: int, is_rotated: bool) -> Picture:
        """A mask that was saved over its photo has that photo's EXIF rotation."""
        from PIL import ImageOps

        image = self.truth.image(self._files[index])
        if is_rotated:
            ImageOps.exif_transpose(image, in_place=True)
        return image

    def _values(self, index: int) -> Array:
        """Of its mask, turned as the exported image is."""
        image = self._image(index, index in self._turns)
        shown = self.truth.shown(self._files[index])
        if self._mask_ids == "binary":
            values = mask_files.binary_values(shown, image, self._ignored)
        else:
            values = mask_files.mask_values(shown, image, self._labelmap)
        return self._turns[index].mask(values) if index in self._turns else values

    def _mask(self, index: int) -> Array:
        """Each pixel's class, or _IGNORED."""
        values = self._values(index)
        mask: Array = self._class_of.take(values, mode="clip")
        unknown = values[mask == _UNKNOWN]
        if unknown.size:
            raise self._unknown_value(index, int(unknown.min()))
        self._ignored_values.update(np.unique(values[mask == _IGNORED]).tolist())
        return mask

    def _unknown_value(self, index: int, value: int) -> UserError:
        shown = self.truth.shown(self._files[index])
        labelmap = CITYSCAPES if self._mask_ids == "cityscapes" else self._labelmap
        if labelmap and value in labelmap.names:
            name = printable(labelmap.names[value])
            return UserError(
                f"{shown} has the class '{name}', which the model lacks. Spell it so in `classes`, "
                "or add it to `ignore`."
            )
        remedy = "Check `classes`, or set `ignore`, `reduce_zero_label` or `labelmap`"
        if value == WHITE and len(self._names) == 2:
            remedy = "If that is the object, set `mask_ids: binary`, and else add it to `ignore`"
        elif self.truth.image(self._files[index]).format == "JPEG":
            remedy = "JPEG changes values, so use masks in PNG"
        return UserError(
            f"{shown} has the value {value}, which is none of the {len(self._names):,} classes. "
            f"{remedy}."
        )

    def _joined(self, decoded: Decoded) -> tuple[Array, Frame]:
        """An image's windows as one. Class maps vote."""
        if len(decoded) == 1:
            return decoded[0]
        labels = np.arange(len(self._names))[:, None, None]
        windows = [
            (values if values.ndim == 3 else values == labels, frame) for values, frame in decoded
        ]
        return geometry.join_windows(windows, self.options.align_corners)

    def _mask_and_answer(self, index: int, decoded: Decoded) -> tuple[Array, Array]:
        mask = self._mask(index)
        values, frame = self._joined(decoded)
        height, width = mask.shape
        own_height, own_width = frame.source_size
        is_misfit = abs(height * own_width / (width * own_height) - 1) > 0.05
        # Roboflow stretches a photo without objects, and leaves its blank mask as it was.
        if is_misfit and (mask == mask[0, 0]).all():
            self._blank_misfits.add(index)
            height, width = frame.source_size
            mask = np.full(frame.source_size, mask[0, 0])
        elif is_misfit:
            remedy = ". Remove `drawn_on`" if self.options.drawn_on and index in self._turns else ""
            raise BadResultError(
                f"its mask is {width}x{height}, the image {own_width}x{own_height}{remedy}"
            )
        if self.options.score_size == "tensor":
            sides = own_width * frame.scale_x, own_height * frame.scale_y
            width, height = (max(round(side), 1) for side in sides)
            resized = Image.fromarray(mask).resize((width, height), Image.Resampling.NEAREST)
            mask = np.asarray(resized)
        return mask, self._answer(values, frame, (height, width))

    def _answer(self, values: Array, frame: Frame, size: tuple[int, int]) -> Array:
        """The class of each pixel, or _IGNORED where the recipe cropped it off."""
        answer = np.full(size, _IGNORED, np.int32)
        if values.ndim == 2:
            resampler = geometry.Resampler(values.shape, frame, size)
            if values.shape == frame.size and answer[resampler.covered].shape == size:
                # Where a pixel lies just between two cells, most scripts have Pillow's choice.
                own = Image.fromarray(values.astype(np.int32)).crop(frame.visible())
                return np.asarray(own.resize(size[::-1], Image.Resampling.NEAREST))
            answer[resampler.covered] = resampler.nearest(values)
            return answer
        align_corners = self.options.align_corners
        self.record(align_corners=align_corners)
        resampler = geometry.Resampler(values.shape[-2:], frame, size, align_corners)
        covered = answer[resampler.covered]
        best = np.full(covered.shape, -np.inf, np.float32)
        for label, plane in enumerate(values):  # one at a time, as all may take gigabytes
            resized = resampler.bilinear(plane)
            covered[resized > best] = label
            np.maximum(best, resized, out=best)
        return answer

    def add(self, index: int, decoded: Decoded) -> None:
        mask, answer = self._mask_and_answer(index, decoded)
        self._cropped_pixels += int(np.count_nonzero((answer < 0) & (mask >= 0)))
        scored = (answer >= 0) & (mask >= 0)
        mask, answer = mask[scored], answer[scored]
        both, truth, said = (
            np.bincount(labels, minlength=len(self._names))
            for labels in (mask[mask == answer], mask, answer)
        )
        self._counts[index] = _Pixels(both, truth, said)
        miou = self.measures([index])["miou"]
        self.results[index] = UnitResult(
            index,
            self.sources[index],
            truth=f"{np.count_nonzero(truth)} classes",
            answer="no scored pixel" if miou is None else f"mIoU {miou:.4f}",
            quality=1 if miou is None else miou,
        )

    def _total(self, units: Sequence[int]) -> _Pixels:
        return _Pixels(*np.sum([self._counts[unit] for unit in units], axis=0))

    def finish(self) -> None:
        _, truth, said = self._total(list(self._counts))
        self._refuse_lost_classes(truth)
        if self._cropped_pixels:
            share = self._cropped_pixels / (self._cropped_pixels + truth.sum())
            self.facts["cropped_pixels"] = self._cropped_pixels
            self.notes.append(
                f"the recipe crops off {share:.1%} of the pixels, which are not scored"
            )
        if self._blank_misfits:
            blank = counted(len(self._blank_misfits), "blank mask")
            self.notes.append(f"{blank} of other proportions, taken at the size of the image")
        absent = int(np.count_nonzero(self._is_scored & (truth + said == 0)))
        if absent:
            self.notes.append(
                f"{absent:,} of the classes occur nowhere, and are left out of the mean"
            )

    def _refuse_lost_classes(self, truth: Array) -> None:
        """What is ignored may be a class, of which a model could then miss every pixel."""
        if not self._ignored_values:
            return
        values = examples(list(map(str, sorted(self._ignored_values))))
        if np.count_nonzero(truth) < 2:
            remedy = "Check `ignore` and `reduce_zero_label`, or score more images"
            if self._ignored_values == {WHITE}:
                remedy = "If 255 is the object, set `mask_ids: binary`, and remove any `ignore`"
            raise UserError(
                f"{self.truth.origin} has at most one class once the value {values} is ignored, "
                f"so a model that finds nothing would be perfect. {remedy}."
            )
        is_by_default = self.options.ignore is None and self._mask_ids == "classes"
        last = len(self._names) - 1
        lacks_only_the_last = np.flatnonzero(truth == 0).tolist() == [last]
        is_in_doubt = is_by_default and not self._labelmap and lacks_only_the_last
        if is_in_doubt and USUALLY_IGNORED in self._ignored_values:
            value = last + self.options.reduce_zero_label
            raise UserError(
                f"{self.truth.origin} has every class but the last, {value}, and has 255, which is "
                f"ignored. If the model's last class is void, set `ignore: [{value}, 255]`. If 255 "
                "is that class, say so in a `labelmap`. If it is only absent, set `ignore: 255`."
            )

    def measures(self, units: Sequence[int]) -> Measures:
        both, truth, said = self._total(units)
        if not truth.any():
            return dict.fromkeys(("miou", "pixel_accuracy", "dice"))
        occurs = self._is_scored & (truth + said > 0)
        measures: Measures = {
            "miou": float(np.mean(both[occurs] / (truth + said - both)[occurs])),
            "pixel_accuracy": float(both.sum() / truth.sum()),
            "dice": float(np.mean(2 * both[occurs] / (truth + said)[occurs])),
        }
        labels = np.flatnonzero(self._is_scored)
        if len(labels) == 2:
            measures |= self._object_measures(units, self._object(*labels))
        return measures

    def _object(self, first: int, second: int) -> int:
        """Of two classes."""
        return first if mask_classes.is_background(self._names[second]) else second

    def _object_measures(self, units: Sequence[int], label: int) -> Measures:
        """An image counts if its mask or its answer has the object."""
        both, truth, said = np.array([self._counts[unit] for unit in units])[..., label].T
        occurs = truth + said > 0
        if not occurs.any():
            return dict.fromkeys(("object_iou", "object_dice", "image_dice"))
        return {
            "object_iou": float(both.sum() / (truth + said - both).sum()),
            "object_dice": float(2 * both.sum() / (truth + said).sum()),
            "image_dice": float(np.mean(2 * both[occurs] / (truth + said)[occurs])),
        }

    def chance_test(self, measures: Measures) -> ChanceTest | None:
        """By the classes' mean recall. A guess gets one in so many, however rare some are."""
        both, truth, _ = self._total(list(self._counts))
        occurs = truth > 0
        if not occurs.any():
            return None
        recall = float(np.mean(both[occurs] / truth[occurs]))
        guessing = 1 / int(occurs.sum())
        return ChanceTest(value=recall, count=len(self.results), guessing=guessing, is_mean=True)

    def alternatives(self) -> Iterator[dict[str, Any]]:
        if self._mask_ids == "classes":
            yield {"reduce_zero_label": not self.options.reduce_zero_label}
        if self._turns:
            yield from ({"drawn_on": view} for view in ("upright", "stored"))

    def picture(self, unit: int, seen: Picture, decoded: Decoded | None) -> Picture:
        if decoded is None:
            return drawing.with_classes(seen, self._mask(unit))
        _, answer = self._mask_and_answer(unit, decoded)
        return drawing.with_classes(seen, answer)

    def write_files(self, folder: Path, partial: bool, failures: Sequence[str]) -> None:
        super().write_files(folder, partial, failures)
        rows = []
        for label, (both, truth, said) in enumerate(np.transpose(self._total(list(self._counts)))):
            iou = dice = accuracy = None
            if self._is_scored[label] and truth + said:
                iou = round(both / (truth + said - both), 6)
                dice = round(2 * both / (truth + said), 6)
            if truth:
                accuracy = round(both / truth, 6)
            rows.append((label, self._names[label], truth, said, iou, accuracy, dice))
        header = ("label", "name", "truth_pixels", "answer_pixels", "iou", "accuracy", "dice")
        write_table(folder / CLASSES_TABLE, header, rows)
