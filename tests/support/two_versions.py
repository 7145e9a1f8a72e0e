"""Small inputs for every stage, in two versions that share most of their images."""

from support import checkpoints, meta_data
from support.archives import zip_bytes
from support.files import jpeg, sha256
from tensormill.meta.torchfile.writer import save

TARGETS = ("prep_bin", "weights", "meta")


def write_version(folder, version):
    """Returns its config."""
    images = {f"{n % 3}/{n}.jpg": jpeg(n + version * (n % 4 == 0)) for n in range(version, 60)}
    (folder / "val.zip").write_bytes(zip_bytes(images))
    arrays = {f"layer_{n}": checkpoints.floats(500, 500, seed=n + version) for n in range(8)}
    checkpoints.save(folder / "model.ckpt", arrays)
    meta_data.write_features(folder / "old.pt", [9 + version] * 6)
    save(folder / "db.pt", meta_data.records(20 + version))
    dataset = {"recipes": ["tresnet", "aipp"], "outputs": ["npy"], "shards": 3}
    return {
        "images": {"val": {"source": f"{folder}/val.zip", **dataset}},
        "weights": {"net": {"source": f"{folder}/model.ckpt", "formats": ["pickle", "npz"]}},
        "meta": {
            "a": {"features": {"imgnet32": f"{folder}/old.pt"}, "predictor": f"{folder}/db.pt"}
        },
    }


def result_digests(project):
    files = (path for path in (project / "results").rglob("*") if path.is_file())
    return {str(path.relative_to(project)): sha256(path) for path in files}
