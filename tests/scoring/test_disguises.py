"""The same outputs in any disguise give the same score, or a refusal whose remedy does."""

import os
import re
import zlib
from contextlib import suppress
from dataclasses import replace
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
from tensormill.scoring.signature import plain_name
from tensormill.scoring.tasks import TASKS

SCENARIOS = all_scenarios()
# For a wider search, as in DISGUISES=20 SEED=7.
DISGUISES = int(os.environ.get("DISGUISES", 2))
SEED = int(os.environ.get("SEED", 0))


def attempt(capfd, folder, keys):
    """score.json, or else the refusal."""
    remove(Path("score"))
    with suppress(SystemExit):
        main(["score", "out", folder, *flags(keys | {"allow_chance": True})])
    printed = "".join(capfd.readouterr())
    return last_score() if Path("score/score.json").exists() else printed


def remedies(message, true_signature):
    """The keys that a refusal offers. A user would fill in each scale from the model."""
    by_name = {str(number): keys for number, keys in enumerate(true_signature.values())}
    by_name |= {plain_name(name): keys for name, keys in true_signature.items()}
    for line in re.findall(r"(?m)^ +(signature: .*)$", message):
        signature = parse_yaml(line, "the message")["signature"]
        for name, keys in signature.items():
            if keys.get("scale") == "SCALE":
                true_keys = by_name[plain_name(str(name))]
                keys |= {key: true_keys.get(key, 1) for key in ("scale", "zero_point")}
        yield {"signature": signature}
    for dtype in re.findall(r"`dtype: (\w+)`", message):
        yield {"dtype": dtype}
    if re.search(r"give their (`shapes` or their )?`signature`", message):
        yield {"signature": true_signature}


def outcomes(capfd, keys, signature, tries=3):
    """Of following each remedy that is offered."""
    result = attempt(capfd, "npu", keys)
    offered = list(remedies(result, signature)) if isinstance(result, str) and tries else []
    if not offered:
        yield result
    for remedy in offered:
        yield from outcomes(capfd, keys | remedy, signature, tries - 1)


def is_same(result, plain):
    if isinstance(result, str):
        return False
    names = [metric.name for metric in TASKS[plain["task"]].metrics if metric.name in plain]
    has_same_figures = all(result[name] == pytest.approx(plain[name], abs=1e-6) for name in names)
    compared = result.get("against", {})
    return (
        has_same_figures and compared.get("cosine_min", 1) > 0.999 and not compared.get("changed")
    )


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
        sample.stem: [
            encoding.rounded(array) for encoding, array in zip(encodings, arrays, strict=True)
        ]
        for sample, arrays in zip(export.samples, samples, strict=True)
    }
    write_results(export, lambda sample, _: by_stem[sample.stem], "npy", "plain")
    has_truth = bool(TASKS[scenario.keys["task"]].metrics)
    plain = attempt(capfd, "plain", scenario.keys | ({} if has_truth else {"against": "plain"}))
    assert isinstance(plain, dict), plain

    maps = [output.get("layout") == "nchw" for output in plain["signature"].values()]
    for _ in range(DISGUISES):
        disguise = Disguise.random(rng, numbers)
        if scenario.keys.get("head") == "text":  # whose bytes are no numbers to print
            disguise = replace(disguise, form="bin")
        remove(Path("npu"))
        signature = write_disguised("npu", scenario, samples, encodings, maps, disguise)
        keys = dict(scenario.keys)
        if disguise.is_described:
            keys["signature"] = signature
        if disguise.has_reference or not has_truth:
            keys["against"] = "plain"
        results = []
        for result in outcomes(capfd, keys, signature):
            if is_same(result, plain):
                break
            results.append(
                result
                if isinstance(result, str)
                else [result["signature"], result["assumed"], result.get("against")]
            )
        else:
            pytest.fail(f"{disguise}: {results}")
