"""`decode`: from a file's bytes to pixels."""

import io
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from tensormill.recipes.steps.base import (
    Geometry,
    KeyedStep,
    Library,
    Operation,
    Scale,
    SpatialStep,
)
from tensormill.recipes.steps.state import Bounds, Color, Placement, RecipeError, Size

if TYPE_CHECKING:
    from tensormill.image_io.decode import Traits
    from tensormill.image_io.pixels import Pixels


@dataclass(frozen=True)
class Decode(KeyedStep, SpatialStep):
    library: Library = "pillow"
    color: Color = "rgb"
    exif: bool = field(
        default=False,
        metadata={
            "help": "Whether to rotate as EXIF says. By default OpenCV does and Pillow does not.",
            "from_decoder": lambda library: library == "opencv",
        },
    )
    fast: bool | None = field(
        default=None,
        metadata={"help": "For tensorflow: the fast integer DCT, with no fancy upsampling."},
    )

    def read(self, data: bytes, max_pixels: int) -> tuple["Pixels", "Traits"]:
        if self.library == "opencv":
            from tensormill.recipes import opencv

            return opencv.read(data, self.color, self.exif, max_pixels)
        if self.library == "tensorflow":
            from tensormill.recipes import tensorflow

            return tensorflow.read(data, self.color, bool(self.fast), max_pixels)
        from tensormill.image_io.decode import decode
        from tensormill.image_io.pixels import as_array

        mode = "L" if self.color == "grey" else "RGB"
        decoded = decode(io.BytesIO(data), max_pixels, mode, self.exif)
        if self.color == "bgr":
            return as_array(decoded.image)[..., ::-1], decoded
        return decoded.image, decoded

    def check(self, bounds: Bounds) -> None:
        """The bounds start from this step."""
        if self.fast is not None and self.library != "tensorflow":
            raise RecipeError("fast is for `library: tensorflow`")
        if self.exif and self.library == "tensorflow":
            raise RecipeError("TensorFlow does not rotate images; set `exif: false`")

    def geometry(self, size: Size, placement: Placement, max_pixels: int) -> Geometry:
        return size, placement

    def operation(self, size: Size) -> None:
        """`read` has done it all."""

    def scaled(self, scale: Scale) -> Self:
        return self

    def torchvision(self) -> Operation | None:
        def convert(image: Any) -> Any:
            from PIL import Image, ImageOps

            if self.exif:
                image = ImageOps.exif_transpose(image)
            image = image.convert("L" if self.color == "grey" else "RGB")
            return Image.merge("RGB", image.split()[::-1]) if self.color == "bgr" else image

        return convert if self.library == "pillow" else None
