"""From a text to its tensors."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tensormill.exports.function import FunctionConverter
from tensormill.exports.kind import Converter, Target
from tensormill.recipes.providers import read_answer
from tensormill.sources.tree import SourceTree


def planned_target(record: Mapping[str, Any]) -> Target:
    return Target.answered(record, read_answer(record["answer"]))


def make_converter(_: SourceTree, __: Mapping[str, Any], targets: Sequence[Target]) -> Converter:
    if "python" in targets[0].steps:
        return FunctionConverter(targets, lambda _, data: json.loads(data)["row"])
    from tensormill.texts.tokenize import TokenConverter  # transformers is slow to import

    return TokenConverter(targets)
