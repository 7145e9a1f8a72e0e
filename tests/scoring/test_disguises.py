"""The same outputs in any disguise give the same score, or a refusal whose remedy does."""

import json
import os
import re
import zlib
from pathlib import Path

import numpy as np
import pytest

from support.disguises import Disguise, Encoding, write_disguised
from support.files import remove
from support.scenarios import all_scenarios
from support.scoring import flags, last_score, write_results
from tensormill.cli.main import main
from tensormill.config.yaml_file import parse_yaml
from tensormill.scoring import score as score_job
from tensormill.scoring.tasks import TASKS

SCENARIOS = all_scenarios()
# For a wider search, as in DISGUISES=20 SEED=7.
DISGUISES = int(os.environ.get("DISGUISES", 2))
SEED = int(os.environ.get("SEED", 0))


def attempt(capfd, folder, keys):
    """score.json, or else the refusal."""
    remove(Path("score"))
    try:
        main(["score", "out", folder, *flags(keys | {"allow_chance": True})])
    except SystemExit:
        pass
    printed = "".join(capfd.readouterr())
    return last_score() if Path("score/score.json").exists() else printed


def remedies(message, encodings):
    """The keys that a refusal offers. A user would fill in each scale from the model."""
    for line in re.findall(r"(?m)^ +(signature: .*)$", message):
        signature = parse_yaml(line, "the message")["signature"]
        for name, keys in signature.items():
            if keys.get("scale") == "SCALE":
                encoding = encodings[str(name).replace(".", "_")]
                keys |= {"scale": encoding.scale, "zero_point": encoding.zero_point}
        yield {"signature": signature}
    for dtype in re.findall(r"`dtype: (\w+)`", message):
        yield {"dtype": dtype}


def outcomes(capfd, keys, encodings, tries=3):
    """Of following each remedy that is offered."""
    result = attempt(capfd, "npu", keys)
    offered = list(remedies(result, encodings)) if isinstance(result, str) and tries else []
    if not offered:
        yield result
    for remedy in offered:
        yield from outcomes(capfd, keys | remedy, encodings, tries - 1)


def is_same(result, plain):
    if isinstance(result, str):
        return False
    names = [metric.name for metric in TASKS[plain["task"]].metrics if metric.name in plain]
    has_same_figures = all(result[name] == pytest.approx(plain[name], abs=1e-6) for name in names)
    compared = result.get("against", {})
    return has_same_figures and compared.get("cosine_min", 1) > 0.999 and not compared.get("changed")


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_disguise_changes_no_score(cli, capfd, monkeypatch, name):
    monkeypatch.setattr(score_job, "_DRAWN", 0)  # the pictures would take most of the time
    rng = np.random.default_rng([SEED, zlib.crc32(name.encode())])
    scenario = SCENARIOS[name](cli, SEED)
    export = scenario.export
    samples = [scenario.outputs(*each) for each in zip(export.samples, export.frames, strict=True)]
    numbers = str(rng.choice(["float32", "float16", "codes"]))
    encodings = [Encoding.of(arrays, numbers) for arrays in zip(*samples, strict=True)]
    by_stem = {
        sample.stem: [encoding.rounded(array) for encoding, array in zip(encodings, arrays, strict=True)]
        for sample, arrays in zip(export.samples, samples, strict=True)
    }
    write_results(export, lambda sample, _: by_stem[sample.stem], "npy", "plain")
    has_truth = bool(TASKS[scenario.keys["task"]].metrics)
    plain = attempt(capfd, "plain", scenario.keys | ({} if has_truth else {"against": "plain"}))
    assert isinstance(plain, dict), plain

    maps = [output.get("layout") == "nchw" for output in plain["signature"].values()]
    by_name = dict(enumerate(encodings)) | dict(zip(scenario.names, encodings, strict=True))
    by_name = {re.sub(r"\W", "_", str(key)): encoding for key, encoding in by_name.items()}
    for _ in range(DISGUISES):
        disguise = Disguise.random(rng, numbers)
        remove(Path("npu"))
        signature = write_disguised("npu", scenario, samples, encodings, maps, disguise)
        keys = dict(scenario.keys)
        if disguise.is_described:
            keys["signature"] = signature
        if disguise.has_reference or not has_truth:
            keys["against"] = "plain"
        results = []
        for result in outcomes(capfd, keys, by_name):
            if is_same(result, plain):
                break
            results.append(result if isinstance(result, str) else json.dumps(result)[:1500])
        else:
            pytest.fail(f"{disguise}: {results}")
