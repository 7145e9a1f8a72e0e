# Checks the config, and makes the `plan` that every other rule file asks.

import sys
from pathlib import Path

from snakemake.deployment import conda as deployment

# The library beside the scripts, so that a checkout needs no installing.
sys.path.insert(0, str(Path(str(workflow.current_basedir)).parent / "scripts"))

from tensormill.config.fields import NAME_PATTERN
from tensormill.plan import conda_envs
from tensormill.plan.resources import (
    a_shard,
    exported,
    gigabytes,
    growing,
    millions,
    needs,
    planned,
)
from tensormill.plan.wiring import lookup_plan
from tensormill.plan.workflow import Plan

plan = Plan(workflow, config)
conda_envs.adjust(deployment)


wildcard_constraints:
    source=NAME_PATTERN,
    dataset=NAME_PATTERN,
    recipe=NAME_PATTERN,
    decoder="pillow|opencv",
    score=NAME_PATTERN,
    conversion=NAME_PATTERN,
    name=NAME_PATTERN,
    set_name=NAME_PATTERN,
    role="predictor|generator",
    shard=r"\d+",
    shards=r"\d+",
