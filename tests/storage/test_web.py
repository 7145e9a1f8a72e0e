import base64
import gzip
import hashlib
import random
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from support.archives import tar_bytes
from support.files import read_tree, write_tree
from support.web import Answer, file_answer, serving
from tensormill.core.errors import UserError
from tensormill.sources.limits import SourceLimits
from tensormill.sources.remote.errors import UnreachableError

LARGE = random.Random(0).randbytes(3_000_000)


def test_https_trusts_only_known_certificates(tls, staged, monkeypatch):
    with serving(partial(file_answer, data=LARGE), tls) as server:
        assert read_tree(staged(f"{server.url}/a b.bin")) == {"a b.bin": LARGE}
        assert len(server.requests) > 30
        monkeypatch.setenv("SSL_CERT_FILE", "lost.pem")
        with pytest.raises(UserError, match=r"lost\.pem, the file of trusted certificates"):
            staged(f"{server.url}/a")
        monkeypatch.delenv("SSL_CERT_FILE")
        with pytest.raises(UserError, match="certificate that is not trusted"):
            staged(f"{server.url}/a")


def test_a_password_goes_to_its_own_server_alone(tls, staged, capsys):
    with serving(partial(file_answer, data=b"data"), tls) as mirror:
        moved = Answer(302, headers={"location": f"{mirror.url}/b?Signature=hush"})
        with serving(lambda request: moved, tls) as server:
            url = server.url.replace("//", "//me:hush%2F@")
            assert read_tree(staged(f"{url}/a?token=hush")) == {"a": b"data"}
            moved.headers["location"] = mirror.url.replace("https", "http")
            with pytest.raises(UserError, match="to an address that is not https"):
                staged(f"{url}/a")
    assert base64.b64decode(server.requests[0].headers["Authorization"][6:]) == b"me:hush/"
    assert server.requests[0].target == "/a?token=hush"
    assert not any("Authorization" in request.headers for request in mirror.requests)
    assert "hush" not in capsys.readouterr().err + repr(read_tree("staged"))


@pytest.mark.parametrize("slash", ["", "/"])
def test_a_folder_is_listed_by_its_index_pages(staged, slash):
    files = {"a b.txt": b"1", "猫/100% #?&.txt": b"2", "猫/deep/large": LARGE, "empty": b""}
    write_tree("site", {f"set/{name}": data for name, data in files.items()} | {"other": b""})
    with serving(None, handler=partial(SimpleHTTPRequestHandler, directory="site")) as server:
        assert read_tree(staged(f"{server.url}/set{slash}")) == files


def test_links_that_lead_elsewhere_are_not_followed(staged):
    links = ["?C=N;O=D", "../", "/", "/other/x", "%2e%2e/", "//127.0.0.1:1/set/x", "/set/a", "./b"]
    page = "".join(f'<A class=x HREF="{link}">x</A>' for link in links).encode()
    with serving(lambda request: Answer(200, page if request.path == "/set/" else b"x")) as server:
        assert read_tree(staged(f"{server.url}/set/")) == {"a": b"x", "b": b"x"}
        with pytest.raises(UserError, match="links to no files"):
            staged(f"{server.url}/else/")


def test_a_broken_range_goes_on_where_it_ended(staged, monkeypatch):
    """Each try brings something, so more of them are allowed than `retries`."""
    monkeypatch.setattr("tensormill.sources.remote.transfer.RANGE_BYTES", 2_000_000)

    def flaky(request):
        answer = file_answer(request, LARGE)
        answer.cut_at = 300_000
        return answer

    with serving(flaky) as server:
        assert read_tree(staged(f"{server.url}/a", retries=1)) == {"a": LARGE}
    assert "bytes=1800000-1999999" in [one.headers["Range"] for one in server.requests]


def test_a_busy_server_is_asked_again_but_not_for_ever(staged):
    answers = [Answer(503), None, Answer(429)]
    with serving(lambda request: answers.pop() if answers else Answer(200, b"a")) as server:
        assert read_tree(staged(f"{server.url}/a")) == {"a": b"a"}
    with serving(lambda request: Answer(503)) as server:
        with pytest.raises(UnreachableError, match="answered HTTP 503; 3 tries"):
            staged(f"{server.url}/a", retries=2)
        assert len(server.requests) == 3
        server.answer = lambda request: time.sleep(2)
        with pytest.raises(UnreachableError, match="no answer in time"):
            staged(f"{server.url}/a", retries=0, timeout=0.05)
        server.answer = lambda request: Answer(200, b"whole", cut_at=2)
        with pytest.raises(UnreachableError, match="the connection broke"):
            staged(f"{server.url}/a")


def test_a_server_that_states_no_length_or_checksum(staged, capsys):
    archive = gzip.compress(tar_bytes({"a": LARGE}), 1)
    headers = {"content-length": None, "content-encoding": "gzip"}
    with serving(lambda request: Answer(200, archive, headers, len(archive))) as server:
        assert read_tree(staged(f"{server.url}/a.tgz")) == {"a": LARGE}
        assert "Give the location a sha256" in capsys.readouterr().err
        with pytest.raises(UserError, match=r"raise limits\.unpacked_bytes"):
            staged(f"{server.url}/a.tgz", limits=SourceLimits(unpacked_bytes=1000))


def test_only_an_s3_servers_etag_is_taken_for_an_md5(staged):
    other = hashlib.md5(b"other")
    headers = {"etag": other.hexdigest()}
    with serving(lambda request: Answer(200, b"a", headers)) as server:
        staged(f"{server.url}/plain")
        headers |= {"x-amz-request-id": "1", "x-amz-server-side-encryption": "aws:kms"}
        staged(f"{server.url}/encrypted")
        del headers["x-amz-server-side-encryption"]
        with pytest.raises(UserError, match="its MD5 is"):
            staged(f"{server.url}/in-s3")
        headers = {"content-md5": base64.b64encode(other.digest()).decode()}
        with pytest.raises(UserError, match="its MD5 is"):
            staged(f"{server.url}/stated")


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (Answer(404), "does not exist"),
        (Answer(401), "Check the name and password"),
        (Answer(403), "it may have expired"),
        (Answer(302, headers={"location": "/a?hush"}), "redirects in a circle"),
    ],
)
def test_refusals_name_no_secret(staged, answer, message):
    with (
        serving(lambda request: answer) as server,
        pytest.raises(UserError, match=message) as error,
    ):
        staged(server.url.replace("//", "//me:hush@") + "/a?X-Amz-Signature=hush")
    assert str(error.value).startswith(f"{server.url}/a ")
    assert "hush" not in str(error.value)
