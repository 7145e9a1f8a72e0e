"""Exports T5 to ONNX: one step of its decoder, from the ids so far to the next one's scores."""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForSeq2SeqLM


class Step(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, written):
        # Masks of four axes are taken as they are, and so trace with free sides.
        padding = (1.0 - attention_mask[:, None, None].float()) * -1e9
        places = torch.arange(written.shape[1])
        future = (places[None] > places[:, None]).float()[None, None] * -1e9
        outputs = self.model(
            input_ids=input_ids,
            attention_mask=padding,
            decoder_input_ids=written,
            decoder_attention_mask=future,
            use_cache=False,
        )
        return outputs.logits[:, -1]


question = json.loads(Path(sys.argv[1]).read_text())
model = AutoModelForSeq2SeqLM.from_pretrained(question["model"], attn_implementation="eager")
example = torch.ones(1, question["length"], dtype=torch.int64)
torch.onnx.export(
    Step(model).eval(),
    (example, example.tril(3), example[:, :3]),
    question["path"],
    input_names=["input_ids", "attention_mask", "written"],
    dynamic_axes={"written": {1: "tokens"}},
    dynamo=False,
)
Path(sys.argv[2]).write_text("null")
