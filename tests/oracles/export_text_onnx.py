"""Exports a pretrained text classifier to ONNX, with a free batch axis."""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification

question = json.loads(Path(sys.argv[1]).read_text())
model = AutoModelForSequenceClassification.from_pretrained(
    question["model"], attn_implementation="eager"
).eval()
example = torch.ones(2, question["length"], dtype=torch.int64)
names = ["input_ids", "attention_mask"]
torch.onnx.export(
    model,
    (example, example.tril(1)),
    question["path"],
    input_names=names,
    output_names=["logits"],
    dynamic_axes={name: {0: "batch"} for name in names},
    dynamo=False,
)
Path(sys.argv[2]).write_text("null")
