import pytest

from tensormill.config.load import check_config
from tensormill.core.errors import UserError


def checked(**entry):
    return check_config({"meta": {"a": entry}}, "config.yaml").meta["a"]


@pytest.mark.parametrize(
    ("model", "timm", "weights"),
    [
        (None, "resnet18.tv_in1k", None),
        ("resnet50.a1_in1k", "resnet50.a1_in1k", None),
        ("r18.pth", "resnet18.tv_in1k", "r18.pth"),
        ({"timm": "vgg11", "weights": "w"}, "vgg11", "w"),
    ],
)
def test_a_model_is_a_name_a_file_or_both(model, timm, weights):
    found = checked(predictor="db.pt", model=model).model
    assert (found.timm, found.weights and found.weights.url) == (timm, weights)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({}, "has nothing to make"),
        ({"predictor": "a", "split": {"valid": 0.5, "test": 0.5}}, "nothing for training"),
        ({"predictor": "a", "split": {"vaild": 0.1}}, "Did you mean 'valid'"),
        ({"features": {"a": {"sorce": "a"}}}, "Did you mean 'source'"),
        ({"features": {"a": {"url": "a", "insde": "b"}}}, "Did you mean 'inside'"),
        ({"features": {"a": {"source": "a", "class_order": "wordnet"}}}, "needs `class_map`"),
        ({"features": {"a": {"source": "a.pt", "part": "test"}}}, "used as it is; remove part"),
        ({"features": {"a": "a.pt"}, "model": "resnet50"}, "used as it is; remove model"),
        ({"features": {"a": "a"}, "split": {"seed": 1}}, "give the set a `class_split`"),
        ({"features": {"a": "a"}, "task_list": "b.pt"}, "`task_list` needs"),
    ],
)
def test_mistakes_are_explained(entry, message):
    with pytest.raises(UserError, match=message):
        checked(**entry)
