import os
import random
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from support.files import read_tree, sha256, write_tree
from tensormill.core.errors import UserError
from tensormill.core.manifest import Manifest
from tensormill.core.verify import verify
from tensormill.sources.publish import outgoing
from tensormill.sources.publish.upload import ConflictError, check_destination, publish
from tensormill.sources.remote.errors import UnreachableError
from tensormill.sources.remote.settings import Storage

FILES = {"a b+.txt": b"a", "samples/猫%.png": b"cat", "empty": b""}
PART = 5 << 20  # the least that S3 allows
LARGE = random.Random(0).randbytes(2 * PART + 9)


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(outgoing, "PART_BYTES", PART)


def result(files, name="run"):
    folder = write_tree(name, files)
    outputs = {name: sha256(folder / name) for name in files}
    blank = dict.fromkeys(("settings", "versions", "summary", "inputs"), {})  # noqa: RUF024
    Manifest(stage="train", fingerprint=None, outputs=outputs, **blank).write(folder)
    return folder


@dataclass
class Place:
    url: str
    read: object
    write: object

    def publish(self, folder, **options):
        return publish(folder, self.url, Storage(), **options)


@pytest.fixture(params=["bucket", "folder"])
def place(request):
    if request.param == "folder":
        return Place(
            "there", lambda: read_tree("there"), lambda *file: write_tree("there", dict([file]))
        )
    s3, bucket = request.getfixturevalue("s3"), request.getfixturevalue("bucket")
    return Place(
        f"s3://{bucket}/there",
        lambda: {key[6:]: data for key, data in s3.objects(bucket).items()},
        lambda name, data: s3.put(bucket, f"there/{name}", data),
    )


def test_a_result_is_sent_once_and_nothing_else_is_touched(place):
    folder = result(FILES | {"large": LARGE})
    expected = read_tree(folder) | {"theirs": b"kept"}
    write_tree(folder, {".snakemake_timestamp": b"", ".x.partial/y": b""})
    place.write("theirs", b"kept")
    place.write("large", LARGE)  # by another tool, and so with another ETag
    assert not check_destination(place.url, Storage())

    first, second = place.publish(folder), place.publish(folder)

    assert place.read() == expected
    assert (first.uploaded, first.skipped, second.uploaded, second.skipped) == (4, 1, 0, 5)
    assert check_destination(place.url, Storage())


def test_other_content_is_replaced_only_when_asked_and_aloud(place, capsys):
    place.publish(result(FILES))
    before = place.read()
    newer = result({"a b+.txt": b"b", "new": b"new"}, "newer")
    with pytest.raises(ConflictError) as error:
        place.publish(newer)
    assert error.value.items == ("a b+.txt", "manifest.json")
    with pytest.raises(ConflictError, match="holds a finished result"):
        place.publish(newer, complete=False, replace=True)
    assert place.read() == before

    assert place.publish(newer, replace=True).replaced == 2
    assert place.read() == before | read_tree(newer)
    assert "replacing a b+.txt, manifest.json" in capsys.readouterr().err


def test_a_long_manifest_that_differs_only_in_its_records_stays(place):
    folder = result({f"{number:0200}": b"" for number in range(20)})
    place.publish(folder)
    before = place.read()
    replace(Manifest.read(folder), versions={"tensormill": "later"}).write(folder)
    assert place.publish(folder).uploaded == 0
    assert place.read() == before


def test_a_newer_report_of_the_same_result_is_no_conflict(place):
    folder = result(FILES)
    place.publish(write_tree(folder, {"report.html": b"first"}))
    place.publish(write_tree(folder, {"report.html": b"with scores"}))
    assert place.read() == read_tree(folder)


@pytest.mark.parametrize(("checks", "uploaded"), [(b"<b>top-1 50%</b>", 0), (b"top-1 60%", 1)])
def test_the_report_of_a_result_made_again_is_sent_only_for_new_scores(place, checks, uploaded):
    page = b'%b<section id="proofs">%b</section>'
    folder = result(FILES)
    place.publish(write_tree(folder, {"report.html": page % (b"first", b"top-1 50%")}))
    replace(Manifest.read(folder), versions={"tensormill": "later"}).write(folder)
    write_tree(folder, {"report.html": page % (b"later", checks)})
    assert place.publish(folder).uploaded == uploaded


