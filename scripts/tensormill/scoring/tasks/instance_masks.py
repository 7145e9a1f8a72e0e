"""A detector's masks, back in the image's pixels."""

from typing import Any

from tensormill.scoring.heads.base import sigmoid
from tensormill.scoring.lazy import Array, Frame, geometry, np


def pasted(masks: Array, corners: Array, frame: Frame) -> list[dict[str, Any]]:
    """Each mask in the whole image, run-length encoded. One that spans its box fades to nothing
    outside it, as in Detectron2."""
    from hotcoco import mask as rle

    size = frame.source_size
    shares = masks.astype(np.float32)
    if shares.size and shares.min() < 0:
        shares = sigmoid(shares)
    encoded = []
    for mask, (left, top, right, bottom) in zip(shares, corners.tolist(), strict=True):
        canvas = np.zeros(size, np.uint8, order="F")
        if mask.shape == frame.size:
            resampler = geometry.Resampler(mask.shape, frame, size)
            canvas[resampler.covered] = resampler.bilinear(mask) >= 0.5
        elif right > left and bottom > top:
            rows, columns = mask.shape
            down, across = rows / (bottom - top), columns / (right - left)
            padded = rows + 2, columns + 2
            inside = geometry.Frame(padded, size, down, across, 1 - top * down, 1 - left * across)
            resampler = geometry.Resampler(padded, inside, size)
            canvas[resampler.covered] = resampler.bilinear(np.pad(mask, 1)) >= 0.5
        counts = bytes(rle.encode(canvas)["counts"]).decode()
        encoded.append({"size": list(size), "counts": counts})
    return encoded
