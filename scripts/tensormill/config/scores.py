"""The `scores` section."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from tensormill.config.fields import (
    ANY_CASE,
    FUNCTION_PATTERN,
    AnyLocation,
    Count,
    Name,
    Section,
    TypedPath,
    listed,
)
from tensormill.core.phrases import did_you_mean
from tensormill.scoring.catalog import AGREEMENT_MEASURES, KINDS, TASK_INFO
from tensormill.sources.location import Location

MAX_CLASSES = 65_535
RESULT_TYPES = ("float32", "float16", "int64", "int32", "uint32", "uint8", "int8")
_SHAPE = re.compile(rf"(?:(?:{'|'.join(RESULT_TYPES)}) )?(?:-1|[1-9]\d*)(?:x(?:-1|[1-9]\d*))*")
_TASK_KEYS = {key for task in TASK_INFO.values() for key in task.keys}
_YOLOS = ("yolov5", "yolov8", "yolox")
_HEAD_KEYS = {"anchors": ("yolov5",), "roles": ("boxes",), "multi_label": ("boxes", *_YOLOS)}


def _one_of(word: Any, choices: Any, kind: str) -> str:
    if (word := str(word).strip().lower()) not in choices:
        remedy = did_you_mean(word, choices) or f" There are: {', '.join(choices)}."
        raise ValueError(f"there is no {kind} '{word}'.{remedy}".removesuffix("."))
    return str(word)


def _head(value: Any) -> str | dict[str, str]:
    if not isinstance(value, dict):
        return _one_of(value, [head for one in TASK_INFO.values() for head in one.heads], "head")
    if set(value) != {"python"} or not re.fullmatch(FUNCTION_PATTERN, str(value["python"])):
        raise ValueError('expected the name of a head, or {python: "post.py:decode"}')
    return value


def _shapes(value: Any) -> list[str] | dict[str, str]:
    def shape(one: Any) -> str:
        text = "x".join(map(str, one)) if isinstance(one, list) else " ".join(str(one).split())
        if not _SHAPE.fullmatch(text) or text.count("-1") > 1:
            raise ValueError(f"'{text}' is no shape; write 100x92, 'int64 100', or -1x6")
        return text

    if isinstance(value, dict):
        return {str(name): shape(one) for name, one in value.items()}
    is_several = isinstance(value, list) and not all(
        re.fullmatch(r"-?\d+", str(one)) for one in value
    )
    return list(map(shape, value if is_several else [value]))


def _as(kind: Any, value: Any, expected: str) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError:
        raise ValueError(f"expected {expected}") from None


def _classes(value: Any) -> Any:
    names = list(value.values()) if isinstance(value, dict) else value  # as Ultralytics lists them
    count = len(names) if isinstance(names, list) else names
    expected = f"a number from 1 to {MAX_CLASSES:,}, or a list of names"
    count = _as(Annotated[Count, Field(le=MAX_CLASSES)], count, expected)
    return list(map(str, names)) if isinstance(names, list) else count


def _subset(value: Any) -> Any:
    expected = "true, false, or a list of two or more different indexes"
    subset = _as(bool | list[NonNegativeInt], value, expected)
    if isinstance(subset, list) and not len(set(subset)) == len(subset) > 1:
        raise ValueError(f"expected {expected}")
    return subset


def _luma(value: Any) -> Any:
    return _as(bool | Literal["rounded"], value, "true, false or rounded")


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("expected [LOW, HIGH]")
    return ends


def _in_pairs(sides: list[float]) -> list[float]:
    if not sides or len(sides) % 2:
        raise ValueError("expected a width and a height for each anchor")
    return sides


def _checked(function: Any, *inputs: Any) -> Any:
    """For a key of several forms. As a union, each mistake would be reported once for each."""
    schema = inputs[0] if len(inputs) == 1 else inputs[0] | inputs[1]
    return PlainValidator(function, json_schema_input_type=schema)


Share = Annotated[float, Field(ge=0, le=1)]
MaskValue = Annotated[int, Field(ge=0, le=MAX_CLASSES)]
Role = Annotated[Literal["boxes", "scores", "labels", "masks", "count"], ANY_CASE]


class Score(Section):
    """A task's measures on an export, from one of `timm`, `huggingface`, `onnx` and `outputs`."""

    images: str | None = None
    """The export, as DATASET/RECIPE."""
    texts: str | None = None
    """In place of `images`."""
    audio: str | None = None
    """In place of `images`."""
    huggingface: TypedPath | None = None
    """A pretrained transformers model: NAME or NAME@REVISION on the hub, or a folder."""
    timm: str | None = None
    """A pretrained timm model."""
    onnx: AnyLocation | None = None
    """An ONNX model, or the folder that holds it and its weights."""
    outputs: AnyLocation | None = None
    """What a device runner wrote."""
    task: Annotated[
        str, _checked(lambda one: _one_of(one, TASK_INFO, "task"), Literal[*TASK_INFO])
    ] = "classification"
    """What is measured."""
    truth: AnyLocation | None = None
    """The annotations, masks, target images, texts or pairs."""
    head: Annotated[Any, _checked(_head, str, dict[str, str])] = None
    """What decodes the outputs: yolov5, yolov8, yolox, detr, boxes, or {python: FILE:FUNCTION}."""
    against: Name | None = None
    """Another score on the same dataset, to compare with."""
    require: dict[str, FiniteFloat] | None = None
    """Limits on measures, and on the `drop` from `against`. The run fails if one is not met."""
    partial: bool = False
    """Leaves out samples that lack a result or a truth, and marks the score as partial."""
    output: str | list[str] | None = None
    """The numbers or names of the outputs to use, in the head's order. By default, all."""
    dtype: (
        Annotated[
            str, _checked(lambda one: _one_of(one, RESULT_TYPES, "type"), Literal[*RESULT_TYPES])
        ]
        | None
    ) = None
    """Of raw results whose size does not tell, or of whole numbers that may be bit patterns."""
    shapes: Annotated[Any, _checked(_shapes, str | list[Any], dict[str, Any])] = None
    """Of raw or text results, one for each output: [100x92, float16 100x4]."""
    accept: str | None = None
    """Allows results that have not changed although the tensors have. The refusal gives it."""
    batch: Count | None = None
    """Samples at a time, for a model with no fixed batch. The default depends on the task."""

    background: bool | None = None
    """Classification: whether the first output is a background class. By default, of 1,001."""
    subset: Annotated[Any, _checked(_subset, bool, list[int])] = None
    """Classification: keep to the classes that have images, or to a list of the model's."""
    classes: Annotated[Any, _checked(_classes, int, list[str])] = None
    """Segmentation, tagging, and detection with YOLO or VOC truth: their number, or their names."""

    class_ids: (
        Annotated[Literal["order", "order-from-1", "ids", "coco80", "coco91"], ANY_CASE] | None
    ) = None
    """Detection: how the model's classes pair up with the truth's, where that does not show."""
    protocol: Annotated[Literal["coco", "voc07", "voc12"], ANY_CASE] | None = None
    """Detection: whose AP. By default voc07 for VOC's XML, else coco."""
    confidence: Share | None = None
    """Detection: a box needs a higher score than this."""
    nms_iou: Share | None = None
    """Detection: a box is suppressed if it overlaps a better one of its class by more."""
    max_boxes: Annotated[Count, Field(le=5000)] | None = None
    """Detection: of one tensor."""
    multi_label: bool | None = None
    """Detection: whether a box may count for several classes."""
    clip: bool | None = None
    """Detection: whether boxes are cut to the image. By default, for all heads but detr."""
    box_format: Annotated[Literal["xyxy", "xywh", "cxcywh", "yxyx"], ANY_CASE] | None = None
    """Detection: if not the head's usual one."""
    box_units: Annotated[Literal["pixels", "fractions"], ANY_CASE] | None = None
    """Detection: if not the head's usual ones."""
    anchors: list[Annotated[list[FiniteFloat], AfterValidator(_in_pairs)]] | None = None
    """Detection with yolov5's raw levels: widths and heights for each level, the finest first."""
    roles: list[Role] | None = None
    """Detection with boxes: what each output is, where its shape and type do not tell."""

    ignore: Annotated[list[MaskValue], BeforeValidator(listed)] | None = None
    """Segmentation: the masks' values that are not scored. By default 255."""
    reduce_zero_label: bool | None = None
    """Segmentation: 0 is not scored, and the classes start at 1, as in ADE20K."""
    mask_ids: Annotated[Literal["classes", "cityscapes"], ANY_CASE] | None = None
    """Segmentation: what the masks hold. By default Cityscapes' ids if named *_labelIds.png."""
    align_corners: bool | None = None
    """Segmentation: as in PyTorch, when logits are resized."""

    luma: Annotated[Any, _checked(_luma, bool, Literal["rounded"])] = None
    """Restoration: true, false or rounded. By default true if the model enlarges."""
    border: Annotated[int, Field(ge=0)] | None = None
    """Restoration: pixels left out at each edge. By default the scale, if the model enlarges."""
    value_range: Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_rising)] | None = None
    """Restoration: the outputs' black and white. By default, those of the input."""

    dictionary: AnyLocation | None = None
    """Transcription: a character a line."""
    blank: Annotated[Literal["first", "last"], ANY_CASE] | None = None
    """Transcription: where CTC's blank is among the classes. By default first."""
    ignore_case: bool | None = None
    """Transcription: by default false for images, and true for audio."""
    ignore_spaces: bool | None = None
    """Transcription: in exact matches. By default true for images, as in PaddleOCR."""
    ignore_punctuation: bool | None = None
    """Transcription: by default false for images, and true for audio."""

    max_tokens: Count | None = None
    """Answering: of one answer. By default 30."""

    normalize: bool | None = None
    """Retrieval: whether embeddings are scaled to length 1, which gives the cosine's ranking."""

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        for problem in (*self._runner_problems(), *self._task_problems(), *self._limit_problems()):
            raise ValueError(problem)
        return self

    def _runner_problems(self) -> Iterator[str]:
        if [self.images, self.texts, self.audio].count(None) != 2:
            yield "name the export, as DATASET/RECIPE, in exactly one of images, texts and audio"
        if [self.timm, self.huggingface, self.onnx, self.outputs].count(None) != 3:
            yield "give exactly one of timm, huggingface, onnx and outputs"
        if self.timm and not self.images:
            yield "timm's models take images"
        if ((self.dtype or self.shapes) and not self.outputs) or (self.output and self.timm):
            yield "dtype and shapes are for `outputs`, and output for `outputs` and `onnx`"
        if self.accept and not self.outputs:
            yield "accept is for `outputs`; a model is simply run again"
        if self.timm and TASK_INFO[self.task].batch == 1 and self.task != "tensors":
            yield f"timm's models give classes or embeddings, so {self.task} needs onnx or outputs"

    def _task_problems(self) -> Iterator[str]:
        task = TASK_INFO[self.task]
        for key in sorted(_TASK_KEYS - set(task.keys)):
            if getattr(self, key) is not None:
                tasks = " or ".join(name for name, one in TASK_INFO.items() if key in one.keys)
                yield f"{key} is for `task: {tasks}`, not {self.task}"
        if self.kind not in task.kinds:
            yield f"{self.task} is for {' or '.join(task.kinds)}; check `task`"
        needs_truth = task.needs_truth and self.kind == "images"  # the others' exports hold it
        if bool(self.truth) != needs_truth:
            yield f"{self.task} {'needs' if needs_truth else 'takes no'} `truth`; check `task`"
        if self.task == "detection" and not (self.head or self.huggingface):
            yield f"{self.task} needs a `head`: {', '.join(task.heads)} or your own"
        if isinstance(self.head, str) and self.head not in task.heads:
            yield f"{self.head} is no head of {self.task}; check `task`"
        for key, heads in _HEAD_KEYS.items():
            if getattr(self, key) is not None and self.head not in heads:
                yield f"{key} is for the head {' or '.join(heads)}"
        if self.roles and ("boxes" not in self.roles or len(set(self.roles)) < len(self.roles)):
            yield "roles must name boxes, and nothing twice"

    def _limit_problems(self) -> Iterator[str]:
        task = TASK_INFO[self.task]
        compared = (*AGREEMENT_MEASURES, *["drop"] * bool(task.measures))
        compared += ("top1_agreement",) * (self.task == "classification")
        for name in self.require or ():
            if name in compared and not self.against:
                yield f"require.{name} needs `against`"
            _one_of(name, (*task.measures, *compared), f"measure of {self.task} called")

    @property
    def kind(self) -> str:
        return next((kind for kind in KINDS if getattr(self, kind) is not None), KINDS[0])

    @property
    def export(self) -> tuple[str, str]:
        dataset, _, recipe = getattr(self, self.kind).partition("/")
        return dataset, recipe

    def runner_settings(self) -> dict[str, Any]:
        """What decides the outputs, before any head."""
        location, task = self.onnx or self.outputs, TASK_INFO[self.task]
        return {
            "timm": self.timm,
            "task": self.huggingface and self.task,
            "classifies": self.timm and task.heads[0] != "embedding",
            "output": [self.output] if isinstance(self.output, str) else self.output or [],
            "batch": None if self.outputs else self.batch or task.batch,
            "accept": self.accept,
            "inside": location and location.inside,
        }

    def locations(self) -> Iterator[tuple[str, Location]]:
        given = ((key, getattr(self, key)) for key in ("onnx", "outputs", "truth", "dictionary"))
        return ((key, location.plain()) for key, location in given if location)


