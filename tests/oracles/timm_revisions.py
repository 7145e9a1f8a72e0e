"""Loads a timm model as a score does, from a hub that the test changes between the calls."""

import json
import os
import sys
import urllib.request
from pathlib import Path

question = json.loads(Path(sys.argv[1]).read_text())
os.environ |= question["environment"]  # they are read at the import
sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))

import shutil  # noqa: E402

import safetensors.torch  # noqa: E402
import timm  # noqa: E402
import torch  # noqa: E402

from tensormill.core.errors import UserError  # noqa: E402
from tensormill.core.manifest import Manifest  # noqa: E402
from tensormill.recipes.timm_provider import load_pretrained  # noqa: E402

NAME, RESULT = question["name"], Path(question["result"])


def publish(seed):
    torch.manual_seed(seed)
    weights = safetensors.torch.save(timm.create_model(NAME).state_dict())
    request = urllib.request.Request(os.environ["HF_ENDPOINT"] + "/publish", weights)
    urllib.request.urlopen(request).close()


def load(name=NAME):
    try:
        model = load_pretrained(name, with_classifier=True, earlier_results=[RESULT])
    except UserError as error:
        return str(error)
    return [model.revision, model.sha256]


def record(versions, sha256):
    RESULT.mkdir(exist_ok=True)
    inputs = {"outputs": {"path": NAME, "sha256": sha256}}
    rest = {"fingerprint": None, "settings": {}, "summary": {}, "outputs": {"a": "0" * 64}}
    Manifest(stage="scores", versions=versions, inputs=inputs, **rest).write(RESULT)


def clear_cache():
    shutil.rmtree(os.environ["HF_HOME"])


answer = {}
publish(seed=1)
answer["first"] = revision, sha256 = load()
publish(seed=2)
record({}, sha256)
answer["digest alone"] = load()
clear_cache()
answer["digest alone, with no cache"] = load()
record({"revision": revision}, sha256)
answer["revision"] = load()
answer["moved"] = load(f"{NAME}@main")
Path(sys.argv[2]).write_text(json.dumps(answer))
