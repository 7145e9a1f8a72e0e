"""The habits of real web servers, mirrors and proxies, played on loopback."""

import base64
import hashlib
import itertools
import random
import time
from contextlib import ExitStack
from email.utils import formatdate
from functools import partial
from pathlib import Path
from threading import Event

import certifi
import pytest

from support.files import read_tree
from support.ports import free_port
from support.web import Answer, file_answer, serving
from tensormill.core.errors import UserError
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import Location
from tensormill.sources.remote import fetch, retry_policy
from tensormill.sources.remote.errors import UnreachableError
from tensormill.sources.remote.settings import Service, Storage

DATA = random.Random(0).randbytes(450_000)  # five ranges
DIGEST = hashlib.sha256(DATA).hexdigest()
LONG_AGO = {"last-modified": formatdate(10**9, usegmt=True)}


def look(url, held=None):
    return fetch.look(Location.of(url), SourceLimits(), Storage(), held)


def planned_and_fetched(url, sha256=None):
    """As the workflow does it. Returns the plan's version."""
    version = None if sha256 else look(url)
    fetch.fetch(Location.of(url, sha256), Path("copy"), SourceLimits(), Storage(), version)
    assert read_tree("copy/files") == {"a": DATA}
    return version


def moved_to(url):
    return Answer(302, headers={"location": url})


@pytest.fixture
def waits(monkeypatch):
    """The seconds that were to be waited, which pass at once."""
    asked = []

    class Hurried(Event):
        def wait(self, timeout):
            asked.append(timeout)

    monkeypatch.setattr(retry_policy, "Event", Hurried)
    return asked


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, lambda: {"retry-after": "90"}),
        (503, lambda: {"retry-after": formatdate(time.time() + 90, usegmt=True)}),
        (429, lambda: {"ratelimit": '"resolvers";r=0;t=90'}),
    ],
)
def test_a_server_is_left_alone_for_as_long_as_it_asks(staged, waits, capsys, status, headers):
    answers = [Answer(status, headers=headers())]
    with serving(lambda request: answers.pop() if answers else Answer(200, b"a")) as server:
        assert read_tree(staged(f"{server.url}/a")) == {"a": b"a"}
    assert 60 < max(waits) <= 90
    assert "as the server asks" in capsys.readouterr().err


@pytest.mark.parametrize("asked", [None, "soon", "-1", "Fri, 31 Dec 99999 23:59:59 GMT"])
def test_a_request_limit_is_called_one(staged, asked):
    with (
        serving(lambda request: Answer(429, headers={"retry-after": asked})) as server,
        pytest.raises(UnreachableError, match=r"is limiting requests \(.* 429; 5 tries\). Lower"),
    ):
        staged(f"{server.url}/a")


def test_ranges_go_where_the_address_led_until_that_expires(staged):
    def store(request):
        if request.headers["Range"].startswith("bytes=300000") and request.target.endswith("=1"):
            return Answer(403)
        return file_answer(request, DATA)

    with (
        serving(store) as mirror,
        serving(lambda request: moved_to(f"{mirror.url}/b?turn={len(first.requests)}")) as first,
    ):
        url = first.url.replace("//", "//me:hush@")
        assert read_tree(staged(f"{url}/a", connections=1)) == {"a": DATA}
    assert [one.headers["Range"] for one in first.requests[1:]] == ["bytes=300000-399999"]
    assert not any("Authorization" in one.headers for one in mirror.requests)


@pytest.mark.parametrize("sha256", [None, DIGEST])
@pytest.mark.parametrize("order", [1, -1])
def test_an_archive_whose_length_is_stated_only_at_times(capsys, order, sha256):
    chunked = Answer(200, DATA, {"etag": 'W/"commit"', "content-length": None}, len(DATA))
    first, later = [chunked, Answer(200, DATA, {"etag": '"commit"'})][::order]
    with serving(lambda request: later if server.requests[1:] else first) as server:
        if version := planned_and_fetched(f"{server.url}/a", sha256):
            assert look(f"{server.url}/a", version) == version
            later.headers["etag"] = '"next commit"'
            assert look(f"{server.url}/a", version) != version
    assert "differs" not in capsys.readouterr().err


@pytest.mark.parametrize("sha256", [None, DIGEST])
@pytest.mark.parametrize("dates", [{}, LONG_AGO], ids=["no date", "one date"])
def test_mirrors_with_their_own_etags(sha256, dates):
    with ExitStack() as stack:
        answers = (partial(file_answer, data=DATA, etag=tag, **dates) for tag in "xyz")
        mirrors = itertools.cycle([stack.enter_context(serving(one)) for one in answers])
        first = stack.enter_context(serving(lambda request: moved_to(next(mirrors).url)))
        version = planned_and_fetched(f"{first.url}/a", sha256)
        if version and dates:
            assert {look(f"{first.url}/a", version) for _ in range(3)} == {version}


