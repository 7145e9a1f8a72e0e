"""Unpacking a zip of photos beside `unzip`, which must be installed.

    ./run python bench/unpack_speed.py PHOTOS [--count 20000] [--repeats 3]

Ours is the whole job, from starting Python to the archive's SHA-256.
"""

import argparse
import json
import shutil
import statistics
import tempfile
import zipfile
from pathlib import Path

from photo_sets import seconds, write_zip
from tensormill.cli.rule_env import rule_python
from tensormill.core.home import workflow_root
from tensormill.sources.limits import SourceLimits
from tensormill.sources.requests import Part, StageRequest

METHODS = {"stored": zipfile.ZIP_STORED, "deflated": zipfile.ZIP_DEFLATED}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    staging = StageRequest(
        parts=[Part("a", Path("a.zip"), is_download=False, sha256=None)],
        sha256=[],
        encoding=None,
        limits=SourceLimits(),
        of_images=False,
        out=Path("out"),
    )
    request = json.dumps({"fields": staging.as_json()})
    ours: list[str | Path] = [
        rule_python("sources"),
        "-s",
        workflow_root() / "scripts/launch.py",
        "sources/stage_source.py",
    ]
    commands: dict[str, list[str | Path]] = {
        "unzip": ["unzip", "-q", "a.zip", "-d", "out"],
        "tensormill": [*ours, "--request", request, "--log", "log"],
    }
    for label, method in METHODS.items():
        times: dict[str, list[float]] = {name: [] for name in commands}
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_zip(args.photos, args.count, folder / "a.zip", method)
            for _ in range(args.repeats):
                for tool, command in commands.items():
                    times[tool].append(seconds(command, folder))
                    shutil.rmtree(folder / "out")
        theirs, mine = map(statistics.median, times.values())
        print(f"{label:9} unzip {theirs:.1f} s, tensormill {mine:.1f} s, {theirs / mine:.2f}x")


if __name__ == "__main__":
    main()
