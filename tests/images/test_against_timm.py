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
    assert ours == ask_oracle("tests/oracles/torch-tests.yaml", "timm_folder.py", source, tmp_path)


def test_every_distinct_timm_setting_and_the_torchvision_presets(tmp_path):
    # Sides that make a half pixel, where rounding rules part.
    sizes = [(500, 375), (333, 500), (256, 256), (512, 257), (40, 25), (301, 200)]
    files = {f"{seed}.png": encoded(noise(seed, size), "PNG") for seed, size in enumerate(sizes)}
    changes = [
        {"crop_mode": mode, "size": size, "filter": filter_, "crop_pct": share}
        for mode in ("center", "squash", "border")
        for size in ([96, 96], [75, 128], [128, 75])
        for filter_ in ("nearest", "bilinear", "bicubic", "box", "hamming", "lanczos")
        for share in (0.9, 1.0, 1.15)
    ]
    changes.append({"crop_mode": "border", "mean": [0.1, 0.5, 0.9], "std": [0.3, 0.2, 0.1]})
    question = {"images": sorted(write_tree(tmp_path / "in", files).iterdir()), "changes": changes}

    answer = ask_oracle("tests/oracles/torch-tests.yaml", "timm_recipes.py", question, tmp_path)

    cases = answer["models"] | answer["others"]
    assert [case for case, (ours, theirs) in cases.items() if ours != theirs] == []
    assert len({ours for ours, _ in answer["models"].values()}) > 100
