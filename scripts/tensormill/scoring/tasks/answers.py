"""What stands in for a task when a score has no truth: it shows the answers, and measures none."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.tables import path_cell, write_table
from tensormill.scoring.class_names import given_classes
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.heads.detector import Detector, nms
from tensormill.scoring.lazy import Array, Image, Picture, drawing, geometry, np, pixel_view
from tensormill.scoring.tasks.answering import best_span
from tensormill.scoring.tasks.base import (
    PREDICTIONS,
    Decoded,
    Measures,
    Task,
    UnitResult,
    joined_vector,
)
from tensormill.scoring.tasks.written_texts import WritingTask

_CONFIDENT = 0.3  # the boxes that are drawn, and that make an image's answer
_WINDOWS_IOU = 0.5
_MAX_DRAWN = 30


class Answers(Task):
    """It gets the options of the task that it stands in for."""

    name = "answers"
    metrics = ()
    has_plain_answers = False
    has_truth = False
    options: Any

    def expected(self) -> Expected:
        return Expected(inputs=self.input_kind)

    @abstractmethod
    def answer(self, index: int, decoded: Decoded) -> str:
        """A cell of predictions.tsv."""

    def drawn(self, index: int, seen: Picture, decoded: Decoded) -> Picture:
        return seen

    def load_truth(self) -> Expected:
        return self.expected()

    def add(self, index: int, decoded: Decoded) -> None:
        answer = self.answer(index, decoded)
        self.results[index] = UnitResult(index, self.sources[index], "", answer, quality=0)

    def measures(self, units: Sequence[int]) -> Measures:
        return {}

    def chance_test(self, measures: Measures) -> None:
        return None

    def picture(self, unit: int, seen: Picture, decoded: Decoded | None) -> Picture:
        return seen if decoded is None else self.drawn(unit, seen, decoded)

    def write_files(self, folder: Path, partial: bool, failures: Sequence[str]) -> None:
        rows = ((path_cell(result.name), result.answer) for result in self.results.values())
        write_table(folder / PREDICTIONS, ("source", "answer"), rows)

    def class_names(self) -> dict[int, str]:
        """From `classes`, or else the model's own files. A class with no name has its number."""
        given = given_classes(self.options.classes, self.inputs.files)
        if isinstance(given, int):
            self.record(classes=given)
            return {label: str(label) for label in range(given)}
        if given:
            self.record(classes=list(given.values()))
        return given or dict(enumerate(map(str, self.inputs.model.get("classes") or ())))


class BoxAnswers(Answers):
    head: Detector

    def expected(self) -> Expected:
        self.require_geometry()
        self._names = self.class_names()
        self._found: dict[int, Array] = {}  # rows of x1, y1, x2, y2, score and class
        return Expected(inputs=self.input_kind, classes=len(self._names))

    def answer(self, index: int, decoded: Decoded) -> str:
        rows = np.concatenate(
            [
                np.column_stack([frame.to_source(found.corners), found.scores, found.labels])
                for found, frame in decoded
            ]
        )
        if self.head.clip:
            height, width = self.first_frame(index).source_size
            rows[:, :4] = rows[:, :4].clip(0, (width, height, width, height))
        if len(decoded) > 1:  # an object shows in each window that holds it
            iou = self.head.thresholds.nms_iou or _WINDOWS_IOU
            rows = rows[nms(rows[:, :4], rows[:, 4], rows[:, 5].astype(int), iou, len(rows))]
        self._found[index] = rows[np.argsort(-rows[:, 4], kind="stable")].astype(np.float32)
        labels, counts = np.unique(self._confident(index)[:, 5], return_counts=True)
        listed = (f"{n} {self._name(label)}" for label, n in zip(labels, counts, strict=True))
        return ", ".join(listed) or "nothing"

    def _confident(self, index: int) -> Array:
        rows = self._found[index]
        confident: Array = rows[rows[:, 4] >= _CONFIDENT]
        return confident

    def _name(self, label: float) -> str:
        return self._names.get(int(label), f"class {label:.0f}")

    def drawn(self, index: int, seen: Picture, decoded: Decoded) -> Picture:
        zoom = max(seen.size) / max(self.first_frame(index).source_size)
        boxes = []
        for row in self._confident(index)[:_MAX_DRAWN]:
            name = self._name(row[5])
            caption = name if name.isascii() else f"#{row[5]:.0f}"  # the font has only ASCII
            boxes.append((row[:4] * zoom, int(row[5]), f"{caption} {row[4]:.2f}"))
        return drawing.with_boxes(seen, reversed(boxes))

    def write_files(self, folder: Path, partial: bool, failures: Sequence[str]) -> None:
        super().write_files(folder, partial, failures)
        rows = (
            [path_cell(self.sources[index]), int(label), self._name(label), round(score, 5)]
            + [round(side, 2) for side in corners]
            for index, found in self._found.items()
            for *corners, score, label in found.tolist()
        )
        header = ("source", "label", "name", "score", "x1", "y1", "x2", "y2")
        write_table(folder / "boxes.tsv", header, rows)


