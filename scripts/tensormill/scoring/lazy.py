"""NumPy, Pillow and our modules that need them, imported only when they are first used.

The config imports every task, head and runner for its options, in a Python that may have neither
library. Those modules therefore take these names from here.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["Array", "Export", "Frame", "Picture", "PixelView"]
__all__ += ["Image", "drawing", "geometry", "np", "pixel_view"]


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(importlib.import_module(self._name), attribute)
        setattr(self, attribute, value)  # so that the next use costs nothing
        return value


if TYPE_CHECKING:
    import numpy as np
    from PIL import Image
    from PIL.Image import Image as Picture

    from tensormill.exports import geometry
    from tensormill.exports.geometry import Array, Frame
    from tensormill.exports.result import Export
    from tensormill.images import pixel_view
    from tensormill.images.pixel_view import PixelView
    from tensormill.reports import drawing
else:
    np = _LazyModule("numpy")
    Image = _LazyModule("PIL.Image")
    geometry = _LazyModule("tensormill.exports.geometry")
    drawing = _LazyModule("tensormill.reports.drawing")
    pixel_view = _LazyModule("tensormill.images.pixel_view")
    Array = Export = Frame = Picture = PixelView = Any  # only for annotations
