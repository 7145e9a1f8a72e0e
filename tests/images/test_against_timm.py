import random

import pytest

from support.files import encoded, noise, read_table, sha256, write_tree
from support.oracle import ask_oracle

pytestmark = pytest.mark.oracle


def test_order_labels_and_bytes_equal_timm(cli, tmp_path):
    chance = random.Random(0)
    sizes = [(256, 256), (256, 257), (259, 256), (224, 224), (1, 1), (3, 90), (1500, 31)]
    sizes += [(chance.randint(8, 700), chance.randint(8, 700)) for _ in range(110)]
    kinds = [("JPEG", mode) for mode in ("RGB", "L", "CMYK")]
    kinds += [("PNG", mode) for mode in ("RGB", "RGBA", "P", "LA", "1")]
    files = {}
    for seed, size in enumerate(sizes):
        kind, mode = chance.choice(kinds)
        folder = chance.choice(["0", "2", "10", "Bee", "ant", "ant 2", "ant-1", "n01"])
        name = chance.choice(["img", "IMG_", "a.v", "图", ""]) + str(seed)
        files[f"{folder}/{name}.{kind}"] = encoded(noise(seed, size).convert(mode), kind)
    source = write_tree(tmp_path / "data", files)

    cli("bin", source, "out")

    rows = read_table("out/samples.tsv")
    ours = [[row["source"], int(row["label"]), sha256(f"out/bin/{row['bin']}")] for row in rows]
    assert len(ours) == len(sizes)
    assert ours == ask_oracle("envs/torch.yaml", "timm_folder.py", source, tmp_path)
