import hashlib
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from support.archives import zip_bytes
from support.checkpoints import DATA, pickled, save
from support.files import digests_by_source, jpegs, read_tree, write_tree
from support.ports import free_port
from support.s3 import DOMAIN, SECRET_KEY
from support.web import Answer
from tensormill.core.errors import UserError
from tensormill.core.manifest import Manifest
from tensormill.sources.limits import SourceLimits
from tensormill.sources.remote.errors import UnreachableError
from tensormill.sources.remote.settings import Service

LARGE = random.Random(0).randbytes(1_050_000)  # eleven ranges
MIB = 1 << 20


def put_all(s3, bucket, objects):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda item: s3.put(bucket, *item), objects.items()))


def put_in_parts(s3, bucket, key, data, part):
    names = {"Bucket": bucket, "Key": key}
    names["UploadId"] = s3.client.create_multipart_upload(**names)["UploadId"]
    parts = []
    for number, start in enumerate(range(0, len(data), part), 1):
        sent = s3.client.upload_part(**names, PartNumber=number, Body=data[start : start + part])
        parts.append({"PartNumber": number, "ETag": sent["ETag"]})
    s3.client.complete_multipart_upload(**names, MultipartUpload={"Parts": parts})


def bodies_asked_for(relay):
    """The requests for more than a first byte, which are then forgotten."""
    asked = [
        (one.path, one.headers.get("Range")) for one in relay.requests if "?" not in one.target
    ]
    relay.requests.clear()
    return [one for one in asked if one[1] != "bytes=0-0"]


def test_a_prefix_of_over_1000_objects_with_markers_and_odd_keys(s3, bucket, staged):
    odd = ["a b+c.txt", "100%25 #1?.txt", "数据/猫.txt", "x&y=<z>'\".txt", "-rf", "~a;b,c", "a\nb"]
    files = {name: name.encode() for name in odd} | {f"many/{n}": b"" for n in range(1001)}
    files["large.bin"] = LARGE
    put_all(s3, bucket, {f"set/{name}": data for name, data in files.items()})
    put_all(s3, bucket, {"set/many/": b"", "set/old_$folder$": b"", "set2/other": b"x"})

    root = staged(f"s3://{bucket}/set")

    assert read_tree(root) == files
    assert (root / "old").is_dir()


def test_only_what_changed_is_fetched_again(s3, bucket, relay, staged, capsys):
    put_all(s3, bucket, {"same": b"1", "edited": b"2", "old/gone": b"3", "spoilt": b"4"})
    root = staged(f"s3://{bucket}")
    put_all(s3, bucket, {"edited": b"5", "new": b"6"})
    s3.client.delete_object(Bucket=bucket, Key="old/gone")
    write_tree(root, {"spoilt": b"by the user"})
    relay.requests.clear()

    staged(f"s3://{bucket}")

    assert read_tree(root) == {"same": b"1", "edited": b"5", "new": b"6", "spoilt": b"4"}
    fetched = {path for path, _ in bodies_asked_for(relay)}
    assert fetched == {f"/{bucket}/{key}" for key in ("edited", "new", "spoilt")}
    assert "gone from the server, and so from the copy here: old/gone" in capsys.readouterr().err


def test_obs_by_host_name_through_a_proxy(s3, bucket, relay, staged, monkeypatch):
    s3.put(bucket, "set/a b", LARGE)
    monkeypatch.setenv("http_proxy", relay.url)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "is for another service")

    root = staged(f"obs://{bucket}/set/", obs=Service(endpoint=f"http://{DOMAIN}:{s3.port}"))

    assert read_tree(root) == {"a b": LARGE}
    assert {one.headers["Host"] for one in relay.requests} == {f"{bucket}.{DOMAIN}:{s3.port}"}
    assert all("/cn-north-4/s3/" in one.headers["Authorization"] for one in relay.requests)
    assert not any("encoding-type" in one.target for one in relay.requests)


