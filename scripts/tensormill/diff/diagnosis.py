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
from tensormill.diff.backends import other_backend
from tensormill.diff.compare import Comparison, as_ours
from tensormill.diff.explain import Explanation, explain, likeness
from tensormill.diff.pairing import their_bytes
from tensormill.diff.probes import Pair, Probe
from tensormill.diff.size import SLIGHT_MEAN, Difference, grey_levels
from tensormill.diff.suspects import HAS_OPENCV, merged
from tensormill.diff.wrapping import wrap_causes
from tensormill.exports.result import Sample, seeded
from tensormill.recipes.changes import changed
from tensormill.recipes.presets import TO_UNIT, normalise
from tensormill.recipes.spelling import one_line
from tensormill.recipes.steps import Aipp, Decode, Layout, Recipe, Windows, find, flow_yaml, uses
from tensormill.scoring.image_export import ImageExport

_DIFFERENT_PROBES, _ROTATED_PROBES, _EQUAL_PROBES = 12, 4, 4
_MOST_CHECKED = 256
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
        self, ours: ImageExport, found: Comparison, originals: FindOriginals, run: RunProcessor
    ) -> None:
        self._ours, self._found = ours, found
        self._find_originals, self._run_processor = originals, run
        self._recipe = _variable_recipe(ours)
        # Whether we can vary its geometry here, given the images.
        self._has_geometry = bool(ours.recipe) and not (
            find(ours.recipe, Windows) or uses(ours.recipe, "tensorflow")
        )
        self._originals: dict[Sample, Path] | None = None

    def lines(self) -> list[str]:
        """If a recipe reproduces their files, it is the last."""
        found = self._found
        if len(found.misplaced) == len(found.different):
            return [self._misplaced_line({}, 0), "apart from that, the files have the same bytes"]
        if self._ours.kind.order == "nv12":
            return self._unexplained_lines([])
        # Scripts clip 16-bit grey where we scale it, which no recipe reproduces.
        usual = [one for one in found.different if "16-bit" not in one.notes] or found.different
        skipped = len(found.different) - len(usual)
        lines = [f"left out: {counted(skipped, '16-bit image')}"] * bool(skipped)
        return lines + (self._backend_lines(usual) or self._searched_lines(usual))

    def _searched_lines(self, usual: list[Sample]) -> list[str]:
        found = self._found
        rotated = [one for one in usual if "exif" in one.notes or "rotated" in one.notes]
        chosen = seeded(usual, _DIFFERENT_PROBES) + seeded(rotated, _ROTATED_PROBES)
        chosen = sorted(dict.fromkeys(chosen), key=self._trial_order)
        chosen += seeded(found.equal, _EQUAL_PROBES)
        checked = list(dict.fromkeys([*chosen, *seeded(usual + found.equal, _MOST_CHECKED)]))

        pairs = [self._pair(one, found.misplaced.get(one, one)) for one in checked]
        alignment = Alignment(self._ours, pairs)
        if shown := alignment.true_samples():
            pairs = [one._replace(sample=shown.get(at, one.sample)) for at, one in enumerate(pairs)]
            alignment = Alignment(self._ours, pairs)
        alike = {checked[place]: one for place, one in shown.items()}
        lines = [self._misplaced_line(alike, len(pairs))] if alike or found.misplaced else []
        samples = [one.sample for one in pairs]
        self._originals = self._find_originals(samples) if self._has_geometry else None

        attempts = dict.fromkeys(tuple(alignment.turns(trust)) for trust in (False, True))
        for turns in attempts:
            causes = lines + turn_lines(pairs, turns)
            undone = ["the pairing"] * bool(lines) + ["the orientation"] * any(map(any, turns))
            for way in self._ways(alignment, turns):
                if rest := self._explained_lines(way, len(chosen), " and ".join(undone)):
                    return causes + rest
        known = lines + turn_lines(pairs, next(iter(attempts)))
        return known + self._unexplained_lines(alignment.unrelated(), bool(known))

    def _ways(self, alignment: Alignment, turns: Sequence[Turn]) -> list[list[Pair]]:
        """They may have flipped the tensor or the original image. The likelier comes first."""
        flipped = [place for place, turn in enumerate(turns) if any(turn)][:_DIFFERENT_PROBES]
        if not (flipped and self._originals) or any(one.transposed for one in turns):
            return [alignment.undone(turns)]
        return sorted(
            [alignment.undone(turns), alignment.flipped_first(turns)],
            key=lambda way: -sum(likeness(self._recipe, self._probe(way[at])) for at in flipped),
        )

    def _probe(self, pair: Pair) -> Probe:
        return Probe(self._ours, pair, self._originals[pair.sample] if self._originals else None)

    def _pair(self, named: Sample, shown: Sample) -> Pair:
        size = self._ours.kind.bytes(self._ours.size(shown))
        return Pair(shown, partial(their_bytes, self._found.pairing.pairs[named], size))

    def _trial_order(self, sample: Sample) -> tuple[bool, bool, int]:
        """A small image first, as it is resized often; but a plain or square one tells little."""
        planes = self._ours.channels_last(sample)[::3, ::3].transpose(2, 0, 1)
        plain = min(len(np.unique(plane)) for plane in planes) < _LEVELS_OF_A_PICTURE
        height, width = self._ours.source_sizes[sample.stem]
        return plain, height == width, height * width

    def _misplaced_line(self, alike: Mapping[Sample, Sample], tried: int) -> str:
        """`alike` were found by their likeness, among that many files."""
        exact, pairs = self._found.misplaced, self._found.pairing.pairs
        named, shown = next(iter((exact or alike).items()))
        count = counted(len(exact.keys() | alike.keys()), "file")
        count = f"at least {count}" if alike and tried < len(pairs) else count
        return (
            f"cause: files paired with the wrong images: {count}. Their {pairs[named].name} shows "
            f"our {shown.stem}. Check how their script orders and names its files"
        )

    def _explained_lines(self, pairs: Sequence[Pair], first: int, undone: str) -> list[str]:
        """`undone` names what has been put right in their files already, if anything."""
        recipe, originals = self._recipe, self._originals is not None
        probes = list(map(self._probe, pairs))
        tried = f"on the {counted(len(probes), 'file')} tried"
        if causes := wrap_causes(recipe, probes[:first], originals):
            return [f"cause: {one}" for one in causes]
        found = explain(recipe, probes[:first], probes[first:], originals)
        causes = [one.cause for one in found.suspects if one.cause] if found else []
        if found is None or not (causes or found.exact or undone):
            return []
        if not found.exact and self._found.size.is_slight and not found.suspects[1:]:
            return []  # a mean that is fitted to such noise would mislead
        if not found.exact:
            closely = f"to within {grey_levels(found.gap)}"
        else:
            closely = (
                f"to within {found.gap:.2g}, which is rounding" if found.gap else "byte for byte"
            )
        if undone and not causes:
            return [f"apart from {undone}, theirs equal ours {closely}, {tried}"]
        lines = [
            f"cause: {one}" for one in causes or ["the order or the precision of the arithmetic"]
        ]
        start, spelt = f"apart from {undone}, " * bool(undone), self._spelt(found)
        if spelt and found.exact:
            return [*lines, f"{start}this recipe reproduces theirs {closely}, {tried}:", spelt]
        lines.append(f"that accounts for the difference {closely}, {tried}")
        if spelt and originals and not HAS_OPENCV:
            lines.append(_NO_OPENCV)
        return [*lines, "the nearest recipe is:", spelt] if spelt else lines

    def _spelt(self, found: Explanation) -> str | None:
        quirks, changes = {one.quirk for one in found.suspects}, merged(found.suspects)
        if not self._ours.recipe or "sideways" in quirks:
            return None
        changes |= {"library": "opencv"} if "aliased" in quirks else {}
        start = self._ours.manifest.settings["recipe"]
        return "  " + one_line(changed(self._recipe, changes), start, changes)

    def _backend_lines(self, usual: list[Sample]) -> list[str]:
        """For an image processor. The two back ends differ only slightly."""
        ours, size = self._ours, self._found.size
        if ours.recipe or self._found.misplaced or not (size.worst and size.mean <= SLIGHT_MEAN):
            return []
        recipe, chosen = ours.provided["huggingface"], seeded(usual, _DIFFERENT_PROBES)
        other = recipe | {"backend": other_backend(recipe)}
        cause = (
            f"transformers' two back ends: theirs is the {other['backend']} backend, "
            f"ours {recipe['backend']}"
        )
        originals = self._find_originals(chosen)
        made = originals and self._run_processor(other, [originals[one] for one in chosen])
        if not made:
            lacking = "running the processor" if originals else "the images (--source)"
            return [
                f"likely cause: {cause}",
                f"without {lacking}, only the size suggests that. To be sure, export with:",
                _processor_line(other),
            ]
        left = Difference()
        for sample, tensor in zip(chosen, made, strict=True):
            path, gain = self._found.pairing.pairs[sample], ours.values.gain.reshape(-1, 1, 1)
            left.add(sample, path, tensor, as_ours(tensor, their_bytes(path, tensor.nbytes)), gain)
        if not left.is_whole or left.largest > min(_SAME_LEVELS, size.largest / 2):
            return []
        closely = "but for rounding" if left.largest else "value for value"
        claim = (
            f"this recipe reproduces theirs {closely}, on the {counted(len(made), 'file')} tried:"
        )
        return [f"cause: {cause}", claim, _processor_line(other)]

    def _unexplained_lines(self, unrelated: list[Sample], is_rest: bool = False) -> list[str]:
        found = self._found
        if is_rest:
            lines = ["unexplained: with that undone, a difference remains"]
        else:
            names = examples([one.source for one in found.different])
            lines = [f"unexplained: no known cause reproduces {names}"]
        if found.size.is_slight:
            return [*lines, _SLIGHT]
        if not is_rest and len(unrelated) > min(len(found.different), _MOST_CHECKED) / 2:
            lines.append(_UNRELATED)
        return [*lines, *self._not_tried()]

    def _not_tried(self) -> Iterator[str]:
        if self._ours.kind.order == "nv12":
            yield "  other causes are not looked for in NV12"
        elif not self._has_geometry:
            yield "  resizing, cropping and EXIF are not tried for this kind of recipe"
        elif self._originals is None:
            yield "  resizing, cropping and EXIF were not tried: name the images with --source"
        elif not HAS_OPENCV:
            yield _NO_OPENCV


def _variable_recipe(ours: ImageExport) -> Recipe:
    """The steps to vary. For an image processor, they are what it was measured to do to values."""
    if ours.recipe:
        return tuple(step for step in ours.recipe if not isinstance(step, Aipp))
    std = 1 / (255 * ours.values.gain)
    arithmetic = normalise(tuple((-ours.values.bias * std).tolist()), tuple(std.tolist()))
    steps = (Decode(color=ours.kind.color), *TO_UNIT, *arithmetic, Layout("chw"))
    return changed(steps, {"dtype": ours.kind.dtype})


def _processor_line(recipe: Mapping[str, Any]) -> str:
    name = recipe["name"]
    keys = {
        "huggingface": name
        if re.fullmatch(r"[\w./][\w./@-]*", name)
        else json.dumps(name, ensure_ascii=False)
    }
    keys |= {key: recipe[key] for key in ("backend", "size", "dtype") if key in recipe}
    keys |= {"inputs": f"[{', '.join(recipe['inputs'])}]"} if recipe["inputs"][1:] else {}
    return f"  {flow_yaml(keys)}"
