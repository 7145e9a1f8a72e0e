"""The logits of Hugging Face's BERT, loaded from our model.safetensors. Then its own files."""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch_files import load_ours, save_files
from transformers import BertConfig, BertForPreTraining

question = json.loads(Path(sys.argv[1]).read_text())
sizes = question["sizes"]
config = BertConfig(
    vocab_size=sizes["words"],
    hidden_size=sizes["hidden"],
    intermediate_size=sizes["hidden"],
    num_attention_heads=sizes["heads"],
    num_hidden_layers=sizes["layers"],
    max_position_embeddings=sizes["positions"],
)
model, report = BertForPreTraining.from_pretrained(
    question["folder"], config=config, output_loading_info=True
)
with torch.no_grad():
    out = model(torch.tensor(question["words"]), token_type_ids=torch.tensor(question["segments"]))
answer = {
    "logits": {
        "words": out.prediction_logits.tolist(),
        "next": out.seq_relationship_logits.tolist(),
    },
    "unmatched": sorted([*report["missing_keys"], *report["unexpected_keys"]]),
    "types": {
        name: [str(value.dtype).removeprefix("torch."), value.float().tolist()]
        for name, value in load_file(question["types"]).items()
    },
}
folder = Path(question["folder"])
model.save_pretrained(folder / "trained", max_shard_size="8kB")
untrained = BertForPreTraining(config)
torch.save(untrained.state_dict(), folder / "untrained.bin")
config.intermediate_size *= 4
BertForPreTraining(config).save_pretrained(folder / "wide")
answer |= {"saved": save_files(folder), "pt": load_ours(question["pt"])}
Path(sys.argv[2]).write_text(json.dumps(answer))
