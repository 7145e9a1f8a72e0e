"""What is done to an image, as plain data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """RGB; short side resized, bilinear; centre crop; float32(x) / 255; CHW."""

    short_side: int
    crop: int


PRESETS = {"tresnet": Recipe(short_side=256, crop=224)}
DEFAULT_PRESET = "tresnet"
