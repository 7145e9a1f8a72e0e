"""Faults in the other stages: a fetch, parity, scores, features, and an upload."""

import random

import numpy as np
import pytest

from support import faults
from support.faults import KILLS, OTHER_FAULTS, Scenario, Trial
from support.files import jpeg, read_tree
from support.in_full import in_full

pytestmark = [pytest.mark.workflow, pytest.mark.oracle]


def put_version(s3, bucket, version):
    """Returns its config."""
    numbers, chance = range(version, 24), np.random.default_rng(version)
    files = {f"val/{n % 3}/{n}.jpg": jpeg(n + version * (n % 4 == 0)) for n in numbers}
    files["val/notes.db"] = random.Random(version).randbytes(30 * 10**6)  # it comes in ranges
    files |= {f"npu/{n}_0.bin": chance.random(1000, np.float32).tobytes() for n in numbers}
    for name, data in files.items():
        s3.put(bucket, f"{version}/{name}", data)
    place = f"s3://{bucket}/{version}"
    model = {"timm": "test_resnet", "weights": "work/demo/meta/untrained.pth"}
    features = {"features": {"mine": f"{place}/val"}, "model": model, "device": "cpu"}
    scored = {"images": "val/torchvision", "subset": False, "allow_chance": True}
    return {
        "images": {"val": {"source": f"{place}/val", "recipes": ["torchvision"], "shards": 2}},
        "scores": {
            "model": scored | {"timm": "resnet18.a1_in1k"},
            "earlier": scored | {"outputs": f"{place}/npu"},
            "board": scored | {"outputs": f"{place}/npu", "against": "earlier"},
        },
        "meta": {"a": features | {"shards": 2, "batch_size": 8}},
        "publish": {"a": {"result": "results/meta/a", "to": f"s3://{bucket}/a", "replace": True}},
    }


@pytest.fixture(scope="module")
def scenario(tmp_path_factory, s3_server):
    bucket, folder = s3_server.new_bucket(), tmp_path_factory.mktemp("project")

    def check_upload():
        assert s3_server.objects(bucket, "a/") == {
            f"a/{name}": data for name, data in read_tree(folder / "results/meta/a").items()
        }

    configs = [put_version(s3_server, bucket, version) for version in (0, 1)]
    targets = ("parity", "scores", "meta", "publish")
    return Scenario(folder, configs, targets, s3_server.env, check_upload)


def test_kills(scenario):
    Trial(scenario, "kills").endure(faults.kill, KILLS)


@in_full
def test_ctrl_c(scenario):
    Trial(scenario, "ctrl-c").endure(faults.press_ctrl_c, OTHER_FAULTS)
