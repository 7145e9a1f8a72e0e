"""The project as someone outside the checkout gets it."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.archives import zip_bytes
from support.files import REPOSITORY, jpegs, read_table, write_tree
from support.project import run_command
from tensormill.core.home import tools_home

pytestmark = [pytest.mark.workflow, pytest.mark.install]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that uncommitted work is what gets tested."""
    folder = tmp_path_factory.mktemp("repository")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=REPOSITORY, text=True).split("\0"):
        if (REPOSITORY / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name)
    run_command("git", "init", cwd=folder)
    run_command("git", "add", ".", cwd=folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run_command("git", *identity, "commit", "--no-gpg-sign", "-m", "Test", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run_command(sys.executable, "-m", "venv", folder)
    return folder / "bin"


@pytest.mark.parametrize("how", ["wheel", "git"])
def test_init_then_run_exports_the_demo(repository, venv, how, tmp_path):
    package = f"git+{repository.as_uri()}"
    if how == "wheel":
        run_command(sys.executable, "-m", "build", "--outdir", "dist", repository)
        [package] = Path("dist").glob("*.whl")
        assert not any("tests/" in name for name in zipfile.ZipFile(package).namelist())
    run_command(venv / "pip", "uninstall", "--yes", "tensormill")
    run_command(venv / "pip", "install", "--no-compile", package)
    folder = tmp_path / "any directory"
    folder.mkdir()
    bare = {**os.environ, "PATH": os.defpath}  # neither conda nor the checkout's tools

    for arguments in (["init"], ["run", "--verbose", "prep_bin"]):
        run = run_command(venv / "tensormill", *arguments, cwd=folder, env=bare)

    assert "site-packages/tensormill/workflow/Snakefile" in run.output
    assert "Activating conda environment" in run.output
    result = folder / "results/images/demo/tresnet"
    assert [row["label"] for row in read_table(result / "samples.tsv")] == list("000011112222")
    run_command(venv / "tensormill", "run", "--report", "all.html", cwd=folder, env=bare)
    assert "report.html" in (folder / "all.html").read_text()
    run_command(venv / "tensormill", "verify", result, env=bare)
    if how == "wheel":
        use_as_a_module(venv, tmp_path / "theirs", bare)
        export_beside_a_changed_library(venv)


def export_beside_a_changed_library(venv):
    """Only our own code is fingerprinted. Reading NumPy's and Pillow's takes many seconds."""
    write_tree("photos", jpegs("a.jpg"))
    run_command(venv / "tensormill", "bin", "photos", "out")
    with next(venv.parent.glob("lib/*/site-packages/PIL/Image.py")).open("a") as file:
        file.write("# a comment\n")
    assert "1 tensor kept" in run_command(venv / "tensormill", "bin", "photos", "out").output


def use_as_a_module(venv, folder, bare):
    """By the example in the docs, in both of the ways that they give."""
    page = (REPOSITORY / "docs/running.md").read_text().partition("## As a Snakemake module")[2]
    snakefile = page.partition("```python\n")[2].partition("```")[0]
    write_tree(folder, {"Snakefile": snakefile.encode(), "raw/val.zip": zip_bytes(jpegs("a.jpg"))})
    plain = ["-c2", "--sdm", "conda", "--conda-prefix", tools_home() / "envs"]
    for command in (["tensormill", "run", "-s", "Snakefile"], ["snakemake", *plain]):
        run = run_command(venv / command[0], *command[1:], cwd=folder, env=bare)
        assert "exported 1 of 1 image" in run.output
        assert (folder / "count.txt").read_text().strip() == "1"
        shutil.rmtree(folder / "results")
        (folder / "count.txt").unlink()
