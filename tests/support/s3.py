"""A real S3 server, SeaweedFS, on free loopback ports."""

import itertools
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import botocore.session
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from support.oracle import python_of
from support.ports import free_port

DOMAIN = "obs.cn-north-4.localhost"  # for buckets addressed by host name
ACCESS_KEY, SECRET_KEY = "dummy-access", "dummy-secret"
_SERVER_ENV = Path(__file__).with_name("s3-server.yaml")
_PORTS = [
    f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
]
_FLAGS = [
    *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none"),
    *("-volume.max=1000", "-master.volumeSizeLimitMB=2048", "-volume.preStopSeconds=0"),
    *("-volume.minFreeSpace=0", "-s3", "-s3.port.iceberg=0", f"-s3.domainName={DOMAIN}"),
]


def install(program="weed", env_file=_SERVER_ENV):
    """The program's path. The first call needs the network."""
    return python_of(env_file).with_name(program)


def client_environment(endpoint):
    """Keeps every client from the user's own keys and servers, and from instance metadata."""
    return {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_SESSION_TOKEN": "",
        "OBS_SECURITY_TOKEN": "",
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "OBS_ACCESS_KEY_ID"), ACCESS_KEY),
        **dict.fromkeys(("AWS_SECRET_ACCESS_KEY", "OBS_SECRET_ACCESS_KEY"), SECRET_KEY),
        **dict.fromkeys(("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "OBS_ENDPOINT"), endpoint),
        "no_proxy": ",".join(filter(None, ("127.0.0.1", os.environ.get("no_proxy")))),
    }


class S3Server:
    def __init__(self, folder):
        self._folder = Path(folder).absolute()
        self._ports = {name: free_port() for name in _PORTS}
        self._numbers = itertools.count(1)
        self._process = None
        self.port = self._ports["s3.port"]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.env = client_environment(self.endpoint)
        config = Config(
            signature_version="s3v4",
            proxies={},
            retries={"total_max_attempts": 1},
            request_checksum_calculation="when_required",
        )
        self.client = botocore.session.Session().create_client(
            *("s3", "us-east-1"),
            endpoint_url=self.endpoint,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=config,
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self._folder.mkdir(parents=True, exist_ok=True)
        ports = [f"-{name}={port}" for name, port in self._ports.items()]
        # Each bucket would otherwise start with seven volumes.
        env = {**os.environ, **self.env, "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        with (self._folder / "server.log").open("ab") as output:
            self._process = subprocess.Popen(
                [install(), "server", "-dir=.", *_FLAGS, *ports],
                cwd=self._folder,
                env=env,
                stdout=output,
                stderr=output,
            )
        self._wait_until(self._can_read)

    def kill(self):
        self._process.kill()
        self._process.wait()
        for port in self._ports.values():
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink(missing_ok=True)

    def wait_for_writes(self):
        """For 15 s after it starts, the server holds them or fails them."""
        self._wait_until(lambda: self.put("ready", "probe", b"probe"))

    def new_bucket(self):
        self.wait_for_writes()
        name = f"bucket-{next(self._numbers)}"
        self.client.create_bucket(Bucket=name)
        return name

    def put(self, bucket, key, data):
        self.client.put_object(Bucket=bucket, Key=key, Body=data)

    def objects(self, bucket, prefix=""):
        pages = self.client.get_paginator("list_objects").paginate(Bucket=bucket, Prefix=prefix)
        keys = [one["Key"] for page in pages for one in page.get("Contents", [])]
        return {key: self.client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}

    def _can_read(self):
        if not any(one["Name"] == "ready" for one in self.client.list_buckets()["Buckets"]):
            self.client.create_bucket(Bucket="ready")
        if not self.objects("ready"):
            self.put("ready", "probe", b"probe")

    def _wait_until(self, succeeds):
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(BotoCoreError, ClientError):
                return succeeds()
            time.sleep(0.1)
        self.kill()
        log = (self._folder / "server.log").read_text()
        raise RuntimeError(f"SeaweedFS did not start:\n{log[-3000:]}")


_running = []  # a fixture is made anew for each module that imports it, and one server is enough


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory, pytestconfig):
    if not _running:
        _running.append(S3Server(tmp_path_factory.mktemp("s3")))
        _running[0].start()
        pytestconfig.add_cleanup(_running[0].kill)
    return _running[0]


@pytest.fixture
def s3(s3_server, monkeypatch):
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name, value in s3_server.env.items():
        monkeypatch.setenv(name, value)
    return s3_server
