from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from support.ocr_data import (
    BACKBONE,
    config,
    fixed_config,
    make_project,
    report,
    said,
    save_weights,
)
from tensormill.config.load import check_config
from tensormill.core.errors import UserError
from tensormill.ocr.config import load_config
from tensormill.ocr.context import Findings
from tensormill.ocr.document import assign, lookup, texts
from tensormill.ocr.splits import batches_of, transforms_of


def loaded(path="rec.yml", overrides=()):
    findings = Findings()
    return load_config(Path(path), [list(overrides)], findings).document, findings


def edit(old, new):
    text = Path("rec.yml").read_text()
    assert old in text
    Path("rec.yml").write_text(text.replace(old, new))


def test_every_upstream_config_loads_as_pyyaml_reads_it(public_data):
    paths = list((public_data / "ocr/upstream").rglob("*.y*ml"))
    assert len(paths) == 171
    for path in paths:
        document, findings = loaded(path)
        assert findings.errors == [], path
        if not findings.repairs:
            assert document == yaml.load(path.read_bytes(), yaml.CSafeLoader), path
        assert transforms_of(document, "Train")
        assert batches_of(document, "Train", 10_000, 2).per_rank


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("Global.seed=010", 8),
        ("Global.seed=no", False),
        ("Global.seed=", None),
        ("Global.seed=[a, 2]", ["a", 2]),
        ("Global={seed: 1.0e-4}", 1e-4),
    ],
)
def test_override_values_are_yaml(word, value):
    make_project()
    document, findings = loaded(overrides=[word])
    assert document["Global"] == config()["Global"] | {"seed": value}
    assert findings.warnings == []


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("Globl.epoch_num=1", "Did you mean 'Global'?"),
        ("Global.epoch_num", "has no value"),
        ("Global.save_model_dir=a=b", "no = in a value"),
        ("Train.dataset.transforms.0.x=1", "cannot reach into a list"),
        ('Global.pretrained_model="D:\\Project\\x"', "single quotes"),
        ("Global.seed=!!python/object/apply:os.mkdir [ran]", "can run code"),
        ("Optimizer.lr.learning_rate=0", "nothing is learnt"),
        ("Global.epoch_num=0", "at least 1"),
        ("Train.loader.batch_size_per_card=many", "must be a whole number"),
        ("Train.dataset.label_file_list=[trian.txt]", "Did you mean 'train.txt'?"),
        ("Architecture.Head.out_channels=5", "cannot take every label"),
    ],
)
def test_overrides_that_stop_training(preflight, word, cause):
    make_project()
    assert cause in preflight.fails("-o", word)
    assert cause in said("errors")
    assert not Path("ran").exists()


def test_a_mistyped_key_and_a_second_o_are_warned_of(preflight):
    make_project()
    preflight.passes("-o", "Global.epoch_num=7", "-o", "Global.pretrain_model=x")
    assert "Did you mean 'pretrained_model'?" in said("warnings")
    assert "Global.epoch_num had no effect" in said("warnings")
    assert fixed_config()["Global"]["epoch_num"] == 1000


def test_an_anchor_that_an_override_misses(preflight):
    make_project()
    edit("max_text_length: 20", "max_text_length: *longest")
    edit("name: CTCHead", "name: CTCHead\n    max_text_length: &longest 20")
    preflight.passes("-o", "Global.max_text_length=50")
    assert "Architecture.Head.max_text_length stays 20" in said("warnings")
    assert fixed_config()["Architecture"]["Head"]["max_text_length"] == 50
    preflight.passes("-o", "Global.max_text_length=50", "Architecture.Head.max_text_length=40")
    assert said("warnings") == ""


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("learning_rate: 0.001", "learning_rate: 1e-4", "Write it as 1.0e-4"),
        ("pretrained_model: null", "pretrained_model: None", "Write null"),
        ("pretrained_model: null", 'pretrained_model: "D:\\new\\best"', "control characters"),
        ("pretrained_model: null", "pretrained_model: .\\new\\best", "only on Windows"),
        ("- train.txt", "- ./train_data/train.txt", "will not find"),
        ("- train.txt", "- train.txt\n    ratio_list: [0.9, 0.9]", "2 entries for 1 label file"),
        ("- train.txt", "- train.txt\n    ratio_list: [2]", "goes above 1"),
        ("batch_size_per_card: 1\n", "batch_size_per_card: 256\n", "to 2 or less"),
    ],
)
def test_traps_fail_and_are_repaired(preflight, old, new, cause):
    make_project()
    save_weights("new/best.pdparams", {BACKBONE: np.ones(2)})
    edit(old, new)
    assert "has the repairs" in preflight.fails()
    assert cause in said("errors")
    preflight.passes_once_fixed()


