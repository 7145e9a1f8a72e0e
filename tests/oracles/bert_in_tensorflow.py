"""A small BERT as a TF1 graph with Google's variable names, trained for a step and saved."""

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
# The feed-forward layers are square too, so a missed transpose shows in values, not in shapes.
SIZES = {"words": 50, "hidden": 16, "heads": 4, "layers": 2, "positions": 12}
WORDS = [[2, 17, 49, 3, 8, 30], [2, 5, 5, 41, 3, 1]]
SEGMENTS = [[0, 0, 0, 0, 1, 1], [0, 0, 1, 1, 1, 1]]
HIDDEN = SIZES["hidden"]
chance = np.random.default_rng(1)


def variable(name, *shape):
    return v1.get_variable(name, initializer=chance.normal(0, 0.4, shape).astype(np.float32))


def dense(x, scope):
    return x @ variable(f"{scope}/kernel", HIDDEN, HIDDEN) + variable(f"{scope}/bias", HIDDEN)


def norm(x, scope):
    mean, variance = tf.nn.moments(x, -1, keepdims=True)
    gamma, beta = (variable(f"{scope}/LayerNorm/{leaf}", HIDDEN) for leaf in ("gamma", "beta"))
    return (x - mean) / tf.sqrt(variance + 1e-12) * gamma + beta


def layer(x, scope):
    width = HIDDEN // SIZES["heads"]
    query, key, value = (
        tf.reshape(dense(x, f"{scope}/attention/self/{part}"), (*x.shape[:2], -1, width))
        for part in ("query", "key", "value")
    )
    attention = tf.nn.softmax(tf.einsum("bqhd,bkhd->bhqk", query, key) / width**0.5)
    mixed = tf.reshape(tf.einsum("bhqk,bkhd->bqhd", attention, value), x.shape)
    x = norm(x + dense(mixed, f"{scope}/attention/output/dense"), f"{scope}/attention/output")
    inner = tf.nn.gelu(dense(x, f"{scope}/intermediate/dense"))
    return norm(x + dense(inner, f"{scope}/output/dense"), f"{scope}/output")


def head(x, scope, weights):
    bias = variable(f"{scope}/output_bias", weights.shape[0])
    return tf.matmul(x, weights, transpose_b=True) + bias


def save_bert(prefix):
    with tf.Graph().as_default(), v1.Session() as session:
        words = variable("bert/embeddings/word_embeddings", SIZES["words"], HIDDEN)
        places = variable("bert/embeddings/position_embeddings", SIZES["positions"], HIDDEN)
        segments = variable("bert/embeddings/token_type_embeddings", 2, HIDDEN)
        x = tf.gather(words, WORDS) + tf.gather(segments, SEGMENTS) + places[: len(WORDS[0])]
        x = norm(x, "bert/embeddings")
        for number in range(SIZES["layers"]):
            x = layer(x, f"bert/encoder/layer_{number}")
        pooled = tf.tanh(dense(x[:, 0], "bert/pooler/dense"))
        scope = "cls/predictions/transform"
        transformed = norm(tf.nn.gelu(dense(x, f"{scope}/dense")), scope)
        pairs = variable("cls/seq_relationship/output_weights", 2, HIDDEN)
        logits = {
            "words": head(transformed, "cls/predictions", words),
            "next": head(pooled, "cls/seq_relationship", pairs),
        }
        loss = sum(tf.reduce_mean(one**2) for one in logits.values())
        train = v1.train.AdamOptimizer().minimize(loss, v1.train.get_or_create_global_step())
        session.run(v1.global_variables_initializer())
        session.run(train)
        v1.train.Saver().save(session, prefix, global_step=1)
        outputs = {name: value.tolist() for name, value in session.run(logits).items()}
    return {"sizes": SIZES, "words": WORDS, "segments": SEGMENTS, "logits": outputs}
