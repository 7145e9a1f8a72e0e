"""From a text to its tensors."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tensormill.core.errors import UserError
from tensormill.exports.function import FunctionConverter
from tensormill.exports.info import token_places
from tensormill.exports.kind import Converted, Converter, Target
from tensormill.exports.requests import PlannedRecipe
from tensormill.recipes.providers import read_resolved
from tensormill.sources.tree import SourceTree


class _Row(dict[str, Any]):
    """What the function is given, beside the parts that a task scores."""

    def __init__(self, text: dict[str, Any]) -> None:
        if "max_blocks" in text:
            raise UserError("a `python` recipe cuts a stream into blocks itself. Remove `limit`.")
        super().__init__(text["row"])
        self.form: str = text["form"]
        self.parts: list[str] = text["parts"]


class TextFunction(FunctionConverter):
    def completed(self, view: Converted, sample: Any) -> Converted:
        first = next(iter(view.tensors.values()))
        if not isinstance(sample, _Row) or not first.ndim:
            return view
        places = token_places(view.details["info"], first.shape[-1], sample.form, sample.parts)
        return view if places is None else replace(view, details={**view.details, "places": places})


def make_target(planned: PlannedRecipe) -> Target:
    return Target.provided(planned, read_resolved(planned.resolved))


def make_converter(tree: SourceTree, targets: Sequence[Target]) -> Converter:
    if targets[0].function:
        return TextFunction(targets, lambda _, data: _Row(json.loads(data)))
    from tensormill.texts.tokenize import TokenConverter  # transformers is slow to import

    return TokenConverter(targets)
