"""Saves two tiny, untrained wav2vec2 models, and gives their outputs as a plain script would."""

import json
import sys
from pathlib import Path

import soundfile
import torch
import transformers

question = json.loads(Path(sys.argv[1]).read_text())
torch.manual_seed(0)
extractor = transformers.Wav2Vec2FeatureExtractor()
config = transformers.Wav2Vec2Config(
    hidden_size=16,
    num_hidden_layers=1,
    num_attention_heads=2,
    intermediate_size=16,
    conv_dim=[8] * 7,
    tdnn_dim=[16] * 5,
    xvector_output_dim=8,
    initializer_range=0.5,
    id2label=dict(enumerate(question["classes"])),
)
answer = {}
for name, output in (("XVector", "embeddings"), ("SequenceClassification", "logits")):
    model = getattr(transformers, f"Wav2Vec2For{name}")(config).eval()
    model.save_pretrained(Path(question["folder"], name))
    extractor.save_pretrained(Path(question["folder"], name))
    answer[output] = {}
    for clip, (path, start, stop) in question["clips"].items():
        wave, rate = soundfile.read(path, start=start, stop=stop, dtype="float32")
        with torch.inference_mode():
            outputs = model(**extractor(wave, sampling_rate=rate, return_tensors="pt"))
        answer[output][clip] = outputs[output][0].tolist()
Path(sys.argv[2]).write_text(json.dumps(answer))
