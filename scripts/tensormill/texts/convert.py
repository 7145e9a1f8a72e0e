"""From a text to its tensors."""

import json
from collections.abc import Sequence

from tensormill.exports.function import FunctionConverter
from tensormill.exports.kind import Converter, Target
from tensormill.exports.requests import PlannedRecipe
from tensormill.recipes.providers import read_resolved
from tensormill.sources.tree import SourceTree


def make_target(planned: PlannedRecipe) -> Target:
    return Target.provided(planned, read_resolved(planned.resolved))


def make_converter(tree: SourceTree, targets: Sequence[Target]) -> Converter:
    if targets[0].function:
        return FunctionConverter(targets, lambda _, data: json.loads(data)["row"])
    from tensormill.texts.tokenize import TokenConverter  # transformers is slow to import

    return TokenConverter(targets)
