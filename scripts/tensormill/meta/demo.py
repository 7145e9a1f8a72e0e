"""The demo's inputs, all made up: striped images, an untrained network and a task database."""

import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch

_CLASSES = 40
_IMAGES_A_CLASS = 30
_TASKS = 300


def make_demo(images: Path, weights: Path, database: Path) -> None:
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    _write_imagenet32(images, rng)
    torch.save(timm.create_model("test_resnet").state_dict(), weights)
    torch.save([_task(rng) for _ in range(_TASKS)], database)


def _write_imagenet32(path: Path, rng: np.random.Generator) -> None:
    labels = rng.permutation(np.repeat(np.arange(_CLASSES), _IMAGES_A_CLASS))
    colours = rng.uniform(60, 200, (_CLASSES, 3, 1, 1))
    stripes = 40 * np.sin(rng.uniform(0.2, 2, (_CLASSES, 1, 1, 1)) * np.arange(32))
    noise = rng.normal(0, 12, (len(labels), 3, 32, 32))
    pixels = ((colours + stripes)[labels] + noise).clip(0, 255).astype(np.uint8)
    with zipfile.ZipFile(path, "w") as archive:
        for number, rows in enumerate(np.array_split(np.arange(len(labels)), 10), 1):
            batch = io.BytesIO()
            np.savez(batch, data=pixels[rows].reshape(len(rows), -1), labels=labels[rows] + 1)
            archive.writestr(zipfile.ZipInfo(f"train_data_batch_{number}.npz"), batch.getvalue())


def _task(rng: np.random.Generator) -> dict[str, Any]:
    """Deeper and wider networks score more, and tasks with more classes less."""
    classes = np.sort(rng.choice(_CLASSES, rng.choice([5, 10, 15, 20]), replace=False))
    kernels = rng.choice([3, 5, 7], 20)
    expansions = rng.choice([3, 4, 6], 20)
    depths = rng.choice([2, 3, 4], 5)
    return {
        "top1": float(
            40 + 8 * depths.mean() + 4 * expansions.mean() - 0.6 * len(classes) + rng.normal()
        ),
        "net": {"ks": kernels.tolist(), "e": expansions.tolist(), "d": depths.tolist()},
        "class": torch.from_numpy(classes),
        "flops": float(20 * depths.mean() * expansions.mean()),
    }
