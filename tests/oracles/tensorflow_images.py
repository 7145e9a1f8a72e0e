"""Digests of images' tensors, as TensorFlow's own input pipelines make them in a graph."""

import hashlib
import json
import sys
from pathlib import Path

import tensorflow as tf

v1 = tf.compat.v1


def resnet(data):
    image = tf.image.decode_jpeg(data, channels=3)
    sides = tf.cast(tf.shape(image)[:2], tf.float32)
    size = tf.cast(sides * (256.0 / tf.reduce_min(sides)), tf.int32)
    image = v1.image.resize(image, size, align_corners=False)
    top, left = tf.unstack((size - 224) // 2)
    return tf.slice(image, [top, left, 0], [224, 224, 3]) - [123.68, 116.78, 103.94]


def inception(data):
    image = tf.image.convert_image_dtype(tf.image.decode_jpeg(data, channels=3), tf.float32)
    image = v1.image.resize_bilinear([tf.image.central_crop(image, 0.875)], [299, 299])[0]
    return (image - 0.5) * 2.0


def fast(data):
    image = tf.image.decode_jpeg(data, 3, fancy_upscaling=False, dct_method="INTEGER_FAST")
    return tf.image.resize(image, [100, 120])


files = sorted(Path(json.loads(Path(sys.argv[1]).read_text())).iterdir())
answer = {}
for name, steps in {"tf-resnet50": resnet, "tf-inception": inception, "fast": fast}.items():
    graph = tf.function(steps, input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
    tensors = {path.name: graph(path.read_bytes()).numpy() for path in files}
    answer[name] = {key: hashlib.sha256(one.tobytes()).hexdigest() for key, one in tensors.items()}
Path(sys.argv[2]).write_text(json.dumps(answer))
