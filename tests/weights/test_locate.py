"""Every way of pointing at a checkpoint."""

import os
import shutil
from pathlib import Path

import h5py
import pytest

from support.checkpoints import DATA, flip, pickled, save
from support.files import read_tree, sha256, write_tree


@pytest.fixture
def run():
    for step in (100, 200, 1000):
        save(f"run[1]/model.ckpt-{step}", step=step)
        Path(f"run[1]/model.ckpt-{step}.meta").write_bytes(b"graph")
    return Path("run[1]")


def step_from(cli, source, *flags):
    cli("weights", source, "out", *flags)
    return pickled("out")["step"]


@pytest.mark.parametrize("suffix", ["", ".index", DATA, ".meta"])
def test_a_prefix_or_any_of_its_files(cli, run, suffix):
    before = read_tree(run)
    assert step_from(cli, f"{run}/model.ckpt-200{suffix}") == 200
    assert step_from(cli, f"{run}\\model.ckpt-100{suffix}") == 100
    assert read_tree(run) == before


@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        ('model_checkpoint_path: "model.ckpt-200"\n', "utf-8"),
        ('model_checkpoint_path: "/gone/run/model.ckpt-200"', "utf-8-sig"),
        ('\r\nmodel_checkpoint_path : "D:\\\\模型\\\\model.ckpt-200" \r\n', "gbk"),
        ('model_checkpoint_path: "C:\\new\\200\\model.ckpt-200"\r\n', "utf-16"),
        (
            '# model_checkpoint_path: "model.ckpt-100"\nmodel_checkpoint_path: model.ckpt-200',
            "ascii",
        ),
    ],
)
def test_the_checkpoint_file_chooses(cli, run, line, encoding):
    text = f'{line}\nall_model_checkpoint_paths: "model.ckpt-100"\n'
    (run / "checkpoint").write_bytes(text.encode(encoding))
    assert "of 3 checkpoints that one is taken" in cli("weights", run, "first")
    assert step_from(cli, run) == step_from(cli, run / "checkpoint") == 200


def test_a_name_in_octal_escapes(cli, run):
    save(run / "猫-7", step=7)
    (run / "checkpoint").write_text(r'model_checkpoint_path: "\347\214\253-7"')
    assert step_from(cli, run) == 7


def test_an_absolute_path_never_leads_to_another_folder(cli, run):
    save("copy/model.ckpt-200", step=-1)
    Path("copy/checkpoint").write_text(f'model_checkpoint_path: "{run.absolute()}/model.ckpt-200"')
    assert step_from(cli, "copy") == -1
    Path("copy/checkpoint").write_text(f'model_checkpoint_path: "{run.absolute()}/model.ckpt-100"')
    assert "names model.ckpt-100, which is not there" in cli("weights", "copy", "out")
    assert pickled("out")["step"] == -1


@pytest.mark.parametrize(
    ("state", "cause"),
    [(None, ""), ('model_checkpoint_path: "x-5"', "names x-5"), ("", "no model_checkpoint_path")],
)
def test_several_candidates_are_listed(cli, run, state, cause):
    if state is not None:
        (run / "checkpoint").write_text(state)
    message = cli.refuses("weights", run, "out")
    assert message.endswith("\n  model.ckpt-100\n  model.ckpt-200\n  model.ckpt-1000\n")
    assert cause in message
    assert "model.ckpt-100, model.ckpt-200" in cli.refuses("weights", run / "model.ckpt", "out")


def test_a_broken_latest_checkpoint_is_not_passed_over(cli, run):
    (run / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-1000"')
    (run / "model.ckpt-1000.index").unlink()
    assert "model.ckpt-1000.index is missing" in cli.refuses("weights", run, "out")


def test_a_search_passes_over_lookalikes_and_links(cli):
    save("top/export/17/variables/variables", step=17)
    others = [
        "export/17/saved_model.pb",
        "train-00000-of-00002",
        "faiss.index",
        "._a.h5",
        "LICENSE",
    ]
    write_tree("top", dict.fromkeys([*others, ".cache/old.h5"], b"not a checkpoint"))
    os.symlink("17", "top/export/latest")
    os.symlink("..", "top/export/up")
    assert step_from(cli, "top") == step_from(cli, "top/export/17/saved_model.pb") == 17
    assert "gave up" in cli.refuses("weights", "top", "out", "--max-entries", 3)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_archives(cli, run, kind):
    archive = Path(shutil.make_archive("run", kind, ".", run)).rename("download")
    assert "download/run[1] holds 3 checkpoints" in cli.refuses("weights", archive, "out")
    for inside in ("model.ckpt-200", "run[1]/model.ckpt-200", "model.ckpt-200.index"):
        assert step_from(cli, archive, "--inside", inside) == 200
    flip(run / f"model.ckpt-100{DATA}", 0)
    archive = Path(shutil.make_archive("bad", kind, run)).name
    message = cli.refuses("weights", archive, "out", "--inside", "model.ckpt-100")
    assert f"error: {archive}/model.ckpt-100{DATA} is damaged" in message


def test_sha256_of_one_file(cli, run):
    with h5py.File("download", "w") as file:
        file["step"] = 3
    assert step_from(cli, "download", "--sha256", sha256("download")) == 3
    assert "has sha256" in cli.refuses("weights", "download", "out", "--sha256", "0" * 64)
    index = run / "model.ckpt-100.index"
    assert "name an archive" in cli.refuses("weights", index, "out", "--sha256", sha256(index))


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.index", b"", "is empty"),
        ("a.index", b"half an index", "is cut short"),
        ("a.h5", b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("a.meta", b"graph", "holds only a graph"),
        ("a.pt", b"something else", "is not a TensorFlow, Keras, PyTorch"),
        ("saved_model.pb", b"graph", "A frozen graph"),
        ("checkpoint", b'model_checkpoint_path: "a"', "holds no checkpoint"),
    ],
)
def test_what_is_no_checkpoint(cli, name, data, cause):
    assert cause in cli.refuses("weights", write_tree("in", {name: data}) / name, "out")
    assert not Path("out").exists()
