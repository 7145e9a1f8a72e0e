"""What a recipe does to a pixel's value, as a line that can be inverted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.recipes.check import check
from tensormill.recipes.steps import Recipe


@dataclass(frozen=True)
class ValueMap:
    """value = gain * pixel + bias, for each channel."""

    gain: NDArray[np.float64]
    bias: NDArray[np.float64]

    @classmethod
    def of(cls, recipe: Recipe) -> "ValueMap":
        planes = np.tile([0.0, 1.0], (check(recipe).channels, 1, 1))
        for step in recipe:
            planes = step.map_values(planes)
        of_zero, of_one = planes[:, 0].T
        return cls(gain=of_one - of_zero, bias=of_zero)

    def pixels(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        """From height x width x channels."""
        exact = np.nan_to_num((values.astype(np.float64) - self.bias) / self.gain)
        pixels: NDArray[np.uint8] = np.rint(exact).clip(0, 255).astype(np.uint8)
        return pixels

    def reversed(self) -> "ValueMap":
        return ValueMap(self.gain[::-1], self.bias[::-1])

    def is_near(self, other: "ValueMap", levels: float) -> bool:
        """Whether black and white each land within that many pixel levels of the other's."""
        gaps = [(self.gain - other.gain) * pixel + self.bias - other.bias for pixel in (0, 255)]
        return bool(np.all(np.abs(gaps) <= levels * np.abs(self.gain)))
