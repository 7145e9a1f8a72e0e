"""Where AWS, OBS and MinIO differ, played by a relay in front of the real server."""

import hashlib
import random
from pathlib import Path

import certifi
import pytest

from support.files import jpeg, read_tree, write_tree
from support.ports import free_port
from support.s3 import DOMAIN
from support.web import Answer, file_answer, serving
from tensormill.core.errors import UserError
from tensormill.sources.publish import outgoing
from tensormill.sources.publish.upload import publish
from tensormill.sources.remote.address import BucketAddress
from tensormill.sources.remote.bucket import Bucket
from tensormill.sources.remote.checksums import checksum_of
from tensormill.sources.remote.errors import UnreachableError
from tensormill.sources.remote.settings import Service, Storage

PART = 5 << 20
LARGE = random.Random(0).randbytes(PART + 9)
ENCRYPTED = {"x-amz-server-side-encryption": "AES256"}
# What each adds to its answers, and the end of its ETags.
SERVICES = {
    "OBS": ({"server": "OBS", "x-obs-server-side-encryption": "AES256"}, ""),
    "OBS as S3": ({"server": "OBS", **ENCRYPTED}, ""),
    "MinIO --no-compat": ({"server": "MinIO"}, "-1"),
}


def with_made_up_etags(relay, headers, ending):
    """The real server gets its own ETags back when an upload is completed."""
    made_up = {}

    def answer(request):
        for real, tag in made_up.items():
            request.body = request.body.replace(tag.encode(), real.encode())
        if request.method == "POST" and request.body:
            return complete(request)
        passed = relay.pass_on(request)
        if real := passed.headers.get("etag", "").strip('"'):
            tag = made_up.setdefault(real, hashlib.md5(real.encode()).hexdigest() + ending)
            passed.headers |= {"etag": f'"{tag}"', "x-amz-request-id": "1", **headers}
        elif request.method == "GET":
            for real in sorted(made_up, key=len, reverse=True):
                passed.body = passed.body.replace(real.encode(), made_up[real].encode())
            passed.headers.pop("content-length", None)
        return passed

    def complete(request):
        del request.headers["Content-Length"]
        return relay.pass_on(request)

    return answer


@pytest.mark.parametrize("service", SERVICES)
def test_an_etag_that_is_no_md5_fails_no_fetch(s3, bucket, relay, staged, capsys, service):
    relay.answer = with_made_up_etags(relay, *SERVICES[service])
    for name, data in {"small": b"a", "large": LARGE[:250_000]}.items():
        s3.put(bucket, name, data)
        assert read_tree(staged(f"s3://{bucket}/{name}")) == {name: data}
        assert "only sizes were checked" in capsys.readouterr().err


@pytest.mark.parametrize("service", SERVICES)
def test_an_etag_that_is_no_md5_fails_no_upload(s3, bucket, relay, monkeypatch, service):
    monkeypatch.setattr(outgoing, "PART_BYTES", PART)
    relay.answer = with_made_up_etags(relay, *SERVICES[service])
    files = {"small": b"a", "large": LARGE}

    sent = [publish(write_tree("run", files), f"s3://{bucket}", Storage(), complete=False)]
    sent.append(publish(Path("run"), f"s3://{bucket}", Storage(), complete=False))

    assert s3.objects(bucket) == files
    assert [one.uploaded for one in sent] == [2, 0]


@pytest.mark.parametrize(
    ("headers", "parts", "is_known"),
    [
        ({}, "", True),
        ({"server": "AmazonS3", **ENCRYPTED}, "", True),
        ({"server": "AmazonS3", **ENCRYPTED}, "-1", True),
        ({"server": "AmazonS3", "x-amz-server-side-encryption": "aws:kms"}, "", False),
        ({"x-amz-server-side-encryption-customer-algorithm": "AES256"}, "", False),
        ({"server": "OBS"}, "", True),
        ({"server": "OBS", **ENCRYPTED}, "", False),
        ({"server": "OBS", "x-obs-object-type": "Appendable"}, "", False),
        ({"server": "MinIO"}, "", True),
        ({"server": "MinIO"}, "-1", False),
    ],
)
def test_a_mismatch_counts_only_where_the_etag_is_known_to_be_an_md5(headers, parts, is_known):
    headers = {"etag": f'"{"a" * 32}{parts}"', "x-amz-request-id": "1", **headers}
    assert checksum_of(headers, 9, lambda number: 9).is_guess != is_known


@pytest.mark.parametrize("data", [b"small", LARGE[:250_000]], ids=["whole", "in ranges"])
def test_a_sha256_outranks_the_servers_checksum(staged, capsys, data):
    wrong = {"etag": "0" * 32, "x-amz-request-id": "1"}
    with serving(lambda request: file_answer(request, data, **wrong)) as server:
        service = Service(endpoint=server.url)
        with pytest.raises(UserError, match="its MD5 is"):
            staged("s3://bucket/a", s3=service)
        root = staged("s3://bucket/a", hashlib.sha256(data).hexdigest(), s3=service)
    assert read_tree(root) == {"a": data}
    assert "only sizes" not in capsys.readouterr().err


