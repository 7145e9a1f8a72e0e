# Checks the config, and makes the `plan` that answers the other rule files' questions.
#
# Every rule that does work has the same parts:
#   inputs(step)       what it waits for, and a marker that is newer than the output if it is stale
#   fingerprint(step)  a digest of its code, its settings and its data
#   request(step)      its typed request, which reaches the script as JSON
#   params.python      starts a script of scripts/, in the rule's conda env
# A folder is named by its receipt.json or manifest.json, which is written last.

import sys
from pathlib import Path

# The library beside the scripts, so that a checkout needs no installing.
sys.path.insert(0, str(Path(str(workflow.current_basedir)).parent / "scripts"))

from tensormill.core import help_texts

help_texts.are_read = False

from tensormill.fields import NAME_PATTERN
from tensormill.plan import resources as needs
from tensormill.plan.resources import doubling
from tensormill.plan.workflow import Plan, by_name, env, fingerprint, request

plan = Plan(workflow, Path(str(workflow.current_basedir)).parent, config, local, ancient)
inputs = plan.inputs
users_paths = plan.users_paths


wildcard_constraints:
    kind="|".join(plan.exports.kinds),
    backend="[a-z]+",
    source=NAME_PATTERN,
    dataset=NAME_PATTERN,
    recipe=NAME_PATTERN,
    score=NAME_PATTERN,
    conversion=NAME_PATTERN,
    name=NAME_PATTERN,
    set_name=NAME_PATTERN,
    role="predictor|generator",
    shard=r"\d+",
    shards=r"\d+",
