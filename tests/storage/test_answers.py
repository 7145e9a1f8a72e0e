"""What we read of a server's answers ourselves, held to http.client and to botocore."""

import hashlib
import io
import os
import random
from contextlib import closing
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tensormill.sources.remote.address import BucketAddress
from tensormill.sources.remote.bucket import Bucket
from tensormill.sources.remote.checksums import PartsHasher
from tensormill.sources.remote.quick_head import QuickResponse
from tensormill.sources.remote.range_hasher import RangeHasher
from tensormill.sources.remote.retry_policy import RetryPolicy
from tensormill.sources.remote.settings import Storage

STATUSES = ["HTTP/1.1 200 OK", "HTTP/1.1 206 ", "HTTP/1.0 200 OK", "HTTP/1.1 204 No", "HTTP/1.1"]
LINES = [
    *("Content-Length: 5", "content-length:3 ", "Content-Length: 99", "Content-Length: -1"),
    *("Transfer-Encoding: chunked", "Connection: Close", "connection: keep-alive"),
    *('ETag: "a:b"', "etag:", " folded", "X-Name: caf\xe9", "no colon", "X: a\nY: b"),
]


def read_with(kind, data):
    response = kind(SimpleNamespace(makefile=lambda _: io.BufferedReader(io.BytesIO(data))))
    try:
        response.begin()
        pairs = response.fields.items() if kind is QuickResponse else response.headers.raw_items()
        fields = {name.lower(): value.strip() for name, value in pairs}
        return response.status, fields, response.will_close, response.read(50), response.length
    except HTTPException as error:
        return type(error)


@settings(max_examples=1000)
@given(st.sampled_from(STATUSES), st.lists(st.sampled_from(LINES), max_size=4), st.integers(0, 30))
@example(STATUSES[0], LINES[:1], 0)
def test_any_head_is_read_as_http_client_reads_it(status, lines, cut):
    data = "\r\n".join([status, *lines, "", "2\r\nab\r\n0\r\n\r\n"]).encode("latin-1")
    data = data[: len(data) - cut]
    assert read_with(QuickResponse, data) == read_with(HTTPResponse, data)


def test_an_ordinary_head_never_reaches_the_email_parser(monkeypatch):
    monkeypatch.setattr("http.client.parse_headers", None)
    found = read_with(QuickResponse, b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nab")
    assert found == (200, {"content-length": "2"}, False, b"ab", 0)


@pytest.mark.parametrize("prefix", ["", "a b+/", "\u732b&=%41/", "a b+/x"])
def test_a_listing_is_botocores(s3, bucket, prefix):
    for folder in ("a b+", "\u732b&=%41"):
        for name in ("x y", "x+y", "<z>\x01", "sub/x"):
            s3.put(bucket, f"{folder}/{name}", name.encode())
    ours = Bucket(BucketAddress("s3", bucket, ""), Storage())
    for delimiter in ("", "/"):
        theirs = s3.client.list_objects(Bucket=bucket, Prefix=prefix, Delimiter=delimiter)
        page = ours.page(prefix, delimiter=delimiter)
        assert page.objects or page.folders
        assert page.folders == [one["Prefix"] for one in theirs.get("CommonPrefixes", [])]
        assert [one[:3] for one in page.objects] == [
            (one["Key"], one["Size"], one["ETag"].strip('"')) for one in theirs.get("Contents", [])
        ]


@given(st.lists(st.integers(1, 50), min_size=1, max_size=8), st.integers(1, 70))
def test_an_etag_is_the_same_however_ranges_cut_its_parts(sizes, step):
    data = random.Random(step).randbytes(sum(sizes))
    Path("data").write_bytes(data)
    stream = io.BytesIO(data)
    digests = b"".join(hashlib.md5(stream.read(size)).digest() for size in sizes)
    in_memory, from_disk = PartsHasher(sizes), PartsHasher(sizes)
    with closing(RangeHasher()) as hasher:
        for start in range(0, len(data), step):
            in_memory.update(data[start : start + step])
            hasher.add(Path("data"), range(len(data))[start : start + step], from_disk)
        hasher.wait()
    expected = f"{hashlib.md5(digests).hexdigest()}-{len(sizes)}"
    assert (in_memory.hexdigest(), from_disk.hexdigest()) == (expected, expected)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux can choose a core")
@pytest.mark.parametrize("size", [100, 10**9])
def test_only_small_objects_threads_share_a_core_and_only_for_the_time(size):
    allowed, seen = os.sched_getaffinity(0), {}

    def work(item):
        seen[item] = os.sched_getaffinity(0)

    RetryPolicy(Storage(), "").for_each(work, range(50), size)

    assert sorted(seen) == list(range(50))
    assert {len(cores) for cores in seen.values()} == {1 if size == 100 else len(allowed)}
    assert os.sched_getaffinity(0) == allowed
