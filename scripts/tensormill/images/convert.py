"""From an image file to its tensor."""

import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any, BinaryIO

import numpy
import PIL.features

from tensormill.core.errors import UserError
from tensormill.exports.function import FunctionConverter
from tensormill.exports.kind import Converted, Converter, Target
from tensormill.image_io.decode import read_image
from tensormill.recipes.apply import Picture, Pipeline, Prepared
from tensormill.recipes.check import check
from tensormill.recipes.providers import has_steps, read_answer, step_provider_of
from tensormill.recipes.resolve import resolve
from tensormill.recipes.steps import RecipeError, from_json, to_json, uses
from tensormill.sources.tree import SourceTree


class ImageConverter(Converter):
    decodes_lazily = True

    def __init__(self, targets: Sequence[Target], max_pixels: int) -> None:
        self._max_pixels = max_pixels
        self._pipelines = {one.name: Pipeline(from_json(one.steps), max_pixels) for one in targets}

    def read(self, file: BinaryIO) -> bytes:
        return read_image(file, self._max_pixels)

    def decode(self, source: str, data: bytes, targets: Sequence[str]) -> Picture:
        return Picture(data, [self._pipelines[name] for name in targets], self._max_pixels)

    def convert(self, sample: Picture, target: str) -> Converted | list[Converted]:
        pipeline = self._pipelines[target]
        made = sample.through(pipeline)
        return list(map(converted, pipeline.cut(made))) if pipeline.windows else converted(made)


def make_converter(
    tree: SourceTree, options: Mapping[str, Any], targets: Sequence[Target]
) -> Converter:
    """The targets are of one backend."""
    if isinstance(steps := targets[0].steps, list):
        return ImageConverter(targets, **options)
    if "python" in steps:
        return FunctionConverter(targets, lambda source, _: tree.path(source))
    from tensormill.images.huggingface import ProcessorConverter

    return ProcessorConverter(targets, **options)


def converted(made: Prepared) -> Converted:
    details = {  # sizes are height, width
        "size": made.size,
        "placement": tuple(made.placement),
        "source_format": made.decoded.format,
        "source_size": made.decoded_size,
        "upright_size": made.decoded.upright_size[::-1],
    }
    return Converted({"input": made.tensor}, details, made.decoded.notes)


def planned_target(record: Mapping[str, Any]) -> Target:
    """From the settings of a rule."""
    answer = read_answer(record["answer"])
    if not has_steps(record["spec"]):
        return Target.answered(record, answer)
    result, copies = Path(record["result"]), len({"npy", "npy-batch"} & {*record["outputs"]})
    return image_target(record["name"], record["spec"], result, record["program"], answer, copies)


def image_target(
    name: str,
    spec: Mapping[str, Any],
    result: Path,
    program: str = "",
    answer: Mapping[str, Any] | None = None,
    copies: int = 0,
) -> Target:
    """`answer` is that of the recipe's provider, if it has one. `copies` are in other forms."""
    try:
        recipe = resolve(spec, answer)
    except RecipeError as error:
        raise UserError(f"{name}: {error}.") from None
    versions = {
        "python": platform.python_version(),
        "numpy": numpy.__version__,
        "pillow": PIL.__version__,
        "libjpeg-turbo": PIL.features.version("libjpeg_turbo") or "none",
    }
    if uses(recipe, "opencv"):
        from tensormill.recipes import opencv

        versions["opencv"] = opencv.VERSION
    if uses(recipe, "tensorflow"):
        versions["tensorflow"] = version(packages_distributions()["tensorflow"][0])
    if answer and (provider := step_provider_of(spec)):
        versions |= provider.versions(answer)
    kind = check(recipe)
    size = kind.bytes(kind.size) * (1 + copies) if kind.size else 0
    return Target(name, result, to_json(recipe), versions, program, size, str(kind))