class MapAnswers(Answers):
    def expected(self) -> Expected:
        self.require_geometry()
        self._names = self.class_names()
        if not self._names:
            raise UserError(
                "segmentation has no `truth` to show its classes. Give that, or `classes`."
            )
        return Expected(inputs=self.input_kind, classes=len(self._names))

    def _classes(self, decoded: Decoded) -> Array:
        """Of each of the image's pixels. Those that the recipe cropped off have -1."""
        labels = np.arange(len(self._names))[:, None, None]
        planes, frame = geometry.join_windows(
            [(values if values.ndim == 3 else values == labels, at) for values, at in decoded]
        )
        resampler = geometry.resampler(planes.shape[1:], frame, frame.source_size)
        classes = np.full(frame.source_size, -1, np.int32)
        classes[resampler.covered] = resampler.nearest(planes.argmax(axis=0))
        return classes

    def answer(self, index: int, decoded: Decoded) -> str:
        classes = self._classes(decoded)
        shares = np.bincount(classes[classes >= 0]) / classes.size
        labels = [label for label in np.argsort(-shares, kind="stable").tolist() if shares[label]]
        return ", ".join(f"{self._names.get(label, label)} {shares[label]:.1%}" for label in labels)

    def drawn(self, index: int, seen: Picture, decoded: Decoded) -> Picture:
        return drawing.with_classes(seen, self._classes(decoded), clear=())

    def legend(self, unit: int, runs: Sequence[tuple[Any, Decoded]]) -> list[tuple[str, str]]:
        maps = [task._classes(decoded) for task, decoded in runs]
        labels = {label for classes in maps for label in np.unique(classes).tolist()}
        return drawing.legend({key: name for key, name in self._names.items() if key in labels})


class ImageAnswers(Answers):
    def expected(self) -> Expected:
        self.require_geometry()
        self._view = pixel_view.PixelView(self.export)
        return Expected(inputs=self._view.kind, scale=0)

    def _image(self, decoded: Decoded) -> Array:
        planes, frame = geometry.join_windows(decoded)
        scale = planes.shape[1] / frame.size[0]
        left, top, right, bottom = (round(side * scale) for side in frame.visible())
        values = planes[:, top:bottom, left:right].transpose(1, 2, 0)
        ends = self.options.value_range or (decoded[0][0].dtype == np.uint8 and (0, 255))
        self.record(value_range=ends or None)
        if ends:
            pixels = np.interp(values, ends, (0, 255)).round().astype(np.uint8)
        else:
            pixels = self._view.model_values.pixels(values)[..., : len(planes)]
        return pixels[..., ::-1] if self._view.kind.color == "bgr" else pixels

    def answer(self, index: int, decoded: Decoded) -> str:
        pixels = self._image(decoded)
        return f"{pixels.shape[1]}x{pixels.shape[0]}, from {pixels.min()} to {pixels.max()}"

    def drawn(self, index: int, seen: Picture, decoded: Decoded) -> Picture:
        pixels = self._image(decoded)
        return Image.fromarray(pixels.repeat(3 // pixels.shape[2], axis=2))


class TextAnswers(WritingTask, Answers):
    def expected(self) -> Expected:
        if self.options.language:  # which a Hugging Face model has been told
            self.record(language=self.options.language)
        return self.expected_text([])

    def answer(self, index: int, decoded: Decoded) -> str:
        return self.written(index, decoded)


class SpanAnswers(Answers):
    unit = "question"

    def answer(self, index: int, decoded: Decoded) -> str:
        if not self.export.texts or self.export.texts[index]["form"] != "questions":
            raise UserError(f"{self.export.folder} holds no questions. Check `task`.")
        written = [text for text, _ in decoded if isinstance(text, str)]  # by a Python head
        if written:
            return next(filter(None, written), "")
        self.record(max_tokens=self.options.max_tokens)
        spans = [
            best_span(logits, places, self.options.max_tokens)
            for (logits, _), places in zip(decoded, self.token_places(index), strict=True)
            if any(places)
        ]
        _, start, end = max(spans, default=(0, 0, 0))
        _, context = self.export.texts[index]["parts"]
        return str(context[start:end])


class TagAnswers(Answers):
    unit = "sentence"

    def expected(self) -> Expected:
        if not self.export.texts or self.export.texts[0]["form"] != "words":
            raise UserError(f"{self.export.folder} has no tags, nor words to tag. Check `task`.")
        self._names = self.class_names()
        if not self._names:
            raise UserError("tagging needs the model's tags, in its order, as `classes`.")
        return Expected(classes=len(self._names))

    def answer(self, index: int, decoded: Decoded) -> str:
        tags: dict[int | None, str] = {}
        for (labels, _), words in zip(decoded, self.token_places(index), strict=True):
            for word, label in zip(words, labels, strict=True):
                tags.setdefault(word, self._names[label])
        words = self.export.texts[index]["parts"]
        return " ".join(f"{word}/{tags.get(place, '?')}" for place, word in enumerate(words))


class VectorAnswers(Answers):
    takes_mirrored = True

    def answer(self, index: int, decoded: Decoded) -> str:
        return " ".join(f"{value:.6g}" for value in joined_vector(decoded).tolist())
