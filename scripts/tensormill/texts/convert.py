"""From a text to its tensors."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tensormill.exports.function import FunctionConverter
from tensormill.exports.kind import Converter, Target
from tensormill.exports.requests import PlannedRecipe
from tensormill.recipes.providers import read_resolved
from tensormill.sources.tree import SourceTree


def make_target(planned: PlannedRecipe) -> Target:
    return Target.provided(planned, read_resolved(planned.resolved))


def make_converter(
    tree: SourceTree, targets: Sequence[Target], *old: Sequence[Target]
) -> Converter:  # OLD
    if old:  # OLD
        targets = [replace(old[0][0], **targets)]  # OLD
    if targets[0].function:
        return FunctionConverter(targets, lambda _, data: json.loads(data)["row"])
    from tensormill.texts.tokenize import TokenConverter  # transformers is slow to import

    return TokenConverter(targets)


def planned_target(record: dict) -> Target:  # OLD
    folder = record["answer"] and Path(record["answer"])  # OLD
    return make_target(
        PlannedRecipe(name=record["name"], spec=record["spec"], resolved=folder)
    )  # OLD
