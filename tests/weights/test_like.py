"""`like`, and the settings that bring a checkpoint's names to a target's."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from support.checkpoints import all_facts, floats, pickled, reasons_skipped, save, with_remedies
from support.files import read_tree
from tensormill.config.weights import Conversion
from tensormill.core.errors import UserError
from tensormill.weights.convert import convert_weights
from tensormill.weights.guesses import rename_rules
from tensormill.weights.requests import ConvertRequest

RULES = ["--rename", "/", ".", "--rename", "kernel", "weight"]


def numbered(shapes, seed=0):
    return {name: floats(*shape, seed=seed + n) for n, (name, shape) in enumerate(shapes.items())}


@pytest.fixture
def arrays():
    ours = {"conv/kernel": (3, 3, 2, 4), "fc/kernel": (5, 2), "fc/bias": (2,), "mix/kernel": (6, 6)}
    theirs = {
        "conv.weight": (4, 2, 3, 3),
        "fc.weight": (2, 5),
        "fc.bias": (2,),
        "mix.weight": (6, 6),
    }
    save_file(numbered(theirs, seed=100), "target.safetensors")
    return save("m", numbered(ours))


def like(*flags):
    return "weights", "m", "out", "--like", "target.safetensors", *flags


def test_the_remedies_mend_it_square_matrices_included(cli, arrays):
    message = cli.refuses(*like())
    assert "4 misnamed, 3 to transpose" in message
    assert not Path("out").exists()
    assert "4 names and shapes agree" in cli(*like(*with_remedies(message)))
    assert all_facts(pickled("out")) == all_facts(
        {
            "conv.weight": arrays["conv/kernel"].transpose(3, 2, 0, 1),
            "fc.weight": arrays["fc/kernel"].T,
            "fc.bias": arrays["fc/bias"],
            "mix.weight": arrays["mix/kernel"].T,
        }
    )
    assert (
        "target.safetensors"
        in json.loads(Path("out/manifest.json").read_text())["inputs"]["like"]["sha256"]
    )

    before = read_tree("out")
    cli.refuses(*like())
    assert read_tree("out") == before


def test_in_the_workflow_the_remedies_are_config(arrays):
    def run(**keys):
        options = Conversion(source="m", like="target.safetensors", **keys).options()
        convert_weights(ConvertRequest(options=options, out=Path("out"), fingerprint="job"))

    with pytest.raises(UserError) as refusal:
        run()
    rules = yaml.safe_load("\n".join(one for one in refusal.value.items if one.startswith("  - ")))
    run(
        rename=[one for one in rules if "to" in one],
        transpose=[one for one in rules if "axes" in one],
    )
    assert pickled("out")["fc.weight"].shape == (2, 5)


def test_a_square_matrix_is_taken_to_be_like_the_others_unless_a_rule_says_not(cli, arrays):
    flags = [*RULES, "--transpose=conv/*=3,2,0,1", "--transpose=fc/kernel"]
    assert "mix/kernel fits either way, but the others" in cli.refuses(*like(*flags))
    assert "layout is not checked" in cli(*like(*flags, "--transpose=mix/kernel=0,1"))


def test_wrong_transposes_are_told_from_missing_ones(cli, arrays):
    save_file(
        {"conv.weight": floats(4, 2, 3, 3), "mix.weight": arrays["mix/kernel"]},
        "target.safetensors",
    )
    message = cli.refuses(
        *like(*RULES, "--exclude=fc/*", "--transpose=conv/*=2,3,0,1", "--transpose=mix/*")
    )
    assert "Give the axes [3, 2, 0, 1] to the transpose of conv/kernel" in message
    assert "Take away the transpose of mix/kernel" in message


def test_missing_extra_and_resized_tensors(cli):
    save("m", numbered({"body": (3,), "head": (10, 3), "step": ()}))
    target = numbered({"body": (3,), "head": (2, 3), "new": (7,), "bn.num_batches_tracked": (1,)})
    save_file(target, "target.safetensors")
    message = cli.refuses(*like())
    assert "1 of another size, 1 missing, 1 extra" in message
    assert "head: [10, 3], where the target has [2, 3]" in message
    flags = ["--include=body", "--allow-missing=head", "--allow-missing=new", "--cast=float16"]
    message = cli(*like(*flags))
    assert "2 of the target's not written, as allowed: head, new" in message
    assert "1 float16, where the target has float32" in message
    assert "allow_missing needs like" in cli.refuses("weights", "m", "out", "--allow-missing=a")


def test_an_allowance_that_matches_no_missing_tensor_is_refused(cli):
    save("m", numbered({"body": (3,), "head": (2, 3)}))
    save_file(numbered({"body": (3,), "head": (2, 3)}, seed=9), "target.safetensors")
    assert "Did you mean 'head'?" in cli.refuses(*like("--allow-missing=haed"))
    assert "as the result has head" in cli.refuses(*like("--allow-missing=head"))
    assert not Path("out").exists()


def test_names_that_could_go_either_way_are_not_guessed(cli):
    save("m", numbered({"a/x": (4,), "b/x": (4,)}))
    save_file(numbered({"c.x": (4,), "d.x": (4,)}, seed=9), "target.safetensors")
    assert "2 missing, 2 extra" in (message := cli.refuses(*like()))
    assert with_remedies(message) == []


def test_a_folder_with_both_sides_and_a_target_in_an_archive(cli):
    save_file(save("both/m"), "both/model.safetensors")
    message = cli("weights", "both", "out", "--like", "both")
    assert "from both/m\n  fits both/model.safetensors" in message
    shutil.make_archive("both", "zip", "both")
    assert "fits both.zip/model.safetensors" in cli("weights", "both", "out", "--like", "both.zip")


NAMES = st.lists(
    st.lists(st.sampled_from([*"ab/._01", "12", "\\", "(", "kernel"]), min_size=1, max_size=6).map(
        "".join
    ),
    min_size=1,
    max_size=8,
    unique=True,
)


@given(NAMES, NAMES)
def test_suggested_renames_lead_every_name_to_its_goal(ours, theirs):
    goals = dict(zip(ours, [name for name in theirs if name not in ours], strict=False))
    goals = {name: goals.get(name, name) for name in ours}
    names = ours
    for rule, _ in rename_rules(goals, set()):
        names = [re.sub(rule.pattern, rule.to, name) for name in names]
    assert names == list(goals.values())


def test_renames_go_before_a_preset_only_where_it_needs_them(cli):
    kernel = floats(3, 4)
    save("m", {"a/b/bert/pooler/dense/kernel": kernel})
    preset = ["weights", "m", "out", "--preset=bert-huggingface"]
    assert "a `rename` of '^a/b/' to ''" in cli.refuses(*preset)
    cli(*preset, "--rename", "^a/", "", "--rename", "^b/", "", "--rename", "bert", "encoder")
    assert all_facts(pickled("out")) == all_facts({"encoder.pooler.dense.weight": kernel.T})


@pytest.mark.parametrize(
    ("raw", "average"),
    [
        ("fc/w", "fc/w/ExponentialMovingAverage"),
        (
            "w/.ATTRIBUTES/VARIABLE_VALUE",
            "w/.OPTIMIZER_SLOT/opt/average/.ATTRIBUTES/VARIABLE_VALUE",
        ),
        ("model/fc.w", "model_ema/module.fc.w"),
    ],
)
def test_moving_averages_take_the_weights_places(cli, raw, average):
    arrays = save("m", numbered({raw: (3,), average: (3,), "fc/mean": (3,)}))
    cli("weights", "m", "out", "--moving-averages", "--drop-optimizer")
    expected = {raw: arrays[average], "fc/mean": arrays["fc/mean"]}
    assert all_facts(pickled("out")) == all_facts(expected)
    assert reasons_skipped("out") == {raw: "replaced by its moving average"}


def test_switches_that_would_change_nothing_are_refused(cli):
    save("m")
    assert "no tensor has one" in cli.refuses("weights", "m", "out", "--moving-averages")
    assert "stores no other names" in cli.refuses("weights", "m", "out", "--layer-names")
    save("m", dict.fromkeys(["w", "w/ema", "w/ExponentialMovingAverage"], np.ones(2)))
    assert "one to one" in cli.refuses("weights", "m", "out", "--moving-averages")
