"""Which of a truth's images are masks, and the value of each of their pixels."""

import posixpath
from collections.abc import Collection, Iterable, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING

from tensormill.core.errors import UserError
from tensormill.scoring.lazy import Array, Picture, np
from tensormill.scoring.tasks.labelmaps import Labelmap

if TYPE_CHECKING:
    from tensormill.scoring.truth import Truth

WHITE = 255
_HALF = 128
_JPEG_NOISE = 16  # how far it moves a flat area's level, or one channel from the others
_MASK_FOLDERS = ("segmentationclass", "masks")


def mask_names(images: Sequence[str]) -> list[str]:
    """Tools export photos, instance masks and previews along with the masks of classes."""
    for ending in ("_labelIds.png", "_labelTrainIds.png"):
        if names := [name for name in images if name.endswith(ending)]:
            return names
    for folder in _MASK_FOLDERS:
        if names := [name for name in images if folder in name.lower().split("/")[:-1]]:
            return names
    stems = {name: posixpath.splitext(name)[0] for name in images}
    all_stems = set(stems.values())
    return [name for name in images if f"{stems[name]}_mask" not in all_stems]


def shared_endings(names: Sequence[str]) -> list[str]:
    """The words that end all their stems, such as `_color` and then `_gtFine_color`."""
    backwards = [posixpath.splitext(posixpath.basename(name))[0][::-1] for name in names]
    shared = posixpath.commonprefix(backwards)[::-1]
    return [shared[at:] for at in reversed(range(len(shared))) if shared[at] in "_-. "]


def without_ending(name: str, ending: str) -> str:
    stem, extension = posixpath.splitext(name)
    return stem.removesuffix(ending) + extension


def _grey(image: Picture) -> Array | None:
    """None if it holds colours. A palette's indexes count, and not its colours."""
    pixels = np.asarray(image)
    if pixels.ndim == 2:
        return pixels.astype(np.int32)
    if image.mode.endswith("A"):
        pixels, alpha = pixels[..., :-1], pixels[..., -1]
        if alpha.min() < WHITE and (pixels == pixels[0, 0]).all():  # painted on a clear layer
            return alpha.astype(np.int32)
    tolerance = _JPEG_NOISE if image.format == "JPEG" else 0
    levels: Array = pixels[..., 0].astype(np.int32)
    for channel in range(1, pixels.shape[2]):
        if np.abs(levels - pixels[..., channel]).max() > tolerance:
            return None
    return levels


class _Look(Enum):
    BLANK = auto()
    ONES = auto()  # 0 and 1
    SHARP = auto()  # 0 and 255
    BLURRED = auto()  # the same, after JPEG or a resize
    FAINT = auto()  # all that blurring may leave of a speck
    OTHER = auto()


def _look(image: Picture, ignored: Collection[int]) -> _Look:
    grey = _grey(image)
    if grey is None or grey.min() < 0 or grey.max() > WHITE:
        return _Look.OTHER
    levels = set(np.flatnonzero(np.bincount(grey.ravel())).tolist()) - {0, *ignored}
    if not levels or image.mode == "1":
        return _Look.BLANK
    if levels == {WHITE}:
        return _Look.SHARP
    is_lossy = image.format == "JPEG"
    if levels == {1} and not is_lossy:
        return _Look.ONES
    light = [level for level in levels if level >= _HALF]
    if not light:
        return _Look.FAINT if is_lossy or not _has_flat_areas(grey, levels) else _Look.OTHER
    middle = [level for level in levels if _JPEG_NOISE <= level <= WHITE - _JPEG_NOISE]
    is_blurred = (is_lossy or len(light) > 1) and not _has_flat_areas(grey, middle)
    return _Look.BLURRED if is_blurred else _Look.OTHER


