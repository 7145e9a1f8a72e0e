import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from support.files import REPOSITORY
from tensormill.config.load import check_config, load_config
from tensormill.config.model import editor_schema
from tensormill.core.errors import UserError

CLEAN = "# 验证集\nimages:\n  val:\n    source: 数据/val.zip\n    shards: 3\n"


def load(content):
    Path("config.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config([Path("config.yaml")])


def dataset(keys):
    return f"images: {{val: {{source: d, {keys}}}}}"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("imagse: {}", "imagse: unknown key. Did you mean 'images'?"),
        ("images: {val: {sorce: d}}", "images.val.sorce: unknown key. Did you mean 'source'?"),
        ("images: {val: {shards: 2}}", "images.val.source: this key is required"),
        ("images: {val: d}", "images.val: expected keys and values, got 'd'. The keys here are"),
        ("images: {val: {source: {url: d, sha: x}}}", "sha: unknown key. Did you mean 'sha256'?"),
        ("images: {val: {source: {url: d, sha256: abc}}}", "expected 64 hexadecimal digits"),
        ("images: {val: {source: {url: d, inside: ../x}}}", "inside: must stay inside"),
        ("images: {val: {source: {url: d, encoding: zip}}}", "'zip' is no encoding"),
        ("images: {val: {source: 's3://key:secret@b/k'}}", "keys come from the environment"),
        ('images: {val: {source: "data\\val.zip"}}', "use single quotes or forward slashes"),
        ('images: {val: {source: "C:\\Users"}}', "line 1: inside double quotes a backslash"),
        ("images: {a/b: {source: d}}", "images.a/b: a name becomes a folder"),
        (dataset("zzz: 1"), "images.val.zzz: unknown key. The keys here are: source, recipes"),
        (dataset("shards: many"), "images.val.shards: expected a whole number, got 'many'."),
        (dataset("shards: true"), "images.val.shards: expected a whole number"),
        (dataset("shards: 0"), "images.val.shards: must be greater than or equal to 1"),
        (dataset("on_error: skipp"), "got 'skipp'. Did you mean 'skip'?"),
        (dataset("recipes: tresnet"), "got 'tresnet'. Did you mean [tresnet]?"),
        (dataset("recipes: []"), "images.val.recipes: has too few entries"),
        (dataset("recipes: [tresnt]"), "recipes[0]: there is no recipe 'tresnt'. Did you mean"),
        (dataset("recipes: [tresnet, tresnet]"), "recipes[1]: 'tresnet' is listed twice"),
        (dataset("info_prefix: a b"), "images.val.info_prefix: a space would shift"),
        (CLEAN + "  val:\n    source: other\n", "line 6: 'val' is given twice"),
        ("images:\n  val:\n\tsource: 1", "line 3: YAML does not allow a tab"),
        ("images: {}\n---\nlimits: {}", "several YAML documents"),
        ("- a", "must hold keys"),
        ("a: !!python/name:os.system", "is not supported"),
        ("a: " + "[" * 5000, "deeper than 20 levels"),
        ("a: &a [*a]", "an alias refers to itself"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "too many",
        ),
        ("#" * 1_000_001, "is over the 1.0 MB"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_gets_one_line(text, line):
    with pytest.raises(UserError) as error:
        load(text)
    message = str(error.value)
    assert message.startswith("config.yaml")
    assert line in message
    assert "\n" not in message
    assert "secret" not in message


def test_all_mistakes_are_listed():
    with pytest.raises(UserError, match="has 2 mistakes") as error:
        load(dataset("shard: 1, on_error: 2"))
    assert len(error.value.items) == 2


@pytest.mark.parametrize(
    "saved",
    [
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "gbk")),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \t\n\n"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("  ", "\t"),
        f"```yaml\n{CLEAN}    on_error: FAIL\n```\n",
        CLEAN.replace("3", "'3'") + "    labels:\nlimits:\n",
        "---\n" + CLEAN + "...\n",
        "images:\n  val:\n    <<: {source: 数据/val.zip, shards: 9}\n    shards: 3\n",
    ],
    ids=lambda _: "",
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(saved):
    assert load(saved) == load(CLEAN)
    assert load(saved).images["val"].source.url == "数据/val.zip"


def test_yaml_does_not_reinterpret_text():
    config = load(f"images: {{no: {{source: {{url: 010, sha256: {'0' * 64}}}, shards: 010}}}}")
    source = config.images["no"].source
    assert (source.url, source.sha256, config.images["no"].shards) == ("010", "0" * 64, 10)


@pytest.mark.parametrize(("text", "size"), [("12", 12), ("1.5 GB", 15 * 10**8), ("2KiB", 2048)])
def test_sizes(text, size):
    assert load(f"limits: {{unpacked_bytes: {text}}}").limits.unpacked_bytes == size


KEYS = st.sampled_from(["images", "val", "source", "url", "shards", "recipes", "limits", "x", 1])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_document_gives_a_config_or_a_message(keys):
    for document in (keys, {"images": keys}, {"images": {"val": keys}}):
        try:
            config = check_config(document, "here")
        except UserError as error:
            message = error.message
        else:
            assert check_config(config.model_dump(), "again") == config
            continue
        assert message.startswith("here")


def test_the_editor_schema_is_current_and_agrees():
    schema = json.loads((REPOSITORY / "config.schema.json").read_text())
    assert schema == editor_schema(), "run: ./run tensormill schema > config.schema.json"
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid(yaml.safe_load((REPOSITORY / "config.yaml").read_text()))
    assert validator.is_valid({"limits": {"unpacked_bytes": "5 GB"}})
    for wrong in ("shard: 1", "shards: 0", "shards: 99999", "on_error: 1"):
        assert not validator.is_valid(yaml.safe_load(dataset(wrong))), wrong
