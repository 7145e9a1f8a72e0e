"""A task's masks, read as the classes of its model."""

from typing import Annotated, Any, Literal

from pydantic import Field

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples, printable
from tensormill.fields import ANY_CASE, AnyLocation, listed
from tensormill.scoring.class_names import Classes, given_classes
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.lazy import Array, Picture, np
from tensormill.scoring.options import MAX_CLASSES, parsed_as, validated_by
from tensormill.scoring.tasks import labelmaps, mask_classes, mask_files
from tensormill.scoring.tasks.base import TaskWithTruth
from tensormill.scoring.tasks.mask_classes import CITYSCAPES, USUALLY_IGNORED, MaskClasses
from tensormill.scoring.tasks.mask_files import WHITE
from tensormill.scoring.tasks.orientation import RotatedPhotos, View

IGNORED = -1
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


class TaskWithMasks(TaskWithTruth):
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
        drawn_on: Annotated[View, ANY_CASE] | None = None
        """Whether photos with an EXIF rotation were annotated upright, or as stored."""

    options: Options

    def load_truth(self) -> Expected:
        self.require_geometry()
        images = self.truth.images()
        masks = mask_files.mask_names(images)
        self._refuse_exported_masks(masks, images)
        paired = self.paired_truth(self._as_photos_are_named(masks))
        self._files = {index: masks[at] for index, at in paired.items()}
        given = given_classes(self.options.classes, self.inputs.files)
        names = mask_classes.model_classes(given, self.inputs.model.get("classes"))
        self._labelmap = self._read_labelmap()
        self.mask_ids = self.options.mask_ids or self._usual_mask_ids(names)
        self._settle_classes(names)
        self._settle_turns()
        self.record(mask_ids=self.mask_ids)
        if "classes" not in self.inputs.files:
            self.record(classes=self.options.classes or len(self.class_names))
        self._ignored_values: set[int] = set()  # that have occurred
        return Expected(inputs=self.input_kind, classes=len(self.class_names))

    def _as_photos_are_named(self, masks: list[str]) -> list[str]:
        """Each dataset has its own word to add to a photo's name, such as CamVid's `_L`."""
        if self.truth.count_paired(masks, self.sources):
            return masks
        for ending in mask_files.shared_endings(masks):
            names = [mask_files.without_ending(mask, ending) for mask in masks]
            if self.truth.count_paired(names, self.sources):
                self.notes.append(f"the masks are named as their photos, with {printable(ending)}")
                return names
        return masks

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
        if self.mask_ids == "cityscapes":
            return mask_classes.listed_classes(names, first, ignore, CITYSCAPES)
        if self.mask_ids == "binary":
            return mask_classes.binary_classes(names, ignore or [], self._labelmap)
        if self._labelmap:
            return mask_classes.listed_classes(names, first, ignore, self._labelmap)
        return mask_classes.plain_classes(names, first, ignore)

    def _settle_classes(self, names: list[str]) -> None:
        first = 0
        if self.mask_ids == "classes":
            self.record(reduce_zero_label=self.options.reduce_zero_label)
            first = int(self.options.reduce_zero_label)
        classes = self._classes(names, first)
        self.record(ignore=classes.ignored)
        self.notes += classes.notes
        self.assumptions += classes.assumptions
        self.class_names = classes.names
        self._ignored = classes.ignored

        # It has one more entry than there are values, for any that lie beyond those.
        self._class_of = np.full(MAX_CLASSES + 2, _UNKNOWN, np.int32)
        if self.mask_ids == "cityscapes":
            self._class_of[:] = IGNORED
            self._class_of[list(CITYSCAPES.names)] = _UNKNOWN
        self._class_of[[*range(first), *classes.ignored]] = IGNORED
        self._class_of[list(classes.of_value)] = list(classes.of_value.values())

        self.is_scored = np.isin(range(len(self.class_names)), list(classes.of_value.values()))
        void = [self._called(label) for label in np.flatnonzero(~self.is_scored).tolist()]
        if void:
            self.notes.append(
                f"no scored pixel can be of the model's class {examples(void)}, so that is in no "
                "mean, and counts only as a miss"
            )

    def _called(self, label: int) -> str:
        return printable(self.class_names[label]) or str(label)

    def _settle_turns(self) -> None:
        photos = RotatedPhotos(self.export)
        sizes = [self.first_frame(index).source_size for index in range(len(self.sources))]
        stated = {
            index: self._image(index, is_rotated=True).size[::-1]
            for index in self._files
            if index in photos
        }
        views = photos.views_of_truth(stated, sizes, self.options.drawn_on)
        self.turns = {index: photos.turn(index, view).inverse for index, view in views.items()}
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
        image = self._image(index, index in self.turns)
        shown = self.truth.shown(self._files[index])
        if self.mask_ids == "binary":
            values = mask_files.binary_values(shown, image, self._ignored)
        else:
            values = mask_files.mask_values(shown, image, self._labelmap)
        return self.turns[index].mask(values) if index in self.turns else values

    def true_mask(self, index: int) -> Array:
        """Each pixel's class, or IGNORED."""
        values = self._values(index)
        mask: Array = self._class_of.take(values, mode="clip")
        unknown = values[mask == _UNKNOWN]
        if unknown.size:
            raise self._unknown_value(index, int(unknown.min()))
        self._ignored_values.update(np.unique(values[mask == IGNORED]).tolist())
        return mask

    def _unknown_value(self, index: int, value: int) -> UserError:
        shown = self.truth.shown(self._files[index])
        labelmap = CITYSCAPES if self.mask_ids == "cityscapes" else self._labelmap
        if labelmap and value in labelmap.names:
            name = printable(labelmap.names[value])
            return UserError(
                f"{shown} has the class '{name}', which the model lacks. Spell it so in `classes`, "
                "or add it to `ignore`."
            )
        remedy = "Check `classes`, or set `ignore`, `reduce_zero_label` or `labelmap`"
        if labelmap:
            return UserError(
                f"{shown} has the value {value}, which {labelmap.origin} does not list. Add it to "
                "that `labelmap`, or to `ignore`."
            )
        if value == WHITE and len(self.class_names) == 2:
            remedy = "If that is the object, set `mask_ids: binary`, and else add it to `ignore`"
        elif self.truth.image(self._files[index]).format == "JPEG":
            remedy = "JPEG changes values, so use masks in PNG"
        return UserError(
            f"{shown} has the value {value}, which is none of the {len(self.class_names):,} "
            f"classes. {remedy}."
        )

    def refuse_lost_classes(self, truth: Array) -> None:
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
        is_by_default = self.options.ignore is None and self.mask_ids == "classes"
        last = len(self.class_names) - 1
        lacks_only_the_last = np.flatnonzero(truth == 0).tolist() == [last]
        is_in_doubt = is_by_default and not self._labelmap and lacks_only_the_last
        if is_in_doubt and USUALLY_IGNORED in self._ignored_values:
            value = last + self.options.reduce_zero_label
            raise UserError(
                f"{self.truth.origin} has every class but the last, {value}, and has 255, which is "
                f"ignored. If the model's last class is void, set `ignore: [{value}, 255]`. If 255 "
                "is that class, say so in a `labelmap`. If it is only absent, set `ignore: 255`."
            )
