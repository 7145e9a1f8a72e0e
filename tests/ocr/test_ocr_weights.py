import os
import pickle
import re
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from support.ocr_data import (
    ALPHABET,
    BACKBONE,
    config,
    db_config,
    distillation,
    fixed_config,
    lines_of,
    make_pages,
    make_project,
    report,
    said,
    save_weights,
    v5_config,
)
from tensormill.ocr.dictionary import Dictionary
from tensormill.ocr.trial.protocol import ModelTensor
from tensormill.ocr.weights.files import read_params
from tensormill.ocr.weights.inspection import remapped
from tensormill.ocr.weights.loading import fit_of

CLASSES = len(ALPHABET) + 2
PRETRAINED = ("-o", "Global.pretrained_model=pre/best")
# {"w": array([1.0, -2.0], "f4")}, in the opcodes of Python 2, where bytes are text.
PYTHON_2 = (
    b"\x80\x02}U\x01wcnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    b"(K\x01K\x02\x85cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R(K\x03U\x01<NNNJ\xff\xff\xff\xff"
    b"J\xff\xff\xff\xffK\x00tb\x89U\x08\x00\x00\x80?\x00\x00\x00\xc0tbs."
)


def recogniser(prefix="", classes=CLASSES):
    """Each class's bias is its number."""
    bias = np.arange(classes, dtype="f4")
    arrays = {
        BACKBONE: np.ones(3),
        "head.fc.weight": np.stack([bias, -bias]),
        "head.fc.bias": bias,
    }
    return {prefix + name: array for name, array in arrays.items()}


def fixed_weights():
    return pickle.loads(Path("out/fixed/pretrained.pdparams").read_bytes())


def test_every_way_that_paddle_stores_a_tensor():
    values = np.array([1, -2], "f4")
    save_weights(
        "w",
        {
            "half": values.astype("f2"),
            "bfloat": (values.view("u4") >> 16).astype("u2"),
            "pair": ("linear_0.w_0", values),
            **{f"big@@.{place}": values[place:][:1] for place in range(2)},
            "UnpackBigParamInfor@@": {
                "big": {"OriginShape": (2,), "slices": ["big@@.0", "big@@.1"]}
            },
            "StructuredToParameterName@@": {"half": "x"},
        },
    )
    Path("old").write_bytes(PYTHON_2)
    arrays = read_params(Path("w")).arrays | read_params(Path("old")).arrays
    assert sorted(arrays) == ["bfloat", "big", "half", "pair", "w"]
    assert all(one.dtype == "f4" and one.tolist() == [1, -2] for one in arrays.values())


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pickle.dumps({"a": RunsCode()}), "could run code"),
        (pickle.dumps(recogniser())[:200], "not a whole pickle"),
        (b"version https://git-lfs", "Git LFS pointer"),
        (b"<Error><Code>AccessDenied", "web page"),
        (pickle.dumps({"epoch": 3}), "holds no tensor"),
        (pickle.dumps({"backbone.w": np.array([np.nan])}), "NaN"),
        (pickle.dumps({"conv1.weight": np.ones(2)}), "has no backbone"),
    ],
    ids=range(7),
)
def test_weights_that_fail(preflight, data, cause):
    make_project(**{"pre/best.pdparams": data})
    assert cause in preflight.fails(*PRETRAINED)
    assert not Path("ran").exists()
    assert report()["data"]["Train"]["used"] == 2


@pytest.mark.parametrize(
    ("written", "loads"),
    [
        ("pre/best", 1),
        ("pre/best.pdparams", 1),
        ("pre", 0),
        ("pre/best.states", 0),
        ("pre\\best", 0),
    ],
)
def test_ways_to_name_the_weights(preflight, written, loads):
    make_project()
    save_weights("pre/best.pdparams", recogniser())
    save_weights("pre/best.states", {"epoch": 4, "best_model_dict": {"acc": np.float64(0.5)}})
    run = preflight.passes if loads else preflight.fails
    assert "epoch 4, best acc 0.500" in run("-o", f"Global.pretrained_model={written}")
    assert fixed_config()["Global"]["pretrained_model"] == str(Path("pre/best").absolute())


def test_resuming_a_finished_run_learns_nothing(preflight):
    make_project()
    save_weights("pre/best.pdparams", recogniser())
    save_weights("pre/best.states", {"epoch": 1000})
    assert "no step is taken" in preflight.fails("-o", "Global.checkpoints=pre/best")


def test_a_student_is_taken_out_of_a_distilled_file(preflight):
    make_project()
    save_weights("pre/best.pdparams", recogniser("Teacher.", 5) | recogniser("Student."))
    assert "none of them loaded" in preflight.fails(*PRETRAINED)
    assert {name: one.tolist() for name, one in fixed_weights().items()} == {
        name: one.tolist() for name, one in recogniser().items()
    }
    assert report()["weights"]["files"][0]["classes"] == CLASSES
    preflight.passes_once_fixed()


def test_plain_weights_are_given_to_a_distilling_model(preflight):
    document = config()
    network = document["Architecture"]
    models = {"Teacher": network | {"pretrained": "pre/best"}, "Student": network}
    make_project(document=document | distillation(models))
    save_weights("pre/best.pdparams", recogniser())
    preflight.fails(*PRETRAINED)
    assert list(fixed_weights()) == list(recogniser("Student."))
    preflight.passes_once_fixed()


