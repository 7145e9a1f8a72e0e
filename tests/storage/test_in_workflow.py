import json
import shutil
import sys
from pathlib import Path

import pytest

from support.archives import zip_bytes
from support.checkpoints import pickled, save
from support.files import REPOSITORY, digests_by_source, jpeg, jpegs, read_tree, write_tree
from support.hub import TOKEN, Hub, hub_environment
from support.ports import free_port
from support.project import Project, environment, run_command
from support.s3 import SECRET_KEY, client_environment
from support.web import serving

pytestmark = pytest.mark.workflow

SNAKEMAKE = [sys.executable, "-m", "snakemake"]
# As for someone who has only Snakemake and conda.
WITHOUT_BOTOCORE = [
    *(sys.executable, "-c"),
    "import importlib.metadata as m, snakemake.cli; usual = m.version;"
    "m.version = lambda name: usual('-' if name == 'botocore' else name); snakemake.cli.main()",
]


def run(variables, *arguments, launcher=SNAKEMAKE, status=0):
    command = [*launcher, "-s", REPOSITORY / "Snakefile", "--cores", "8", *arguments]
    return run_command(*command, status=status, env=environment() | variables)


@pytest.fixture
def down():
    return client_environment(f"http://127.0.0.1:{free_port()}")


def test_a_zip_from_a_bucket_through_prep_bin(s3, bucket, relay, down, cli):
    project, images = Project("."), jpegs("a.jpg", "b.jpg")
    s3.put(bucket, "val.zip", zip_bytes(images))
    project.configure(images={"val": {"source": f"s3://{bucket}/val.zip", "shards": 1}})
    up = client_environment(relay.url)

    first = run(down, "prep_bin", "-n")
    assert f"images.val.source: could not look at s3://{bucket}/val.zip" in first.output
    assert first.jobs["fetch_source"] == 1
    assert set(run(up, "stage", launcher=WITHOUT_BOTOCORE).jobs) >= {"fetch_source", "stage_source"}

    # As a cluster starts it, where the server has something else by now.
    s3.put(bucket, "val.zip", zip_bytes(images | {"c.jpg": jpeg(7)}))
    relay.requests.clear()
    job = [
        "--target-jobs",
        "list_samples:kind=images,dataset=val",
        "--allowed-rules",
        "list_samples",
    ]
    run(up, "--mode", "remote", "--executor", "local", *job)
    assert relay.requests == []

    shutil.rmtree("work/downloads")  # an unpacked archive is no longer needed
    offline = run(down, "prep_bin")
    assert "Going on with what was fetched earlier" in offline.output
    assert not {"fetch_source", "stage_source", "list_samples"} & set(offline.jobs)
    cli("bin", write_tree("here", images), "local", "-j1")
    assert digests_by_source(project.result()) == digests_by_source("local")

    assert {"fetch_source", "list_samples"} <= set(run(up, "prep_bin", "-n").jobs)


def test_a_prefix_and_a_presigned_address_leave_no_secret(s3, bucket, down):
    project = Project(".")
    save("first/m", step=1)
    save("second/m", step=2)

    def upload(folder):
        for name, data in read_tree(folder).items():
            s3.put(bucket, f"run/{name}", data)

    def configure(expires):
        names = {"Bucket": bucket, "Key": "m.zip"}
        url = s3.client.generate_presigned_url("get_object", names, ExpiresIn=expires)
        weights = {"signed": {"source": url}, "loose": {"source": f"obs://{bucket}/run/m.index"}}
        project.configure(weights=weights)
        return url.rpartition("X-Amz-Signature=")[2]

    upload("first")
    s3.put(bucket, "m.zip", zip_bytes(read_tree("first")))
    signature = configure(600)
    output = run(s3.env, "weights", "--printshellcmds", "--configfile", "config.yaml").output
    written = read_tree(".")
    del written["config.yaml"]
    for secret in (signature, SECRET_KEY):
        assert secret not in output
        assert [name for name, data in written.items() if secret.encode() in data] == []
    manifest = json.loads(Path("results/weights/signed/manifest.json").read_text())
    assert manifest["inputs"]["source"]["path"] == f"{s3.endpoint}/{bucket}/m.zip"

    configure(700)
    upload("second")
    jobs = run(s3.env, "weights").jobs
    assert (jobs["fetch_source"], jobs["convert_weights"]) == (1, 1)
    assert [pickled(f"results/weights/{name}")["step"] for name in ("signed", "loose")] == [1, 2]

    refused = run(s3.env | {"OBS_SECRET_ACCESS_KEY": "wrong"}, "weights", status=1).output
    assert "error: weights.loose.source: obs://" in refused
    assert "Or set storage.offline" in refused
    assert not run(down, "weights", "-n", "--config", "storage={offline: true}").jobs


def test_a_folder_from_the_hub_is_staged_in_the_rules_env(down):
    files = {"val/a.txt": b"a", "val/large": b"b" * 5000}
    Project(".").configure(images={"val": {"source": "hf://datasets/lab/cats/val"}})
    with serving(Hub("datasets/lab/cats", files)) as server:
        variables = down | hub_environment(server.url)
        output = run(variables, "stage", launcher=WITHOUT_BOTOCORE).output
        assert not run(variables, "stage", "-n").jobs
    [copy] = Path("work/downloads").glob("*/files")
    assert read_tree(copy) == {name.removeprefix("val/"): data for name, data in files.items()}
    assert TOKEN not in output + repr(read_tree("."))
