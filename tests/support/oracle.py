"""Running a script from tests/oracles in the conda env of a real framework."""

import json
from functools import cache

from support.files import REPOSITORY, sha256
from support.project import run_command
from tensormill.core.home import tools_home
from tensormill.core.locks import locked
from tensormill.plan.conda_envs import BUILD_LOCK


@cache
def python_of(env_file):
    prefix = tools_home() / "test-envs" / f"{env_file.stem}-{sha256(env_file)[:12]}"
    if not (prefix / "ready").exists():
        with locked(tools_home() / "envs" / BUILD_LOCK):
            if not (prefix / "ready").exists():
                run_command("conda", "env", "create", "-yq", "-p", prefix, "-f", env_file)
                (prefix / "ready").touch()
    return prefix / "bin" / "python"


def ask_oracle(env_file, script, question, folder):
    """The script reads its question from one JSON file and writes its answer to another."""
    asked, answered = folder / "question.json", folder / "answer.json"
    asked.write_text(json.dumps(question, default=str))
    script = REPOSITORY / "tests" / "oracles" / script
    run_command(python_of(REPOSITORY / env_file), "-s", script, asked, answered)
    return json.loads(answered.read_text())