def test_a_score_that_has_only_gained_keys_is_not_sent_again(place):
    def score(text):
        folder = result({"score.json": text})
        replace(Manifest.read(folder), stage="scores", summary={"task": "any"}).write(folder)
        return folder

    place.publish(score(b'{"top1": 0.5}'))
    assert place.publish(score(b'{"top1": 0.5, "new": 1}')).uploaded == 0
    with pytest.raises(ConflictError):
        place.publish(score(b'{"top1": 0.6, "new": 1}'))


def test_a_failed_or_damaged_run_is_never_marked_complete(place):
    folder = write_tree(result(FILES), {"a b+.txt": b"edited"})
    with pytest.raises(UserError, match=r"changed: a b\+\.txt"):
        place.publish(folder)
    with pytest.raises(UserError, match="not a finished result"):
        place.publish(write_tree("failed", FILES))
    assert place.read() == {}

    place.publish(folder, complete=False)
    assert set(place.read()) == set(FILES)
    assert not check_destination(place.url, Storage())


def test_destinations_that_cannot_be_used(s3, bucket):
    folder = result(FILES)
    for destination, message in {
        "run/copy": "lies in run itself",
        "run/empty/../../run/empty": "lies in run itself",
        f"{os.devnull}/x": "is a file",
        "s3://no-such/x": "has no bucket called no-such",
        "https://127.0.0.1/x": "cannot be written to",
    }.items():
        with pytest.raises(UserError, match=message):
            publish(folder, destination, Storage())
    write_tree(folder, {os.fsdecode(b"\xff"): b""})
    with pytest.raises(UserError, match="only UTF-8 names"):
        publish(folder, f"s3://{bucket}", Storage())


def uploads(relay):
    return [one for one in relay.requests if one.method == "PUT"]


def failing_at(relay, text):
    return lambda one: None if one.method == "PUT" and text in one.target else relay.pass_on(one)


def test_a_broken_upload_has_no_manifest_and_resumes(s3, bucket, relay, staged, capsys):
    folder, url = result(FILES | {"large": LARGE}), f"s3://{bucket}/run"
    relay.answer = failing_at(relay, "partNumber=3")
    with pytest.raises(UnreachableError):
        publish(folder, url, Storage(connections=1))
    assert set(s3.objects(bucket)) == {f"run/{name}" for name in FILES}
    relay.answer = relay.pass_on
    relay.requests.clear()

    publish(folder, url, Storage(connections=1))

    sent = [(one.path.rpartition("/")[2], len(one.body)) for one in uploads(relay)]
    assert sent[:-1] == [("large", 9)]
    assert sent[-1][0] == "manifest.json"
    assert "DELETE" not in {one.method for one in relay.requests}
    assert verify(staged(url)) == 4
    assert "only sizes" not in capsys.readouterr().err


def test_an_upload_begun_for_another_file_does_not_mislabel_this_one(bucket, relay, staged):
    relay.answer = failing_at(relay, "partNumber=2")
    with pytest.raises(UnreachableError):
        publish(result({"large": LARGE}), f"s3://{bucket}", Storage(connections=1))
    relay.answer = relay.pass_on
    publish(result({"large": LARGE + b"more"}), f"s3://{bucket}", Storage())
    assert verify(staged(f"s3://{bucket}")) == 1


def test_a_result_half_replaced_is_not_taken_for_finished(s3, bucket, relay):
    url = f"s3://{bucket}"
    publish(result({"a": b"1", "b": b"1"}), url, Storage())
    newer = result({"a": b"2", "b": b"2"})
    relay.answer = failing_at(relay, f"{bucket}/b")
    with pytest.raises(UnreachableError):
        publish(newer, url, Storage(connections=1), replace=True)
    assert not check_destination(url, Storage())
    with pytest.raises(UserError, match="damaged"):
        Manifest.read(write_tree("copy", s3.objects(bucket)))

    relay.answer = relay.pass_on
    publish(newer, url, Storage(), replace=True)
    assert s3.objects(bucket) == read_tree(newer)


def test_bytes_spoilt_on_the_way_are_not_stored(s3, bucket, relay):
    def spoiling(request):
        request.body = request.body.upper()
        return relay.pass_on(request)

    relay.answer = spoiling
    with pytest.raises(UserError, match="was damaged on the way"):
        publish(result({"a": b"text"}), f"s3://{bucket}", Storage())
    assert s3.objects(bucket) == {}


def test_a_copy_that_fails_leaves_no_manifest_and_no_part():
    write_tree("there", {"samples": b"a file where a folder must be"})
    with pytest.raises(FileExistsError):
        publish(result(FILES), "there", Storage())
    assert not {path.name for path in Path("there").iterdir()} - {"samples", *FILES}
