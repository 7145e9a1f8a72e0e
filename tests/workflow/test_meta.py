import json
import re
import shutil
from pathlib import Path

import pytest

from support import meta_data
from support.archives import zip_bytes
from support.files import REPOSITORY, read_table, sha256, write_tree
from support.oracle import ask_oracle
from support.project import Project
from tensormill.torchfile.writer import save

pytestmark = pytest.mark.workflow
RESULT = Path("results/meta/a")


@pytest.mark.oracle
def test_the_demo_trains_the_manuals_predictor(tmp_path, cli):
    project = Project(tmp_path)
    assert "1,200 images in 40 classes" in project.run("meta").output
    cli("verify", "results/meta/demo")
    assert project.planned("meta") == set()

    page = (REPOSITORY / "docs/meta.md").read_text()
    [example] = re.findall(r"(?s)## Example.*?```python\n(.*?)```", page)
    question = {"folder": tmp_path, "code": example}
    printed = ask_oracle("tests/oracles/torch-tests.yaml", "meta_example.py", question, tmp_path)
    losses = [float(line.split()[-1]) for line in printed.splitlines()]
    assert losses[-1] < losses[0] / 3


def test_downloads_in_several_pieces_are_read_as_they_come(tmp_path):
    write_tree("pets", meta_data.pets())
    write_tree(".", meta_data.mnist() | meta_data.imagenet32(npz=True))
    write_tree(".", {"map.txt": meta_data.class_map(), "c.zip": zip_bytes(meta_data.cifar10())})
    npz = "Imagenet32_train_npz/train_data_batch_1.npz"
    features = {
        "pets": [shutil.make_archive(n, "gztar", "pets", n) for n in ("images", "annotations")],
        "mnist": ["train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"],
        "imgnet32": {"source": npz, "class_order": "wordnet", "class_map": "map.txt"},
        "cifar10": "c.zip",
    }
    project = Project(tmp_path)
    project.configure(meta={"a": {"features": features}})
    folders = [f"work/meta/a/sets/{name}/listing" for name in features]
    project.run(*(f"{folder}/receipt.json" for folder in folders))
    counts = [json.loads(Path(folder, "listing.json").read_text())["count"] for folder in folders]
    assert counts == [6, 30, 4, 50]


def test_splits_follow_the_database_and_spare_the_users_files(tmp_path, cli):
    project, features = Project(tmp_path), {"imgnet32": "it's {a}/old.pt"}
    meta_data.write_features(features["imgnet32"], [9] * 6)
    save(Path("db.pt"), meta_data.records())
    project.configure(meta={"a": {"features": features, "predictor": "db.pt"}})
    assert "fetch_network" not in project.run("meta").jobs
    manifest = json.loads((RESULT / "manifest.json").read_text())
    assert manifest["inputs"]["tasks"]["predictor"]["sha256"] == sha256("db.pt")

    save(Path("db.pt"), meta_data.records(40))
    (RESULT / "imgnet32bylabel.pt").unlink()
    assert "adopt_features" not in project.run("meta").jobs
    assert len(read_table(RESULT / "predictor/split.tsv")) == 40
    cli("verify", RESULT)

    name = "meta_train_tasks_generator"
    save(Path(f"nb/{name}.pt"), {"acc": [*range(20)], "task": [0] * 20, "graph": [0] * 20})
    save(Path("nb/meta_train_task_lst.pt"), [[1, 6]])
    mine = write_tree(RESULT, {"generator/split.tsv": b"mine"}) / "generator/split.tsv"
    project.configure(meta={"a": {"features": features, "generator": f"nb/{name}.pt"}})
    assert "did not write" in project.run("meta", status=1).output
    kept = mine.rename(RESULT / "notes.txt")
    assert "removed, as the config no longer gives them" in project.run("meta").output
    assert kept.read_bytes() == b"mine"
    assert [path.name for path in RESULT.glob("*/processed/*_test.pt")] == [f"{name}_test.pt"]
    cli("verify", RESULT)


def test_the_files_beside_a_lone_database_go_with_it(tmp_path):
    meta_data.write_nas_bench_201("nb", order=range(500))
    write_tree("nb", {"nasbench201.pt": b"table"})
    project, entry = Project(tmp_path), {"predictor": "nb/meta_train_tasks_predictor.pt"}
    project.configure(meta={"a": entry})
    output = project.run("meta").output
    assert "100 train, 400 valid, 0 test" in output
    assert "the published split is kept, from nb/meta_train_tasks_predictor_idx.pt" in output
    assert {path.name for path in RESULT.glob("*.pt")} == {p.name for p in Path("nb").iterdir()}
    project.configure(meta={"a": entry | {"split": {}}})
    assert "350 train, 75 valid, 75 test" in project.run("meta").output
