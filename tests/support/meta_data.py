"""Small datasets in their downloads' true layouts, and the meta steps without Snakemake."""

import gzip
import io
import pickle
import struct
from pathlib import Path

import numpy as np

from support.files import encoded, jpeg, noise, write_tree
from tensormill.meta.assemble import assemble_meta
from tensormill.meta.bylabel import adopt_features, write_bylabel
from tensormill.meta.raw_sets import read_raw_set
from tensormill.meta.records import write_sizes
from tensormill.meta.requests import (
    AdoptFeaturesRequest,
    AssembleMetaRequest,
    ReadRawSetRequest,
    SplitTasksRequest,
)
from tensormill.meta.shuffle import Shares
from tensormill.meta.tasks.splits import split_tasks
from tensormill.sources.staged import Staged
from tensormill.torchfile.values import Tensor
from tensormill.torchfile.writer import save


def pixels(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


class _Python2(pickle._Pickler):
    """Text and bytes are both `str` there, and NumPy's core has no underscore."""

    def save(self, value, save_persistent_id=True):
        if isinstance(value, str | bytes):
            data = value.encode() if isinstance(value, str) else value
            self.write(pickle.BINSTRING + struct.pack("<i", len(data)) + data)
        else:
            super().save(value, save_persistent_id)


def python2_pickle(value):
    _Python2(data := io.BytesIO(), 2).dump(value)
    return data.getvalue().replace(b"numpy._core.", b"numpy.core.")


def cifar10():
    names = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    files = {
        name: {"data": pixels(n, 10, 3072), "labels": [(3 * i + n) % 10 for i in range(10)]}
        for n, name in enumerate(names)
    }
    files["batches.meta"] = {"label_names": [f"kind {n}" for n in range(10)]}
    return {f"cifar-10-batches-py/{name}": python2_pickle(one) for name, one in files.items()}


def cifar100():
    fine = [7 * i % 100 for i in range(100)]
    labels = {"fine_labels": fine, "coarse_labels": [label // 5 for label in fine]}
    files = {part: {"data": pixels(len(part), 100, 3072), **labels} for part in ("train", "test")}
    names = [f"kind {n}" for n in range(100)]
    files["meta"] = {"fine_label_names": names, "coarse_label_names": names[:20]}
    return {f"cifar-100-python/{name}": python2_pickle(one) for name, one in files.items()}


def imagenet32(npz=False):
    files = {}
    for n in range(1, 11):
        batch = {"data": pixels(n, 4, 3072), "labels": [1 + (i + n) % 4 for i in range(4)]}
        batch["mean"] = batch["data"].mean(0)
        np.savez(zipped := io.BytesIO(), **batch)
        name = f"Imagenet32_train_npz/train_data_batch_{n}.npz" if npz else f"train_data_batch_{n}"
        files[name] = zipped.getvalue() if npz else pickle.dumps(batch, 3)
    return files


def mnist():
    files = {}
    for prefix, count in (("train", 30), ("t10k", 10)):
        images = struct.pack(">4I", 2051, count, 28, 28) + pixels(count, count, 28, 28).tobytes()
        labels = struct.pack(">2I", 2049, count) + bytes(7 * i % 10 for i in range(count))
        files[f"{prefix}-images-idx3-ubyte.gz"] = gzip.compress(images)
        files[f"{prefix}-labels-idx1-ubyte.gz"] = gzip.compress(labels)
    return files


def aircraft():
    ids = [f"{1025794 - 7 * n:07}" for n in range(9)]
    files = {f"images/{one}.jpg": jpeg(n, (70, 60)) for n, one in enumerate(ids)}
    levels = {
        "variant": ("variants", ["F-16A/B", "707-320", "Cessna 172"]),
        "manufacturer": ("manufacturers", ["Boeing", "Lockheed Martin"]),
    }
    for level, (plural, names) in levels.items():
        files[f"{plural}.txt"] = "".join(f"{name}\n" for name in names).encode()
        lines = [f"{one} {names[n % len(names)]}\n" for n, one in enumerate(ids)]
        files[f"images_{level}_trainval.txt"] = "".join(lines[:6]).encode()
        files[f"images_{level}_test.txt"] = "".join(lines[6:]).encode()
    return {f"fgvc-aircraft-2013b/data/{name}": data for name, data in files.items()}


def pets():
    breeds = ["Abyssinian", "american_bulldog", "basset_hound"]
    rows = [(f"{b}_{n}", c) for n in (100, 10, 1) for c, b in enumerate(breeds, 1)]
    files = {f"images/{stem}.jpg": jpeg(n) for n, (stem, _) in enumerate(rows)}
    files["images/Abyssinian_10.jpg"] = encoded(noise().convert("P"), "GIF")  # as in the real one
    files["images/Abyssinian_100.mat"] = b"MATLAB"
    lines = [f"{stem} {label} {min(label, 2)} {max(label - 1, 1)}\n" for stem, label in rows]
    lists = {"trainval": lines[:6], "test": lines[6:], "list": ["#Image CLASS-ID\n", *lines]}
    return files | {f"annotations/{k}.txt": "".join(v).encode() for k, v in lists.items()}


def class_map():
    """The WordNet order is a rotation of the labels, so mapping the wrong way shows."""
    return "".join(f"n{(n + 1) % 1000:08} {n} kind_{n}\n" for n in range(1, 1001)).encode()


def staged(folder):
    record = Path(f"{folder}.staged")
    Staged(str(folder), "folder", None).write(record)
    return record


def listed(folder, files, name="set", inside=None, **options):
    out = Path(f"{folder}.listing")
    sources = [staged(write_tree(folder, files))]
    read_raw_set(
        ReadRawSetRequest(
            name=name, sources=sources, inside=[inside], max_entries=10_000, out=out, **options
        )
    )
    return out


def adopted(folder, out, name):
    request = AdoptFeaturesRequest(
        name=name, source=staged(folder), max_entries=10_000, out=Path(out)
    )
    adopt_features(request)


def write_features(path, sizes, width=4):
    """A row starts with its class and its place in the class."""
    classes = [np.zeros((size, width), np.float32) for size in sizes]
    for label, rows in enumerate(classes):
        rows[:, 0], rows[:, 1] = label, np.arange(len(rows))
    write_bylabel(Path(path), [Tensor.of(rows) for rows in classes])


def records(count=20, classes=6):
    return [
        {
            "top1": 40 + n % 50,
            "net": {"d": [n]},
            "class": [n % classes, (n + 2) % classes],
            "flops": n,
        }
        for n in range(count)
    ]


def split_into(out, folder, class_sizes=None, role="predictor", **shares):
    classes = None
    if class_sizes:
        classes = Path(f"{out}.classes")
        write_sizes(classes, class_sizes)
    request = SplitTasksRequest(
        role=role,
        split=Shares(**shares) if shares else None,
        database=staged(folder),
        max_entries=10_000,
        classes=classes,
        out=Path(out),
    )
    split_tasks(request)
    return Path(out, "files")


def assembled(*pieces):
    out = Path("result")
    assemble_meta(
        AssembleMetaRequest(entry={}, class_splits={}, pieces=list(map(Path, pieces)), out=out)
    )
    return out


def write_nas_bench_201(folder, role="predictor", count=500, order=None, task_list=([1, 6], [2])):
    name = Path(folder, f"meta_train_tasks_{role}")
    columns = {"acc": [40 + n / 10 for n in range(count)], "task": [n % 2 for n in range(count)]}
    save(Path(f"{name}.pt"), columns | {"graph": list(range(count))})
    save(Path(folder, "meta_train_task_lst.pt"), list(task_list))
    if order is not None:
        save(Path(f"{name}_idx.pt"), np.array(order))
