"""Speaker verification."""

from pathlib import Path

import numpy as np

from support.clips import encoded, export_clips, tone
from support.files import write_tree
from support.scenarios import Scenario

SPEAKERS = 10


def voxceleb(cli, seed):
    names = [f"id{speaker}/video/{take}.wav" for speaker in range(SPEAKERS) for take in (1, 2)]
    write_tree("data", {name: encoded(tone(0.01, pitch=200 + n)) for n, name in enumerate(names)})
    lines = []
    for first in range(0, len(names), 2):
        lines.append(f"1 {names[first]} {names[first + 1]}\n0 {names[first]} {names[first - 1]}\n")
    Path("trials.txt").write_text("".join(lines))

    def outputs(sample, frame):
        number = names.index(sample.source)
        noise = np.random.default_rng([seed, number]).uniform(-0.1, 0.1, 16)
        return [(np.eye(16)[number // 2] + noise).astype(np.float32)]

    keys = {"task": "verification", "truth": "trials.txt"}
    return Scenario(export_clips({"labels": "none"}), keys, ["embs"], outputs)


SCENARIOS = {"verification/embedding/voxceleb": voxceleb}
OPTION_VALUES = {}
