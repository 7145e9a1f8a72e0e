"""An export of any kind, as scores and reports see it."""

from tensormill.exports.result import Export
from tensormill.recipes.check import TensorKind


class ScoredExport(Export):
    kind: TensorKind | None = None  # of its picture, if it has one
