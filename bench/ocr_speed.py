"""Time and peak memory of `tensormill ocr --no-model`, beside one pass of the real SimpleDataSet.

    ./run python bench/ocr_speed.py [--lines 100000] [--repeats 3]

It draws one JPEG word a line. It needs Linux, the Paddle env, and 1 GB in TMPDIR.
"""

import argparse
import io
import random
import statistics
import string
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from PIL import Image, ImageDraw, ImageFont

from tensormill.cli.rule_env import rule_python
from tensormill.core.records import read_json
from tensormill.ocr.demo import CONFIG

SPEED_TARGET = 2
MEMORY_LIMIT_MB = 500
ALPHABET = string.digits + string.ascii_letters
# It prints the seconds of the pass alone, without Paddle's import. There is no augmentation.
THEIR_PASS = """
import logging, os, sys, time, yaml
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
sys.path.insert(0, "wheel/paddleocr")
from ppocr.data import SimpleDataSet
started = time.perf_counter()
dataset = SimpleDataSet(yaml.safe_load(open("rec.yml")), "Train", logging.getLogger())
for index in range(len(dataset)):
    dataset[index]
print(time.perf_counter() - started)
"""


def draw_word(generator: random.Random) -> tuple[str, bytes]:
    word = "".join(generator.choices(ALPHABET, k=generator.randint(3, 14)))
    font = ImageFont.load_default(24)
    ground = tuple(generator.randrange(150, 256) for _ in range(3))
    image = Image.new("RGB", (round(font.getlength(word)) + 8, 32), ground)
    ImageDraw.Draw(image).text((4, 0), word, "black", font)
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=90)
    return word, encoded.getvalue()


def write_project(folder: Path, count: int) -> None:
    generator = random.Random(0)
    words = [draw_word(generator) for _ in range(1000)]
    lines = []
    (folder / "images").mkdir()
    for index in range(count + 100):
        word, data = words[index % len(words)]
        (folder / f"images/{index}.jpg").write_bytes(data + b"%d" % index)  # no two are the same
        lines.append(f"images/{index}.jpg\t{word}\n")
    (folder / "train.txt").write_text("".join(lines[:count]))
    (folder / "val.txt").write_text("".join(lines[count:]))
    (folder / "dict.txt").write_text("\n".join(ALPHABET))
    (folder / "rec.yml").write_text(CONFIG.replace("[3, 32, 100]", "[3, 32, 320]"))


def our_cost(folder: Path) -> tuple[float, float]:
    """The whole command's seconds, and the peak megabytes of all its processes together."""
    command = ["tensormill", "ocr", "-c", "rec.yml", "--out", "out", "--no-model"]
    started = time.perf_counter()
    peak = 0
    with psutil.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with suppress(psutil.NoSuchProcess):
                processes = [run, *run.children()]
                peak = max(peak, sum(process.memory_info().rss for process in processes))
            time.sleep(0.1)
    return time.perf_counter() - started, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--lines", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    python = str(rule_python("paddle"))
    with tempfile.TemporaryDirectory() as name:
        install = ["install", "--quiet", "--no-deps", "--target", "wheel", "paddleocr==2.10.0"]
        subprocess.run([python, "-m", "pip", *install], cwd=name, check=True)
        folder = Path(name)
        write_project(folder, args.lines)
        theirs = []
        ours = []
        for _ in range(args.repeats):
            theirs.append(float(subprocess.check_output([python, "-c", THEIR_PASS], cwd=name)))
            ours.append(our_cost(folder))
        if read_json(folder / "out/report.json")["data"]["Train"]["used"] != args.lines:
            raise SystemExit("the preflight did not find every line usable")
    their_time = statistics.median(theirs)
    our_time = statistics.median(seconds for seconds, _ in ours)
    speed = their_time / our_time
    memory = max(megabytes for _, megabytes in ours)
    print(f"SimpleDataSet   {their_time:5.1f} s")
    print(f"tensormill ocr  {our_time:5.1f} s  {speed:.1f}x  {memory:.0f} MB")
    if speed < SPEED_TARGET or memory > MEMORY_LIMIT_MB:
        raise SystemExit(f"missed: the targets are {SPEED_TARGET}x, under {MEMORY_LIMIT_MB} MB")


if __name__ == "__main__":
    main()