def score_problems(scores: Mapping[str, Score], exports: Mapping[str, str]) -> Iterator[str]:
    """`exports` gives each one's kind."""
    for name, score in scores.items():
        kind, named = score.kind, getattr(score, score.kind)
        if named not in exports:
            starting = [one for one in exports if one.startswith(f"{named}/")]
            remedy = did_you_mean(next(iter(starting), named), exports)
            remedy = remedy or f" There are: {', '.join(exports) or f'none; add `{kind}:`'}."
            yield f"scores.{name}.{kind}: there is no export '{named}'.{remedy}"
        elif exports[named] != kind:
            yield f"scores.{name}.{kind}: '{named}' holds {exports[named]}. Use that as the key."
        others = [other for other in scores if other != name]
        if score.against is not None and score.against not in others:
            remedy = did_you_mean(score.against, others) or " Name another entry of `scores`."
            yield f"scores.{name}.against: there is no other score '{score.against}'.{remedy}"
        elif score.against and (cause := _mismatch(score, scores[score.against])):
            yield f"scores.{name}.against: '{score.against}' {cause}. Use the same."


def _mismatch(score: Score, other: Score) -> str | None:
    if other.export[0] != score.export[0]:
        return "is on another dataset"
    if "tensors" in (score.task, other.task):
        return None
    if other.task != score.task:
        return "has another task"
    return "has another truth" if other.truth != score.truth else None
