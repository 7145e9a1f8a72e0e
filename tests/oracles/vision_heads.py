"""Seeded outputs, and what each library's own post-processing makes of them."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

question = json.loads(Path(sys.argv[1]).read_text())
os.environ |= {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": question["folder"]}
torch.manual_seed(0)
torch.set_grad_enabled(False)


def yolov8():
    from ultralytics.nn.modules import Detect
    from ultralytics.utils.nms import non_max_suppression

    head = Detect(nc=7, ch=(8, 8, 8)).eval()
    head.stride = torch.tensor([8.0, 16.0, 32.0])
    head.cv2 = torch.nn.ModuleList(torch.nn.Conv2d(8, 64, 1) for _ in range(3))
    head.cv3 = torch.nn.ModuleList(torch.nn.Conv2d(8, 7, 1) for _ in range(3))
    for layer in head.cv3:
        layer.bias -= 6
    table, levels = head([4 * torch.randn(1, 8, 96 // s, 160 // s) for s in (8, 16, 32)])
    [rows] = non_max_suppression(table.clone(), 0.001, 0.7, multi_label=True, max_time_img=99)
    return {"v8_table": table, "v8_rows": rows} | {f"v8_{n}": one for n, one in enumerate(levels)}


def detr():
    from transformers import DetrImageProcessor

    outputs = SimpleNamespace(logits=3 * torch.randn(1, 20, 9), pred_boxes=torch.rand(1, 20, 4))
    [found] = DetrImageProcessor().post_process_object_detection(outputs, 0, [(96, 160)])
    rows = torch.column_stack([found["boxes"], found["scores"], found["labels"]])
    rows = rows[found["scores"].argsort(descending=True)]
    return {"detr_0": outputs.logits, "detr_1": outputs.pred_boxes, "detr_rows": rows}


def resized():
    logits, interpolate = torch.randn(1, 1, 13, 21), torch.nn.functional.interpolate
    found = {
        f"resized_{height}_{align}": interpolate(
            logits, (height, 50), mode="bilinear", align_corners=align
        )
        for height in (7, 97)
        for align in (False, True)
    }
    return found | {"logits": logits}


def pasted():
    """Through grid_sample, as Detectron2 pastes a mask."""
    mask, (left, top, right, bottom) = torch.rand(1, 1, 28, 28), (-9.3, 20.6, 101.2, 71.9)
    ys = (torch.arange(96) + 0.5 - top) / (bottom - top) * 2 - 1
    xs = (torch.arange(160) + 0.5 - left) / (right - left) * 2 - 1
    grid = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1)[None]
    whole = torch.nn.functional.grid_sample(mask, grid, align_corners=False) >= 0.5
    return {"mask": mask[0], "box": torch.tensor([[left, top, right, bottom]]), "pasted": whole}


def capped_sizes():
    from PIL import Image
    from torchvision.transforms import functional

    images = (Image.new("L", size[::-1]) for size in question["sizes"])
    return [functional.resize(one, 80, max_size=133).size[::-1] for one in images]


arrays = yolov8() | detr() | resized() | pasted()
np.savez(Path(question["folder"], "arrays.npz"), **{k: v.numpy() for k, v in arrays.items()})
Path(sys.argv[2]).write_text(json.dumps(capped_sizes()))
