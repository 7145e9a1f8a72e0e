"""Containers, newer image formats and choices of samples, in the real envs."""

from pathlib import Path

import pillow_heif
import pytest

from support.archives import zip_bytes
from support.containers import parquet, stored_rar
from support.files import (
    digests_by_source,
    encoded,
    jpeg,
    jpegs,
    labels_by_source,
    noise,
    write_tree,
)
from support.project import Project
from support.web import file_answer, serving

pytestmark = pytest.mark.workflow


def test_a_list_of_parquet_files_here_and_on_a_server_with_a_growing_limit(tmp_path, cli):
    project, names = Project(tmp_path), {"label": ["zebra", "ant"]}
    pillow_heif.register_heif_opener()
    newer = [(f"{kind}.jpg", encoded(noise(), kind)) for kind in ("AVIF", "HEIF", "JPEG2000")]
    Path("val-0.parquet").write_bytes(parquet(newer, names, label=[0, 0, 1]))
    served = parquet([("d.jpg", jpeg())], names, label=[1])

    with serving(lambda request: file_answer(request, served)) as server:
        dataset = {"source": ["val-0.parquet", f"{server.url}/val-1.parquet"], "shards": 1}
        project.configure(images={"val": dataset | {"limit": {"count": 2, "seed": 0}}})
        project.run("prep_bin")
        assert sorted(labels_by_source(project.result()).values()) == ["0", "1"]

        project.configure(images={"val": dataset | {"limit": 9}})
        run = project.run("prep_bin")
        assert "2 tensors kept, 2 made" in run.output
        assert not {"fetch_source", "stage_source"} & set(run.jobs)
        cli("bin", *dataset["source"], "out", "-j1")

    assert digests_by_source(project.result()) == digests_by_source("out")
    assert list(labels_by_source(project.result()).values()) == ["0", "0", "1", "1"]


def test_every_part_of_an_archive_and_the_selection_are_watched(tmp_path):
    project = Project(tmp_path)
    data = zip_bytes({"inner.rar": stored_rar(jpegs("ant/1.jpg", "bee/2.jpg", "cat/3.jpg"))})
    write_tree(".", {"v.zip.001": data[:900], "v.zip.002": data[900:], "val.txt": b"cat/3\n"})
    project.configure(images={"val": {"source": "v.zip.001", "select": "val.txt", "shards": 1}})
    project.run("prep_bin")
    assert labels_by_source(project.result()) == {"cat/3.jpg": "2"}

    Path("val.txt").write_text("cat/3\nant/1\n")
    assert "1 tensor kept, 1 made" in project.run("prep_bin").output
    Path("v.zip.002").write_bytes(data[900:])
    assert "stage_source" in project.planned()


def test_an_archive_is_read_in_place_unless_stage_is_asked_for(tmp_path, cli):
    project, files = Project(tmp_path), jpegs("ant/1.jpg", "bee/2.jpg", "bee/3.jpg")
    Path("val.zip").write_bytes(zip_bytes(files))
    project.configure(images={"val.v2": {"source": "val.zip", "shards": 1}})
    project.run("prep_bin")

    Path("val.zip").write_bytes(zip_bytes(files := jpegs("ant/0.jpg") | files))
    assert "3 tensors kept, 1 made" in project.run("prep_bin").output
    assert not list(Path("work").rglob("*.jpg"))
    cli("bin", str(write_tree("val", files)), "out", "-j1")
    assert digests_by_source(project.result("val.v2")) == digests_by_source("out")

    project.run("stage")
    assert len(list(Path("work").rglob("*.jpg"))) == 4
    assert not project.planned()