@pytest.mark.parametrize("sha256", [None, DIGEST])
def test_mirrors_behind_one_address(capsys, sha256):
    tags = itertools.count()
    with serving(lambda request: file_answer(request, DATA, etag=str(next(tags)))) as server:
        planned_and_fetched(f"{server.url}/a", sha256)
    assert ("fetched in one piece" in capsys.readouterr().err) == (not sha256)


@pytest.mark.parametrize("sha256", [None, DIGEST])
def test_a_date_that_is_always_now(capsys, sha256):
    def script(request):
        now = formatdate(10**9 + 5 * len(server.requests), usegmt=True)
        return file_answer(request, DATA, etag=None, date=now, **{"last-modified": now})

    with serving(script) as server:
        if version := planned_and_fetched(f"{server.url}/a", sha256):
            assert look(f"{server.url}/a", version) == version
            assert "only a new size is noticed" in capsys.readouterr().err


@pytest.mark.parametrize("newer", [DATA[::-1], DATA + b"more"], ids=["same size", "longer"])
def test_a_file_replaced_mid_transfer_is_never_mixed(staged, newer):
    def replaced(request):
        return file_answer(request, newer if server.requests[4:] else DATA, **LONG_AGO)

    with serving(replaced) as server:
        if len(newer) != len(DATA):
            with pytest.raises(UserError, match="changed on the server"):
                staged(f"{server.url}/a", connections=1)
        assert read_tree(staged(f"{server.url}/a", connections=1)) == {"a": newer}


def test_a_copy_that_misses_its_sha256_is_fetched_anew(staged):
    with serving(partial(file_answer, data=DATA[::-1], etag="one")) as server:
        with pytest.raises(UserError, match="Download it again"):
            staged(f"{server.url}/a", DIGEST)
        server.answer = partial(file_answer, data=DATA, etag="one")
        assert read_tree(staged(f"{server.url}/a", DIGEST)) == {"a": DATA}
        server.answer = partial(file_answer, data=b"")
        with pytest.raises(UserError, match="has sha256 e3b0"):
            staged(f"{server.url}/empty", DIGEST)


@pytest.mark.parametrize(
    ("sent", "asked"),
    [
        ("/猫 1.txt".encode(), "/%E7%8C%AB%201.txt"),
        ("/猫.txt".encode("gbk"), "/%C3%A8.txt"),
        (b"/%E7%8C%AB.txt?sig=a%2Fb%3D", "/%E7%8C%AB.txt?sig=a%2Fb%3D"),
    ],
)
def test_a_redirect_is_escaped_once(staged, sent, asked):
    moved = moved_to(sent.decode("latin-1"))
    with serving(lambda request: moved if request.path == "/a" else Answer(200, b"a")) as server:
        staged(f"{server.url}/a")
    assert {one.target for one in server.requests} == {"/a", asked}


def test_a_warning_page_is_called_a_web_page(staged):
    page = b"<!DOCTYPE html><html><head><title>Virus scan warning</title></head></html>"
    with serving(lambda request: Answer(200, page)) as server:
        for sha256 in (None, DIGEST):
            with pytest.raises(UserError, match="/uc is a web page"):
                staged(f"{server.url}/uc?export=download&id=1", sha256)
        assert read_tree(staged(f"{server.url}/report.html")) == {"report.html": page}
        server.answer = lambda request: Answer(200, b"<annotation/>", {"content-type": "text/html"})
        assert read_tree(staged(f"{server.url}/boxes")) == {"boxes": b"<annotation/>"}


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("is_bucket", [False, True])
def test_a_proxy_that_refuses(staged, monkeypatch, scheme, is_bucket):
    nobody = f"{scheme}://127.0.0.1:{free_port()}"
    attempt = partial(staged, "s3://b/a" if is_bucket else f"{nobody}/a", s3=Service(nobody))
    monkeypatch.setenv("no_proxy", "")
    with serving(lambda request: Answer(407)) as proxy:
        monkeypatch.setenv(f"{scheme}_proxy", proxy.url.replace("//", "//me:hush@"))
        with pytest.raises(UserError, match=r"proxy .* wants a name and password") as error:
            attempt()
    [request] = proxy.requests
    assert base64.b64decode(request.headers["Proxy-Authorization"][6:]) == b"me:hush"
    assert "hush" not in str(error.value)
    with pytest.raises(UnreachableError, match="at the proxy: connection refused"):
        attempt()


def test_aws_ca_bundle_serves_the_web_only_where_nothing_else_is_set(tls, staged, monkeypatch):
    with serving(partial(file_answer, data=b"a"), tls) as server:
        monkeypatch.setenv("AWS_CA_BUNDLE", certifi.where())
        assert read_tree(staged(f"{server.url}/a")) == {"a": b"a"}
        monkeypatch.delenv("SSL_CERT_FILE")
        with pytest.raises(UserError, match=r"not trusted.* in SSL_CERT_FILE"):
            staged(f"{server.url}/b")
        monkeypatch.setenv("AWS_CA_BUNDLE", "cert.pem")
        assert read_tree(staged(f"{server.url}/c")) == {"c": b"a"}
