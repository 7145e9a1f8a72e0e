import json
from types import SimpleNamespace

import pytest

from support.files import REPOSITORY
from support.project import run_command
from tensormill.cli.rule_env import rule_python
from tensormill.weights.demo import random_bert, write_bundle


@pytest.fixture(scope="session")
def tensorflow(tmp_path_factory):
    """A `folder` of checkpoints that TensorFlow saved, and what it `reads` from each.

    It runs in the workflow's own env, so that the tests build only one TensorFlow.
    """
    folder = tmp_path_factory.mktemp("tensorflow")
    (folder / "ours").mkdir()
    write_bundle(folder / "ours/model", random_bert(layers=1, hidden=8, words=9))
    asked, answered = folder / "question.json", folder / "answer.json"
    asked.write_text(json.dumps({"folder": str(folder), "ours": str(folder / "ours/model")}))
    script = REPOSITORY / "tests/oracles/tensorflow_checkpoints.py"
    run_command(rule_python("tensorflow"), "-s", script, asked, answered)
    return SimpleNamespace(folder=folder, reads=json.loads(answered.read_text()))
