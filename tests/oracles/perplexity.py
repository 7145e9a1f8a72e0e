"""A text's perplexity from transformers' own loss, over windows that overlap."""

import json
import math
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

question = json.loads(Path(sys.argv[1]).read_text())
model = AutoModelForCausalLM.from_pretrained(question["model"]).eval()
tokenizer = AutoTokenizer.from_pretrained(question["model"])
ids = tokenizer(question["text"], return_tensors="pt")["input_ids"]
length, overlap = question["length"], question["overlap"]
loss = tokens = 0
for start in range(0, ids.shape[1] - overlap, length - overlap):
    window = ids[:, start : start + length]
    labels = window.clone()
    context = overlap if start else 1
    labels[:, :context] = -100
    with torch.inference_mode():
        loss += model(window, labels=labels).loss.item() * (window.shape[1] - context)
    tokens += window.shape[1] - context
Path(sys.argv[2]).write_text(json.dumps({"perplexity": math.exp(loss / tokens), "tokens": tokens}))
