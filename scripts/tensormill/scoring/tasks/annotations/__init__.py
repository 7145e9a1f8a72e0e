"""A detector's truth: which of a location's files hold it, and in which format."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from typing import TYPE_CHECKING

from tensormill.core.errors import UserError
from tensormill.recipes.steps import Size
from tensormill.scoring.class_names import (
    Names,
    is_placeholder,
    load_yaml,
    names_in,
    one_a_line,
    pair_by_name,
)
from tensormill.scoring.tasks.annotations.coco import read_coco
from tensormill.scoring.tasks.annotations.data_yaml import YAML_SUFFIXES, LabelFolder
from tensormill.scoring.tasks.annotations.labelme import is_labelme, parse_json, read_labelme
from tensormill.scoring.tasks.annotations.objects import (
    FORMATS,
    Annotations,
    DrawnImage,
    Pairing,
    image_id_of,
    names_used,
    with_named_classes,
    without_suffix,
)
from tensormill.scoring.tasks.annotations.xml_files import is_voc, parse_xml, read_cvat, read_voc
from tensormill.scoring.tasks.annotations.yolo import LongRows, is_row, read_yolo

if TYPE_CHECKING:
    from tensormill.scoring.truth import Truth

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip
# In which tools list the classes, beside the files of the images. The most telling come first.
_CLASS_LISTS = (
    "data.yaml", "dataset.yaml", "classes.txt", "*.names", "*.labels", "labelmap.txt",
    "labels.txt", "class_names.txt",
)  # fmt: skip
_NO_LABELS = re.compile(r"(?i)(.*/)?(classes|readme[^/]*)\.txt")
_TEXTS_LOOKED_AT = 20
_FEW_CLASSES = 4


@dataclass(frozen=True, kw_only=True)
class AnnotationReader:
    truth: "Truth"
    sources: Sequence[str]
    sizes: Sequence[Size]  # of those images, for a format that gives fractions
    pair: Pairing
    classes: int | Names | None  # the user's
    long_rows: LongRows | None
    data_yaml: LabelFolder | None

    def read(self) -> Annotations:
        """Files that are named after the images come before one file about them all."""
        truth = self.truth
        if len(truth.names) == 1 and truth.ending_in(*YAML_SUFFIXES):
            truth.widen()
        texts = [name for name in truth.ending_in(".txt") if not _NO_LABELS.fullmatch(name)]
        if self.data_yaml:
            return self._yolo(texts)
        xmls, jsons = truth.ending_in(".xml"), truth.ending_in(".json")
        in_xml, in_json, in_text = map(self._count, (xmls, jsons, texts))
        if in_text > max(in_xml, in_json):
            return self._yolo(texts)
        if in_json > in_xml:
            return self._from_json(jsons, may_be_for_all=in_json == 1)
        if in_xml:
            return self._from_xml(xmls, may_be_for_all=in_xml == 1)
        if len(texts) > len(xmls + jsons) and self._are_rows(texts):
            return self._yolo(texts)  # which says that they are about other images
        if xmls:
            return self._from_xml(xmls, may_be_for_all=True)
        if jsons:
            return self._from_json(jsons, may_be_for_all=True)
        raise UserError(f"{truth.origin} holds no annotations that we read. Give {FORMATS}.")

    def _count(self, names: Sequence[str]) -> int:
        """Of the images that these files are named after."""
        return self.truth.count_paired([without_suffix(name) for name in names], self.sources)

    def _are_rows(self, texts: Sequence[str]) -> bool:
        starts = (self.truth.text(name).lstrip()[:10_000] for name in texts[:_TEXTS_LOOKED_AT])
        return any(is_row(start.partition("\n")[0]) for start in starts)

    def _from_xml(self, names: list[str], may_be_for_all: bool) -> Annotations:
        if may_be_for_all:
            origin = self.truth.shown(names[0])
            try:
                root = parse_xml(self.truth.text(names[0]))
            except ValueError as error:
                raise UserError(f"{origin}: {error}. Correct it.") from None
            if root.find("image") is not None or not is_voc(root):
                self.truth.only(names)
                return read_cvat(origin, root, self.pair)
        files = self._files(names)
        return self._named("voc", names, files, read_voc(self.truth, files), notes=[])

    def _from_json(self, names: list[str], may_be_for_all: bool) -> Annotations:
        if may_be_for_all:
            document = parse_json(self.truth, names[0])
            if not is_labelme(document):
                return read_coco(self.truth.shown(self.truth.only(names)), document, self.pair)
        files = self._files(names)
        images, notes = read_labelme(self.truth, files)
        return self._named("labelme", names, files, images, notes)

    def _files(self, names: Sequence[str]) -> dict[int, str]:
        """By the indexes of their images."""
        paired = self.pair([without_suffix(name) for name in names])
        return {index: names[position] for index, position in paired.items()}

    def _yolo(self, names: Sequence[str]) -> Annotations:
        in_folders = [name for name in names if "/" in name]
        if 0 < len(in_folders) < len(names) and self._count(in_folders) == self._count(names):
            names = in_folders  # the others are such as train.txt
        files = self._files(names)
        listed, has_keypoints = self._listed_beside(files)
        if listed and isinstance(self.classes, int) and self.classes != len(listed):
            listed = None
        long_rows = self.long_rows or ("keypoints" if has_keypoints else None)
        annotations = read_yolo(self.truth, files, self.sizes, listed or self.classes, long_rows)
        return replace(annotations, other_image_ids=_other_ids(names, files))

    def _named(
        self,
        form: str,
        names: Sequence[str],
        files: Mapping[int, str],
        images: Mapping[int, DrawnImage],
        notes: list[str],
    ) -> Annotations:
        """These formats have no order of classes, so it is taken from a list that has them all."""
        order: Sequence[str] | None = None
        if isinstance(self.classes, dict):
            order = list(self.classes.values())
        else:
            used = dict(enumerate(names_used(images)))
            listed, _ = self._listed_beside(files)
            lists = [[name for name in (listed or {}).values() if not is_placeholder(name)]]
            if form == "voc":
                lists.append(list(VOC_CLASSES))
            for names_in_order in filter(None, lists):
                if len(pair_by_name(used, dict(enumerate(names_in_order)))) == len(used):
                    order = names_in_order
                    break
        annotations = with_named_classes(form, images, order, notes)
        is_voc_order = order is not None and tuple(order) == VOC_CLASSES and not self.classes
        if is_voc_order and len(names_used(images)) <= _FEW_CLASSES:
            # Cats and dogs need not be VOC's, so a model may have just these classes.
            drawn = {key for image in annotations.images.values() for key in image.categories}
            annotations = replace(annotations, parents=annotations.categories.keys() - drawn)
        return replace(annotations, other_image_ids=_other_ids(names, files))

    def _listed_beside(self, files: Mapping[int, str]) -> tuple[Names | None, bool]:
        """The classes that the nearest list above these files has, and whether it has keypoints."""
        if self.data_yaml:
            return self.data_yaml.names, self.data_yaml.has_keypoints
        near = self.truth.files_above(next(iter(files.values())))
        for pattern in _CLASS_LISTS:
            for name in near:
                if fnmatch(posixpath.basename(name).lower(), pattern):
                    origin, text = self.truth.shown(name), self.truth.text(name)
                    if not name.lower().endswith(YAML_SUFFIXES):
                        return one_a_line(text), False
                    document = load_yaml(origin, text)
                    if "names" in document:
                        return names_in(origin, document), "kpt_shape" in document
        return None, False


def _other_ids(names: Sequence[str], files: Mapping[int, str]) -> list[int | str]:
    exported = set(files.values())
    return [image_id_of(name) for name in names if name not in exported]
