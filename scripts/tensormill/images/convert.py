"""From an image file to its tensor."""

import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy
import PIL.features

from tensormill.core.errors import UserError
from tensormill.core.records import read_json
from tensormill.exports.kind import Converted, Converter, Target
from tensormill.pictures.decode import read_image
from tensormill.recipes.apply import Picture, Pipeline, Prepared
from tensormill.recipes.check import check
from tensormill.recipes.providers import ANSWER, provider_of
from tensormill.recipes.resolve import resolve
from tensormill.recipes.steps import RecipeError, from_json, to_json, uses_opencv


class ImageConverter(Converter):
    def __init__(self, targets: Sequence[Target], max_pixels: int) -> None:
        self._max_pixels = max_pixels
        self._pipelines = {one.name: Pipeline(from_json(one.steps), max_pixels) for one in targets}

    def read(self, file: BinaryIO) -> bytes:
        return read_image(file, self._max_pixels)

    def decode(self, data: bytes, targets: Sequence[str]) -> Picture:
        return Picture(data, [self._pipelines[name] for name in targets], self._max_pixels)

    def convert(self, sample: Picture, target: str) -> Converted | list[Converted]:
        pipeline = self._pipelines[target]
        made = sample.through(pipeline)
        return list(map(_converted, pipeline.cut(made))) if pipeline.windows else _converted(made)


def _converted(made: Prepared) -> Converted:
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
    answer = record["answer"] and read_json(Path(record["answer"], ANSWER))
    result, with_npy = Path(record["result"]), "npy" in record["outputs"]
    return image_target(record["name"], record["spec"], result, record["program"], answer, with_npy)


def image_target(
    name: str,
    spec: Mapping[str, Any],
    result: Path,
    program: str = "",
    answer: Mapping[str, Any] | None = None,
    with_npy: bool = False,
) -> Target:
    """`answer` is that of the recipe's provider, if it has one."""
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
    if uses_opencv(recipe):
        from tensormill.recipes import opencv

        versions["opencv"] = opencv.VERSION
    if answer and (provider := provider_of(spec)):
        versions |= provider.versions(answer)
    kind = check(recipe)
    size = kind.bytes(kind.size) * (1 + with_npy) if kind.size else 0
    return Target(name, result, to_json(recipe), versions, program, size, str(kind))
