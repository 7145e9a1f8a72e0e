"""Addresses, keys and checksums, with no server."""

import hashlib
import io
import random
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensormill.config.load import check_config
from tensormill.core.errors import UserError
from tensormill.sources.location import Location
from tensormill.sources.remote.checksums import PartsHasher, checksum_of, hash_range
from tensormill.sources.remote.errors import DamagedError
from tensormill.sources.remote.objects import RemoteObject, as_folder


def contents(sizes):
    listed = [(key, RemoteObject(key, size, "tag")) for key, size in sizes.items()]
    return as_folder("s3://b/p", listed, 100)


def test_markers_become_folders_and_odd_separators_are_mended():
    found = contents({"": 0, "a/": 0, "b": 0, "b/c": 1, "d//./e": 1, "/f": 1, "g\\h": 1})
    assert set(found.files) == {"b/c", "d/e", "f", "g/h"}
    assert found.folders == {"a", "b", "d", "g"}


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"a/../../b": 1}, "leads out of its folder"),
        ({"a/b": 1, "a//b": 1}, "would be the file a/b too"),
        ({"a": 1, "a/b": 1}, "both a file and a folder"),
        ({"a/": 1}, "named as a folder, but holds data"),
        ({"猫" * 86: 1}, "more than 255 bytes"),
        ({"a/" * 65: 0}, "more than 64 folders deep"),
    ],
)
def test_keys_that_no_file_can_be_named_after(sizes, cause):
    with pytest.raises(UserError, match=cause):
        contents(sizes)


@given(st.sets(st.text("ab./\\", max_size=6), max_size=5))
def test_no_key_is_lost_or_leaves_the_folder(keys):
    try:
        found = contents(dict.fromkeys(keys, 1))
    except UserError:
        return
    assert {one.key for one in found.files.values()} == keys
    assert all(Path.cwd() in Path(name).resolve().parents for name in found.files)
    assert found.folders.isdisjoint(found.files)


@given(st.lists(st.binary(min_size=1, max_size=9), min_size=1, max_size=3), st.integers(1, 12))
def test_the_etag_of_parts_whose_sizes_the_server_tells(parts, block):
    digests = b"".join(hashlib.md5(part).digest() for part in parts)
    headers = {"etag": f'"{hashlib.md5(digests).hexdigest()}-{len(parts)}"', "x-amz-request-id": ""}

    def confirmed(data):
        checksum = checksum_of(headers, len(data), lambda number: len(parts[number - 1]))
        for start in range(0, len(data), block):
            checksum.hasher.update(data[start : start + block])
        return checksum.confirm()

    data = b"".join(parts)
    assert confirmed(data)
    with pytest.raises(DamagedError):
        confirmed(data[:-1] + bytes([data[-1] ^ 1]))


@given(st.lists(st.integers(1, 50), min_size=1, max_size=8), st.integers(1, 70))
def test_an_etag_is_the_same_however_ranges_cut_its_parts(sizes, step):
    data = random.Random(step).randbytes(sum(sizes))
    Path("data").write_bytes(data)
    stream = io.BytesIO(data)
    digests = b"".join(hashlib.md5(stream.read(size)).digest() for size in sizes)
    in_memory, from_disk = PartsHasher(sizes), PartsHasher(sizes)
    for start in range(0, len(data), step):
        in_memory.update(data[start : start + step])
        hash_range(from_disk, Path("data"), range(len(data))[start : start + step])
    expected = f"{hashlib.md5(digests).hexdigest()}-{len(sizes)}"
    assert (in_memory.hexdigest(), from_disk.hexdigest()) == (expected, expected)


def test_a_new_signature_is_the_same_location_and_another_query_is_not():
    def name(query):
        return Location.of(f"https://host/a.zip?{query}").staged_name()

    assert name("X-Amz-Date=1&X-Amz-Signature=a") == name("X-Amz-Date=2&X-Amz-Signature=b")
    assert name("AccessKeyId=k&Expires=1&Signature=a") == name("")
    assert name("versionId=1&Signature=a") != name("versionId=2&Signature=a")
    assert name("token=1") != name("token=2")


def test_a_config_keeps_an_addresss_secrets_out_of_its_settings():
    url = "https://me:hush@host/a.zip?sig=hush"
    config = check_config({"images": {"v": {"source": f" HTTPS{url[5:]}#x", "labels": url}}}, "c")
    assert "hush" not in repr([config, config.model_dump(), list(config.locations())])
    assert {(one.url, one.whole_url) for _, one in config.locations()} == {
        ("https://host/a.zip", url)
    }


@given(st.text(":/@?#[]\\% \ta1", max_size=8), st.sampled_from(["https", "s3", "ftp"]))
def test_a_password_with_any_characters_is_never_shown(odd, scheme):
    try:
        shown = repr(Location.of(f"{scheme}://me:hush{odd}hush@host/a"))
    except UserError as error:
        shown = str(error)
    assert "hush" not in shown


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"s3": {"secret_key": "hush"}}, "storage.s3: keys never go in this file"),
        ({"obs": {"endpoint": "https://me:hush@host"}}, "with no keys"),
        ({"obs": {"endpoint": "obs://bucket"}}, "expected a server's address"),
        ({"s3": {"addressing": "virtal"}}, "Did you mean 'virtual'?"),
        ({"timeout": "0"}, "storage.timeout: must be greater than 0"),
    ],
)
def test_mistakes_in_the_storage_section(section, message):
    with pytest.raises(UserError, match=re.escape(message)) as error:
        check_config({"storage": section}, "config.yaml")
    assert "hush" not in str(error.value)


def test_an_endpoint_needs_no_scheme():
    storage = check_config({"storage": {"obs": {"endpoint": "obs.example/"}}}, "c").storage.plain()
    assert storage.obs.endpoint == "https://obs.example"
