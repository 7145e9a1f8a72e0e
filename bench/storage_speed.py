"""Fetching and publishing, timed beside rclone, against a real S3 server on loopback.

    ./run python bench/storage_speed.py [--fetches 3] [--uploads 1] [--scale 1]

The data is 5,000 objects of 2 to 200 kB, and one of 1 GB; --scale multiplies that count and
that size. Each time is a whole process, from its start, and both tools check checksums. It needs
5 GB in TMPDIR.
"""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from typing import Any

from tensormill.core.digests import file_digest
from tensormill.core.verify import files_in

OURS = "tensormill"
RCLONE_FLAGS = {"rclone": [], "rclone, 16 transfers": ["--transfers=16", "--fast-list"]}
PROGRAM = """
import sys
from pathlib import Path
from tensormill.sources.remote.settings import Storage
source, target = sys.argv[1:]
if "://" in source:
    from tensormill.sources.limits import SourceLimits
    from tensormill.sources.location import Location
    from tensormill.sources.remote.fetch import fetch
    fetch(Location.of(source), Path(target).parent, SourceLimits(), Storage())
else:
    from tensormill.sources.publish.upload import publish
    publish(Path(source), target, Storage(), complete=False)
"""


def make_data(work: Path, scale: float) -> None:
    chance = random.Random(0)
    for number in range(round(5000 * scale)):
        path = work / "small" / f"class{number % 50}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(chance.randbytes(round(2000 * 100 ** chance.random())))
    (work / "large").mkdir()
    with (work / "large" / "data.bin").open("wb") as file:
        file.writelines(chance.randbytes(10**7) for _ in range(round(100 * scale)))


class Bench:
    def __init__(self, server: Any, rclone: Path, work: Path) -> None:
        self._server = server
        self._rclone = rclone
        self._work = work
        remote = {"TYPE": "s3", "PROVIDER": "SeaweedFS", "ENDPOINT": server.endpoint}
        remote |= {key: server.env[f"AWS_{key}"] for key in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")}
        self._env = os.environ | server.env
        self._env |= {f"RCLONE_CONFIG_S3_{key}": value for key, value in remote.items()}
        self._env.pop("AWS_CA_BUNDLE", None)  # rclone refuses it

    def copy(self, tool: str, source: str, target: str) -> float:
        command = [sys.executable, "-c", PROGRAM, source, target]
        if tool != OURS:
            paths = (path.replace("s3://", "s3:") for path in (source, target))
            command = [str(self._rclone), "copy", "--config=", *RCLONE_FLAGS[tool], *paths]
        os.sync()
        started = time.perf_counter()
        subprocess.run(command, env=self._env, check=True, stderr=subprocess.DEVNULL)
        return time.perf_counter() - started

    def fetch(self, tool: str, bucket: str, data: str) -> float:
        copy = self._work / "copy" / "files"
        original = self._work / data
        seconds = self.copy(tool, f"s3://{bucket}/{data}", str(copy))
        for name in files_in(original):
            if file_digest(copy / name) != file_digest(original / name):
                raise SystemExit(f"{tool} made a wrong copy")
        shutil.rmtree(copy.parent)
        return seconds

    def publish(self, tool: str, data: str) -> float:
        bucket = self._server.new_bucket()
        seconds = self.copy(tool, str(self._work / data), f"s3://{bucket}/{data}")
        self._server.client.delete_bucket(Bucket=bucket)  # SeaweedFS drops its content too
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fetches", type=int, default=3)
    parser.add_argument("--uploads", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0)
    args = parser.parse_args()
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    s3 = import_module("support.s3")
    rclone = s3.install("rclone", Path(__file__).with_name("storage_rclone.yaml"))
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder, s3.S3Server(Path(folder, "server")) as server:
        work = Path(folder)
        make_data(work, args.scale)
        bench = Bench(server, rclone, work)
        bucket = server.new_bucket()
        for data in ("small", "large"):
            bench.copy("rclone, 16 transfers", str(work / data), f"s3://{bucket}/{data}")
            for tool in [OURS, *RCLONE_FLAGS] * args.fetches:
                times[f"fetch {data}"][tool].append(bench.fetch(tool, bucket, data))
            for tool in [OURS, *RCLONE_FLAGS] * args.uploads:
                times[f"publish {data}"][tool].append(bench.publish(tool, data))
    for task, by_tool in times.items():
        medians = {tool: statistics.median(seconds) for tool, seconds in by_tool.items()}
        ratio = medians[OURS] / min(medians[tool] for tool in RCLONE_FLAGS)
        shown = "; ".join(f"{tool} {seconds:.2f} s" for tool, seconds in medians.items())
        print(f"{task}: {shown}; {ratio:.2f}x the quicker rclone")


if __name__ == "__main__":
    main()
