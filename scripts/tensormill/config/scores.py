"""The `scores` section."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, Self

from pydantic import model_validator

from tensormill.config.fields import ANY_CASE, AnyLocation, Count, Name, Section
from tensormill.core.phrases import did_you_mean
from tensormill.sources.location import Location


class Score(Section):
    """Accuracy on an export, from one of `timm`, `onnx` and `outputs`."""

    images: str
    """The export, as DATASET/RECIPE."""
    timm: str | None = None
    """A pretrained timm model."""
    onnx: AnyLocation | None = None
    """An ONNX model, or the folder that holds it and its weights."""
    outputs: AnyLocation | None = None
    """What a device runner wrote."""
    against: Name | None = None
    """Another score on the same dataset, to compare outputs with."""
    output: str | None = None
    """Where there are several outputs, the number or name of the class scores."""
    dtype: Annotated[Literal["float32", "float16"], ANY_CASE] | None = None
    """Of raw results whose size does not tell, or of whole numbers that may be bit patterns."""
    background: bool | None = None
    """Whether the first output is a background class. By default, if there are 1,001."""
    accept: str | None = None
    """Allows results that have not changed although the tensors have. The refusal gives it."""
    batch: Count = 32
    """Images at a time, for timm and for ONNX models with no fixed batch."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if [self.timm, self.onnx, self.outputs].count(None) != 2:
            raise ValueError("give exactly one of timm, onnx and outputs")
        if (self.dtype and not self.outputs) or (self.output and self.timm):
            raise ValueError("dtype is for `outputs`, and output for `outputs` and `onnx`")
        if self.accept and not self.outputs:
            raise ValueError("accept is for `outputs`; a model is simply run again")
        return self

    @property
    def export(self) -> tuple[str, str]:
        dataset, _, recipe = self.images.partition("/")
        return dataset, recipe

    def locations(self) -> Iterator[tuple[str, Location]]:
        given = {"onnx": self.onnx, "outputs": self.outputs}
        return ((key, location.plain()) for key, location in given.items() if location)


def score_problems(scores: Mapping[str, Score], exports: list[str]) -> Iterator[str]:
    for name, score in scores.items():
        if score.images not in exports:
            starting = [one for one in exports if one.startswith(f"{score.images}/")]
            remedy = did_you_mean(next(iter(starting), score.images), exports)
            remedy = remedy or f" There are: {', '.join(exports) or 'none; add `images:`'}."
            yield f"scores.{name}.images: there is no export '{score.images}'.{remedy}"
        others = [other for other in scores if other != name]
        if score.against is not None and score.against not in others:
            remedy = did_you_mean(score.against, others) or " Name another entry of `scores`."
            yield f"scores.{name}.against: there is no other score '{score.against}'.{remedy}"
        elif score.against and scores[score.against].export[0] != score.export[0]:
            yield f"scores.{name}.against: '{score.against}' is on another dataset. Use the same."
