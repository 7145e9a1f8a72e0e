"""Decoding and resizing with TensorFlow. Only recipes that ask for it import this."""

import io
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.guest import owns_process
from tensormill.image_io.decode import Traits, decode
from tensormill.image_io.limits import UnusableImageError
from tensormill.image_io.pixels import Pixels, as_array

if owns_process():  # these are read at the import
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")

import tensorflow as tf

_CPU = "/CPU:0"  # a GPU rounds differently
_FAST = {"dct_method": "INTEGER_FAST", "fancy_upscaling": False}


def read(data: bytes, color: str, fast: bool, max_pixels: int) -> tuple[Pixels, Traits]:
    # Pillow applies the limit on pixels, and gives the notes.
    traits = decode(io.BytesIO(data), max_pixels, draft=True)
    channels = 1 if color == "grey" else 3
    try:
        if fast and traits.format in ("JPEG", "MPO"):
            pixels = tf.io.decode_jpeg(data, channels, **_FAST).numpy()
        else:
            pixels = tf.io.decode_image(data, channels, expand_animations=False).numpy()
    except tf.errors.OpError:
        raise UnusableImageError("TensorFlow cannot decode it, though Pillow can") from None
    if color == "bgr":
        pixels = pixels[..., ::-1]
    return pixels, traits


def resize(pixels: Pixels, size: tuple[int, int], filter_: str) -> NDArray[Any]:
    """Gives float32. TensorFlow 1 samples at the pixels' corners, and 2 at their centres."""
    with tf.device(_CPU):
        if filter_ == "tf1-bilinear":
            resized = tf.compat.v1.image.resize_bilinear(as_array(pixels)[None], size)[0]
        else:
            resized = tf.image.resize(as_array(pixels), size, filter_)
    return np.asarray(resized, np.float32)
