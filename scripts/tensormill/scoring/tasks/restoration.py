"""PSNR and SSIM of 8-bit images, each averaged over the images."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from tensormill.core.errors import UserError
from tensormill.exports.geometry import Array, join_windows
from tensormill.recipes.values import ValueMap
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.runners.outputs import BadResultError
from tensormill.scoring.tasks.base import Measures, Parts, Result, Task

_EQUAL_DB, _HOPELESS_DB = 100.0, 15  # equal images have an infinite PSNR, which JSON cannot hold
_SSIM_WINDOW = 11


class Restoration(Task):
    libraries = ("scikit-image",)

    def load_truth(self) -> Expected:
        self._truth, self._values = self.given["truth"], self.pictures().values
        names = self._truth.images()
        self._files = {place: names[at] for place, at in self.paired_truth(names).items()}
        place, name = next(iter(self._files.items()))
        frame = self.export.frames[self.export.originals[place].rows[0]]
        enlarged = self._truth.image(name).height / frame.source_size[0]
        self._scale = max(round(enlarged / frame.scale_y), 1)
        enlarged = round(enlarged)
        self._luma = self.settings.use("luma", enlarged > 1)
        self._border = self.settings.use("border", enlarged if enlarged > 1 else 0)
        self._figures: dict[int, tuple[float, float]] = {}
        return Expected(self.export.kind, scale=self._scale)

    def _target(self, place: int) -> Image.Image:
        image = self._truth.image(self._files[place])
        if image.mode.startswith(("I", "F")):
            raise UserError(f"{self._truth.shown(self._files[place])} is not 8-bit. Convert it.")
        return image.convert("RGB")

    def _pair(self, place: int, parts: Parts) -> tuple[Array, Array]:
        """The answer without its padding, and the same part of the truth."""
        planes, frame = join_windows(parts)
        truth, scale = np.asarray(self._target(place)), self._scale
        (height, width), placed = frame.source_size, (frame.scale_y, frame.scale_x)
        whole = round(height * placed[0] * scale), round(width * placed[1] * scale)
        # The truth is cut to a multiple of the scale, as the inputs were made from it.
        spare = max(round(whole[0] / height), 1)
        if not all(
            0 <= has - needs < spare for has, needs in zip(truth.shape, whole, strict=False)
        ):
            raise BadResultError(
                f"its truth is {truth.shape[1]}x{truth.shape[0]}, and the output covers "
                f"{whole[1]}x{whole[0]}. Use a recipe that pads and does not resize"
            )
        left, top, right, bottom = (round(side * scale) for side in frame.visible())
        answer = self._pixels(planes[:, top:bottom, left:right], parts[0][0].dtype == np.uint8)
        down, across = top - round(frame.top * scale), left - round(frame.left * scale)
        return answer, truth[down : down + bottom - top, across : across + right - left]

    def _pixels(self, planes: Array, are_bytes: bool) -> Array:
        values, scale = planes.transpose(1, 2, 0), self._values
        if ends := self.settings.use("value_range", (0, 255) if are_bytes else None):
            scale = ValueMap(np.array([(ends[1] - ends[0]) / 255]), np.array([ends[0]]))
        pixels = scale.pixels(values)[..., : len(planes)]
        return pixels[..., ::-1] if self.pictures().kind.color == "bgr" else pixels

    def add(self, place: int, parts: Parts) -> None:
        from skimage.color import rgb2ycbcr
        from skimage.metrics import peak_signal_noise_ratio, structural_similarity

        answer, truth = self._pair(place, parts)
        size = f"{truth.shape[1]}x{truth.shape[0]}"

        def luma(pixels: Array) -> Array:
            values: Array = rgb2ycbcr(pixels)[..., :1]
            return values.round() if self._luma == "rounded" else values

        if answer.shape[2] == 1:  # a model of the luma alone, or of grey images
            is_grey = (truth == truth[..., :1]).all()
            grey = np.asarray(Image.fromarray(truth).convert("L"))[..., None]
            truth = luma(truth) if self._luma and not is_grey else grey
        elif self._luma:
            answer, truth = luma(answer), luma(truth)
        inner = slice(self._border, -self._border or None)
        answer, truth = (one[inner, inner].astype(np.float64) for one in (answer, truth))
        if min(truth.shape[:2]) < _SSIM_WINDOW:
            raise BadResultError(f"under {_SSIM_WINDOW} pixels inside the `border`")
        with np.errstate(divide="ignore"):
            psnr = min(float(peak_signal_noise_ratio(truth, answer, data_range=255)), _EQUAL_DB)
        ssim = structural_similarity(
            *(truth, answer),
            data_range=255,
            channel_axis=2,
            gaussian_weights=True,
            use_sample_covariance=False,
        )
        self._figures[place] = psnr, float(ssim)
        said = f"{psnr:.2f} dB, SSIM {ssim:.4f}"
        self.results[place] = Result(place, self.sources[place], size, said, psnr)

    def finish(self) -> None:
        on = {False: "all channels", True: "luma", "rounded": "rounded luma"}[self._luma]
        self.notes.append(f"measured on {on}, without a border of {self._border}")

    def measures(self, units: Sequence[int]) -> Measures:
        psnr, ssim = np.mean([self._figures[one] for one in units], axis=0).tolist()
        return {"psnr": psnr, "ssim": ssim}

    def is_at_chance(self, measures: Measures) -> bool:
        return (measures["psnr"] or 0) < _HOPELESS_DB

    def alternatives(self) -> Iterator[dict[str, Any]]:
        return ({"value_range": ends} for ends in ([0, 1], [0, 255], [-1, 1]))

    def picture(self, unit: int, seen: Image.Image, parts: Parts | None) -> Image.Image:
        if parts is None:
            return self._target(unit)
        answer = self._pair(unit, parts)[0]
        return Image.fromarray(answer.repeat(3 // answer.shape[2], axis=2))