@pytest.mark.parametrize(("encoding", "loads"), [("utf-8-sig", 1), ("utf-16", 1), ("gbk", 0)])
def test_a_config_in_another_encoding(preflight, encoding, loads):
    make_project()
    Path("rec.yml").write_text(
        "# 训练的配置\n" + Path("rec.yml").read_text(), encoding, newline="\r\n"
    )
    (preflight.passes if loads else preflight.fails)()
    preflight.passes_once_fixed()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 5000, "deeper than 30"),
        ("a: &a [*a]", "refers to itself"),
        (
            "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25)),
            "many",
        ),
        ("Global:\n\tseed: 1", "line 2"),
        ("", "has no Global"),
        ("Global: {}\nArchitechture: {}", "misspelt as 'Architechture'"),
    ],
    ids=range(6),
)
def test_a_config_that_does_not_load_still_gets_a_report(preflight, text, cause):
    Path("rec.yml").write_text(text)
    assert cause in preflight.fails()
    assert report()["passed"] is False
    assert not Path("out/fixed").exists()


_LEAVES = {key for key, _ in texts(yaml.load(yaml.safe_dump(config()), yaml.BaseLoader))}
_KEYS = sorted({key[:end] for key in _LEAVES for end in range(1, len(key) + 1)}, key=str)


@settings(max_examples=30)
@given(st.sampled_from(_KEYS), st.sampled_from([None, -1, 1.5, "", "x", [], [[1]], {}, {"a": 1}]))
def test_any_wrong_value_gives_a_verdict(preflight, key, value):
    assign(document := config(), key, value)
    make_project(document=document)
    with suppress(SystemExit):
        preflight.passes()
    assert report()["passed"] == Path("out/manifest.json").exists()


@pytest.mark.parametrize(
    "key",
    [
        "Global.log_smooth_window",
        "Global.print_batch_step",
        "Global.eval_batch_step",
        "Global.save_epoch_step",
        "Global.save_model_dir",
        "Architecture.algorithm",
        "Optimizer.lr",
        "Optimizer.lr.learning_rate",
    ],
)
def test_a_key_that_only_the_training_loop_reads_is_required(key):
    document = config()
    *sections, name = key.split(".")
    del lookup(document, *sections)[name]
    Path("rec.yml").write_text(yaml.safe_dump(document))
    _, findings = loaded()
    [error] = findings.errors
    assert f"the config gives no {key}, and training needs it" in error.message


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("Global.print_batch_step=0", "gives the interval 0"),
        ("Global.eval_batch_step=[0, 0]", "gives the interval 0"),
        ("Global.eval_batch_step=[500]", "gives the interval [500]"),
        ("Global.save_epoch_step=", "gives the interval None"),
        ("Optimizer.lr.learning_rate=0,001", "must be a number above 0"),
        ("Optimizer.lr.learning_rate=-0.1", "must be a number above 0"),
        ("Metric.main_indicator=hmean", "Make it acc or norm_edit_dis"),
    ],
)
def test_a_value_that_stops_the_training_loop_fails(override, cause):
    Path("rec.yml").write_text(yaml.safe_dump(config()))
    _, findings = loaded(overrides=[override])
    [error] = findings.errors
    assert cause in error.message


@pytest.mark.parametrize("name", ["dict.txt", "other.txt?token=hush"])
def test_an_address_in_place_of_a_path_is_shown_without_its_secrets(preflight, name):
    make_project()
    document = config()
    document["Global"]["character_dict_path"] = f"https://me:hush@example.invalid/{name}"
    Path("rec.yml").write_text(yaml.safe_dump(document))
    printed = preflight.fails()
    assert "https://example.invalid/" in printed
    assert "hush" not in printed + Path("out/report.json").read_text()


def test_config_yaml_overrides_mean_what_they_would_after_o():
    overrides = {
        "Global.epoch_num": "5",
        "Global.use_gpu": "false",
        "Global.checkpoints": None,
        "Global.label_list": ["0", "180"],
        "Train.dataset.delimiter": ",",
        "Train.dataset.ratio_list": ["0.5"],
        "Eval.dataset.ratio_list": "[0.25]",
    }
    entry = {"source": "a", "config": "b", "overrides": overrides}
    make_project()
    words = check_config({"ocr": {"x": entry}}, "test").ocr["x"].override_words()
    document, _ = loaded(overrides=words)
    values = [document["Global"][key] for key in ("epoch_num", "use_gpu", "checkpoints")]
    assert values == [5, False, None]
    assert document["Global"]["label_list"] == ["0", "180"]
    assert document["Train"]["dataset"]["delimiter"] == ","
    assert [document[one]["dataset"]["ratio_list"] for one in ("Train", "Eval")] == [[0.5], [0.25]]

    entry["overrides"] = {"Global.pretrained_model": "https://example.invalid/w?token=hush"}
    with pytest.raises(UserError, match="may hold a secret") as refusal:
        check_config({"ocr": {"x": entry}}, "test")
    assert "hush" not in str(refusal.value)
