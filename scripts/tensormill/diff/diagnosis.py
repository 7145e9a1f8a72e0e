"""Looking for the causes of a difference between pictures, and wording them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.phrases import counted, examples
from tensormill.diff.alignment import Alignment, Turn, turn_lines
from tensormill.diff.compare import SLIGHT_MEAN, Difference, PictureComparison, as_ours, grey_levels
from tensormill.diff.pairing import their_bytes
from tensormill.diff.probes import Pair, Probe, has_exif_rotation
from tensormill.diff.search import Explanation, explain, likeness, wrap_causes
from tensormill.diff.suspects import HAS_OPENCV, merged
from tensormill.exports.result import Sample, seeded
from tensormill.images.pixel_view import PixelView
from tensormill.recipes.changes import changed, one_line
from tensormill.recipes.presets import TO_UNIT, normalise
from tensormill.recipes.steps import (
    Aipp,
    Decode,
    Layout,
    Mirror,
    Recipe,
    Windows,
    flow_yaml,
    uses,
)

_DIFFERENT_PROBES = 12
_ROTATED_PROBES = 4
_EQUAL_PROBES = 4
_MAX_CHECKED = 256
_LEVELS_OF_A_PICTURE = 8
_SAME_LEVELS = 0.15  # versions of PyTorch, and float16, round differently
_NO_OPENCV = "  OpenCV's resizing was not tried: pip install opencv-python-headless"
_SLIGHT = (
    "  it is slight, and probably harmless: JPEG decoders differ by as much, and so do Pillow's "
    "and torchvision's resizing, which are transformers' two back ends"
)
_UNRELATED = "  most of theirs look nothing like ours: their script may have read the wrong images"
FindOriginals = Callable[[list[Sample]], dict[Sample, Path] | None]
# What an image processor's recipe makes of these files. None if it cannot be run here.
RunProcessor = Callable[[Mapping[str, Any], list[Path]], list[NDArray[Any]] | None]


class Diagnosis:
    def __init__(
        self,
        ours: PixelView,
        found: PictureComparison,
        find_originals: FindOriginals,
        run_processor: RunProcessor,
    ) -> None:
        self._ours = ours
        self._found = found
        self._find_originals = find_originals
        self._run_processor = run_processor
        self._recipe = _variable_recipe(ours)
        has_several = any(isinstance(step, Windows | Mirror) for step in ours.recipe)
        is_out_of_reach = has_several or uses(ours.recipe, "tensorflow")
        self._can_vary_geometry = bool(ours.recipe) and not is_out_of_reach
        self._originals: dict[Sample, Path] | None = None

    def lines(self) -> list[str]:
        """If a recipe reproduces their files, it is the last."""
        found = self._found
        if len(found.misplaced) == len(found.different):
            misplaced = self._misplaced_line(alike={}, tried=0)
            return [misplaced, "apart from that, the files have the same bytes"]
        if self._ours.kind.order == "nv12":
            return self._unexplained_lines(unrelated=[])
        # Scripts clip 16-bit grey where we scale it, which no recipe reproduces.
        usual = [sample for sample in found.different if "16-bit" not in sample.notes]
        usual = usual or found.different
        lines = self._backend_lines(usual) or self._searched_lines(usual)
        left_out = len(found.different) - len(usual)
        if left_out:
            lines.insert(0, f"left out: {counted(left_out, '16-bit image')}")
        return lines

    def _searched_lines(self, usual: list[Sample]) -> list[str]:
        found = self._found
        searched = self._samples_to_search(usual)
        checked = list(dict.fromkeys(searched + seeded(usual + found.equal, _MAX_CHECKED)))

        pairs = [self._pair(sample, found.misplaced.get(sample, sample)) for sample in checked]
        alignment = Alignment(self._ours, pairs)
        shown = alignment.true_samples()
        if shown:
            for index, sample in shown.items():
                pairs[index] = pairs[index]._replace(sample=sample)
            alignment = Alignment(self._ours, pairs)
        pairing_lines = []
        if shown or found.misplaced:
            alike = {checked[index]: sample for index, sample in shown.items()}
            pairing_lines.append(self._misplaced_line(alike, tried=len(pairs)))
        if self._can_vary_geometry:
            self._originals = self._find_originals([pair.sample for pair in pairs])

        likelier_turns = alignment.turns(trust_exif=False)
        for turns in dict.fromkeys([likelier_turns, alignment.turns(trust_exif=True)]):
            orientation_lines = turn_lines(pairs, turns)
            undone = []
            if pairing_lines:
                undone.append("the pairing")
            if orientation_lines:
                undone.append("the orientation")
            for way in self._ways(alignment, turns):
                if rest := self._explained_lines(way, len(searched), " and ".join(undone)):
                    return pairing_lines + orientation_lines + rest
        known = pairing_lines + turn_lines(pairs, likelier_turns)
        return known + self._unexplained_lines(alignment.unrelated(), is_rest=bool(known))

    def _samples_to_search(self, usual: list[Sample]) -> list[Sample]:
        rotated = [sample for sample in usual if has_exif_rotation(sample)]
        different = seeded(usual, _DIFFERENT_PROBES) + seeded(rotated, _ROTATED_PROBES)
        in_order = sorted(dict.fromkeys(different), key=self._trial_order)
        return in_order + seeded(self._found.equal, _EQUAL_PROBES)

    def _ways(self, alignment: Alignment, turns: Sequence[Turn]) -> list[list[Pair]]:
        """They may have flipped the tensor or the original image. The likelier comes first."""
        flipped = [index for index, turn in enumerate(turns) if any(turn)][:_DIFFERENT_PROBES]
        if not (flipped and self._originals) or any(turn.transposed for turn in turns):
            return [alignment.undone(turns)]

        def total_likeness(pairs: list[Pair]) -> float:
            return sum(likeness(self._recipe, self._probe(pairs[index])) for index in flipped)

        ways = [alignment.undone(turns), alignment.flipped_first(turns)]
        return sorted(ways, key=total_likeness, reverse=True)

    def _probe(self, pair: Pair) -> Probe:
        return Probe(self._ours, pair, self._originals[pair.sample] if self._originals else None)

    def _pair(self, named: Sample, shown: Sample) -> Pair:
        """Their file is `named` after one sample, and may show another."""
        size = self._ours.kind.bytes(self._ours.size(shown))
        return Pair(shown, partial(their_bytes, self._found.pairing.pairs[named], size))

    def _trial_order(self, sample: Sample) -> tuple[bool, bool, int]:
        """A small image first, as it is resized often; but a plain or square one tells little."""
        planes = self._ours.channels_last(sample)[::3, ::3].transpose(2, 0, 1)
        is_plain = min(len(np.unique(plane)) for plane in planes) < _LEVELS_OF_A_PICTURE
        height, width = self._ours.source_size(sample)
        return is_plain, height == width, height * width

    def _misplaced_line(self, alike: Mapping[Sample, Sample], tried: int) -> str:
        """`alike` were found by their likeness, among the files that were `tried`."""
        exact = self._found.misplaced
        pairs = self._found.pairing.pairs
        named, shown = next(iter((exact or alike).items()))
        count = counted(len(exact.keys() | alike.keys()), "file")
        if alike and tried < len(pairs):
            count = f"at least {count}"
        return (
            f"cause: files paired with the wrong images: {count}. Their {pairs[named].name} shows "
            f"our {shown.stem}. Check how their script orders and names its files"
        )

    def _explained_lines(self, pairs: Sequence[Pair], searched: int, undone: str) -> list[str]:
        """The first `searched` pairs are searched on, and the rest confirm what is found.

        `undone` names what has been put right in their files already, if anything.
        """
        has_originals = self._originals is not None
        probes = [self._probe(pair) for pair in pairs]
        first, rest = probes[:searched], probes[searched:]
        if causes := wrap_causes(self._recipe, first, with_originals=has_originals):
            return [f"cause: {cause}" for cause in causes]
        found = explain(self._recipe, first, rest, with_originals=has_originals)
        if found is None:
            return []
        causes = [suspect.cause for suspect in found.suspects if suspect.cause]
        if not (causes or found.exact or undone):
            return []
        if not found.exact and self._found.size.is_slight and len(found.suspects) <= 1:
            return []  # a mean that is fitted to such noise would mislead

        claim = f"{_closeness(found)}, on the {counted(len(probes), 'file')} tried"
        if undone and not causes:
            return [f"apart from {undone}, theirs equal ours {claim}"]
        causes = causes or ["the order or the precision of the arithmetic"]
        lines = [f"cause: {cause}" for cause in causes]
        recipe_line = self._recipe_line(found)
        if recipe_line and found.exact:
            start = f"apart from {undone}, " if undone else ""
            return [*lines, f"{start}this recipe reproduces theirs {claim}:", recipe_line]
        lines.append(f"that accounts for the difference {claim}")
        if recipe_line:
            if has_originals and not HAS_OPENCV:
                lines.append(_NO_OPENCV)
            lines += ["the nearest recipe is:", recipe_line]
        return lines

    def _recipe_line(self, found: Explanation) -> str | None:
        quirks = {suspect.quirk for suspect in found.suspects}
        if not self._ours.recipe or "sideways" in quirks:
            return None
        changes = merged(found.suspects)
        if "aliased" in quirks:
            changes["library"] = "opencv"
        start = self._ours.export.manifest.settings["recipe"]
        return "  " + one_line(changed(self._recipe, changes), start, changes)

    def _backend_lines(self, usual: list[Sample]) -> list[str]:
        """For an image processor. The two back ends differ only slightly."""
        size = self._found.size
        is_slight = size.worst and size.mean <= SLIGHT_MEAN
        if self._ours.recipe or self._found.misplaced or not is_slight:
            return []
        recipe = self._ours.export.provided["huggingface"]
        backend = "torchvision" if recipe["backend"] == "pil" else "pil"
        other = recipe | {"backend": backend}
        cause = (
            f"transformers' two back ends: theirs is the {backend} backend, "
            f"ours {recipe['backend']}"
        )
        chosen = seeded(usual, _DIFFERENT_PROBES)
        originals = self._find_originals(chosen)
        made = None
        if originals:
            made = self._run_processor(other, [originals[sample] for sample in chosen])
        if not made:
            lacking = "running the processor" if originals else "the images (--source)"
            return [
                f"likely cause: {cause}",
                f"without {lacking}, only the size suggests that. To be sure, export with:",
                _processor_line(other),
            ]
        remaining = Difference()
        gain = self._ours.values.gain.reshape(-1, 1, 1)
        for sample, tensor in zip(chosen, made, strict=True):
            path = self._found.pairing.pairs[sample]
            theirs = as_ours(tensor, their_bytes(path, tensor.nbytes))
            remaining.add(sample, path, tensor, theirs, gain)
        if not remaining.is_whole or remaining.largest > min(_SAME_LEVELS, size.largest / 2):
            return []
        closely = "but for rounding" if remaining.largest else "value for value"
        tried = counted(len(made), "file")
        return [
            f"cause: {cause}",
            f"this recipe reproduces theirs {closely}, on the {tried} tried:",
            _processor_line(other),
        ]

    def _unexplained_lines(self, unrelated: list[Sample], *, is_rest: bool = False) -> list[str]:
        """`is_rest` says that a cause has been named already, which leaves a difference."""
        found = self._found
        if is_rest:
            lines = ["unexplained: with that undone, a difference remains"]
        else:
            names = examples([sample.source for sample in found.different])
            lines = [f"unexplained: no known cause reproduces {names}"]
        if found.size.is_slight:
            return [*lines, _SLIGHT]
        if not is_rest and len(unrelated) > min(len(found.different), _MAX_CHECKED) / 2:
            lines.append(_UNRELATED)
        return [*lines, *self._not_tried()]

    def _not_tried(self) -> Iterator[str]:
        if self._ours.kind.order == "nv12":
            yield "  other causes are not looked for in NV12"
        elif not self._can_vary_geometry:
            yield "  resizing, cropping and EXIF are not tried for this kind of recipe"
        elif self._originals is None:
            yield "  resizing, cropping and EXIF were not tried: name the images with --source"
        elif not HAS_OPENCV:
            yield _NO_OPENCV


def _closeness(found: Explanation) -> str:
    if not found.exact:
        return f"to within {grey_levels(found.gap)}"
    return f"to within {found.gap:.2g}, which is rounding" if found.gap else "byte for byte"


def _variable_recipe(ours: PixelView) -> Recipe:
    """The steps to vary. For an image processor, they are what it was measured to do to values."""
    if ours.recipe:
        return tuple(step for step in ours.recipe if not isinstance(step, Aipp))
    std = 1 / (255 * ours.values.gain)
    mean = -ours.values.bias * std
    arithmetic = normalise(tuple(mean.tolist()), tuple(std.tolist()))
    steps = (Decode(color=ours.kind.color), *TO_UNIT, *arithmetic, Layout("chw"))
    return changed(steps, {"dtype": ours.kind.dtype})


def _processor_line(recipe: Mapping[str, Any]) -> str:
    name = recipe["name"]
    needs_quotes = not re.fullmatch(r"[\w./][\w./@-]*", name)
    keys = {"huggingface": json.dumps(name, ensure_ascii=False) if needs_quotes else name}
    keys |= {key: recipe[key] for key in ("backend", "size", "dtype") if key in recipe}
    if len(recipe["inputs"]) > 1:
        keys["inputs"] = f"[{', '.join(recipe['inputs'])}]"
    return f"  {flow_yaml(keys)}"