def test_the_head_follows_its_characters_into_another_dictionary(preflight):
    make_project(**{"dict.txt": "b\n€\na\n", "old.txt": lines_of(ALPHABET)})
    save_weights("pre/best.pdparams", recogniser())
    assert "pretrained_dict" in preflight.passes(*PRETRAINED)
    assert not Path("out/fixed/pretrained.pdparams").exists()

    preflight.passes("--pretrained-dict", "old.txt", *PRETRAINED)
    mean, space = CLASSES / 2, CLASSES - 1
    assert fixed_weights()["head.fc.bias"].tolist() == [0, 2, mean, 1, space]
    assert fixed_weights()["head.fc.weight"][1].tolist() == [0, -2, -mean, -1, -space]
    assert b"numpy._core" not in Path("out/fixed/pretrained.pdparams").read_bytes()
    assert preflight.passes_once_fixed()["warnings"] == []

    assert "cannot give" in preflight.fails("--pretrained-dict", "dict.txt", *PRETRAINED)


def test_repeated_characters_and_the_other_heads_are_remapped():
    old, new = Dictionary(("a", " "), True), Dictionary(("b", "a"), True)
    arrays = {
        "head.ctc_head.fc.bias": np.arange(4.0),
        "head.sar_head.decoder.embedding.weight": np.arange(6.0)[:, None],
        "head.gtc_head.tgt_word_prj.weight": np.arange(8.0)[None],
    }
    moved = [one.ravel().tolist() for one in remapped(arrays, old, new).values()]
    assert moved == [[0, 2, 1, 3], [1, 0, 2, 3, 4, 5], [0, 1, 2, 3, 5, 4, 6, 7]]


def test_a_tensor_with_two_names_counts_once():
    slots = {
        "neck.a": ModelTensor((3,), 1),
        "neck.alias": ModelTensor((3,), 1),
        "neck.b": ModelTensor((1,), 2),
    }
    fit = asdict(fit_of(slots, {"neck.a": (3,), "neck.b": (2,), "other": (1,)}))
    assert fit["parts"] == {"neck": {"loaded": 1, "of": 3, "share": 0.75}}
    problems = [fit[key]["first"] for key in ("other_shape", "only_in_model", "only_in_file")]
    assert problems == [["neck.b"], [], ["other"]]


def test_a_real_detector_fails_with_no_model_built(preflight, public_data):
    make_project()
    shutil.copytree(public_data / "ocr/weights", "pre", copy_function=shutil.copyfile)
    printed = preflight.fails("-o", "Global.pretrained_model=pre/ch_ppocr_mobile_v2.0_det_train")
    assert "holds a detector" in said("errors")
    assert "epoch 138, best hmean 0.759" in printed
    assert "model not checked" in printed


V5_MOBILE = "backbone.blocks2.0.dw_conv.conv_kxk.0.conv.weight"


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        (V5_MOBILE, None),
        (f"Student.{V5_MOBILE}", None),
        (BACKBONE, "a MobileNetV3 backbone"),
        ("backbone.block_list.0._depthwise_conv._conv.weight", "a MobileNetV1Enhance backbone"),
        ("backbone.stages.0.blocks.0.aggregation_conv.conv.weight", "a PPHGNet_small backbone"),
        ("backbone.stages.0.blocks.0.aggregation_squeeze_conv.bn.bias", "a PPHGNetV2_B4 backbone"),
        ("backbone.layer1.0.conv1.weight", "a backbone with names such as layer1.0.conv1.weight"),
    ],
)
def test_another_backbone_fails_with_no_checkout(preflight, name, holds):
    make_project(document=v5_config())
    save_weights("pre/best.pdparams", {name: np.ones(2)})
    (preflight.passes if name == V5_MOBILE else preflight.fails)(*PRETRAINED)
    found = re.findall("holds (.*), and this config's is PPLCNetV3", said("errors"))
    assert found == ([holds] if holds else [])


def test_each_distilled_network_is_compared_with_its_own_weights(preflight):
    document = v5_config()
    teacher = config()["Architecture"] | {"pretrained": "pre/teacher"}
    document |= distillation({"Teacher": teacher, "Student": document["Architecture"]})
    make_project(document=document)
    save_weights("pre/teacher.pdparams", recogniser())
    save_weights("pre/best.pdparams", recogniser("Teacher.") | {f"Student.{V5_MOBILE}": np.ones(2)})
    preflight.passes(*PRETRAINED)


def test_real_weights_fit_their_own_configs_only(preflight, public_data):
    weights = f"Global.pretrained_model={public_data}/ocr/weights"
    crnn, for_pages = "en_number_mobile_v2.0_rec_train", "MobileNetV3_large_x0_5_pretrained"
    make_project()
    preflight.passes("-o", f"{weights}/{crnn}")
    assert "the MobileNetV3 of a detector" in preflight.fails("-o", f"{weights}/{for_pages}")
    make_project(document=v5_config())
    assert "holds a MobileNetV3 backbone" in preflight.fails("-o", f"{weights}/{crnn}")
    make_pages(db_config())
    preflight.passes("-o", f"{weights}/{for_pages}", "Eval.loader.batch_size_per_card=1")


@pytest.mark.parametrize(
    ("file", "written", "hint"),
    [
        ("pre/best", "pre/best", "Rename it to best.pdparams."),
        ("pre/v4_train.tar", "pre/v4_train.tar", "Unpack it"),
        ("pre/best.onnx", "pre/best.onnx", "cannot be trained"),
        ("pre/best.states", "pre/best", "does not exist. Relative paths"),
        ("pre/best.pdparams", "pre/bets", "Did you mean 'best.pdparams'?"),
        *(
            ("inf/inference.pdiparams", written, "inference model, which cannot be fine-tuned")
            for written in ("inf", "inf/inference", "inf/inference.json", "inf/inference.pdiparams")
        ),
    ],
)
def test_the_hint_for_weights_that_training_will_not_find(preflight, file, written, hint):
    make_project(**{file: b"x"})
    assert hint in preflight.fails("-o", f"Global.pretrained_model={written}")
