"""The text files that device runners, scorers and model compilers read."""

from collections.abc import Iterable
from pathlib import Path

from tensormill.core.atomic import atomic_text
from tensormill.images.outputs.exported import Exported
from tensormill.recipes.check import TensorKind
from tensormill.recipes.steps import Aipp, Size


def write_lines(path: Path, lines: Iterable[str]) -> None:
    # The last line ends in a newline too: some readers drop whatever follows the last one.
    with atomic_text(path) as file:
        file.writelines(f"{line}\n" for line in lines)


def write_info(path: Path, entries: Iterable[tuple[str, Size]]) -> None:
    numbered = enumerate(entries)
    write_lines(path, (f"{i} {name} {width} {height}" for i, (name, (height, width)) in numbered))


def write_labels(path: Path, samples: Iterable[Exported]) -> None:
    write_lines(path, (f"{s.listed_name} {s.label}" for s in samples if s.label is not None))


def write_aipp_config(path: Path, aipp: Aipp, kind: TensorKind, size: Size) -> None:
    """The chip crops, then computes (pixel - min_chn) * var_reci_chn."""
    (height, width), (crop_height, crop_width) = size, aipp.crop
    keys: dict[str, object] = {
        "aipp_mode": "static",
        "input_format": "RGB888_U8",  # three interleaved bytes, passed on in the order they come
        "src_image_size_w": width,
        "src_image_size_h": height,
        "crop": "true",
        "load_start_pos_w": (width - crop_width) // 2,
        "load_start_pos_h": (height - crop_height) // 2,
        "crop_size_w": crop_width,
        "crop_size_h": crop_height,
    }
    mean, std = (values * (kind.channels // len(values)) for values in (aipp.mean, aipp.std))
    keys |= {f"min_chn_{i}": f"{255 * value:.10g}" for i, value in enumerate(mean)}
    keys |= {f"var_reci_chn_{i}": f"{1 / (255 * value):.10f}" for i, value in enumerate(std)}
    write_lines(path, ["aipp_op {", *(f"    {key} : {value}" for key, value in keys.items()), "}"])