class NotSentError(Exception):
    pass


@pytest.mark.parametrize(
    ("scheme", "service", "address"),
    [
        ("s3", Service(region="af-south-1"), "https://lab.s3.af-south-1.amazonaws.com/a"),
        ("s3", Service(region="cn-north-1"), "https://lab.s3.cn-north-1.amazonaws.com.cn/a"),
        ("s3", Service("https://obs.cn-north-4.myhuaweicloud.com"), "https://lab.{}/a"),
        ("s3", Service("https://obs.cn-central-221.example.org"), "https://lab.{}/a"),
        ("s3", Service("https://obs.lab.example.org"), "https://{}/lab/a"),
        ("s3", Service("https://obs.myhuaweicloud.com", addressing="path"), "https://{}/lab/a"),
        ("obs", Service("https://obs.lab.example.org"), "https://lab.{}/a"),
        ("obs", Service("https://192.0.2.1"), "https://{}/lab/a"),
    ],
)
def test_the_address_that_a_request_would_go_to(monkeypatch, scheme, service, address):
    def stop(request, **_):
        raise NotSentError(request.url)

    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{free_port()}")  # so none can leave
    bucket = Bucket(BucketAddress(scheme, "lab", "a"), Storage(**{scheme: service}))
    bucket._account.client.meta.events.register("before-send", stop)
    with pytest.raises(NotSentError) as stopped:
        bucket.head("a")
    assert str(stopped.value) == address.format((service.endpoint or "").removeprefix("https://"))


@pytest.mark.parametrize("in_profile", [False, True])
def test_s3_at_an_obs_endpoint_is_treated_as_obs(
    s3, bucket, relay, staged, monkeypatch, in_profile
):
    s3.put(bucket, "set/a", b"a")
    endpoint = f"http://{DOMAIN}:{s3.port}"
    monkeypatch.setenv("http_proxy", relay.url)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", endpoint)
    if in_profile:
        Path("aws").write_text(f"[default]\nendpoint_url = {endpoint}\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", "aws")
        for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            monkeypatch.delenv(name)

    assert read_tree(staged(f"s3://{bucket}/set/")) == {"a": b"a"}
    assert {one.headers["Host"] for one in relay.requests} == {f"{bucket}.{DOMAIN}:{s3.port}"}
    assert not any("encoding-type" in one.target for one in relay.requests)


def test_a_requester_pays_bucket_is_used_only_when_asked(s3, bucket, relay, cli, monkeypatch):
    def charging(request):
        if "x-amz-request-payer" in request.headers["Authorization"]:  # so it is signed too
            return relay.pass_on(request)
        refused.append(request)
        return Answer(403, b"<Error><Code>AccessDenied</Code></Error>")

    monkeypatch.setattr(outgoing, "PART_BYTES", PART)
    relay.answer, refused = charging, []
    storage = Storage(s3=Service(requester_pays=True))
    publish(write_tree("run", {"large": LARGE}), f"s3://{bucket}/run", storage, complete=False)
    s3.put(bucket, "val/a.jpg", jpeg(0))
    cli("bin", f"s3://{bucket}/val", "out", "-j1", "--requester-pays")
    cli("publish", "out", f"s3://{bucket}/out", "--requester-pays")
    assert refused == []
    assert {"run/large", "out/manifest.json"} <= s3.objects(bucket).keys()

    assert "give --requester-pays" in cli.refuses("bin", f"s3://{bucket}/val", "other")


def test_a_bucket_that_limits_requests_says_so(staged):
    with (
        serving(lambda request: Answer(429, headers={"retry-after": "3600"})) as server,
        pytest.raises(UnreachableError, match=r"is limiting requests .* Wait 3,600 s"),
    ):
        staged("s3://bucket/a", s3=Service(endpoint=server.url))
    assert len(server.requests) == 1


@pytest.mark.parametrize("key", ["a//b", "a/./b", "/b", "a/../b"])
def test_a_key_is_asked_for_as_it_is(staged, key):
    with serving(lambda request: file_answer(request, b"a")) as server:
        assert read_tree(staged(f"s3://bucket/{key}", s3=Service(server.url))) == {"b": b"a"}
    assert {one.target for one in server.requests} == {f"/bucket/{key}"}


def test_a_bucket_over_https_trusts_aws_ca_bundle_first(tls, staged, monkeypatch):
    with serving(lambda request: file_answer(request, b"a"), tls) as server:
        assert read_tree(staged("s3://bucket/a", s3=Service(server.url))) == {"a": b"a"}
        monkeypatch.setenv("AWS_CA_BUNDLE", certifi.where())
        with pytest.raises(UserError, match=r"not trusted.* in AWS_CA_BUNDLE"):
            staged("s3://bucket/b", s3=Service(server.url))
