"""A model's sentence-transformers files, as old and new releases write them."""

import json
from pathlib import Path

import pytest

from support.files import write_tree
from tensormill.core.errors import UserError
from tensormill.recipes import hub
from tensormill.recipes.sentence_models import SentenceModel, pooling_files, read_sentence_model


def saved(files):
    write_tree("model", {name: json.dumps(value).encode() for name, value in files.items()})
    return Path("model")


def modules(package, *names):
    paths = ["", *(f"{number}_{name}" for number, name in enumerate(names, 1))]
    kinds = ["Transformer", *names]
    return [{"path": p, "type": f"{package}.{kind}"} for p, kind in zip(paths, kinds, strict=True)]


OLD = {
    "modules.json": modules("sentence_transformers.models", "Pooling", "Dense", "Normalize"),
    "1_Pooling/config.json": {
        "word_embedding_dimension": 768,
        "pooling_mode_mean_tokens": True,
        "pooling_mode_cls_token": True,
        "pooling_mode_max_tokens": False,
    },
    "sentence_roberta_config.json": {"max_seq_length": 75, "do_lower_case": True},
}
NEW = {
    "modules.json": modules("sentence_transformers.base.modules.any", "Pooling"),
    "1_Pooling/config.json": {
        "embedding_dimension": 1024,
        "pooling_mode": "lasttoken",
        "include_prompt": False,
    },
    "sentence_bert_config.json": {"processing_kwargs": {"text": {"max_length": 300}}},
    "config_sentence_transformers.json": {
        "prompts": {"query": "Query: ", "document": ""},
        "default_prompt_name": "query",
        "similarity_fn_name": "dot",
        "truncate_dim": 256,
    },
}


def test_the_old_format():
    assert read_sentence_model(saved(OLD)) == SentenceModel(
        pooling=("cls", "mean"),
        width=768,
        further_modules=("Dense", "Normalize"),
        max_length=75,
        lower_case=True,
    )


def test_the_new_format_reaches_a_score_through_json():
    facts = json.loads(json.dumps(hub.model_facts(saved(NEW))))
    assert SentenceModel.from_facts(facts) == SentenceModel(
        pooling=("lasttoken",),
        width=1024,
        include_prompt=False,
        max_length=300,
        prompts={"query": "Query: "},
        default_prompt="Query: ",
        similarity="dot",
        truncate_dim=256,
    )


@pytest.mark.parametrize(
    "files",
    [
        {"config.json": {"sbert_ce_default_activation_function": "torch.nn.modules.Identity"}},
        {"config.json": {"sentence_transformers": {"activation_fn": "torch.nn.Identity"}}},
        {"config_sentence_transformers.json": {"activation_fn": "torch.nn.Identity"}},
    ],
)
def test_a_cross_encoders_activation(files):
    assert read_sentence_model(saved(files)) == SentenceModel(activation="Identity")


def test_other_models_have_the_facts_and_the_digest_that_they_had():
    folder = saved({"config.json": {"architectures": ["BertModel"]}})
    assert hub.model_facts(folder) == {"architecture": "BertModel"}
    before = hub.fetch("model", Path("out"), with_weights=False)
    saved({"1_Pooling/config.json": OLD["1_Pooling/config.json"]})
    assert hub.fetch("model", Path("out"), with_weights=False) == before


def test_a_copy_without_its_subfolders_has_no_known_pooling():
    assert read_sentence_model(saved({"modules.json": OLD["modules.json"]})).pooling == ()


def test_only_the_models_own_subfolders_are_read():
    assert pooling_files(saved({"modules.json": [{"path": "../x", "type": "a.Pooling"}]})) == []


@pytest.mark.parametrize(
    "files",
    [
        {"modules.json": {"a": 1}},
        {"1_Pooling/config.json": [1]},
        {"config_sentence_transformers.json": {"prompts": ["a"]}},
        {"sentence_bert_config.json": {"max_seq_length": "long"}},
    ],
)
def test_damaged_files(files):
    with pytest.raises(UserError, match="is damaged"):
        read_sentence_model(saved(NEW | files))
