"""Saves checkpoints of every kind in a folder, and answers with what TensorFlow reads from each."""

import json
import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from bert_in_tensorflow import save_bert
from tensor_facts import facts
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

v1 = tf.compat.v1
WORDS = np.array([b"a", b"bc", b""], object)
question = json.loads(Path(sys.argv[1]).read_text())
root = Path(question["folder"])
chance = np.random.default_rng(0)
keras.utils.set_random_seed(0)


def noise(*shape):
    return chance.standard_normal(shape).astype(np.float32)


def prefix_in(folder):
    (root / folder).mkdir()
    return str(root / folder / "model")


def read(prefix):
    reader = tf.train.load_checkpoint(prefix)
    dtypes = reader.get_variable_to_dtype_map()
    # TensorFlow writes strings in slices, but cannot join them again.
    return {
        name: WORDS if name == "words" else reader.get_tensor(name)
        for name in sorted(dtypes)
        if dtypes[name] != tf.variant
    }


def every_type():
    names = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool"]
    names += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    values = {name: tf.cast(np.abs(noise(3, 5)) * 50, name) for name in names}
    for name in ("float8_e5m2", "float8_e4m3fn"):
        values[name] = tf.constant(noise(7).astype(tf.as_dtype(name).as_numpy_dtype))
    values |= {
        "scalar": tf.constant(1.5),
        "scalar bfloat16": tf.constant(1.5, tf.bfloat16),
        "none": tf.zeros((0, 4)),
        "several blocks": noise(700, 1000),
        "图层/核": noise(2, 3, 4, 5),
        "text/scalar": tf.constant(b"\xff\x00end\x00"),
        "text/matrix": tf.constant([[b"", b"a" * 300], ["猫".encode(), b"\x00"]]),
        "text/none": tf.zeros((0,), tf.string),
    }
    prefix = prefix_in("types")
    tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(values),
        shape_and_slices=[""] * len(values),
        tensors=list(values.values()),
    )
    return prefix


def name_based(folder, version):
    """Shards, partitioned variables, and an optimiser with a name of its own."""
    devices = v1.ConfigProto(device_count={"CPU": 2})
    with tf.Graph().as_default(), v1.Session(config=devices) as session:
        loss, values = 0.0, {}
        for device, (name, axis) in enumerate({"rows": 0, "columns": 1}.items()):
            with tf.device(f"/cpu:{device}"):
                cut = v1.fixed_size_partitioner(3, axis)
                values[name] = v1.get_variable(name, (900, 401), partitioner=cut)
                values[f"{name}_bias"] = v1.get_variable(f"{name}_bias", (4,))
                loss += tf.reduce_sum(values[f"{name}_bias"] ** 2)
        if version == 2:
            words = v1.fixed_size_partitioner(2)
            v1.get_variable("words", initializer=tf.constant(WORDS), partitioner=words)
            step = v1.train.get_or_create_global_step()
            v1.train.AdamOptimizer(name="policy_optimizer").minimize(loss, step)
            v1.train.ExponentialMovingAverage(0.9).apply([values["rows_bias"]])
        session.run(v1.global_variables_initializer())
        saver = v1.train.Saver(sharded=True, write_version=version)
        prefix = saver.save(session, prefix_in(folder))
        return prefix, session.run({k: tf.convert_to_tensor(v) for k, v in values.items()})


def object_based():
    """With an iterator's state, and slices along whichever axes the policy picks."""
    iterator = iter(tf.data.Dataset.range(5))
    saved = tf.train.Checkpoint(a=tf.Variable(noise(6, 300, 5)), b=tf.Variable(noise(70)))
    saved.iterator = iterator
    plain = saved.save(prefix_in("objects"))
    del saved.iterator
    policy = tf.train.experimental.MaxShardSizePolicy(5000)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    return plain, saved.save(prefix_in("policy"), options=options)


def keras_model():
    layers = [keras.layers.Dense(400), keras.layers.BatchNormalization(), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((3,)), *layers])
    model.compile("adam", "mse")
    model.train_on_batch(noise(4, 3), noise(4, 2))
    folder = Path(prefix_in("keras")).parent
    model.save(folder / "model.keras")
    model.save(folder / "legacy.h5")
    model.save_weights(folder / "model.weights.h5")
    model.save_weights(folder / "sharded.weights.json", max_shard_size=5e-6)
    half = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, dtype="bfloat16")])
    half.save_weights(folder / "half.weights.h5")
    prefix = tf.train.Checkpoint(net=model, opt=model.optimizer).write(prefix_in("keras_objects"))
    groups = {"weights": model.weights, "slots": model.optimizer.variables, "half": half.weights}
    return prefix, {key: [facts(one.numpy()) for one in group] for key, group in groups.items()}


