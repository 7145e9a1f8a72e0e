"""Exports a pretrained timm model to ONNX, with a free batch axis."""

import json
import sys
from pathlib import Path

import timm
import torch

question = json.loads(Path(sys.argv[1]).read_text())
model = timm.create_model(question["model"], pretrained=True).eval()
example = torch.zeros(1, 3, 224, 224)
options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "dynamo": False}
torch.onnx.export(model, example, question["path"], **options)
Path(sys.argv[2]).write_text("null")
