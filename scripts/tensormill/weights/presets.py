"""The names and layouts that other libraries give to the tensors of Google's BERT."""

import re
from dataclasses import dataclass

from tensormill.weights.options import Preset

_LAYER = re.compile(r"(?<=^bert/encoder/layer_)\d+(?=/)")
_LEAVES = {"kernel": "weight", "gamma": "weight", "beta": "bias", "bias": "bias"}
_N, _HF, _PADDLE = "bert/encoder/layer_{}/", "bert.encoder.layer.{}.", "bert.encoder.layers.{}."

# TensorFlow's scope -> its name at Hugging Face, and in PaddleNLP
_MODULES = {
    "bert/embeddings/LayerNorm": ("bert.embeddings.LayerNorm", "bert.embeddings.layer_norm"),
    "bert/pooler/dense": ("bert.pooler.dense", "bert.pooler.dense"),
    "cls/predictions/transform/dense": (
        "cls.predictions.transform.dense",
        "cls.predictions.transform",
    ),
    "cls/predictions/transform/LayerNorm": (
        "cls.predictions.transform.LayerNorm",
        "cls.predictions.layer_norm",
    ),
} | {
    _N + scope: (_HF + scope.replace("/", "."), _PADDLE + in_paddle)
    for scope, in_paddle in {
        "attention/self/query": "self_attn.q_proj",
        "attention/self/key": "self_attn.k_proj",
        "attention/self/value": "self_attn.v_proj",
        "attention/output/dense": "self_attn.out_proj",
        "attention/output/LayerNorm": "norm1",
        "intermediate/dense": "linear1",
        "output/dense": "linear2",
        "output/LayerNorm": "norm2",
    }.items()
}
_WHOLE_NAMES = {
    "cls/predictions/output_bias": ("cls.predictions.bias", "cls.predictions.decoder_bias"),
    "cls/seq_relationship/output_weights": ("cls.seq_relationship.weight",) * 2,
    "cls/seq_relationship/output_bias": ("cls.seq_relationship.bias",) * 2,
    "cls/squad/output_weights": ("qa_outputs.weight", "classifier.weight"),
    "cls/squad/output_bias": ("qa_outputs.bias", "classifier.bias"),
    "output_weights": ("classifier.weight",) * 2,
    "output_bias": ("classifier.bias",) * 2,
} | {
    f"bert/embeddings/{table}_embeddings": (f"bert.embeddings.{table}_embeddings.weight",) * 2
    for table in ("word", "position", "token_type")
}


@dataclass(frozen=True)
class Counterpart:
    name: str
    is_transposed: bool


def counterpart(name: str, preset: Preset) -> Counterpart | None:
    """PyTorch keeps a matrix as [out, in], as BERT's heads do. Its kernels and Paddle do not."""
    for_paddle = preset == "bert-paddle"
    scope, _, leaf = name.rpartition("/")
    if name in _WHOLE_NAMES:
        return Counterpart(_WHOLE_NAMES[name][for_paddle], for_paddle and leaf == "output_weights")
    layer = _LAYER.search(scope)
    modules = _MODULES.get(_LAYER.sub("{}", scope))
    if modules is None or leaf not in _LEAVES:
        return None
    module = modules[for_paddle].format(layer[0] if layer else "")
    return Counterpart(f"{module}.{_LEAVES[leaf]}", leaf == "kernel" and not for_paddle)