def _has_flat_areas(grey: Array, levels: Collection[int]) -> bool:
    """Blurring leaves its levels in slopes along the edges, while a class fills areas."""
    centre = grey[1:-1, 1:-1]
    is_flat = np.isin(centre, list(levels))
    count = np.count_nonzero(is_flat)
    for neighbour in (grey[:-2, 1:-1], grey[2:, 1:-1], grey[1:-1, :-2], grey[1:-1, 2:]):
        is_flat &= neighbour == centre
    return bool(4 * np.count_nonzero(is_flat) > count)


def are_black_and_white(truth: "Truth", names: Iterable[str], ignored: Collection[int]) -> bool:
    """By all the masks, since in any one of them 255 may as well mark what is not scored."""
    examples: dict[_Look, str] = {}
    for name in names:
        look = _look(truth.image(name), ignored)
        if look is _Look.OTHER:
            return False
        examples.setdefault(look, name)
    if _Look.BLURRED in examples:
        return True
    if _Look.SHARP in examples and _Look.ONES in examples:
        raise UserError(
            f"{truth.shown(examples[_Look.ONES])} holds 0 and 1, but {examples[_Look.SHARP]} holds "
            "0 and 255. If 255 is the object too, set `mask_ids: binary`. If it marks what is not "
            "scored, set `ignore: 255`."
        )
    return _Look.SHARP in examples and _Look.FAINT not in examples


def mask_values(shown: str, image: Picture, labelmap: Labelmap | None) -> Array:
    """`shown` is what messages call the file."""
    if labelmap and labelmap.colours:
        are_greys = all(len(set(colour)) == 1 for colour in labelmap.colours)
        if image.mode == "P" or len(image.getbands()) >= 3:
            return _values_of_colours(shown, image, labelmap)
        if are_greys:  # a level that it does not list may still count its lines
            grey = _grey_or_refusal(shown, image)
            values = np.arange(max(grey.max(), WHITE) + 1)
            values[[level for level, *_ in labelmap.colours]] = list(labelmap.colours.values())
            return values.take(grey, mode="clip")
    return _grey_or_refusal(shown, image)


def binary_values(shown: str, image: Picture, ignored: Collection[int]) -> Array:
    """0, 255, and the values that are ignored."""
    grey = _grey_or_refusal(shown, image)
    highest = grey.max()
    is_one_level = image.format != "JPEG" and np.isin(grey, (0, highest)).all()
    is_object = grey > 0 if is_one_level else grey >= _HALF
    return np.where(np.isin(grey, list(ignored)), grey, np.where(is_object, WHITE, 0))


def _grey_or_refusal(shown: str, image: Picture) -> Array:
    grey = _grey(image)
    if grey is None:
        raise UserError(
            f"{shown} holds colours, and nothing says which class each is. Name a file with lines "
            "such as `cat:128,0,0` as `labelmap`. CVAT writes one, as labelmap.txt."
        )
    return grey


def _values_of_colours(shown: str, image: Picture, labelmap: Labelmap) -> Array:
    pixels = np.asarray(image.convert("RGBA").convert("RGB"), np.int32)
    codes = pixels[..., 0] << 16 | pixels[..., 1] << 8 | pixels[..., 2]
    colours = sorted(labelmap.colours)
    known = np.array([int.from_bytes(colour) for colour in colours])
    nearest = np.searchsorted(known, codes).clip(max=len(known) - 1)
    values = np.array([labelmap.colours[colour] for colour in colours])[nearest]
    is_unknown = known[nearest] != codes
    if image.mode == "P":  # VOC's border, whose colour few lists have
        is_border = is_unknown & (np.asarray(image) == WHITE)
        values[is_border] = WHITE
        is_unknown &= ~is_border
    if is_unknown.any():
        colour = ",".join(map(str, pixels[is_unknown][0]))
        remedy = "Add a line for it. If a resize has blended the colours, use the original masks"
        if image.format == "JPEG":
            remedy = "JPEG blends colours, so export the masks as PNG"
        raise UserError(
            f"{shown} has the colour {colour}, which {labelmap.origin} lacks. {remedy}."
        )
    return np.asarray(values)
