"""The usual ways to turn photos into .bin files, each as a careful person would write it.

    python bench/prep_bin_rivals.py NAME PHOTOS OUT PROCESSES

`floor` only decodes each photo, as tensormill does, and writes as many bytes as a tensor has.
The others but `yolo` follow TResNet's recipe. prep_bin_speed.py runs them in suitable envs.
"""

import io
import sys
from multiprocessing import Pool
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

name = sys.argv[1]
photos = Path(sys.argv[2])
out = Path(sys.argv[3])
processes = int(sys.argv[4])


def resized(width: int, height: int) -> tuple[int, int]:
    return (256, int(256 * height / width)) if width <= height else (int(256 * width / height), 256)


def save(pixels: Any, path: Path) -> None:
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32)
    planes /= 255
    planes.tofile(out / f"{path.stem}.bin")


def with_pillow(path: Path) -> None:
    image = Image.open(path).convert("RGB")
    image = image.resize(resized(*image.size), Image.Resampling.BILINEAR)
    left, top = (round((side - 224) / 2) for side in image.size)
    save(np.asarray(image.crop((left, top, left + 224, top + 224))), path)


def with_opencv(path: Path) -> None:
    import cv2

    cv2.setNumThreads(0)
    pixels: Any = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    pixels = cv2.resize(pixels, resized(*pixels.shape[1::-1]))
    top, left = (round((side - 224) / 2) for side in pixels.shape[:2])
    save(pixels[top : top + 224, left : left + 224], path)


def letterbox(path: Path) -> None:
    import cv2

    cv2.setNumThreads(0)
    pixels: Any = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    height, width = (round(side * (640 / max(pixels.shape))) for side in pixels.shape[:2])
    pixels = cv2.resize(pixels, (width, height))
    top = (640 - height) // 2
    left = (640 - width) // 2
    margins = top, 640 - height - top, left, 640 - width - left
    save(cv2.copyMakeBorder(pixels, *margins, cv2.BORDER_CONSTANT, value=(114,) * 3), path)


def only_decode_and_write(paths: list[Path]) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "scripts"))
    from tensormill.core.bulk_writer import BulkWriter
    from tensormill.image_io.partial_jpeg import turbojpeg
    from tensormill.image_io.pixels import Box

    library = turbojpeg()
    assert library is not None
    tensor = np.ones((3, 224, 224), np.float32)
    with BulkWriter() as writer:
        for path in paths:
            data = path.read_bytes()
            image = Image.open(io.BytesIO(data))
            side = min(image.size) * 224 // 256
            left, top = ((length - side) // 2 for length in image.size)
            box = Box(top, left, top + side, left + side)
            if "progressive" in image.info or library.decode(data, image.size[::-1], box) is None:
                image.load()
            writer.write(f"{out}/{path.stem}.bin", tensor.data)


def with_timm() -> None:
    import torch
    from timm.data import create_dataset, create_loader

    dataset = create_dataset("", str(photos))
    loader = create_loader(
        dataset,
        input_size=(3, 224, 224),
        batch_size=64,
        use_prefetcher=False,
        interpolation="bilinear",
        mean=(0, 0, 0),
        std=(1, 1, 1),
        crop_pct=0.875,
        num_workers=processes,
        device=torch.device("cpu"),
    )
    tensors = (tensor for batch, _ in loader for tensor in batch.numpy())
    for path, tensor in zip(dataset.filenames(), tensors, strict=True):
        tensor.tofile(out / f"{Path(path).stem}.bin")


if __name__ == "__main__":
    out.mkdir()
    if name == "timm":
        with_timm()
    elif name == "floor":
        paths = sorted(photos.glob("*/*"))
        with Pool(processes) as pool:
            pool.map(only_decode_and_write, [paths[n::processes] for n in range(processes)])
    else:
        work = {"pillow": with_pillow, "opencv": with_opencv, "yolo": letterbox}[name]
        with Pool(processes) as pool:
            pool.map(work, sorted(photos.glob("*/*")), chunksize=64)
