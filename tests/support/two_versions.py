"""Small inputs for the stages that need no framework, in two versions that share most images."""

from contextlib import suppress

from support import checkpoints, meta_data, ocr_data
from support.archives import zip_bytes
from support.files import jpeg, sha256
from tensormill.core.errors import UserError
from tensormill.torchfile.writer import save
from tensormill.training.sealing import current_run

TARGETS = ("prep_bin", "weights", "meta", "ocr", "train", "publish")


def write_version(folder, version):
    """Returns its config."""
    images = {f"{n % 3}/{n}.jpg": jpeg(n + version * (n % 4 == 0)) for n in range(version, 60)}
    (folder / "val.zip").write_bytes(zip_bytes(images))
    arrays = {f"layer_{n}": checkpoints.floats(500, 500, seed=n + version) for n in range(8)}
    checkpoints.save(folder / "model.ckpt", arrays)
    meta_data.write_features(folder / "old.pt", [9 + version] * 6)
    save(folder / "db.pt", meta_data.records(20 + version))
    ocr_data.make_project(f"img/{version}.jpg\tab\nimg/2.jpg\tba\n", folder=folder / "signs")
    dataset = {"recipes": ["tresnet", "aipp"], "outputs": ["npy"], "shards": 3}
    tasks = {"features": {"imgnet32": f"{folder}/old.pt"}, "predictor": f"{folder}/db.pt"}
    command = ["sh", "-c", 'cat "$0"/bin/* | cksum > "$1"/model; sleep 0.3', "{val}", "{out}"]
    inputs = {"val": "results/images/val/tresnet"}
    return {
        "images": {"val": {"source": f"{folder}/val.zip", **dataset}},
        "weights": {"net": {"source": f"{folder}/model.ckpt", "formats": ["pickle", "npz"]}},
        "meta": {"a": tasks},
        "ocr": {"signs": {"source": f"{folder}/signs", "config": "rec.yml", "check_model": False}},
        "train": {"t": {"command": command, "inputs": inputs, "after": "results/ocr/signs"}},
        "publish": {"net": {"result": "results/weights/net", "to": "published", "replace": True}},
    }


def result_digests(project):
    """Runs are named by their time, and failed ones are kept, so only the current model counts."""
    files = (path for top in ("results", "published") for path in (project / top).rglob("*"))
    digests = {
        str(path.relative_to(project)): sha256(path)
        for path in files
        if path.is_file() and ".tensormill" not in path.parts
        if not path.is_relative_to(project / "results/train")
    }
    with suppress(UserError):
        digests["model"] = sha256(current_run(project / "results/train/t").folder / "out/model")
    return digests
