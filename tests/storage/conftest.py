import ssl
import subprocess
from functools import partial
from pathlib import Path

import pytest

from support.ports import free_port
from support.s3 import client_environment, s3, s3_server  # noqa: F401
from support.web import passed_on, serving
from tensormill.packed.anywhere import stage_location
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import Location
from tensormill.sources.remote import retry_policy, transfer
from tensormill.sources.remote.settings import Storage
from tensormill.sources.staged import data_root


@pytest.fixture(autouse=True)
def _small_quick_and_on_loopback(monkeypatch):
    monkeypatch.setattr(transfer, "RANGE_BYTES", 100_000)
    monkeypatch.setattr(retry_policy, "_FIRST_WAIT", 0.001)
    for name, value in client_environment(f"http://127.0.0.1:{free_port()}").items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def bucket(s3):  # noqa: F811
    return s3.new_bucket()


@pytest.fixture
def relay(s3, monkeypatch):  # noqa: F811
    """Stands between the code and the real server."""
    with serving(partial(passed_on, endpoint=s3.endpoint)) as server:
        server.pass_on = server.answer
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", server.url)
        yield server


@pytest.fixture
def tls(monkeypatch):
    subprocess.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem",
        shell=True,
        check=True,
        capture_output=True,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
    return context


@pytest.fixture
def staged():
    def stage(url, sha256=None, limits=None, **storage):
        location = Location.of(url, sha256)
        stage_location(location, Path("staged"), limits or SourceLimits(), Storage(**storage))
        return data_root(Path("staged"))

    return stage