@pytest.mark.parametrize("key", ["a.txt", ""])
@pytest.mark.parametrize("in_header", [True, False])
def test_requests_follow_a_bucket_to_its_region(s3, bucket, relay, staged, key, in_header):
    def elsewhere(request):
        if "/eu-west-3/" in request.headers["Authorization"]:
            return relay.pass_on(request)
        error = b"<Error><Code>AuthorizationHeaderMalformed</Code>%b</Error>"
        if in_header:
            return Answer(400, error % b"", {"x-amz-bucket-region": "eu-west-3"})
        return Answer(400, error % b"<Region>eu-west-3</Region>")

    s3.put(bucket, "a.txt", b"a")
    relay.answer = elsewhere
    assert read_tree(staged(f"s3://{bucket}/{key}")) == {"a.txt": b"a"}


@pytest.mark.parametrize(
    ("url", "variables", "message"),
    [
        ("s3://{}/a.zip", {"AWS_ACCESS_KEY_ID": "x"}, "not know the access key. Check AWS_"),
        ("s3://{}/", {"AWS_SECRET_ACCESS_KEY": "x"}, "secret key is wrong. Check AWS_"),
        ("obs://{}/a.zip", {"OBS_SECRET_ACCESS_KEY": "x"}, "secret key is wrong. Check OBS_"),
        ("s3://{}/a.zip", {"AWS_ACCESS_KEY_ID": ""}, "needs keys, and none are set"),
        (
            "s3://{}/a.zip",
            {"AWS_SESSION_TOKEN": f"{SECRET_KEY}\r"},
            "a key has a space, a line end",
        ),
        ("obs://{}/a.zip", {"OBS_ACCESS_KEY_ID": ""}, "OBS_ACCESS_KEY_ID is not set"),
        ("obs://{}/a.zip", {"OBS_ENDPOINT": "", "S3_ENDPOINT": ""}, "Set storage.obs.endpoint"),
        ("s3://no-such/a.zip", {}, "has no bucket called no-such"),
        ("s3://no-such/", {}, "has no bucket called no-such"),
        ("s3://{}/aa.zip", {}, "does not exist.* Did you mean 'a.zip'"),
        ("s3://{}/a.zip", {}, r"^s3://[-\w]+/a.zip is a web page"),
    ],
)
def test_each_mistake_has_its_message(s3, bucket, staged, monkeypatch, url, variables, message):
    s3.put(bucket, "a.zip", b"<html>")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match=message) as raised:
        staged(url.format(bucket))
    assert SECRET_KEY not in str(raised.value)


def test_a_server_that_is_down_or_is_no_s3_server(relay, staged):
    nobody = Service(endpoint=f"http://127.0.0.1:{free_port()}")
    for url in ("s3://b/a.zip", "s3://b/a/"):
        with pytest.raises(UnreachableError, match=r"reached \(connection refused; 5 tries\)"):
            staged(url, s3=nobody)
    for page in (b"<html><body>Sign in</body></html>", b"Hello"):
        relay.answer = lambda request, page=page: Answer(200, page)
        with pytest.raises(UserError, match="as an S3 server does"):
            staged("s3://b/a/")


def test_limits_and_sha256(s3, bucket, relay, staged):
    put_all(s3, bucket, {"a": LARGE, "b": b"b"})
    with pytest.raises(UserError, match=r"raise limits\.entries"):
        staged(f"s3://{bucket}", limits=SourceLimits(entries=1))
    with pytest.raises(UserError, match=r"raise limits\.unpacked_bytes"):
        staged(f"s3://{bucket}", limits=SourceLimits(unpacked_bytes=1000))
    with pytest.raises(UserError, match="is a folder, which has no sha256"):
        staged(f"s3://{bucket}", "0" * 64)
    assert bodies_asked_for(relay) == []

    digest = hashlib.sha256(LARGE).hexdigest()
    with pytest.raises(UserError, match=f"s3://{bucket}/a has sha256 {digest}"):
        staged(f"s3://{bucket}/a", "0" * 64)
    relay.requests.clear()
    staged(f"s3://{bucket}/a", digest)
    assert bodies_asked_for(relay) == []  # a mistyped digest costs no second download
    assert read_tree(staged(f"s3://{bucket}/a", digest)) == {"a": LARGE}
    assert relay.requests == []