def named_layers():
    """Nested layers with names, and an optimiser that keeps moving averages."""
    layers = keras.layers
    inputs = keras.Input((4, 3))
    x = layers.BatchNormalization(name="norm")(layers.Conv1D(4, 1, name="stem")(inputs))
    x = layers.MultiHeadAttention(2, 2, name="look")(x, x)
    x = keras.Sequential([layers.Dense(4, use_bias=False, name="stem")], name="block")(x)
    x = layers.BatchNormalization(scale=False, name="odd")(x)
    model = keras.Model(inputs, layers.Dense(2, name="head")(layers.GRU(2, name="gru")(x)))
    model.compile(
        keras.optimizers.SGD(0.1, use_ema=True, ema_momentum=0.5), "mse", run_eagerly=True
    )
    for _ in range(2):
        model.train_on_batch(noise(2, 4, 3), noise(2, 2))
    folder = Path(prefix_in("named")).parent
    model.save(folder / "model.keras")
    model.save(folder / "legacy.h5")
    tf.train.Checkpoint(net=model).write(str(folder / "objects"))
    raw = {one.path: facts(one.numpy()) for one in model.weights}
    model.optimizer.finalize_variable_values(model.trainable_variables)
    return {"raw": raw, "averaged": {one.path: facts(one.numpy()) for one in model.weights}}


def frozen_graphs(values):
    """Every way in which a Const holds values, and a function with a loop that TF2 froze."""
    folder = Path(prefix_in("graphs")).parent
    with tf.Graph().as_default() as graph:
        for number, value in enumerate(values.values()):
            array = np.asarray(value, object if isinstance(value, bytes) else None)
            tf.constant(value, name=f"whole{number}")
            if array.size:
                first = array.reshape(-1)[:1]
                first = -first if array.dtype.kind in "if" else first
                tf.constant(first, shape=(2, 3), name=f"filled{number}")
        v1.constant([1, -2], shape=(5,), name="padded")
    plain = graph.as_graph_def()
    zeros = plain.node.add(name="zeros", op="Const").attr["value"].tensor
    zeros.dtype = tf.float32.as_datatype_enum
    zeros.tensor_shape.dim.add(size=3)

    kernel = tf.Variable(noise(3, 3))

    @tf.function(input_signature=[tf.TensorSpec((1, 3))])
    def repeat(x):
        return tf.while_loop(lambda x: x[0, 0] < 9.0, lambda x: [x @ kernel + 2.5], [x])

    function = repeat.get_concrete_function()
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=False)
    with tf.Graph().as_default() as unfrozen:
        v1.get_variable("dense/kernel", (2, 2))
    graphs = {
        "plain": plain,
        "loop": frozen.graph.as_graph_def(),
        "unfrozen": unfrozen.as_graph_def(),
    }
    answer = {"kernel": facts(kernel.numpy())}
    for name, one in graphs.items():
        tf.io.write_graph(one, str(folder), f"{name}.pb", as_text=False)
        scopes = {"": one.node} | {f"{f.signature.name}/": f.node_def for f in one.library.function}
        answer[name] = {
            scope + node.name: facts(tf.make_ndarray(node.attr["value"].tensor))
            for scope, nodes in scopes.items()
            for node in nodes
            if node.op == "Const"
        }
    return answer


def saved_model():
    module = tf.Module()
    module.kernel = tf.Variable(noise(3, 2))
    tf.saved_model.save(module, str(root / "saved_model"))
    return str(root / "saved_model" / "variables" / "variables")


prefixes = {"types": every_type(), "saved_model": saved_model(), "ours": question["ours"]}
prefixes["names"], _ = name_based("names", 2)
prefixes["objects"], prefixes["policy"] = object_based()
prefixes["keras_objects"], keras_facts = keras_model()
arrays = {name: read(prefix) for name, prefix in prefixes.items()}
_, arrays["v1"] = name_based("v1", 1)
for protocol in (2, 4, 5):
    (root / f"usual-{protocol}.pickle").write_bytes(pickle.dumps(arrays["types"], protocol))
answer = {name: {key: facts(one) for key, one in found.items()} for name, found in arrays.items()}
answer |= {"keras": keras_facts, "bert": save_bert(prefix_in("bert"))}
answer |= {"named": named_layers(), "graphs": frozen_graphs(arrays["types"])}
Path(sys.argv[2]).write_text(json.dumps(answer))
