"""What makes a result stale that the source's fingerprint does not cover."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support.files import jpeg, write_tree
from support.ocr_data import BACKBONE, OUT, config, make_project, save_weights, write_database
from tensormill.config.ocr import Preflight
from tensormill.ocr import preflight as job
from tensormill.ocr.result import outside_has_changed


def run_as_a_rule():
    entry = Preflight(source="data", config="rec.yml", check_model=False)
    request = entry.request(out=OUT, source=Path("data"), checkout=None, are_staged=False)
    job.preflight(replace(request, fingerprint="any", cores=1))


def assert_stale_after(change):
    run_as_a_rule()
    assert not outside_has_changed(OUT)
    change()
    assert outside_has_changed(OUT)


def test_a_further_database_outside_the_source():
    document = config()
    document["Train"]["dataset"] |= {"name": "LMDBDataSet", "data_dir": "../db"}
    make_project(document=document, folder="data")
    write_database("db/more/first", [(b"ab", jpeg())])
    assert_stale_after(lambda: write_database("db/more/second", [(b"ba", jpeg())]))


def test_an_optimiser_state_that_appears_beside_the_checkpoint():
    document = config()
    document["Global"]["checkpoints"] = "../latest"
    make_project(document=document, folder="data")
    save_weights("latest.pdparams", {BACKBONE: np.ones(2)})
    assert_stale_after(Path("latest.pdopt").touch)


def test_an_image_that_is_put_where_its_line_says():
    make_project("img/0.jpg\tab\n../far/img/1.jpg\tba\n", folder="data")
    assert_stale_after(lambda: write_tree("far", {"img/1.jpg": jpeg(7)}))


@pytest.mark.parametrize("garbage", [b"", b"\0\0\0", b"[1]\n"])
def test_a_damaged_list_of_the_watched_files(garbage):
    make_project("../far.jpg\tab\n", folder="data")
    Path("far.jpg").write_bytes(jpeg())
    assert_stale_after(lambda: (OUT / "outside.jsonl").write_bytes(garbage))


def test_a_file_that_is_edited_after_it_was_read(monkeypatch):
    make_project("../far.jpg\tab\n", folder="data")
    Path("far.jpg").write_bytes(jpeg())
    write_fixed = job.write_fixed

    def edit_and_write(*arguments):
        Path("far.jpg").write_bytes(b"")
        write_fixed(*arguments)

    monkeypatch.setattr(job, "write_fixed", edit_and_write)
    run_as_a_rule()
    assert outside_has_changed(OUT)


def test_the_results_own_images_do_not_make_it_stale():
    make_project("img/clear.png\tab\nimg/1.jpg\tba\n", folder="data")
    run_as_a_rule()
    shutil.copy(OUT / "fixed/train.txt", "data/train.txt")
    run_as_a_rule()
    assert not outside_has_changed(OUT)