@pytest.mark.parametrize("data", [b"small", LARGE], ids=["whole", "in ranges"])
def test_a_flipped_bit_is_caught(s3, bucket, relay, staged, data):
    def flipping(request):
        answer = relay.pass_on(request)
        answer.body = bytes([answer.body[0] ^ 1]) + answer.body[1:]
        return answer

    s3.put(bucket, "a", data)
    relay.answer = flipping
    with pytest.raises(UserError, match="was damaged on the way: its MD5 is"):
        staged(f"s3://{bucket}/a")
    relay.answer = relay.pass_on
    assert read_tree(staged(f"s3://{bucket}/a")) == {"a": data}


@pytest.mark.parametrize(("part", "is_checked"), [(5 * MIB, True), (5 * MIB + 1, False)])
def test_an_object_uploaded_in_parts(s3, bucket, staged, capsys, part, is_checked):
    put_in_parts(s3, bucket, "a", LARGE * 6, part)
    assert read_tree(staged(f"s3://{bucket}/a")) == {"a": LARGE * 6}
    assert ("only sizes were checked" not in capsys.readouterr().err) == is_checked


def test_an_object_replaced_mid_transfer_is_never_mixed(s3, bucket, relay, staged):
    def replacing(request):
        if request.headers.get("Range", "").startswith("bytes=500000"):
            s3.put(bucket, "a", LARGE[::-1])
        return relay.pass_on(request)

    s3.put(bucket, "a", LARGE)
    relay.answer = replacing
    with pytest.raises(UserError, match="changed on the server during this run"):
        staged(f"s3://{bucket}/a", connections=1)
    assert read_tree(staged(f"s3://{bucket}/a")) == {"a": LARGE[::-1]}


def test_bin_takes_images_and_labels_from_a_bucket(s3, bucket, cli, monkeypatch):
    images = jpegs("a.jpg", "b.jpg")
    put_all(s3, bucket, {f"val/{name}": data for name, data in images.items()})
    monkeypatch.delenv("OBS_ENDPOINT")
    command = ["bin", f"obs://{bucket}/val", "out", "-j1", "--endpoint", s3.endpoint]
    command += ["--labels", f"obs://{bucket}/labels.txt"]

    assert "stays in out/." in cli.refuses(*command)
    s3.put(bucket, "labels.txt", b"a.jpg 1\nb.jpg 0\n")
    assert "val: fetched 0 files" in cli(*command)

    cli("bin", write_tree("here", images), "local", "-j1")
    assert digests_by_source("out") == digests_by_source("local")
    assert Manifest.read(Path("out")).inputs["source"]["path"] == f"obs://{bucket}/val"
    assert not list(Path("out").glob(".tensormill/downloads*"))


@pytest.mark.parametrize(
    "key", ["run", "run/m.ckpt", "run/m.ckpt.index", f"run/m.ckpt{DATA}", "m.zip"]
)
def test_weights_takes_any_way_of_naming_a_checkpoint(s3, bucket, cli, key):
    arrays = save("run/m.ckpt")
    files = {f"run/{name}": data for name, data in read_tree("run").items()}
    put_all(s3, bucket, files | {"m.zip": zip_bytes(files)})

    cli("weights", f"s3://{bucket}/{key}", "out")

    assert np.array_equal(pickled("out")["dense/kernel"], arrays["dense/kernel"])
    start = "m.zip/" if key == "m.zip" else ""
    assert Manifest.read(Path("out")).inputs["checkpoint"]["path"] == (
        f"s3://{bucket}/{start}run/m.ckpt"
    )


def test_a_server_killed_mid_transfer_recovers_on_the_next_run(s3, bucket, relay, staged):
    def killing(request):
        if request.headers.get("Range", "").startswith("bytes=700000"):
            s3.kill()
        return relay.pass_on(request)

    files = {"a": b"a", "large": LARGE, "z": b"z"}
    put_all(s3, bucket, files)
    relay.answer = killing
    try:
        with pytest.raises(UnreachableError, match="what was copied is kept"):
            staged(f"s3://{bucket}", connections=1)
    finally:
        s3.kill()
        s3.start()
    assert not Path("staged/source.json").exists()
    relay.answer = relay.pass_on
    relay.requests.clear()

    assert read_tree(staged(f"s3://{bucket}", connections=1)) == files
    assert [span or path for path, span in bodies_asked_for(relay)] == [
        *(f"bytes={start}-{start + 99_999}" for start in (700_000, 800_000, 900_000)),
        "bytes=1000000-1049999",
    ]
