"""What NumPy 1.23, safetensors and Paddle load from our files, and BERT's logits in Paddle."""

import importlib.util
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from safetensors.numpy import load_file
from tensor_facts import facts

question = json.loads(Path(sys.argv[1]).read_text())
sizes = question["sizes"]
hidden = sizes["hidden"]
folder = Path(sys.argv[1]).parent


def group(**layers):
    return nn.LayerDict(layers)


def bert_logits(path):
    """Paddle's stock layers, under PaddleNLP's names."""
    layer = nn.TransformerEncoderLayer(
        hidden, sizes["heads"], hidden, activation="gelu", layer_norm_eps=1e-12
    )
    embeddings = group(
        word_embeddings=nn.Embedding(sizes["words"], hidden),
        position_embeddings=nn.Embedding(sizes["positions"], hidden),
        token_type_embeddings=nn.Embedding(2, hidden),
        layer_norm=nn.LayerNorm(hidden, 1e-12),
    )
    encoder = nn.TransformerEncoder(layer, sizes["layers"])
    pooler, pairs = nn.Linear(hidden, hidden), nn.Linear(hidden, 2)
    predictions = group(transform=nn.Linear(hidden, hidden), layer_norm=nn.LayerNorm(hidden, 1e-12))
    predictions.decoder_bias = predictions.create_parameter([sizes["words"]])
    model = group(
        bert=group(embeddings=embeddings, encoder=encoder, pooler=group(dense=pooler)),
        cls=group(predictions=predictions, seq_relationship=pairs),
    )
    missing, unexpected = model.set_state_dict(paddle.load(path))
    paddle.save(model.state_dict(), str(folder / "bert.pdparams"))
    model.eval()
    words = paddle.to_tensor(question["words"])
    x = embeddings.word_embeddings(words)
    x += embeddings.position_embeddings(paddle.arange(words.shape[1]))
    x += embeddings.token_type_embeddings(paddle.to_tensor(question["segments"]))
    x = encoder(embeddings.layer_norm(x))
    transformed = predictions.layer_norm(nn.functional.gelu(predictions.transform(x)))
    scores = transformed @ embeddings.word_embeddings.weight.T + predictions.decoder_bias
    logits = {"words": scores.tolist(), "next": pairs(paddle.tanh(pooler(x[:, 0]))).tolist()}
    return {"logits": logits, "unmatched": [*missing, *unexpected]}


def all_facts(arrays):
    return {name: facts(value) for name, value in arrays.items()}


params = paddle.load(question["pdparams"])
answer = bert_logits(question["bert"]) | {
    "numpy": np.__version__,
    "has_ml_dtypes": importlib.util.find_spec("ml_dtypes") is not None,
    "pickles": [all_facts(pickle.loads(Path(path).read_bytes())) for path in question["pickles"]],
    "npz": all_facts(np.load(question["npz"])),
    "safetensors": all_facts(load_file(question["safetensors"])),
    "pdparams": {
        name: [str(value.dtype).removeprefix("paddle."), *facts(value.numpy())[1:]]
        for name, value in params.items()
    },
}
paddle.save(params, str(folder / "saved.pdparams"))
paddle.save({"net": params, "epoch": 3}, str(folder / "nested.pdparams"), protocol=2)
arrays = pickle.loads(Path(question["pickles"][0]).read_bytes())
Path(question["pickled_again"]).write_bytes(pickle.dumps(arrays, 2))
Path(sys.argv[2]).write_text(json.dumps(answer))
