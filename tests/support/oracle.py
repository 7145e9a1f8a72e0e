"""Running a script from tests/oracles in the conda env of a real framework."""

import json
from functools import cache

from support.files import REPOSITORY
from support.project import run_command
from tensormill.cli.rule_env import env_python

# Among the rules' envs, so that TensorFlow and Paddle are installed once for both.
python_of = cache(env_python)


def ask_oracle(env_file, script, question, folder):
    """The script reads its question from one JSON file and writes its answer to another."""
    asked, answered = folder / "question.json", folder / "answer.json"
    asked.write_text(json.dumps(question, default=str))
    script = REPOSITORY / "tests" / "oracles" / script
    run_command(python_of(REPOSITORY / env_file), "-s", script, asked, answered)
    return json.loads(answered.read_text())
