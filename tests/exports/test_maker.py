"""Samples go through each step in batches, which must neither mix them up nor grow large."""

import random
from pathlib import Path

import numpy as np
import pytest

from support.files import write_tree
from tensormill.core.errors import UnusableSampleError
from tensormill.core.progress import Progress
from tensormill.exports.kind import Converted, Converter
from tensormill.exports.maker import SampleTask, TensorMaker
from tensormill.sources.tree import FolderTree

TARGETS = ("once", "twice")


class Repeater(Converter):
    """A sample's first letter says which step refuses it."""

    def __init__(self, decodes_lazily):
        self.decodes_lazily, self.calls = decodes_lazily, ""

    def read(self, file):
        self.calls += "r"
        return unless(b"r", file.read())

    def decode(self, source, data, targets):
        self.calls += "d"
        return unless(b"d", data)

    def convert(self, sample, target):
        self.calls += "c"
        data = unless(target[0].encode(), sample) * (TARGETS.index(target) + 1)
        return Converted({"input": np.frombuffer(data, np.uint8)})


def unless(letter, data):
    if data.startswith(letter):
        raise UnusableSampleError(letter.decode())
    return data


def make(contents, converter, targets=TARGETS):
    write_tree("data", {str(number): data for number, data in enumerate(contents)})
    folders = {name: Path(name) for name in targets}
    tasks = (
        SampleTask(source=str(number), stem=str(number), earlier=dict.fromkeys(targets))
        for number in range(len(contents))
    )
    maker = TensorMaker(FolderTree(Path("data")), converter, folders, folders)
    return maker.outcomes(tasks, Progress("test", "samples"))


@pytest.mark.parametrize("decodes_lazily", [False, True])
def test_each_sample_keeps_its_place_and_its_own_bytes_or_refusal(decodes_lazily):
    chance = random.Random(0)
    contents = [
        bytes([chance.choice(b"rdotxxxx")]) + chance.randbytes(chance.choice([0, 50, 50, 200_000]))
        for _ in range(300)
    ]
    found = make(contents, Repeater(decodes_lazily))
    assert [(one["source"], target) for target, one in found] == [
        (str(number), target) for number in range(300) for target in TARGETS
    ]
    for target, outcome in found:
        data, file = contents[int(outcome["source"])], Path(target, f"{outcome['stem']}.bin")
        if (letter := chr(data[0])) in ("r", "d", target[0]):
            assert (outcome["rejected"], file.exists()) == (letter, False)
        else:
            assert file.read_bytes() == data * (TARGETS.index(target) + 1)


@pytest.mark.parametrize(
    ("size", "decodes_lazily", "calls"),
    [(10, True, "rrrdddccc"), (10, False, "rrrdcdcdc"), (5_000_000, True, "rdcrdcrdc")],
)
def test_only_small_samples_are_held_together(size, decodes_lazily, calls):
    make([b"x" * size] * 3, converter := Repeater(decodes_lazily), ["once"])
    assert converter.calls == calls
